//! Mending payloads with one UPDATE of the `jobs` view.

use forebay_tests::puppet::Puppet;
use forebay_tests::rig::Rig;
use forebay_tests::wait::eventually;
use serde_json::{Value, json};

const MEND: &str = r#"UPDATE forebay.jobs SET payload = payload || '{"mended": true}'"#;

/// Runs [`MEND`] so that it takes its snapshot before `meanwhile` commits, and meets its rows after.
async fn mend_during(rig: &Rig, meanwhile: &str) -> sqlx::Result<u64> {
    let mut other = rig.pool.begin().await.unwrap();
    sqlx::raw_sql(rig.sql(meanwhile)).execute(&mut *other).await.unwrap();
    let pid = sqlx::query_scalar("SELECT pg_backend_pid()").fetch_one(&mut *other);
    let pid: i32 = pid.await.unwrap();
    let blocked = format!(
        "SELECT EXISTS (SELECT FROM pg_stat_activity WHERE {pid} = ANY (pg_blocking_pids(pid)))"
    );
    let commit = async {
        eventually("the UPDATE to wait", async || rig.value::<bool>(&blocked).await).await;
        other.commit().await.unwrap();
    };
    let (mended, ()) = tokio::join!(sqlx::raw_sql(rig.sql(MEND)).execute(&rig.pool), commit);
    Ok(mended?.rows_affected())
}

#[tokio::test]
async fn the_update_in_the_manual_mends_waiting_and_dead_jobs_and_no_others() {
    let rig = Rig::new().await;
    let (_enqueuer, mut puppet) = (rig.enqueuer(), Puppet::start(rig.backend()));
    let enqueue = async |options: &str| -> i64 {
        rig.value(&format!(
            r#"SELECT forebay.enqueue('invoice.send', '{{"currency": "EURO"}}'{options})"#
        ))
        .await
    };
    let ended = enqueue(", track_for => '1 hour'").await;
    puppet.next().await.complete();
    rig.until_state(ended, "completed").await;
    let dead = enqueue(", max_attempts => 1").await;
    puppet.next().await.fail("no such currency");
    rig.until_state(dead, "dead").await;
    enqueue("").await;
    let running = puppet.next().await;
    enqueue(", run_at => now() + '1 hour'").await;
    let is_scheduled = "SELECT EXISTS (SELECT FROM forebay.scheduled_jobs)";
    eventually("it to be scheduled", async || rig.value::<bool>(is_scheduled).await).await;
    enqueue(", order_key => 'k', run_at => now() + '1 hour'").await;
    enqueue(", order_key => 'k'").await;

    let block = include_str!("../../docs/mending.md")
        .split("```sql\n")
        .find(|it| it.starts_with("BEGIN"))
        .unwrap();
    let block = block.split_once("```").unwrap().0;
    let currencies = "SELECT string_agg(state || ' ' || coalesce(payload ->> 'currency', '-'), ', ' \
                      ORDER BY id) FROM forebay.jobs";
    let before: String = rig.value(currencies).await;
    rig.execute(&block.replace("COMMIT", "ROLLBACK")).await;
    assert_eq!(rig.value::<String>(currencies).await, before);
    rig.execute(block).await;
    assert_eq!(
        rig.value::<String>(currencies).await,
        "completed EURO, dead EUR, in_flight EURO, scheduled EUR, scheduled EUR, staged EUR"
    );

    running.complete();
    rig.execute(&format!("SELECT forebay.retry_dead({dead})")).await;
    let mut left = vec![2, 4, 5, 6];
    while !left.is_empty() {
        rig.skip_waits().await;
        let attempt = puppet.next().await;
        assert_eq!(attempt.payload, json!({ "currency": "EUR" }));
        left.retain(|&id| id != attempt.id);
        attempt.complete();
    }
}

#[tokio::test]
async fn it_follows_a_job_that_moves_and_passes_over_one_that_leaves() {
    let rig = Rig::new().await;
    rig.enqueue_many("default", 3).await;
    let columns = "id, queue, kind, payload, run_at, max_attempts, priority, tenant, attempt, enqueued_at, payload_bytes";
    let moves = format!(
        "INSERT INTO forebay.scheduled_jobs ({columns}) SELECT {columns} FROM forebay.staged_jobs WHERE id = 1;
         INSERT INTO forebay.in_flight_jobs (seq, epoch, {columns}) SELECT 1, 1, {columns} FROM forebay.staged_jobs WHERE id = 2;
         DELETE FROM forebay.staged_jobs"
    );
    assert_eq!(mend_during(&rig, &moves).await.unwrap(), 1);
    let jobs: Vec<(i64, Value)> =
        rig.rows("SELECT id, payload FROM forebay.jobs ORDER BY id").await;
    assert_eq!(jobs, [(1, json!({ "mended": true })), (2, json!({}))]);
}

#[tokio::test]
async fn it_refuses_to_undo_another_change_or_to_break_a_job() {
    let rig = Rig::new().await;
    rig.enqueue("").await;
    let error = mend_during(&rig, r#"UPDATE forebay.jobs SET payload = '{"other": 1}'"#).await;
    assert!(error.unwrap_err().to_string().contains("job 1 was changed meanwhile"));
    for (change, cause) in [
        ("payload = NULL", "job 1: payload must not be NULL"),
        ("payload = to_jsonb(repeat('x', 1048576))", "job 1: payload must be at most"),
        ("headers = '[]'", "headers must be a JSON object"),
        ("state = 'dead'", "only the payload and the headers"),
    ] {
        let update = sqlx::raw_sql(rig.sql(&format!("UPDATE forebay.jobs SET {change}")));
        let error = update.execute(&rig.pool).await.unwrap_err().to_string();
        assert!(error.contains(cause), "{change}: {error}");
    }
    assert_eq!(rig.value::<Value>("SELECT payload FROM forebay.jobs").await, json!({ "other": 1 }));
}
