//! Certificates, made by `openssl` for one test.

use std::fs;
use std::os::unix::fs::{MetadataExt, chown};
use std::process::Command;

use forebay_local::Postgres;
use tempfile::TempDir;

use crate::servers::scratch_dir;

const NEW: &str = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2";

/// A certificate authority, and a certificate from it for 127.0.0.1 and no other name.
pub struct Authority(TempDir);

impl Authority {
    /// Makes new keys.
    pub fn create() -> Self {
        let dir = scratch_dir();
        // The system's own settings would make every certificate an authority.
        fs::write(dir.path().join("empty.cnf"), "[req]\ndistinguished_name = name\n[name]\n")
            .expect("write a file");
        let name = fastrand::u64(..);
        for args in [
            format!(
                "-subj /CN=authority-{name} -keyout ca.key -out ca.crt \
                 -addext basicConstraints=critical,CA:TRUE"
            ),
            "-subj /CN=server -keyout server.key -out server.crt -CA ca.crt -CAkey ca.key \
             -addext subjectAltName=IP:127.0.0.1"
                .into(),
        ] {
            let mut openssl = Command::new("openssl");
            openssl.args(NEW.split(' ').chain(args.split(' '))).args(["-config", "empty.cnf"]);
            let output = openssl.current_dir(&dir).output().expect("run openssl");
            assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        }
        Self(dir)
    }

    /// The file for a client's `sslrootcert`.
    pub fn root(&self) -> String {
        self.file("ca.crt")
    }

    /// The settings of a Redis that speaks TLS on `port`, and to its peers.
    pub fn redis_settings(&self, port: u16) -> Vec<(&'static str, String)> {
        vec![
            ("tls-port", port.to_string()),
            ("tls-cert-file", self.file("server.crt")),
            ("tls-key-file", self.file("server.key")),
            ("tls-ca-cert-file", self.root()),
            ("tls-auth-clients", "no".into()),
            ("tls-replication", "yes".into()),
            ("tls-cluster", "yes".into()),
        ]
    }

    /// Restarts `postgres` so that every role but its superuser needs TLS and a password.
    pub fn secure_postgres(&self, postgres: &mut Postgres) {
        let data = postgres.data_dir();
        let owner = data.metadata().expect("find the data");
        for name in ["server.crt", "server.key"] {
            fs::copy(self.file(name), data.join(name)).expect("copy a file");
            chown(data.join(name), Some(owner.uid()), None).expect("give Postgres its key");
        }
        let rules =
            "host all postgres 127.0.0.1/32 trust\nhostssl all all 127.0.0.1/32 scram-sha-256\n";
        fs::write(data.join("pg_hba.conf"), rules).expect("write a file");
        fs::write(data.join("postgresql.auto.conf"), "ssl = on\n").expect("write a file");
        postgres.restart().expect("restart Postgres");
    }

    fn file(&self, name: &str) -> String {
        self.0.path().join(name).display().to_string()
    }
}
