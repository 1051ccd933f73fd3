//! One job's life: the options of `enqueue`, `job`, `job cancel` and `kind`.

use std::time::Duration;

use forebay::{Backend, Context, Database, Failure, Worker};
use forebay_tests::rig::start_worker;
use forebay_tests::wait::eventually;
use serde_json::{Value, json};

use super::{HOSTILE, SHOWN, Site, printed};

impl Site {
    /// A column of the only row that the query finds.
    pub(super) async fn value(&self, query: &str) -> Value {
        let rows = self.sql(&format!("SELECT coalesce(to_jsonb(({query})), 'null')")).await;
        sqlx::Row::get(&rows[0], 0)
    }
}

#[tokio::test]
async fn enqueue_stores_the_options_that_job_shows() {
    let site = Site::new();
    let id = site.enqueue(
        "report --queue mail --priority -7 --tenant acme --order-key user:7 --max-attempts 3
         --unique-key monthly --unique-for 1h --track-for 2h --private --timeout 90s
         --expires-at 2999-01-01T00:00:00Z --backoff 10s --backoff-factor 1.5 --max-backoff 1m",
    );
    assert_eq!(
        site.value("SELECT options FROM forebay.staged_jobs").await,
        json!({
            "unique_key": "monthly", "unique_for": 3600.0, "track_for": 7200.0, "private": true,
            "timeout": 90.0, "expires_at": 32472144000.0, "backoff": [10.0, 1.5, 60.0],
        })
    );
    let job = site.json(&format!("job {id}"));
    let enqueued = job["enqueued_at"].as_str().unwrap();
    let age = site.value(&format!("SELECT now() - '{enqueued}' BETWEEN '0' AND '1 hour'")).await;
    assert_eq!(age, true);
    assert_eq!(
        job,
        json!({
            "id": id, "state": "staged", "waiting": "leader: no enqueuer is leading",
            "queue": "mail", "kind": "report", "attempt": 0, "max_attempts": 3, "priority": -7,
            "tenant": "acme", "order_key": "user:7", "tracked": true, "progress": null,
            "output": null, "errors": [], "holder": null, "holder_error": null,
            "delivery": "stream", "unique_key": "monthly", "payload": {}, "headers": null,
            "enqueued_at": enqueued, "run_at": enqueued, "expires_at": "2999-01-01T00:00:00Z",
            "started_at": null, "ended_at": null, "workflow": null, "died_at": null,
            "unread": null, "cancel_requested": false, "handed_off": false, "private": true,
            "moving_to": null,
        })
    );
    assert!(site.error("job 999", 1).contains("no job has the id 999"));
}

#[test]
fn job_says_why_it_waits() {
    let site = Site::new();
    let why = |id: i64| site.run(&format!("job {id}"));
    let later = site.enqueue("a --run-at 2999-01-01T00:00:00Z --order-key k");
    assert!(why(later).contains("time: its first attempt is due at 2999-01-01T00:00:00Z"));
    let next = site.enqueue("a --order-key k");
    assert!(why(next).contains(&format!("order: job {later} of its order key")), "{}", why(next));
    site.run("queue pause default");
    assert!(why(next).contains("pause: its queue is paused"));
}

#[tokio::test]
async fn a_duplicate_is_reported_and_a_debounced_twin_replaces_the_payload() {
    let site = Site::new();
    let first = site.enqueue("sync 1 --unique-key k");
    let twin = site.command("enqueue sync 2 --unique-key k").output().unwrap();
    assert!(twin.status.success());
    assert_eq!(twin.stdout, format!("{first}\n").as_bytes());
    assert!(twin.stderr.starts_with(format!("Duplicate: job {first} ").as_bytes()));
    assert_eq!(site.job(first).await.unwrap()["payload"], 1);

    let first = site.enqueue("index 1 --unique-key k --debounce --delay 1h");
    let twin = site.json("enqueue index 2 --unique-key k --debounce --delay 1h");
    assert_eq!(twin, json!({ "id": first, "duplicate": true }));
    assert_eq!(site.job(first).await.unwrap()["payload"], 2);
}

#[tokio::test]
async fn a_job_that_expires_is_dead_and_stays_so_while_a_twin_holds_its_key() {
    let site = Site::new();
    let _enqueuer = site.enqueuer();
    let old = site.enqueue("sync --unique-key k --expires-in 1ms");
    site.job_in("dead", old).await;
    assert!(site.run(&format!("job {old}")).contains("expired"));

    let twin = site.enqueue("sync --unique-key k --delay 1h");
    let error = site.error(&format!("dead retry {old} {twin}"), 1);
    assert!(error.contains(&format!("job {old} stays dead, because another job")), "{error}");
    assert!(error.contains(&format!("no dead job has the id {twin};")), "{error}");
    site.run(&format!("job cancel {twin}"));
    assert_eq!(site.json(&format!("dead retry {old}"))["retried"], 1);
}

#[tokio::test]
async fn a_tracked_job_shows_what_its_handler_said_without_obeying_it() {
    async fn handler(_: Value, cx: Context<()>) -> Result<(), Failure> {
        if cx.attempt() == 1 {
            return Err(Failure::retry_in(Duration::ZERO, HOSTILE));
        }
        cx.report_progress(json!({ "step": HOSTILE })).await?;
        Ok(cx.set_output([HOSTILE])?)
    }
    let site = Site::new();
    let _enqueuer = site.enqueuer();
    let database = Database::new(&site.database_url).unwrap().in_schema(&site.schema).unwrap();
    let backend = Backend::redis(database, &site.redis_url).unwrap();
    let _worker = start_worker(Worker::builder(backend, ()).queues(["default"]).fallback(handler));
    let mut enqueue = site.command("enqueue export --track-for 1h");
    printed(enqueue.args(["--tenant", HOSTILE, "--order-key", HOSTILE]));
    site.job_in("completed", 1).await;

    let job = site.json("job 1");
    assert_eq!((&job["progress"]["step"], &job["output"][0]), (&json!(HOSTILE), &json!(HOSTILE)));
    assert_eq!((&job["attempt"], &job["errors"][0]["error"]), (&json!(2), &json!(HOSTILE)));
    let text = site.run("job 1");
    assert_eq!(text.matches(SHOWN).count(), 3, "{text}");
    assert!(text.contains("\nProgress    {") && text.contains("\nOutput      ["), "{text}");
    for shown in [text, site.run("job 1 --json")] {
        assert!(!shown.contains(['\x1b', '\u{9b}']), "{shown:?}");
    }
    assert_eq!(site.json("status")["queues"][0]["completed"], 1);
}

#[tokio::test]
async fn cancel_withdraws_waiting_jobs_and_fails_for_a_wrong_id() {
    let site = Site::new();
    let (tracked, later) = (site.enqueue("a --track-for 1h"), site.enqueue("b --delay 1h"));
    assert_eq!(
        site.run(&format!("job --json --log-level off cancel {tracked} {tracked}")),
        format!("[{{\"id\":{tracked},\"outcome\":\"withdrawn\"}}]\n")
    );
    assert_eq!(site.json(&format!("job {tracked}"))["state"], "cancelled");
    assert!(site.error(&format!("job cancel 999 {later}"), 1).ends_with("has the id 999\n"));
    assert_eq!(site.job(later).await, None);
}

#[tokio::test]
async fn cancelling_a_job_in_redis_is_only_requested_until_an_enqueuer_answers() {
    let site = Site::new();
    let enqueuer = site.enqueuer();
    let id = site.enqueue("a");
    site.job_in("in_flight", id).await;
    enqueuer.terminate();
    enqueuer.wait().await;
    let cancel = format!("job cancel {id}");
    assert!(site.run(&cancel).starts_with(&format!("Job {id} requested: ")));

    let _enqueuer = site.enqueuer();
    eventually("an answer", async || site.json(&cancel)[0]["outcome"] == "withdrawn").await;
    assert_eq!(site.job(id).await, None);
}

#[tokio::test]
async fn a_kind_has_its_timeout_and_backoff_until_it_is_reset() {
    let site = Site::new();
    assert_eq!(
        site.json("kind set stuck --timeout 50ms --max-backoff 10ms"),
        json!({
            "kind": "stuck", "timeout_seconds": 0.05, "backoff_seconds": null,
            "backoff_factor": null, "max_backoff_seconds": 0.01, "max_attempts": null,
            "track_for_seconds": null,
        })
    );
    let policy = "SELECT options FROM forebay.kind_options";
    assert_eq!(site.value(policy).await["backoff"][0], 0.01);
    let (_enqueuer, _worker) = (site.enqueuer(), site.worker("", "sleep 120"));
    let job = site.job_in("dead", site.enqueue("stuck --max-attempts 2")).await;
    assert_eq!(job["last_error"], "timed out after 50ms");

    site.error("kind set stuck", 2);
    assert_ne!(site.value(policy).await, Value::Null);
    site.run("kind reset stuck");
    assert_eq!(site.value(policy).await, Value::Null);
}
