//! A private Postgres.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use nix::sys::signal::Signal;

use crate::account::Account;
use crate::binaries::postgres_bin_dir;
use crate::error::{Error, cannot};
use crate::folder::Folder;
use crate::server::{Program, Server};
use crate::watched::Watched;

const INITDB_ARGS: [&str; 5] =
    ["--username=postgres", "--auth=trust", "--encoding=UTF8", "--locale=C", "--no-sync"];
const BASEBACKUP_ARGS: [&str; 5] = [
    "--host=127.0.0.1",
    "--username=postgres",
    "--checkpoint=fast",
    "--write-recovery-conf",
    "--no-sync",
];
const CREATE_LIMIT: Duration = Duration::from_secs(120);

/// A Postgres server on a loopback port, with the superuser `postgres`. Dropping stops it.
#[derive(Debug)]
pub struct Postgres(Server<Postmaster>);

/// Settings for a [`Postgres`]. The defaults are Postgres's own, so commits are durable.
#[derive(Debug, Clone)]
#[must_use]
pub struct PostgresBuilder {
    dir: PathBuf,
    settings: Vec<String>,
    /// For a standby, its primary's port.
    primary: Option<u16>,
}

impl Postgres {
    /// A server that keeps its data and log in `dir`, and goes on from the data already there.
    pub fn builder(dir: impl Into<PathBuf>) -> PostgresBuilder {
        PostgresBuilder { dir: dir.into(), settings: Vec::new(), primary: None }
    }

    /// A streaming standby of this server, with the same settings, that keeps its copy in `dir`.
    pub fn standby(&self, dir: impl Into<PathBuf>) -> PostgresBuilder {
        let settings = self.0.program().settings.clone();
        PostgresBuilder { dir: dir.into(), settings, primary: Some(self.port()) }
    }

    /// The URL of the database `postgres`, as the superuser.
    pub fn url(&self) -> String {
        format!("postgres://postgres@127.0.0.1:{}/postgres", self.port())
    }

    /// The port on 127.0.0.1.
    pub fn port(&self) -> u16 {
        self.0.port()
    }

    /// The postmaster's process id; `None` after `stop` or `kill`.
    pub fn pid(&self) -> Option<u32> {
        self.0.pid()
    }

    /// The data directory.
    pub fn data_dir(&self) -> PathBuf {
        self.0.folder().data()
    }

    /// The file that the server logs to.
    pub fn log_file(&self) -> PathBuf {
        self.0.folder().log()
    }

    /// Disconnects the clients and shuts down cleanly.
    pub fn stop(&mut self) -> Result<(), Error> {
        self.0.stop()
    }

    /// Crashes the server: there is no checkpoint, and the next start recovers from the WAL.
    pub fn kill(&mut self) -> Result<(), Error> {
        self.0.kill()
    }

    /// Stops the server if it runs, then starts it on the same port and data.
    pub fn restart(&mut self) -> Result<(), Error> {
        self.0.restart()
    }
}

impl PostgresBuilder {
    /// Sets a server parameter; the last value for a name wins. Where it listens cannot be set.
    pub fn setting(mut self, name: &str, value: impl std::fmt::Display) -> Self {
        self.settings.push(format!("{name}={value}"));
        self
    }

    /// Starts the server, and returns once it accepts connections.
    pub fn start(self) -> Result<Postgres, Error> {
        let bin = postgres_bin_dir()?;
        let mut folder = Folder::claim(&self.dir)?;
        let account = Account::choose(&folder)?;
        let postmaster = Postmaster { bin, account, settings: self.settings };
        if !folder.data().exists() {
            postmaster.create_data(&mut folder, self.primary)?;
        }
        Server::start(postmaster, folder).map(Postgres)
    }
}

#[derive(Debug)]
struct Postmaster {
    bin: PathBuf,
    account: Account,
    settings: Vec<String>,
}

impl Postmaster {
    /// Builds the data directory under another name, so an interrupted run is not taken for data.
    fn create_data(&self, folder: &mut Folder, primary: Option<u16>) -> Result<(), Error> {
        let log = folder.begin_log()?;
        let draft = folder.path().join("data.unfinished");
        if draft.exists() {
            fs::remove_dir_all(&draft).map_err(cannot(format!("remove {}", draft.display())))?;
        }
        self.account.create_dir(&draft)?;
        let program = if primary.is_some() { "pg_basebackup" } else { "initdb" };
        let mut command = self.account.command(&self.bin.join(program), folder, &draft)?;
        match primary {
            Some(port) => command.args(BASEBACKUP_ARGS).arg(format!("--port={port}")),
            None => command.args(INITDB_ARGS),
        };
        match Watched::spawn(command, log, Signal::SIGTERM)?.wait(CREATE_LIMIT)? {
            Some(status) if status.success() => fs::rename(&draft, folder.data())
                .map_err(cannot(format!("rename {}", draft.display()))),
            Some(status) => Err(folder.failure(program, format!("failed ({status})"))),
            None => Err(folder.failure(program, format!("did not finish in {CREATE_LIMIT:?}"))),
        }
    }
}

impl Program for Postmaster {
    const NAME: &'static str = "Postgres";
    const STOP: Signal = Signal::SIGINT;
    // SIGKILL would end only the postmaster: busy backends would go on committing, and its shared
    // memory would leak. SIGQUIT is how Postgres itself answers a crash.
    const CRASH: Signal = Signal::SIGQUIT;
    const IF_ORPHANED: Signal = Signal::SIGQUIT;

    fn command(&self, folder: &Folder, port: u16) -> Result<Command, Error> {
        let mut command =
            self.account.command(&self.bin.join("postgres"), folder, &folder.data())?;
        for setting in &self.settings {
            command.args(["-c", setting]);
        }
        command.args(["-c", "listen_addresses=127.0.0.1", "-c", "unix_socket_directories="]);
        command.args(["-c", &format!("port={port}")]);
        Ok(command)
    }

    /// Polls the postmaster's status file, as `pg_ctl` does. A crash leaves a stale one behind,
    /// hence the pid.
    fn is_ready(&self, folder: &Folder, _port: u16, pid: u32) -> bool {
        let status = fs::read_to_string(folder.data().join("postmaster.pid")).unwrap_or_default();
        let lines: Vec<_> = status.lines().map(str::trim).collect();
        matches!(lines[..], [owner, _, _, _, _, _, _, "ready", ..] if owner == pid.to_string())
    }
}
