//! The Python and Node examples, and with them `docs/protocol.md`.

use std::path::Path;
use std::process::Command;

use forebay::Client;
use forebay_local::Redis;
use forebay_tests::process::Process;
use forebay_tests::rig::Rig;
use forebay_tests::servers::{Private, private_redis, shared_postgres};
use forebay_tests::wait::eventually;
use serde_json::{Value, json};
use sqlx::{AssertSqlSafe, PgPool};

const PROTOCOL: &str = include_str!("../../docs/protocol.md");

#[derive(Clone, Copy)]
enum Language {
    Python,
    Node,
}

/// The examples know only the default schema and prefix, so each gets a database and a Redis.
struct Example {
    language: Language,
    rig: Rig,
    redis: Private<Redis>,
}

impl Example {
    async fn new(language: Language) -> Self {
        let (server, redis) = (shared_postgres().url(), private_redis(&[("appendonly", "no")]));
        let database = format!("example_{}", fastrand::u64(..));
        let create = sqlx::raw_sql(AssertSqlSafe(format!("CREATE DATABASE {database}")));
        create.execute(&PgPool::connect(&server).await.unwrap()).await.unwrap();

        let postgres_url = format!("{}/{database}", server.rsplit_once('/').unwrap().0);
        let (pool, client) = (PgPool::connect(&postgres_url).await.unwrap(), Client::new());
        client.migrate(&mut pool.acquire().await.unwrap()).await.unwrap();
        let rig = Rig {
            schema: "forebay".into(),
            pool,
            client,
            postgres_url,
            redis_url: redis.url(),
            is_postgres_only: false,
            cleanup: None,
        };
        Self { language, rig, redis }
    }

    fn spawn(&self, program: &str, args: &[&str]) -> Process {
        let (folder, installed, extension) = match self.language {
            Language::Python => ("python", ".venv/bin/python", "py"),
            Language::Node => ("node", "node_modules", "js"),
        };
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../examples").join(folder);
        let installed = folder.join(installed);
        assert!(installed.exists(), "{} is missing; run `make test`", installed.display());
        let mut command = match self.language {
            Language::Python => Command::new(installed),
            Language::Node => Command::new("node"),
        };
        command.env("DATABASE_URL", &self.rig.postgres_url).env("REDIS_URL", &self.rig.redis_url);
        Process::spawn(command.arg(folder.join(format!("{program}.{extension}"))).args(args))
    }

    /// `options` are further arguments to `forebay.enqueue`, each after a comma.
    async fn enqueue(&self, kind: &str, payload: Value, options: &str) -> i64 {
        self.rig.value(&format!("SELECT forebay.enqueue('{kind}', '{payload}'{options})")).await
    }

    async fn error_of(&self, id: i64, state: &str) -> String {
        self.rig.until_state(id, state).await.1.unwrap()
    }
}

async fn runs_what_commits_and_fails_what_raises(language: Language) {
    let mut example = Example::new(language).await;
    let worker = example.spawn("worker", &[]);
    worker.line("NOGROUP").await;
    let _enqueuer = example.rig.enqueuer();

    let producer = example.spawn("producer", &["ada", "O'Hara 🙂", "ada"]);
    assert!(producer.wait().await.success());
    assert!(producer.stdout().ends_with("ada is taken, so that job was rolled back\n"));
    let nameless = example.enqueue("greet", json!({}), ", max_attempts => 1").await;
    assert!(example.error_of(nameless, "dead").await.contains("name"));
    example.rig.until_drained().await;

    // Redis comes back empty, so the worker loses both its link and its group.
    example.redis.kill().unwrap();
    example.redis.restart().unwrap();
    example.enqueue("greet", json!({"name": "edsger"}), "").await;
    worker.line("hello, edsger").await;
    assert_eq!(worker.stdout(), "hello, ada\nhello, O'Hara 🙂\nhello, edsger\n");
}

async fn leaves_what_it_cannot_run_uncharged(language: Language) {
    let example = Example::new(language).await;
    let (_enqueuer, worker) = (example.rig.enqueuer(), example.spawn("worker", &[]));
    for (kind, options) in [
        // Every JavaScript object has a property of this name.
        ("constructor", ""),
        ("greet", ", private => true"),
        ("greet", ", timeout => '1 min'"),
        ("greet", ", track_for => '1 h'"),
        ("greet", ", expires_at => now() + '1 h'"),
    ] {
        let id = example.enqueue(kind, json!({"name": "ada"}), options).await;
        assert_eq!(example.rig.until_state(id, "scheduled").await, (0, None), "{kind}{options}");
    }
    assert_eq!(worker.stdout(), "");
}

async fn never_acknowledges_a_failure_that_was_not_recorded(language: Language) {
    let example = Example::new(language).await;
    let rig = &example.rig;
    rig.execute("ALTER FUNCTION forebay.fail RENAME TO out_of_order").await;
    let (_enqueuer, worker) = (rig.enqueuer(), example.spawn("worker", &[]));
    let failed = example.enqueue("greet", json!({}), "").await;
    example.enqueue("greet", json!({"name": "ada"}), "").await;
    worker.line("hello, ada").await;
    eventually("the second job to settle", async || rig.count("in_flight").await == 1).await;
    rig.until_state(failed, "in_flight").await;
    let pending = rig.redis(&["XPENDING", &rig.stream("default"), "workers"]).await;
    assert_eq!(pending.into_array()[0].as_i64(), Some(1));
}

macro_rules! in_both_languages {
    ($($test:ident),*) => {$(
        mod $test {
            #[tokio::test]
            async fn python() {
                super::$test(super::Language::Python).await;
            }

            #[tokio::test]
            async fn node() {
                super::$test(super::Language::Node).await;
            }
        }
    )*};
}

in_both_languages!(
    runs_what_commits_and_fails_what_raises,
    leaves_what_it_cannot_run_uncharged,
    never_acknowledges_a_failure_that_was_not_recorded
);

fn block(language: &str) -> &'static str {
    PROTOCOL.split_once(&format!("```{language}\n")).unwrap().1.split_once("```").unwrap().0
}

#[tokio::test]
async fn the_script_on_the_page_renews_a_lease_and_tells_of_its_end() {
    let rig = Rig::with_redis().await;
    let (_enqueuer, stream) = (rig.enqueuer(), rig.stream("default"));
    let id = rig.enqueue("").await;
    eventually("the entry", async || rig.stream_length("default").await == 1).await;
    let read = rig.redis(&["XREADGROUP", "GROUP", "workers", "me", "STREAMS", &stream, ">"]).await;
    let entries = read.into_array().remove(0).into_array().remove(1);
    let entry = entries.into_array().remove(0).into_array().remove(0).as_string().unwrap();
    let mark = stream.replace(":jobs", ":mark");
    let renew = async |consumer| {
        let words = ["EVAL", block("lua"), "2", &stream, &mark, consumer, &entry];
        rig.redis(&words).await.as_string().unwrap()
    };

    let age = ["XCLAIM", &stream, "workers", "me", "0", &entry, "IDLE", "20000", "JUSTID"];
    let aged = ["XPENDING", &stream, "workers", "IDLE", "20000", "-", "+", "1"];
    rig.redis(&age).await;
    assert_eq!(renew("another").await, "lease lost");
    assert_eq!(rig.redis(&aged).await.array_len(), Some(1));
    assert_eq!(renew("me").await, "held");
    assert_eq!(rig.redis(&aged).await.array_len(), Some(0));
    rig.execute(&format!("SELECT forebay.cancel({id})")).await;
    eventually("the cancel to show", async || renew("me").await == "cancelled").await;
}

#[tokio::test]
async fn the_page_lists_exactly_the_fields_that_entries_have() {
    let rig = Rig::new().await;
    let _enqueuer = rig.enqueuer();
    rig.execute(block("sql")).await;
    rig.enqueue(
        "max_attempts => 2, headers => '{\"a\": 1}', timeout => '1 s', \
         expires_at => now() + '1 h', private => true, track_for => '1 h', \
         tenant => 'acme', order_key => 'k', priority => 1, run_at => now() - interval '1 s', \
         workflow => forebay.create_workflow('test')",
    )
    .await;
    for queue in ["mail", "default"] {
        eventually("an entry", async || rig.stream_length(queue).await == 1).await;
    }

    let entry =
        rig.redis(&["XRANGE", &rig.stream("default"), "-", "+"]).await.into_array().remove(0);
    let fields = entry.into_array().remove(1).into_map().unwrap();
    let mut sent: Vec<_> = fields.keys().map(|name| name.as_str().unwrap()).collect();
    let table = PROTOCOL.split("\n## ").find(|section| section.starts_with("An entry")).unwrap();
    let mut listed: Vec<_> =
        table.lines().filter_map(|row| row.strip_prefix("| `")?.split('`').next()).collect();
    // Only a newer enqueuer sends this one, as the tests of versions show.
    sent.push("requires");
    sent.sort_unstable();
    listed.sort_unstable();
    assert_eq!(sent, listed);
}
