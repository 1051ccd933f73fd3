//! A call costs no more for the calls before it, or for rows that it is not about. `bench/sweep.mjs`
//! times that; these tests count rows, which a busy machine does not change.

use forebay_tests::rig::Rig;
use sqlx::Row;

const READ: &str = "pg_stat_get_xact_tuples_returned(oid)";
const WRITTEN: &str =
    "pg_stat_get_xact_tuples_inserted(oid) + pg_stat_get_xact_tuples_updated(oid)";

/// Runs the statements in a transaction of a new session, and returns what they add to this count.
async fn counted(rig: &Rig, count: &str, statements: &str) -> i64 {
    let total = format!(
        "SELECT sum({count})::bigint FROM pg_class
         WHERE relnamespace = (SELECT relnamespace FROM pg_class WHERE oid = 'forebay.migrations'::regclass)"
    );
    let mut connection = rig.pool.acquire().await.unwrap().detach();
    let text = rig.sql(&format!("BEGIN; {total}; {statements}; {total}; COMMIT"));
    let rows = sqlx::raw_sql(text).fetch_all(&mut connection).await.unwrap();
    rows[rows.len() - 1].get::<i64, _>(0) - rows[0].get::<i64, _>(0)
}

fn repeated(call: &str, times: u32) -> String {
    format!("SELECT forebay.{call} FROM generate_series(1, {times}) AS n")
}

#[tokio::test]
async fn a_call_that_a_transaction_repeats_is_written_once() {
    let rig = Rig::without_redis().await;
    for call in [
        "enqueue('test', unique_key => 'delayed', debounce => true, delay => '1 hour')",
        "enqueue('test', unique_key => 'due', debounce => true)",
        "enqueue('test', to_jsonb(repeat('x', 3000)), unique_key => 'large', debounce => true)",
        "set_queue('q', lease => '1 minute')",
        "set_kind('test', timeout => '1 minute')",
        "set_limits('q', concurrency => 5)",
        "pause('q')",
        "set_schedule('s', '@daily', 'test')",
    ] {
        let written = counted(&rig, WRITTEN, &repeated(call, 50)).await;
        assert!((1..=3).contains(&written), "{call} wrote {written} rows");
    }
    rig.execute(&repeated("enqueue('last', to_jsonb(n), unique_key => 'k', debounce => true)", 3))
        .await;
    let payloads = "SELECT payload::text FROM forebay.jobs WHERE kind = 'last'";
    assert_eq!(rig.rows::<(String,)>(payloads).await, [("3".into(),)]);
}

#[tokio::test]
async fn each_of_many_settings_reads_none_of_the_others() {
    let rig = Rig::without_redis().await;
    rig.execute(
        "ANALYZE forebay.queue_overrides, forebay.flow_overrides, forebay.kind_options, forebay.subscription_entries",
    )
    .await;
    for call in [
        "set_limits('q', 't' || n, concurrency => 5)",
        "pause('q', 'u' || n)",
        "resume('q', 'u' || n)",
        "set_queue('q' || n, lease => '1 minute')",
        "set_kind('k' || n, timeout => '1 minute')",
        "subscribe('s' || n, 'topic')",
        "unsubscribe('s' || n)",
    ] {
        let read = counted(&rig, READ, &repeated(call, 200)).await;
        assert!(read < 200 * 15, "{call} read {read} rows");
    }
    let read = counted(&rig, READ, "SELECT forebay.take_leases('w', 'q', 0, 1)").await;
    assert!(read < 20, "asking for a lease read {read} rows");
}

#[tokio::test]
async fn only_the_first_cancellation_reads_the_jobs_in_flight() {
    let rig = Rig::new().await;
    let (enqueuer, _) = rig.enqueuer();
    rig.enqueue_many("default", 2000).await;
    rig.until_state(2000, "in_flight").await;
    enqueuer.stop().await;
    let notes = async || rig.value::<i64>("SELECT count(*) FROM forebay.seq_notes").await;
    let review = "UPDATE forebay.seq_notes SET review_at = 'epoch'; SELECT forebay.prune(100)";

    assert!(counted(&rig, READ, "SELECT forebay.cancel(1)").await > 2000);
    // The notes of jobs that are still in flight outlast a review, and the others do not.
    rig.execute(&format!(
        "DELETE FROM forebay.in_flight_jobs WHERE id BETWEEN 64 AND 127; {review}"
    ))
    .await;
    assert_eq!(notes().await, 31);
    for id in [2, 1000, 2000, 5000] {
        let read = counted(&rig, READ, &format!("SELECT forebay.cancel({id})")).await;
        assert!(read < 100, "cancelling job {id} read {read} rows");
    }
    let cancelled = "SELECT array_agg(id ORDER BY id) FROM forebay.in_flight_jobs WHERE cancelled";
    assert_eq!(rig.value::<Vec<i64>>(cancelled).await, [1, 2, 1000, 2000]);
    rig.execute(&format!("DELETE FROM forebay.in_flight_jobs; {review}")).await;
    assert_eq!(notes().await, 0);
}

/// Puts jobs 1 to 300 in flight, which are enough to be noted, and stops the enqueuer.
async fn with_jobs_in_flight() -> Rig {
    let rig = Rig::new().await;
    let (enqueuer, _) = rig.enqueuer();
    rig.enqueue_many("default", 300).await;
    rig.until_state(300, "in_flight").await;
    enqueuer.stop().await;
    rig
}

#[tokio::test]
async fn an_outdated_note_neither_hides_a_job_nor_cancels_another() {
    let rig = with_jobs_in_flight().await;
    let cancel = async |id| rig.value::<String>(&format!("SELECT forebay.cancel({id})")).await;
    assert_eq!(cancel(5000).await, "not_found");
    rig.execute(
        "INSERT INTO forebay.scheduled_jobs SELECT id, queue, kind, payload, headers, run_at, max_attempts,
             priority, tenant, order_key, options, attempt, errors, enqueued_at, payload_bytes
         FROM forebay.in_flight_jobs WHERE id = 7;
         SELECT forebay.separate_twins()",
    )
    .await;
    assert_eq!(cancel(301).await, "requested");

    rig.execute("UPDATE forebay.seq_notes SET ids[1] = 65 WHERE block = 1").await;
    assert_eq!(cancel(65).await, "requested");
    let cancelled = "SELECT array_agg(id ORDER BY id) FROM forebay.in_flight_jobs WHERE cancelled";
    assert_eq!(rig.value::<Vec<i64>>(cancelled).await, [65, 301]);
}

#[tokio::test]
async fn serializable_transactions_do_not_conflict_over_notes() {
    let (rig, mut open) = (with_jobs_in_flight().await, Vec::new());
    for id in [5000, 6000] {
        let mut tx = rig.pool.begin_with("BEGIN ISOLATION LEVEL SERIALIZABLE").await.unwrap();
        let cancel = rig.sql(&format!("SELECT forebay.cancel({id})"));
        sqlx::raw_sql(cancel).execute(&mut *tx).await.unwrap();
        open.push(tx);
    }
    for tx in open {
        tx.commit().await.unwrap();
    }
}

#[tokio::test]
async fn a_procedure_that_commits_as_it_goes_can_fill_its_workflows() {
    let rig = Rig::without_redis().await;
    rig.execute(
        "DO $$ BEGIN FOR n IN 1 .. 3 LOOP
             PERFORM forebay.enqueue('test', workflow => forebay.create_workflow('one')); COMMIT;
         END LOOP; END $$",
    )
    .await;
    assert_eq!(rig.count("staged").await, 3);
}
