//! Attempts share the calls that start them and store their reports.

use forebay::{Context, Worker};
use forebay_tests::rig::{Rig, start_worker};
use serde_json::Value;

use super::{TRACKED, cancel, run, until};

async fn until_in_flight(rig: &Rig, jobs: usize) {
    until(rig, &format!("count(*) = {jobs} FROM forebay.in_flight_jobs")).await;
}

#[tokio::test]
async fn each_attempt_of_a_batch_gets_its_own_answer_and_a_locked_one_changes_nothing() {
    let rig = Rig::new().await;
    let (enqueuer, _) = rig.enqueuer();
    for payload in 1..=9 {
        let is_private = payload != 2;
        rig.enqueue(&format!("'{payload}', private => {is_private}, {TRACKED}")).await;
    }
    until_in_flight(&rig, 9).await;
    enqueuer.stop().await;
    let attempts: String = rig
        .value(
            "SELECT format('%L, %L, %L', array_agg(id), array_agg(epoch), array_agg(seq))
             FROM (SELECT * FROM forebay.in_flight_jobs ORDER BY id) AS job",
        )
        .await;
    cancel(&rig, 3).await;
    rig.execute(
        "UPDATE forebay.in_flight_jobs SET options = options || '{\"expires_at\": 1}' WHERE id = 4;
         UPDATE forebay.in_flight_jobs SET epoch = epoch + 1 WHERE id = 5;
         DELETE FROM forebay.records WHERE id = 8",
    )
    .await;
    let mut tx = rig.pool.begin().await.unwrap();
    let lock = "SELECT forebay.cancel(6); SELECT FROM forebay.records WHERE id = 7 FOR UPDATE";
    run(&rig, &mut tx, lock).await.unwrap();

    let start = async |bytes: u32| -> String {
        let answer = "SELECT format('%s %s', answers, payloads)";
        rig.value(&format!("{answer} FROM forebay.start_many({attempts}, {bytes})")).await
    };
    let records_with = async |column: &str| -> Vec<i64> {
        let ids = "SELECT array_agg(id ORDER BY id) FROM forebay.records";
        rig.value(&format!("{ids} WHERE {column} IS NOT NULL")).await
    };
    assert_eq!(start(0).await, "{t} {1}");
    assert_eq!(records_with("started_at").await, [1]);
    assert_eq!(start(100).await, "{t,t,f,f,f,NULL,NULL,t,t} {1,NULL,NULL,NULL,NULL,6,7,8,9}");
    assert_eq!(records_with("started_at").await, [1, 2, 9]);

    let report =
        format!("SELECT forebay.report_many({attempts}, NULL, '{{1,2,3,4,5,6,7,8,9}}')::text");
    assert_eq!(rig.value::<String>(&report).await, "{t,t,t,t,f,NULL,NULL,t,t}");
    assert_eq!(records_with("output").await, [1, 2, 3, 4, 9]);

    // A second start of one attempt keeps its output, and the start of a later attempt clears it.
    start(100).await;
    assert_eq!(records_with("output").await, [1, 2, 3, 4, 9]);
    rig.execute("UPDATE forebay.records SET started_seq = 0 WHERE id = 1").await;
    start(100).await;
    assert_eq!(records_with("output").await, [2, 3, 4, 9]);
}

#[tokio::test]
async fn a_worker_starts_many_jobs_in_few_calls_while_one_is_locked_and_some_are_large() {
    let rig = Rig::new().await;
    let _enqueuer = rig.enqueuer();
    rig.execute(&format!(
        "SELECT forebay.enqueue('test', jsonb_build_array(n, repeat('x', CASE n % 100 WHEN 0 THEN 600000 ELSE 0 END)),
                                private => n % 2 = 0, {TRACKED}) FROM generate_series(1, 500) AS n;
         CREATE TABLE forebay.calls AS SELECT pg_current_xact_id() AS xid;
         CREATE FUNCTION forebay.note_call() RETURNS trigger LANGUAGE plpgsql AS $$
             BEGIN INSERT INTO forebay.calls VALUES (pg_current_xact_id()); RETURN NULL; END $$;
         CREATE TRIGGER note AFTER UPDATE OF started_at, output ON forebay.records
             FOR EACH ROW EXECUTE FUNCTION forebay.note_call()"
    ))
    .await;
    until_in_flight(&rig, 500).await;
    let mut tx = rig.pool.begin().await.unwrap();
    run(&rig, &mut tx, "SELECT FROM forebay.in_flight_jobs WHERE id = 1 FOR UPDATE").await.unwrap();

    let echo = async |payload: Value, cx: Context<()>| {
        cx.report_progress(cx.id()).await?;
        Ok(cx.set_output(payload)?)
    };
    let worker = Worker::builder(rig.backend(), ()).queues(["default"]).concurrency(500);
    let _worker = start_worker(worker.fallback(echo));
    let right = "FROM forebay.tracked_jobs WHERE state = 'completed' AND attempt = 1
        AND progress = to_jsonb(id) AND output -> 0 = to_jsonb(id)";
    until(&rig, &format!("count(*) = 499 {right}")).await;
    assert!(rig.value::<bool>("SELECT started_at IS NULL FROM forebay.records WHERE id = 1").await);
    tx.rollback().await.unwrap();
    until(&rig, &format!("count(*) = 500 {right}")).await;
    let calls: i64 = rig.value("SELECT count(DISTINCT xid) FROM forebay.calls").await;
    assert!((3..300).contains(&calls), "1,500 requests took {calls} calls");
}
