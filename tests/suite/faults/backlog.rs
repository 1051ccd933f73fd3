//! The work that a job costs Postgres stays the same when its tables mislead it.

use forebay::QueueChange;
use forebay_tests::plain::Plain;
use forebay_tests::puppet::Tally;
use forebay_tests::rig::Rig;
use forebay_tests::servers::{private_postgres, shared_redis};
use forebay_tests::wait::eventually;

use super::until_length;

/// How many rows and index entries may be read for each job. A scan from the head of the index, or
/// of the whole table, reads many times that in these tests.
const READS_PER_JOB: i64 = 12;

/// Blocks the count of jobs. It reads every row by design, and paces itself.
async fn block_counting(rig: &Rig) -> sqlx::PgTransaction<'static> {
    let mut tx = rig.pool.begin().await.unwrap();
    sqlx::raw_sql(rig.sql("LOCK forebay.dead_jobs")).execute(&mut *tx).await.unwrap();
    tx
}

/// The reads so far, once the statistics have caught up with this many settled jobs.
async fn reads(rig: &Rig, settled: i64) -> i64 {
    let deleted = "SELECT pg_stat_get_tuples_deleted('forebay.in_flight_jobs'::regclass)";
    eventually("the statistics", async || rig.value::<i64>(deleted).await >= settled).await;
    rig.value(
        "SELECT ((SELECT sum(seq_tup_read) FROM pg_stat_user_tables WHERE relname LIKE '%jobs')
               + (SELECT sum(idx_tup_read) FROM pg_stat_user_indexes WHERE relname LIKE '%jobs'))::bigint",
    )
    .await
}

#[tokio::test]
async fn an_old_snapshot_does_not_make_each_job_cost_more_than_the_last() {
    const JOBS: i64 = 20_000;
    let postgres = private_postgres(&[("autovacuum", "off")]);
    let (rig, tally) = (Rig::on(&postgres.url(), &shared_redis().url()).await, Tally::default());
    rig.set_queue("default", QueueChange::new().window(200)).await;
    let mut old = rig.pool.begin().await.unwrap();
    let snapshot = "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT pg_current_xact_id()";
    sqlx::raw_sql(snapshot).execute(&mut *old).await.unwrap();
    let _counting = block_counting(&rig).await;

    let (enqueuer, _) = rig.enqueuer();
    let _worker = tally.worker(rig.backend(), &["default"]);
    for round in 1..=20 {
        rig.enqueue_many("default", JOBS as usize / 20).await;
        tally.until(round * JOBS as usize / 20).await;
    }
    until_length(&rig, "default", 0).await;
    enqueuer.stop().await;
    let reads = reads(&rig, JOBS).await;
    assert!((JOBS..JOBS * READS_PER_JOB).contains(&reads), "{reads} reads");
    tally.assert_each_ran_once(JOBS as usize);
}

#[tokio::test]
async fn batches_are_exact_and_cheap_when_the_statistics_say_that_a_full_table_is_empty() {
    const WINDOW: i64 = 1000;
    let postgres = private_postgres(&[("autovacuum", "off")]);
    let rig = Rig::on(&postgres.url(), &shared_redis().url()).await;
    rig.set_queue("default", QueueChange::new().window(WINDOW as u64)).await;
    rig.execute("VACUUM ANALYZE").await;
    let _counting = block_counting(&rig).await;
    // The first job has every statement planned while the tables really are empty.
    let ((enqueuer, _), plain) = (rig.enqueuer(), Plain::on(&rig, "default"));
    let mut done = rig.enqueue("").await;
    plain.acknowledge(&plain.read(1).await).await;
    until_length(&rig, "default", 0).await;
    // With the window full there are no scans, which would read the rows of an open insert too.
    rig.enqueue_many("default", WINDOW as usize).await;
    until_length(&rig, "default", WINDOW).await;
    rig.enqueue_many("default", 150_000).await;

    for size in [1000, 1, 999, 64, 1000, 500, 7, 1000, 333, 1000] {
        let entries = plain.read(size).await;
        assert!(entries.iter().map(|entry| entry.job).eq((done + 1..).take(size)));
        plain.acknowledge(&entries).await;
        done += size as i64;
        // Just as many follow as there is room for.
        let newest = ["XREVRANGE", &rig.stream("default"), "+", "-", "COUNT", "1"];
        eventually("the window to fill", async || {
            let entry = rig.redis(&newest).await.into_array().pop()?;
            let job = entry.into_array().pop()?.into_map().ok()?.get(&"id".into())?.as_i64()?;
            assert!(job <= done + WINDOW, "job {job} was moved with only {done} done");
            (job == done + WINDOW).then_some(())
        })
        .await;
    }
    enqueuer.stop().await;
    let reads = reads(&rig, done).await;
    assert!((done..(done + WINDOW) * READS_PER_JOB).contains(&reads), "{reads} reads");
    assert_eq!(rig.value::<i64>("SELECT count(*) FROM forebay.in_flight_jobs").await, WINDOW);
}
