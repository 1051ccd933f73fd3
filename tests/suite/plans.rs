//! A plan is kept for as long as its session, and may have been made while the table was all but empty.

use forebay_tests::rig::Rig;
use sqlx::{PgConnection, Row};

use crate::row::JOB_COLUMNS;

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
         SELECT n, 1, n, 'q', 'test', '1', now(), 12, 0, '', 1, now(), 1 FROM generate_series({first}, {last}) AS n;
         INSERT INTO forebay.records SELECT generate_series({first}, {last}), 'q', 'test', 12, 0, '';
         INSERT INTO forebay.staged_jobs (id, queue, kind, order_key, payload_bytes, laned, xid) OVERRIDING SYSTEM VALUE
         SELECT -n, 'q', 'test', n, 1, false, n FROM generate_series({first}, {last}) AS n"
    )
}

/// What a worker does with the job of this seq, and with one that has already ended.
fn workers_calls(seq: u32) -> String {
    format!(
        "SELECT * FROM forebay.take_leases('w', 'q', {seq} - 1, 1);
         SELECT forebay.renew_leases('w', 'q', '{{1}}', '{{{seq}}}');
         SELECT * FROM forebay.end_attempts('{{1,1}}', '{{{seq},0}}', '{{retry,retry}}', '{{why,why}}', '{{}}');
         SELECT forebay.end_leases('q', 1, '{{{seq}}}')"
    )
}

const ROWS_READ: &str = "
    SELECT sum(pg_stat_get_xact_tuples_returned(oid))::bigint FROM pg_class
    WHERE relname ~ '^(leases|in_flight_jobs|staged_jobs|records)' AND relnamespace = (
        SELECT relnamespace FROM pg_class WHERE oid = 'forebay.leases'::regclass)";

/// The most rows that these calls read in a large table, by plans that were made for a small one.
async fn most_rows_read(set_up: &str, calls: impl Fn(u32) -> String) -> i64 {
    let (rig, mut most) = (Rig::new().await, 0);
    let tables = "forebay.leases, forebay.in_flight_jobs, forebay.staged_jobs, forebay.records";
    for (rows, is_analyzed) in [(0, true), (1, true), (64, true), (64, false), (576, false)] {
        let mut connection = rig.pool.acquire().await.unwrap().detach();
        let mut run = async |text: &str| run(&rig, &mut connection, text).await;
        run(&format!("BEGIN; TRUNCATE {tables}; {}", add(1, rows))).await;
        if is_analyzed {
            run(&format!("ANALYZE {tables}")).await;
        }
        run(&format!("{set_up}; {}", calls(1))).await;

        run(&add(1000, 6000)).await;
        let before = run(ROWS_READ).await.unwrap();
        assert_eq!(run(&calls(5000)).await, Some(1));
        most = most.max(run(ROWS_READ).await.unwrap() - before);
        run("ROLLBACK").await;
    }
    most
}

#[tokio::test]
async fn a_workers_calls_read_only_their_own_rows_however_small_the_tables_once_were() {
    let read = most_rows_read("", workers_calls).await;
    assert!((5..50).contains(&read), "{read} rows were read");
}

#[tokio::test]
async fn starts_and_reports_read_only_their_own_rows_however_small_the_tables_once_were() {
    let calls = |seq| {
        format!(
            "UPDATE forebay.in_flight_jobs SET options = '{{\"track_for\": 1}}' WHERE seq = {seq};
             SELECT forebay.start_many('{{{seq},0}}', '{{1,1}}', '{{{seq},0}}', 100);
             SELECT forebay.report_many('{{{seq},0}}', '{{1,1}}', '{{{seq},0}}', NULL, '{{7,7}}');
             SELECT count(output) FROM forebay.records WHERE id = {seq}"
        )
    };
    let read = most_rows_read("", calls).await;
    assert!((5..50).contains(&read), "{read} rows were read");
}

/// Replaces the placeholders, for a program that knows one option.
fn expand(sql: &str) -> String {
    sql.replace(":columns_but_options", JOB_COLUMNS.trim_end_matches(", options"))
        .replace(":job_columns", JOB_COLUMNS)
        .replace(":columns_but_queue", &JOB_COLUMNS.replace(" queue,", ""))
        .replace(":known_options", "'{timeout}'::text[]")
}

/// Prepares these statements of the leader's, each under its file's name.
macro_rules! prepare {
    ($($folder:literal / $name:literal($types:literal)),+) => {
        expand(concat!($(
            "PREPARE ", $name, "(", $types, ") AS\n",
            include_str!(concat!("../../crates/forebay/src/runtime/", $folder, "/sql/", $name, ".sql")), ";"
        ),+))
    };
}

#[tokio::test]
async fn and_so_do_the_leaders() {
    let statements = prepare!(
        "enqueuer" / "configure"("text, text"),
        "enqueuer/admission"
            / "scan"(
                "text[], int[], text[], int8[], int8[], int8[], int[], int8[], text[], text[]"
            ),
        "enqueuer/admission" / "heads"("text[], text[], bool[]"),
        "enqueuer/dispatch" / "move"("tid[], int8[], int8[], int8[], int8, text[], text[], text[]"),
        "enqueuer/dispatch" / "divert"("int8[]"),
        "enqueuer/dispatch" / "reload"("int8[], int8[], bool"),
        "enqueuer/completion" / "remaining"("int8[], int8[]"),
        "enqueuer/completion" / "take_back"("int8[], int8[]"),
        "delivery/postgres" / "withdraw_offers"("text, int8[], bool[]"),
        "enqueuer/completion" / "withdraw"("int8[], bool"),
        "enqueuer/recovery" / "renumber"("int8[], int8, int8"),
        "delivery/postgres" / "orphans"("text")
    );
    let set_up = format!(
        "{statements} EXECUTE configure('', '0'); RESET idle_in_transaction_session_timeout;
         INSERT INTO forebay.streams (queue) VALUES ('q');
         CREATE FUNCTION pg_temp.address(bigint) RETURNS tid[]
         RETURN ARRAY(SELECT ctid FROM forebay.staged_jobs WHERE id = $1)"
    );
    let read = most_rows_read(&set_up, |n| {
        let [second, third] = [n + 1, n + 2];
        format!(
            r#"EXECUTE scan('{{q}}', '{{0}}', '{{""}}', '{{{n}}}', '{{0}}', '{{9999}}', '{{2}}', '{{}}', '{{}}', '{{}}');
               EXECUTE heads('{{q}}', '{{{n}}}', '{{true}}');
               EXECUTE move(pg_temp.address(-{n}), '{{-{n}}}', '{{1}}', '{{-{n}}}', 1, '{{q}}', '{{}}', '{{}}');
               EXECUTE divert('{{-{second}}}');
               EXECUTE reload('{{-{n}}}', '{{-{n}}}', false);
               EXECUTE remaining('{{{n}}}', '{{{n}}}');
               EXECUTE take_back('{{{second}}}', '{{{second}}}');
               EXECUTE withdraw_offers('q', '{{{second}}}', '{{false}}');
               EXECUTE withdraw('{{{second}}}', true);
               EXECUTE renumber('{{{third}}}', 2, 10000 + {n});
               INSERT INTO forebay.leases (queue, epoch, seq) VALUES ('left', 1, 20000 + {n});
               EXECUTE orphans('left');
               SELECT forebay.settle('{{q}}', '{{1}}', '{{-{n}}}', '{{-{n}}}')"#
        )
    })
    .await;
    assert!((10..50).contains(&read), "{read} rows were read");
}

#[tokio::test]
async fn parked_jobs_are_not_read_until_their_option_is_known() {
    let statements = prepare!(
        "enqueuer" / "configure"("text, text"),
        "enqueuer/dispatch" / "divert"("int8[]"),
        "enqueuer/maintenance" / "survey"("text[], int8, int8"),
        "enqueuer/maintenance" / "promote"("int8, int8, int8")
    );
    let rig = Rig::new().await;
    let mut connection = rig.pool.acquire().await.unwrap().detach();
    let mut run = async |text: &str| run(&rig, &mut connection, text).await;
    let ids = Vec::from_iter(1..=1000);
    run(&format!(
        r#"BEGIN; {statements} EXECUTE configure('', '0'); RESET idle_in_transaction_session_timeout;
           INSERT INTO forebay.staged_jobs (kind, payload_bytes, laned, options)
           SELECT 'test', 2, false, '{{"novelty": 1}}' FROM generate_series(1, 1000);
           EXECUTE divert(ARRAY{ids:?})"#
    ))
    .await;
    let rows_read = ROWS_READ.replace("leases|in_flight_jobs|staged_jobs", "scheduled_jobs");
    let before = run(&rows_read).await.unwrap();
    assert_eq!(run("EXECUTE survey('{}', 0, 10); EXECUTE promote(0, 10, 1000)").await, Some(0));
    let read = run(&rows_read).await.unwrap() - before;
    assert!((1..10).contains(&read), "{read} rows were read");
    assert_eq!(run("SELECT count(*) FROM forebay.scheduled_jobs").await, Some(1000));
}

#[tokio::test]
async fn settling_and_pruning_read_none_of_what_is_kept() {
    let rig = Rig::new().await;
    let mut connection = rig.pool.acquire().await.unwrap().detach();
    let mut run = async |text: &str| run(&rig, &mut connection, text).await;
    let settle = |first, last| {
        format!(
            "SELECT forebay.prune(10); SELECT forebay.settle('{{q}}', '{{1}}', '{{{first}}}', '{{{last}}}')"
        )
    };
    let add_tracked = |first, last| {
        format!(
            "{}; UPDATE forebay.in_flight_jobs SET options = jsonb_build_object('track_for', 3600, 'unique_key', id::text);
               INSERT INTO forebay.unique_keys SELECT kind, id::text, id, false FROM forebay.in_flight_jobs
                   UNION ALL SELECT 'other', id::text, -id, false FROM forebay.in_flight_jobs",
            add(first, last)
        )
    };
    run(&format!(
        "BEGIN; {} EXECUTE configure('', '0'); RESET idle_in_transaction_session_timeout;
         SELECT forebay.set_queue('q', keep_history => '1 hour', keep_dead => '1 hour', dead_blocks_key => true);
         {}; ANALYZE forebay.records, forebay.unique_keys, forebay.history_entries, forebay.dead_jobs; {}",
        prepare!("enqueuer" / "configure"("text, text")),
        add_tracked(1, 1),
        settle(1, 1)
    ))
    .await;
    // The dead jobs are long past their time, but hold up their order keys.
    run(&format!(
        "{}; {}; INSERT INTO forebay.dead_jobs ({JOB_COLUMNS}, run_at, attempt, died_at)
         SELECT {JOB_COLUMNS}, run_at, 1, 'epoch' FROM forebay.staged_jobs",
        add_tracked(1000, 6000),
        settle(1000, 5999)
    ))
    .await;
    let tables = "records|unique_keys|history_entries|dead_jobs";
    let rows_read = ROWS_READ.replace("leases|in_flight_jobs|staged_jobs", tables);
    let before = run(&rows_read).await.unwrap();
    assert_eq!(run(&settle(6000, 6000)).await, Some(1));
    let read = run(&rows_read).await.unwrap() - before;
    assert!((1..20).contains(&read), "{read} rows were read");
    let ended = "SELECT count(*) FROM forebay.records WHERE state = 'completed' AND payload = '1'";
    assert_eq!(run(ended).await, Some(5002));
}
