//! Jobs, outcomes, requests and cancel notices.

use forebay_tests::puppet::Puppet;
use forebay_tests::rig::Rig;
use forebay_tests::wait::eventually;
use serde_json::{Value, json};

use super::{Pipe, outlast_a_short_lease, running_rig};

/// Neither number fits a double.
const EXACT: &str = r#"{"n": 123456789012345678901234567890, "x": 0.10000000000000000001}"#;

#[tokio::test]
async fn a_job_arrives_whole_and_its_numbers_stay_exact() {
    let (rig, _enqueuer) = running_rig().await;
    rig.execute("SELECT setval('forebay.staged_jobs_id_seq', 9007199254740992)").await;
    let workflow: i64 = rig.value("SELECT forebay.create_workflow('w', open => true)").await;
    let id = rig
        .enqueue(&format!(
            r#"'{EXACT}', queue => 'mail', max_attempts => 3, tenant => 'acme', order_key => 'k',
               priority => -2, headers => '{{"trace": "a\nb"}}', timeout => '1 min',
               workflow => {workflow}, track_for => '1 h'"#
        ))
        .await;
    let enqueued_at = "SELECT (extract(epoch FROM enqueued_at) * 1000)::float8 FROM forebay.jobs";
    let enqueued_at: f64 = rig.value(enqueued_at).await;

    let mut pipe = Pipe::start(&rig, "--queue mail").await;
    let job = pipe.job(id).await;
    assert!((job["enqueued_at_ms"].as_f64().unwrap() - enqueued_at).abs() <= 1.0);
    let expected = json!({
        "type": "job", "ref": 1, "id": id.to_string(), "entry_id": job["entry_id"], "kind": "test",
        "queue": "mail", "attempt": 1, "max_attempts": 3, "priority": -2, "tenant": "acme",
        "order_key": "k", "enqueued_at_ms": job["enqueued_at_ms"], "timeout_ms": 60_000,
        "workflow": workflow.to_string(), "headers": {"trace": "a\nb"}, "payload": EXACT,
        "tracked": true,
    });
    assert_eq!(job, expected);

    pipe.answer(&job, json!({"type": "progress", "progress": "1"})).await;
    pipe.answer(&job, json!({"type": "progress", "progress": "2"})).await;
    pipe.answer(&job, json!({"type": "done", "output": EXACT})).await;
    rig.until_state(id, "completed").await;
    let stored = "SELECT progress::text, output::text FROM forebay.tracked_jobs";
    assert_eq!(rig.rows::<(String, String)>(stored).await, [("2".into(), EXACT.into())]);
}

#[tokio::test]
async fn each_outcome_has_its_effect() {
    let (rig, _enqueuer) = running_rig().await;
    let mut pipe = Pipe::start(&rig, "").await;
    for (outcome, state, charged, error) in [
        (r#""retry", "error": "busy", "delay_ms": 3.6e6"#, "scheduled", 1, "busy"),
        (r#""retry", "error": "busy", "delay_ms": 1e300"#, "scheduled", 1, "busy"),
        (r#""snooze", "delay_ms": 3600000, "error": null, "new": []"#, "scheduled", 0, ""),
        (r#""permanent", "error": "cut \ud83d\u0000""#, "dead", 1, "cut \u{fffd}"),
    ] {
        let id = rig.enqueue("").await;
        let number = &pipe.job(id).await["ref"];
        pipe.send(format!(r#"{{"ref": {number}, "type": {outcome}}}"#)).await;
        let (attempts, stored) = rig.until_state(id, state).await;
        assert_eq!(attempts, charged, "{outcome}");
        assert!(stored.unwrap_or_default().starts_with(error), "{outcome}");
    }
    let late = "SELECT count(*) FROM forebay.jobs WHERE run_at > now() + '50 min'";
    assert_eq!(rig.value::<i64>(late).await, 3);

    let too_large = json!("x".repeat(1 << 20)).to_string();
    for (outcome, error) in [
        (json!({"type": "retry", "error": "busy"}), "busy"),
        (json!({"type": "lost", "error": "its process died"}), "its process died"),
        (json!({"type": "done", "output": "NaN"}), "output must be JSON"),
        (json!({"type": "done", "output": too_large}), "output must be at most"),
        (json!({"type": "committed"}), "did not commit"),
    ] {
        // An output that cannot be stored ends the job although it has attempts left.
        let id =
            rig.enqueue(if outcome["type"] == "done" { "" } else { "max_attempts => 1" }).await;
        let job = pipe.job(id).await;
        pipe.answer(&job, outcome).await;
        assert!(rig.until_state(id, "dead").await.1.unwrap().contains(error), "{error}");
    }
}

#[tokio::test]
async fn a_job_completes_in_the_applications_transaction() {
    let (rig, _enqueuer) = running_rig().await;
    let (mut pipe, id) = (Pipe::start(&rig, "").await, rig.enqueue("track_for => '1 h'").await);
    let job = pipe.job(id).await;
    let entry = job["entry_id"].as_str().unwrap();
    rig.execute(&format!("SELECT forebay.complete({id}, '{entry}')")).await;
    pipe.answer(&job, json!({"type": "committed"})).await;
    assert_eq!(rig.until_state(id, "completed").await, (1, None));
    eventually("the acknowledgement", async || rig.stream_length("default").await == 0).await;
}

#[tokio::test]
async fn an_outcome_can_pause_the_tenant_or_the_queue() {
    let (rig, _enqueuer) = running_rig().await;
    let mut pipe = Pipe::start(&rig, "").await;
    for (outcome, tenant) in [("pause_tenant", "a"), ("pause_queue", "b")] {
        let id = rig.enqueue(&format!("tenant => '{tenant}'")).await;
        let job = pipe.job(id).await;
        pipe.answer(&job, json!({"type": outcome, "delay_ms": 3_600_000})).await;
        assert_eq!(rig.until_state(id, "scheduled").await.0, 0);
    }
    let paused =
        "SELECT tenant FROM forebay.flow_rules WHERE paused_until > now() + '50 min' ORDER BY 1";
    assert_eq!(rig.rows::<(Option<String>,)>(paused).await, [(Some("a".into()),), (None,)]);
}

#[tokio::test]
async fn only_the_named_kinds_arrive_and_their_policy_holds() {
    let (rig, _enqueuer) = running_rig().await;
    let kind =
        json!({"kind": "test", "max_attempts": 2, "timeout_ms": 90_000, "backoff_ms": 3.6e6});
    let mut pipe =
        Pipe::greeted(&rig, "", json!({"type": "hello", "version": 1, "kinds": [kind]})).await;
    let unknown: i64 = rig.value("SELECT forebay.enqueue('unknown', max_attempts => 1)").await;
    assert_eq!(rig.until_state(unknown, "scheduled").await.0, 0);

    let id = rig.enqueue("").await;
    let job = pipe.job(id).await;
    assert_eq!((&job["max_attempts"], &job["timeout_ms"]), (&json!(2), &json!(90_000)));
    pipe.answer(&job, json!({"type": "retry", "error": "busy"})).await;
    rig.until_state(id, "scheduled").await;
    let is_late = format!("SELECT run_at > now() + '50 min' FROM forebay.jobs WHERE id = {id}");
    assert!(rig.value::<bool>(&is_late).await);

    pipe.send(json!({"type": "stop"})).await;
    pipe.exit().await;
    let hello = json!({"type": "hello", "version": 1, "kinds": [], "fallback": true});
    let mut pipe = Pipe::greeted(&rig, "", hello).await;
    rig.execute("UPDATE forebay.scheduled_jobs SET run_at = now() WHERE kind = 'unknown'").await;
    pipe.job(unknown).await;
}

#[tokio::test]
async fn a_handler_reads_its_workflow_and_its_dependencies() {
    let (rig, _enqueuer) = running_rig().await;
    let workflow: i64 = rig.value("SELECT forebay.create_workflow('w', open => true)").await;
    let first = rig.enqueue(&format!("workflow => {workflow}")).await;
    let second = rig.enqueue(&format!("workflow => {workflow}, depends_on => '{{{first}}}'")).await;
    let mut pipe = Pipe::start(&rig, "").await;
    let ended = pipe.job(first).await;
    pipe.answer(&ended, json!({"type": "done", "output": EXACT})).await;

    let job = pipe.job(second).await;
    pipe.answer(&job, json!({"type": "workflow", "request": 1})).await;
    pipe.answer(&job, json!({"type": "dependencies", "request": 2})).await;
    let status = &pipe.expect("reply").await["value"];
    let status = json!([status["id"], status["state"], status["total"], status["completed"]]);
    assert_eq!(status, json!([workflow.to_string(), "running", 2, 1]));
    let dependency = json!({
        "id": first.to_string(), "kind": "test", "state": "completed", "depends_on": [],
        "callback": null, "output": EXACT,
    });
    assert_eq!(pipe.next().await, json!({"type": "reply", "request": 2, "value": [dependency]}));

    let alone = pipe.job(rig.enqueue("").await).await;
    for (job, request, code) in [
        (&ended, json!({"type": "workflow", "request": 3}), "lease_lost"),
        (&alone, json!({"type": "workflow", "request": 3}), "invalid"),
        (&alone, json!({"type": "progress", "request": 3, "progress": "{"}), "invalid"),
    ] {
        pipe.answer(job, request).await;
        assert_eq!(pipe.expect("reply").await["error"]["code"], code);
    }
}

#[tokio::test]
async fn more_requests_than_the_limit_are_all_answered_in_order() {
    let (rig, _enqueuer) = running_rig().await;
    let mut pipe = Pipe::start(&rig, "").await;
    let number = &pipe.job(rig.enqueue("").await).await["ref"];
    let request = |n| json!({"type": "progress", "ref": number, "request": n, "progress": "0"});
    pipe.send((0..1500).map(|n| request(n).to_string()).collect::<Vec<_>>().join("\n")).await;
    for n in 0..1500 {
        assert_eq!(pipe.next().await, json!({"type": "reply", "request": n, "value": null}));
    }
}

#[tokio::test]
async fn a_cancelled_job_ends_as_its_handler_says() {
    let (rig, _enqueuer) = running_rig().await;
    let mut pipe = Pipe::start(&rig, "").await;
    for (outcome, state) in [("retry", "cancelled"), ("done", "completed")] {
        let id = rig.enqueue("track_for => '1 h'").await;
        let job = pipe.job(id).await;
        rig.execute(&format!("SELECT forebay.cancel({id})")).await;
        pipe.cancel(&job, "cancelled").await;
        pipe.answer(&job, json!({"type": outcome, "error": "stopped"})).await;
        rig.until_state(id, state).await;
    }
}

#[tokio::test]
async fn a_handler_that_ignores_its_timeout_keeps_its_slot() {
    let (rig, _enqueuer) = running_rig().await;
    let mut pipe = Pipe::start(&rig, "--concurrency 1").await;
    let id = rig.enqueue("timeout => '50 ms', max_attempts => 1").await;
    let stuck = pipe.job(id).await;
    let next = rig.enqueue("").await;
    pipe.cancel(&stuck, "timeout").await;
    assert!(rig.until_state(id, "dead").await.1.unwrap().starts_with("timed out"));

    // The waiting job is still there for another worker to take.
    let mut other = Puppet::start(rig.backend());
    let attempt = other.next().await;
    assert_eq!((attempt.id, attempt.number), (next, 1));
    attempt.complete();
    other.worker.stop().await;

    pipe.done(&stuck).await;
    pipe.job(rig.enqueue("").await).await;
    assert_eq!(rig.count("dead").await, 1);
}

#[tokio::test]
async fn a_handler_is_told_of_a_lost_lease() {
    let rig = Rig::with_redis().await;
    let (_enqueuer, mut pipe) = (rig.enqueuer(), Pipe::start(&rig, "--concurrency 1").await);
    rig.shorten_lease().await;
    let id = rig.enqueue("").await;
    let job = pipe.job(id).await;
    rig.redis(&["DEL", &rig.stream("default")]).await;
    pipe.cancel(&job, "lease_lost").await;
    pipe.done(&job).await;
    assert_ne!(pipe.job(id).await["entry_id"], job["entry_id"]);
}

#[tokio::test]
async fn an_application_that_stops_reading_keeps_its_leases() {
    let (rig, _enqueuer) = running_rig().await;
    rig.shorten_lease().await;
    let mut pipe = Pipe::start(&rig, "--concurrency 3").await;
    // Each of these fills the pipe many times over.
    let largest = "SELECT forebay.enqueue('test', to_jsonb(repeat('\"', 524287)))";
    rig.execute(&format!("{largest} FROM generate_series(1, 3)")).await;
    outlast_a_short_lease(&rig).await;

    for _ in 0..3 {
        let job = pipe.expect("job").await;
        let payload: Value = serde_json::from_str(job["payload"].as_str().unwrap()).unwrap();
        assert_eq!((&job["attempt"], payload), (&json!(1), json!("\"".repeat(524_287))));
        pipe.done(&job).await;
    }
    rig.until_drained().await;
}
