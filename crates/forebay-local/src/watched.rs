//! A child process that cannot outlive this one.

use std::fs::File;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;

use crate::error::{Error, cannot};

/// How often to look at something that gives no notice of changing.
pub(crate) const POLL: Duration = Duration::from_millis(5);

/// `read` returns when the owner's end of the pipe closes, however the owner died. The watchdog
/// signals its own process group, never a pid, which might have been reused by then.
const WATCHDOG: &str = r#"
trap '' HUP INT QUIT TERM
read -r _
kill -s "$1" 0
kill -s CONT 0
sleep 10
kill -s KILL 0
"#;

/// A program and its watchdog, in a process group of their own. Ctrl-C therefore reaches only the
/// owner, which can finish its work before it stops the program. Dropping kills the group.
#[derive(Debug)]
pub(crate) struct Watched {
    child: Child,
    watchdog: Watchdog,
}

#[derive(Debug)]
struct Watchdog(Child);

impl Watched {
    /// Runs `command` with its output in `log`. It is sent `if_orphaned` should this process die.
    pub(crate) fn spawn(
        mut command: Command,
        log: File,
        if_orphaned: Signal,
    ) -> Result<Self, Error> {
        // The watchdog comes first, so the program is never unwatched.
        let watchdog = Command::new("/bin/sh")
            .args(["-c", WATCHDOG, "forebay-watchdog", &if_orphaned.as_str()["SIG".len()..]])
            .current_dir("/")
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()
            .map(Watchdog)
            .map_err(cannot("run /bin/sh"))?;
        let child = command
            // Log messages are matched in English.
            .env("LC_ALL", "C")
            .stdout(log.try_clone().map_err(cannot("share the log"))?)
            .stderr(log)
            .process_group(pid_of(&watchdog.0).as_raw())
            .spawn()
            .map_err(cannot(format!("run {}", command.get_program().display())))?;
        Ok(Self { child, watchdog })
    }

    pub(crate) fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Waits for the program to exit; `None` if it is still running after `limit`.
    pub(crate) fn wait(&mut self, limit: Duration) -> Result<Option<ExitStatus>, Error> {
        let deadline = Instant::now() + limit;
        loop {
            let status = self.child.try_wait().map_err(cannot("wait for a child process"))?;
            if status.is_some() || Instant::now() >= deadline {
                return Ok(status);
            }
            std::thread::sleep(POLL);
        }
    }

    /// Sends `signal`, and kills what is left after `limit`. Says whether the signal was enough.
    pub(crate) fn end(mut self, signal: Signal, limit: Duration) -> Result<bool, Error> {
        // Until the child is reaped, its pid cannot be anyone else's.
        if self.wait(Duration::ZERO)?.is_none() {
            kill(pid_of(&self.child), signal)
                .map_err(|errno| cannot(format!("signal process {}", self.pid()))(errno.into()))?;
            // It may have been frozen. If this fails, it has already exited.
            let _ = kill(pid_of(&self.child), Signal::SIGCONT);
        }
        Ok(self.wait(limit)?.is_some())
    }
}

impl Drop for Watched {
    fn drop(&mut self) {
        self.watchdog.kill_group();
        let _ = self.child.wait();
    }
}

impl Watchdog {
    /// The group's id is the watchdog's pid, which stays reserved until `drop` reaps it.
    fn kill_group(&self) {
        let _ = killpg(pid_of(&self.0), Signal::SIGKILL);
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        self.kill_group();
        let _ = self.0.wait();
    }
}

fn pid_of(child: &Child) -> Pid {
    Pid::from_raw(child.id().cast_signed())
}
