//! What a handler is given, and what it can do.

use forebay_tests::wait::eventually;
use serde_json::json;

use super::Stage;

const TRACEPARENT: &str = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";

async fn is_put_off_for_an_hour(stage: &Stage, id: i64) -> bool {
    stage
        .rig
        .value(&format!("SELECT run_at > now() + '50 min' FROM forebay.jobs WHERE id = {id}"))
        .await
}

pub(super) async fn a_handler_sees_its_job_exactly_and_may_print(stage: Stage) {
    let rig = &stage.rig;
    // The ids that follow do not fit a double.
    rig.execute("SELECT setval('forebay.staged_jobs_id_seq', 9007199254740992)").await;
    let headers = json!({"traceparent": TRACEPARENT});
    let options = ", max_attempts => 5, tenant => 'acme', order_key => 'k', priority => -2";
    let id = stage.enqueue("describe", "{}", &format!("{options}, headers => '{headers}'")).await;
    let enqueued_at =
        "SELECT floor(extract(epoch FROM enqueued_at))::bigint FROM forebay.tracked_jobs";
    let enqueued_at: i64 = rig.value(enqueued_at).await;
    let mut described = stage.output(id).await;
    // The job's own copy of the time is rounded to milliseconds.
    assert!((described["enqueued_at"].take().as_i64().unwrap() - enqueued_at).abs() <= 1);
    let expected = json!({
        "id": id.to_string(), "kind": "describe", "queue": "default", "attempt": 1,
        "max_attempts": 5, "tenant": "acme", "order_key": "k", "priority": -2, "headers": headers,
        "enqueued_at": null,
    });
    assert_eq!(described, expected);
    assert!(stage.until_started(id, 1).await.ends_with(TRACEPARENT));

    // If this reached the pipe, it would complete the job.
    let line = r#"{"type":"done","ref":2}"#;
    let printing = stage.enqueue("print", json!(line), "").await;
    stage.expect(printing, "dead", 1, "printed").await;
    stage.worker.line(line).await;

    let largest = json!("é".repeat(524_287)).to_string();
    let awkward =
        "[9007199254740993, -123456789012345678901234567890, 0.1, \"🙂\\n\u{2028}\", null]";
    for (payload, options) in [(awkward, ""), (awkward, ", private => true"), (&largest, "")] {
        let output = stage.output_text(stage.enqueue("echo", payload, options).await).await;
        assert!(output == payload, "{output:.200}");
    }
}

pub(super) async fn a_handler_chooses_its_outcome(stage: Stage) {
    let end = async |how, options| stage.enqueue("end", json!({"how": how}), options).await;
    let flaky = end("flaky", ", backoff => '1 ms'").await;
    stage.expect(flaky, "completed", 2, "").await;
    stage.expect(end("fail", ", max_attempts => 1").await, "dead", 1, "busy").await;
    stage.expect(end("permanent", "").await, "dead", 1, "hopeless").await;
    stage
        .expect(stage.enqueue("unknown", "{}", ", max_attempts => 1").await, "scheduled", 0, "")
        .await;

    for (how, options, attempts) in [
        ("later", "", 1),
        ("snooze", "", 0),
        ("pause_tenant", ", tenant => 'acme'", 0),
        ("pause_queue", "", 0),
    ] {
        let id = end(how, options).await;
        stage.expect(id, "scheduled", attempts, "").await;
        assert!(is_put_off_for_an_hour(&stage, id).await, "{how}");
    }
    let paused =
        "SELECT tenant FROM forebay.flow_rules WHERE paused_until > now() + '50 min' ORDER BY 1";
    assert_eq!(
        stage.rig.rows::<(Option<String>,)>(paused).await,
        [(Some("acme".into()),), (None,)]
    );
}

pub(super) async fn handlers_complete_in_transactions_batches_and_workflows(stage: Stage) {
    let rig = &stage.rig;
    rig.execute("CREATE TABLE forebay.charges (job bigint)").await;
    let committed = stage.enqueue("charge", json!({"how": "commit"}), "").await;
    assert_eq!(stage.output(committed).await, "charged");
    let undone = stage.enqueue("charge", json!({"how": "rollback"}), ", max_attempts => 1").await;
    stage.expect(undone, "dead", 1, "did not commit").await;
    assert_eq!(rig.rows::<(i64,)>("TABLE forebay.charges").await, [(committed,)]);

    let mut batch = Vec::new();
    for how in ["complete", "permanent", "complete"] {
        batch.push(stage.enqueue("batch", json!({"how": how}), "").await);
    }
    stage.expect(batch[1], "dead", 1, "hopeless").await;
    assert_eq!([stage.output(batch[0]).await, stage.output(batch[2]).await], [3, 3]);

    let workflow: i64 = rig.value("SELECT forebay.create_workflow('sum', open => true)").await;
    let member = format!(", workflow => {workflow}");
    let first = stage.enqueue("echo", "9007199254740993", &member).await;
    let second = stage.enqueue("echo", r#"{"a": "b"}"#, &member).await;
    let options = format!("{member}, depends_on => '{{{first}, {second}}}'");
    let gathered = stage.output(stage.enqueue("gather", "{}", &options).await).await;
    assert_eq!(
        gathered,
        json!({"name": "sum", "outputs": [9_007_199_254_740_993_i64, {"a": "b"}]})
    );
}

pub(super) async fn handlers_run_at_once_and_stop_when_cancelled_or_late(stage: Stage) {
    let rig = &stage.rig;
    let cancelled = stage.start_behind("never", "wait", "").await;
    let others = [
        stage.start_behind("gate", "wait", "").await,
        stage.start_behind("gate", "wait", "").await,
    ];
    let fourth = stage.enqueue("echo", "4", "").await;
    let halfway = r#"SELECT count(*) FROM forebay.tracked_jobs WHERE progress = '{"percent": 50}'"#;
    eventually("the progress", async || rig.value::<i64>(halfway).await == 3).await;

    rig.execute(&format!("SELECT forebay.cancel({cancelled})")).await;
    rig.until_state(cancelled, "cancelled").await;
    stage.until_stopped(cancelled, "cancelled").await;
    stage.until_started(fourth, 1).await;
    let printed = stage.worker.stdout();
    let freed = printed.find(&format!("job {cancelled} stopped"));
    assert!(freed < printed.find(&format!("job {fourth} attempt")), "it had no slot: {printed}");
    stage.open("gate");
    for id in others {
        stage.expect(id, "completed", 1, "").await;
    }

    // The job says nothing of attempts, timeout or backoff, so its handler's policy holds.
    let late = stage.start_behind("never", "strict", "").await;
    stage.expect(late, "scheduled", 1, "timed out").await;
    assert!(is_put_off_for_an_hour(&stage, late).await);
    rig.skip_waits().await;
    stage.expect(late, "dead", 2, "timed out").await;
    stage.until_stopped(late, "timeout").await;
}
