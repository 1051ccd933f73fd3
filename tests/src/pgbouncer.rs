//! A private PgBouncer.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use forebay_local::{Postgres, free_port};
use nix::unistd::{Uid, User};
use tempfile::TempDir;

use crate::process::Process;
use crate::servers::scratch_dir;

/// Debian keeps it where an ordinary user's `PATH` does not look.
const DEBIAN_BIN: &str = "/usr/sbin/pgbouncer";

/// A pooler in front of the database `postgres`. Dropping kills it.
pub struct PgBouncer {
    port: u16,
    _process: Process,
    _dir: TempDir,
}

impl PgBouncer {
    /// `settings` are lines for the `[pgbouncer]` section.
    pub async fn start(postgres: &Postgres, settings: &str) -> Self {
        let (dir, port) = (scratch_dir(), free_port().expect("a free port"));
        let file = dir.path().join("pgbouncer.ini");
        let config = format!(
            "[databases]\npostgres = host=127.0.0.1 port={} user=postgres\n\
             [pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n\
             auth_type = any\n{settings}\n",
            postgres.port()
        );
        fs::write(&file, config).expect("write a file");
        fs::set_permissions(&file, Permissions::from_mode(0o644)).expect("share a file");

        let mut command =
            Command::new(if Path::new(DEBIAN_BIN).exists() { DEBIAN_BIN } else { "pgbouncer" });
        // It refuses to run as root.
        if Uid::effective().is_root() {
            let nobody = User::from_name("nobody").ok().flatten().expect("the user nobody");
            command.uid(nobody.uid.as_raw()).gid(nobody.gid.as_raw());
        }
        let process = Process::spawn(command.arg(file));
        process.line("process up").await;
        Self { port, _process: process, _dir: dir }
    }

    /// The URL that leads through it.
    pub fn url(&self) -> String {
        format!("postgres://postgres@127.0.0.1:{}/postgres", self.port)
    }
}
