//! The commands that run once: `migrate`, `enqueue`, `status`, `queue` and `dead`.

use std::fs::{self, File};

use forebay_tests::servers::{private_postgres, scratch_dir};
use forebay_tests::wait::eventually;
use serde_json::json;

use super::{Site, printed};

const NEED_THE_SCHEMA: [&str; 20] = [
    "status",
    "enqueue mail",
    "queue set mail",
    "queue resend",
    "queue show mail",
    "queue limit mail --concurrency 1",
    "queue pause mail",
    "job 1",
    "job cancel 1",
    "kind reset mail",
    "cron list",
    "job list",
    "enqueue --file -",
    "dead summary",
    "dead export",
    "dead delete 1",
    "dead list",
    "dead retry 1",
    "enqueuer --listen 127.0.0.1:0",
    "work -- true",
];

#[test]
fn every_command_asks_for_the_migration_and_it_applies_once() {
    let site = Site::empty();
    for words in NEED_THE_SCHEMA {
        assert!(site.error(words, 1).contains("run `forebay migrate`"), "{words}");
    }
    assert!(site.run("migrate").starts_with("Applied "));
    assert_eq!(site.json("migrate"), json!({ "schema": site.schema, "applied": 0 }));
    assert_eq!(
        site.json("status"),
        json!({ "leader": null, "faults": [], "redis_error": null, "redis_full": false, "queues": [],
                "workflows": { "running": 0, "open": 0, "failed": 0, "oldest_age_seconds": null } })
    );
}

#[tokio::test]
async fn printed_migrations_make_the_same_installation() {
    let site = Site::empty();
    site.sql(&site.run("migrate --print")).await;
    assert!(site.run("migrate").contains("up to date"));
    assert_eq!(site.enqueue("mail"), 1);
}

#[test]
fn a_wrong_role_or_a_stopped_postgres_is_one_line_without_the_password() {
    let mut postgres = private_postgres(&[]);
    let address = format!("127.0.0.1:{}", postgres.port());
    let site = Site { database_url: format!("postgres://app:hunter2@{address}"), ..Site::empty() };
    let error = site.error("status --log-level trace", 1);
    assert!(error.contains("correct the user") && !error.contains("hunter2"), "{error}");

    postgres.stop().unwrap();
    for words in NEED_THE_SCHEMA.into_iter().chain(["migrate"]) {
        let error = site.error(words, 1);
        assert!(error.contains(&format!("cannot reach Postgres at {address}")), "{error}");
        assert!(error.contains("start it") && !error.contains("hunter2"), "{error}");
    }
}

#[tokio::test]
async fn enqueue_stores_every_option() {
    let site = Site::new();
    let id = site.enqueue(
        r#"email.welcome {"user":7} --queue mail --max-attempts 3 --header trace=a=b --header v=2
           --run-at 2999-01-31T09:00:00+01:00"#,
    );
    let matching = format!(
        r#"SELECT FROM forebay.jobs WHERE id = {id} AND kind = 'email.welcome' AND queue = 'mail'
           AND payload = '{{"user": 7}}' AND headers = '{{"trace": "a=b", "v": "2"}}'
           AND max_attempts = 3 AND run_at = '2999-01-31 08:00Z'"#
    );
    assert_eq!(site.sql(&matching).await.len(), 1, "{:?}", site.job(id).await);

    assert_eq!(site.json("enqueue later --delay 2h"), json!({ "id": id + 1, "duplicate": false }));
    let delayed = "SELECT FROM forebay.jobs WHERE kind = 'later' AND queue = 'default' \
                   AND payload = '{}' AND run_at - enqueued_at = '2 hours'";
    assert_eq!(site.sql(delayed).await.len(), 1, "{:?}", site.job(id + 1).await);
}

#[tokio::test]
async fn enqueue_reads_standard_input_and_keeps_every_digit() {
    let (site, dir) = (Site::new(), scratch_dir());
    let file = dir.path().join("payload.json");
    fs::write(&file, "\u{feff}{\r\n  \"n\": 12345678901234567890.123456789\r\n}\r\n").unwrap();
    printed(site.command("enqueue sum -").stdin(File::open(file).unwrap()));
    let exact = "SELECT FROM forebay.jobs WHERE payload ->> 'n' = '12345678901234567890.123456789'";
    assert_eq!(site.sql(exact).await.len(), 1);
}

#[test]
fn a_broken_limit_is_wrong_usage_and_changes_nothing() {
    let site = Site::new();
    for (words, expected) in [
        ("enqueue not!a!kind", "kind must be"),
        ("enqueue mail --queue {mail}", "queue must be"),
        ("enqueue mail --max-attempts 0", "max_attempts must be"),
        (r#"enqueue mail "\u0000""#, "NUL"),
        ("queue set mail --lease 10ms", "lease must be"),
        ("queue set mail --window 0", "window must be"),
        ("enqueue mail --priority 101", "priority must be"),
        ("enqueue mail --tenant *", "tenant must be"),
        ("enqueue mail --order-key=", "order_key must be"),
        ("enqueue mail --track-for 0s", "track_for must be"),
        ("kind set mail --backoff-factor NaN", "backoff_factor must be"),
        ("kind set mail --backoff 1m --max-backoff 1s", "max_backoff must be"),
        ("queue limit mail --concurrency 0", "to stop jobs, pause them"),
        ("queue limit mail --rate 0/s", "rate must be"),
        ("queue limit mail --rate 1/0s", "period must be"),
        ("queue pause mail --tenant=", "tenant must not be empty"),
        ("work --queue mail=0 -- true", "weight of mail must be"),
        ("work --strict --queue mail mail -- true", "named twice"),
        ("dead list --limit 10001", "limit must be"),
        ("work --queue {mail} -- true", "queue must be"),
        ("enqueuer --listen 127.0.0.1:0 --prefix {shop", "--prefix: "),
    ] {
        assert!(site.error(words, 2).contains(expected), "{words}");
    }
    assert_eq!(site.json("status")["queues"], json!([]));
}

#[tokio::test]
async fn status_counts_each_state_and_names_the_leader() {
    let site = Site::new();
    let ready = site.enqueue("a --queue mail --run-at 2020-01-01T00:00:00Z");
    site.enqueue("b --queue mail --delay 1h");
    site.enqueue("c --queue mail --delay 1h");
    let text = site.run("status");
    assert!(text.contains("No enqueuer leads"), "{text}");
    let row: Vec<_> = text.lines().last().unwrap().split_whitespace().collect();
    assert_eq!(row[..6], ["mail", "1", "2", "0", "0", "0"]);
    assert!(row[6].strip_suffix('d').unwrap().parse::<u32>().unwrap() > 365, "{text}");

    let _enqueuer = site.enqueuer();
    site.job_in("in_flight", ready).await;
    let status = site.json("status");
    let counts = ["staged", "scheduled", "in_flight", "dead"].map(|s| &status["queues"][0][s]);
    assert_eq!(counts, [0, 2, 1, 0]);
    assert!(site.run("status").contains(status["leader"].as_str().unwrap()));
}

#[test]
fn queue_set_keeps_the_settings_that_are_not_given() {
    let site = Site::new();
    let text = site.run("queue set mail --lease 5s --window-bytes 2MiB --dead-blocks-key true");
    let row: Vec<_> = text.lines().last().unwrap().split_whitespace().collect();
    assert_eq!(row, ["mail", "stream", "5s", "20000", "2.0", "MiB", "true", "off", "forever"]);
    assert_eq!(
        site.json("queue set mail --window 1000"),
        json!({
            "delivery": "stream", "list_key": null,
            "queue": "mail", "lease_seconds": 5.0, "window": 1000, "window_bytes": 2 << 20,
            "dead_blocks_key": true, "keep_history_seconds": null, "keep_dead_seconds": null,
        })
    );
    site.run("queue set mail --dead-blocks-key false");
    assert_eq!(site.json("queue show mail")["dead_blocks_key"], false);
}

#[tokio::test]
async fn queue_resend_starts_a_running_job_again_uncharged() {
    let site = Site::new();
    let _enqueuer = site.enqueuer();
    site.enqueue("slow");
    // It waits for as long as its worker lives.
    let script = "echo try $FOREBAY_JOB_ATTEMPT; while kill -0 $PPID; do sleep 1; done";
    let worker = site.worker("", script);
    worker.line("try 1").await;

    assert!(site.error("queue resend mial", 1).contains("no stream"));
    assert_eq!(site.json("queue resend"), json!({ "streams": 1 }));
    eventually("a second start", async || worker.stdout() == "try 1\ntry 1\n").await;
}

#[tokio::test]
async fn dead_jobs_are_listed_as_text_and_retried() {
    let site = Site::new();
    let _enqueuer = site.enqueuer();
    let mail = site.enqueue(r#"mail {"to":7}"#);
    let report = site.enqueue("report");
    let worker = site.worker("", r"printf 'bad\033[2J\ninput' >&2; exit 65");
    site.job_in("dead", mail).await;
    site.job_in("dead", report).await;
    worker.terminate();
    assert!(worker.wait().await.success());

    let text = site.run("dead list");
    assert_eq!(text.lines().count(), 3, "{text}");
    assert!(text.contains(r"bad\u{1b}[2J\ninput"), "{text}");
    let listed = site.json("dead list --kind mail");
    let [job] = &listed["jobs"].as_array().unwrap()[..] else { panic!("{listed}") };
    assert_eq!((&job["id"], &job["payload_preview"]), (&json!(mail), &json!(r#"{"to": 7}"#)));
    assert_eq!(job["last_error"], "bad\x1b[2J\ninput (exit status: 65)");
    assert_eq!(site.ids("dead list --limit 1"), [mail]);
    assert_eq!(site.ids(&format!("dead list --after {mail}")), [report]);
    assert_eq!(site.json("dead list --queue other"), json!({ "jobs": [], "next": null }));

    let _worker = site.worker("", "true");
    assert_eq!(
        site.json(&format!("dead retry {mail}")),
        json!({"retried": 1, "key_held": 0, "not_dead_ids": []})
    );
    assert!(site.error(&format!("dead retry 999 {report}"), 1).contains("has the id 999;"));
    site.completion(mail).await;
    site.completion(report).await;
    assert_eq!(site.run("dead list"), "No dead jobs.\n");
}
