//! `forebay work --pipe`, with the test in the place of the application.

mod errors;
mod jobs;
mod stopping;

use std::fs::File;
use std::process::{ExitStatus, Stdio};

use forebay_tests::process::forebay_bin;
use forebay_tests::puppet::Puppet;
use forebay_tests::rig::{Rig, Running};
use forebay_tests::wait::in_time;
use serde_json::{Value, json};
use tempfile::NamedTempFile;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};

async fn running_rig() -> (Rig, Running) {
    let rig = Rig::new().await;
    let (enqueuer, _) = rig.enqueuer();
    (rig, enqueuer)
}

/// Waits until a lease of one second would have been reclaimed, had nobody renewed it. The sign is
/// the loss of a longer one, which a worker takes now and then crashes with.
pub(crate) async fn outlast_a_short_lease(rig: &Rig) {
    rig.execute("SELECT forebay.set_queue('other', lease => '2 s')").await;
    let mut doomed = Puppet::start_with(rig.backend(), |worker| worker.queues(["other"]));
    let witness = rig.enqueue("queue => 'other', max_attempts => 1").await;
    doomed.next().await;
    drop(doomed);
    rig.until_state(witness, "dead").await;
}

fn hello() -> Value {
    json!({"type": "hello", "version": 1, "kinds": [{"kind": "test"}]})
}

/// The application's end of the pipe.
struct Pipe {
    child: Child,
    input: Option<ChildStdin>,
    output: Lines<BufReader<ChildStdout>>,
    log: NamedTempFile,
}

impl Pipe {
    /// Starts the child, and says nothing to it.
    fn spawn(rig: &Rig, flags: &str) -> Self {
        let log = NamedTempFile::new().unwrap();
        let mut child = Command::from(rig.command(forebay_bin()))
            .args(["work", "--pipe"])
            .args(flags.split_whitespace())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(File::create(&log).unwrap())
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        let output = BufReader::new(child.stdout.take().unwrap()).lines();
        Self { input: child.stdin.take(), output, child, log }
    }

    /// Starts a child that is ready for jobs of the kind `test`.
    async fn start(rig: &Rig, flags: &str) -> Self {
        Self::greeted(rig, flags, hello()).await
    }

    async fn greeted(rig: &Rig, flags: &str, hello: Value) -> Self {
        let mut pipe = Self::spawn(rig, flags);
        pipe.send(hello).await;
        assert_eq!(pipe.next().await, json!({"type": "ready", "version": 1, "schema": rig.schema}));
        pipe
    }

    async fn send(&mut self, line: impl ToString) {
        let (input, line) = (self.input.as_mut().unwrap(), line.to_string() + "\n");
        // The child may exit before it has read a line that it refuses.
        in_time("the child to read", input.write_all(line.as_bytes())).await.ok();
    }

    /// Sends a message about this job.
    async fn answer(&mut self, job: &Value, mut message: Value) {
        message["ref"] = job["ref"].clone();
        self.send(message).await;
    }

    async fn done(&mut self, job: &Value) {
        self.answer(job, json!({"type": "done"})).await;
    }

    async fn next(&mut self) -> Value {
        let line = in_time("a line from the child", self.output.next_line()).await.unwrap();
        serde_json::from_str(&line.unwrap_or_else(|| panic!("no line: {}", self.log()))).unwrap()
    }

    async fn expect(&mut self, message_type: &str) -> Value {
        let message = self.next().await;
        assert_eq!(message["type"], message_type, "{message}");
        message
    }

    /// Expects the first or a later attempt at this job.
    async fn job(&mut self, id: i64) -> Value {
        let job = self.expect("job").await;
        assert_eq!(job["id"], id.to_string());
        job
    }

    async fn cancel(&mut self, job: &Value, reason: &str) {
        assert_eq!(
            self.next().await,
            json!({"type": "cancel", "ref": job["ref"], "reason": reason})
        );
    }

    async fn exit(&mut self) -> ExitStatus {
        in_time("the child to exit", self.child.wait()).await.unwrap()
    }

    fn log(&self) -> String {
        std::fs::read_to_string(&self.log).unwrap()
    }
}
