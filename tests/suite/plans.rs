//! A plan is kept for as long as its session, and may have been made while the table was all but empty.

use forebay_tests::rig::Rig;
use sqlx::{PgConnection, Row};

/// Returns the first value of the last row, if that is a count.
async fn run(rig: &Rig, connection: &mut PgConnection, text: &str) -> Option<i64> {
    let rows = sqlx::raw_sql(rig.sql(text)).fetch_all(connection).await.unwrap();
    rows.last()?.try_get(0).ok()
}

fn add(first: u32, last: u32) -> String {
    format!(
        "INSERT INTO forebay.leases (queue, epoch, seq) SELECT 'q', 1, generate_series({first}, {last});
         INSERT INTO forebay.in_flight_jobs (seq, epoch, id, queue, kind, payload, run_at, max_attempts,
             priority, tenant, attempt, enqueued_at, payload_bytes)
         SELECT n, 1, n, 'q', 'test', '1', now(), 12, 0, '', 1, now(), 1 FROM generate_series({first}, {last}) AS n"
    )
}

/// What a worker does with the job of this seq, and with one that has already ended.
fn calls(seq: u32) -> String {
    format!(
        "SELECT * FROM forebay.take_leases('w', 'q', {seq} - 1, 1);
         SELECT forebay.renew_leases('w', 'q', '{{1}}', '{{{seq}}}');
         SELECT * FROM forebay.end_attempts('{{1,1}}', '{{{seq},0}}', '{{retry,retry}}', '{{why,why}}', '{{}}');
         SELECT forebay.end_leases('q', 1, '{{{seq}}}')"
    )
}

const ROWS_READ: &str = "
    SELECT sum(pg_stat_get_xact_tuples_returned(oid))::bigint FROM pg_class
    WHERE relname ~ '^(leases|in_flight_jobs)' AND relnamespace = (
        SELECT relnamespace FROM pg_class WHERE oid = 'forebay.leases'::regclass)";

#[tokio::test]
async fn a_workers_calls_read_only_their_own_rows_however_small_the_tables_once_were() {
    let rig = Rig::new().await;
    for (rows, is_analyzed) in [(0, true), (1, true), (64, true), (64, false), (576, false)] {
        let mut tx = rig.pool.begin().await.unwrap();
        run(&rig, &mut tx, "TRUNCATE forebay.leases, forebay.in_flight_jobs").await;
        run(&rig, &mut tx, &add(1, rows)).await;
        if is_analyzed {
            run(&rig, &mut tx, "ANALYZE forebay.leases, forebay.in_flight_jobs").await;
        }
        run(&rig, &mut tx, &calls(1)).await;

        run(&rig, &mut tx, &add(1000, 6000)).await;
        let before = run(&rig, &mut tx, ROWS_READ).await.unwrap();
        assert_eq!(run(&rig, &mut tx, &calls(5000)).await, Some(1));
        let read = run(&rig, &mut tx, ROWS_READ).await.unwrap() - before;
        assert!((5..50).contains(&read), "{read} rows were read, by plans made for {rows}");
    }
}
