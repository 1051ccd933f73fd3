//! The `forebay` command, end to end.

mod admin;
mod connection_strings;
mod cron;
mod dashboard;
mod dead;
mod dev;
mod doctor;
mod durations;
mod enqueuer;
mod files;
mod finding;
mod flow;
mod history;
mod job;
mod kinds;
mod locked_down;
mod logs;
mod metrics;
mod obstacles;
mod operations;
mod redis_hosts;
mod redis_urls;
mod tls;
mod topics;
mod upgrades;
mod work;
mod workflow;

use std::process::{Command, Output};
use std::sync::Arc;

use forebay_tests::cleanup::SchemaCleanup;
use forebay_tests::process::{Process, forebay_bin};
use forebay_tests::servers::{shared_postgres, shared_redis};
use forebay_tests::wait::{eventually, in_time};
use serde_json::Value;
use sqlx::{AssertSqlSafe, Connection, PgConnection};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

/// Text that would clear a terminal, and how the command shows it.
const HOSTILE: &str = "a\x1b[2J\u{9b}2J\nb";
const SHOWN: &str = r"a\u{1b}[2J\u{9b}2J\nb";

/// An installation that tests reach through the command.
#[derive(Clone)]
struct Site {
    database_url: String,
    redis_url: String,
    schema: String,
    _cleanup: Arc<SchemaCleanup>,
}

impl Site {
    /// A schema of its own on the shared servers, not yet migrated.
    fn empty() -> Self {
        let schema = format!("cli_{}", fastrand::u64(..));
        Self {
            database_url: shared_postgres().url(),
            redis_url: shared_redis().url(),
            _cleanup: Arc::new(SchemaCleanup(schema.clone())),
            schema,
        }
    }

    fn new() -> Self {
        Self::empty().migrated()
    }

    fn migrated(self) -> Self {
        self.run("migrate");
        self
    }

    /// The command with these words as arguments, and none of the caller's settings.
    fn command(&self, words: &str) -> Command {
        let mut command = Command::new(forebay_bin());
        command
            .args(words.split_whitespace())
            .env_clear()
            .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
            .env("DATABASE_URL", &self.database_url)
            .env("REDIS_URL", &self.redis_url)
            .env("FOREBAY_SCHEMA", &self.schema);
        command
    }

    #[track_caller]
    fn run(&self, words: &str) -> String {
        printed(&mut self.command(words))
    }

    #[track_caller]
    fn json(&self, words: &str) -> Value {
        serde_json::from_str(&printed(self.command(words).arg("--json"))).unwrap()
    }

    #[track_caller]
    fn enqueue(&self, words: &str) -> i64 {
        self.run(&format!("enqueue {words}")).trim().parse().unwrap()
    }

    /// The one line that the command fails with.
    #[track_caller]
    fn error(&self, words: &str, code: i32) -> String {
        let Output { status, stderr, .. } = self.command(words).output().unwrap();
        let error = String::from_utf8(stderr).unwrap();
        assert_eq!((status.code(), error.lines().count()), (Some(code), 1), "{words}: {error}");
        error
    }

    fn enqueuer(&self) -> Process {
        Process::spawn(&mut self.command("enqueuer --listen 127.0.0.1:0"))
    }

    /// A worker whose program is a shell script.
    fn worker(&self, options: &str, script: &str) -> Process {
        Process::spawn(self.command(&format!("work {options} -- sh -c")).arg(script))
    }

    async fn sql(&self, sql: &str) -> Vec<sqlx::postgres::PgRow> {
        let mut connection = PgConnection::connect(&self.database_url).await.unwrap();
        let sql = AssertSqlSafe(sql.replace("forebay.", &format!("{}.", self.schema)));
        sqlx::raw_sql(sql).fetch_all(&mut connection).await.unwrap()
    }

    /// The job's row of the `jobs` view; `None` once it has completed.
    async fn job(&self, id: i64) -> Option<Value> {
        let read = format!("SELECT to_jsonb(job) FROM forebay.jobs AS job WHERE id = {id}");
        self.sql(&read).await.first().map(|row| sqlx::Row::get(row, 0))
    }

    async fn job_in(&self, state: &str, id: i64) -> Value {
        let what = format!("job {id} to be {state}");
        eventually(&what, async || self.job(id).await.filter(|job| job["state"] == state)).await
    }

    async fn completion(&self, id: i64) {
        eventually(&format!("job {id} to complete"), async || self.job(id).await.is_none()).await;
    }
}

#[track_caller]
fn printed(command: &mut Command) -> String {
    let Output { status, stdout, stderr } = command.output().unwrap();
    assert!(status.success(), "{command:?}: {}", String::from_utf8_lossy(&stderr));
    String::from_utf8(stdout).unwrap()
}

/// The status and body of a route, at the address that `process` logged.
async fn get(process: &Process, route: &str) -> (u16, String) {
    let line = process.line("listening on").await;
    let mut link = TcpStream::connect(line.split_once("http://").unwrap().1).await.unwrap();
    link.write_all(format!("GET {route} HTTP/1.0\r\n\r\n").as_bytes()).await.unwrap();
    let mut response = String::new();
    in_time("an HTTP response", link.read_to_string(&mut response)).await.unwrap();
    let (head, body) = response.split_once("\r\n\r\n").unwrap();
    (head.split(' ').nth(1).unwrap().parse().unwrap(), body.into())
}

/// Waits for a route to answer with this status and some text.
async fn answer(process: &Process, route: &str, status: u16, text: &str) {
    eventually(&format!("{route} to answer {status} with {text:?}"), async || {
        let (found, body) = get(process, route).await;
        found == status && body.contains(text)
    })
    .await;
}
