//! Counts by minute.

use std::time::Duration;

use forebay::{ErrorKind, MinuteCounts};
use forebay_tests::puppet::Tally;
use forebay_tests::rig::Rig;
use forebay_tests::wait::eventually;

use super::until;

const DAY: Duration = Duration::from_secs(86400);

async fn counts(rig: &Rig, queue: Option<&str>) -> Vec<MinuteCounts> {
    rig.client.minute_counts(&mut rig.pool.acquire().await.unwrap(), queue, DAY).await.unwrap()
}

async fn completed(rig: &Rig, queue: Option<&str>) -> u64 {
    counts(rig, queue).await.iter().map(|minute| minute.completed).sum()
}

#[tokio::test]
async fn backlogs_and_completions_outlive_the_leader() {
    let rig = Rig::new().await;
    rig.execute("SELECT forebay.set_queue('a', window_jobs => 10), forebay.pause('b')").await;
    rig.enqueue_many("a", 30).await;
    rig.enqueue_many("b", 5).await;
    let (enqueuer, _) = rig.enqueuer();
    for (queue, backlog) in [(Some("a"), (20, 10)), (Some("b"), (5, 0)), (None, (25, 10))] {
        let has_it = |minute: &MinuteCounts| minute.staged.zip(minute.waiting) == Some(backlog);
        eventually("a sample", async || counts(&rig, queue).await.iter().any(has_it)).await;
    }
    let _worker = Tally::default().worker(rig.backend(), &["a"]);
    eventually("the completions", async || completed(&rig, None).await == 30).await;
    enqueuer.stop().await;

    rig.execute("SELECT forebay.prune(1000)").await;
    for (queue, jobs) in [(Some("a"), 30), (Some("b"), 0), (None, 30)] {
        assert_eq!(completed(&rig, queue).await, jobs);
    }
}

#[tokio::test]
async fn a_completion_counts_in_its_own_minute_for_a_day() {
    let rig = Rig::new().await;
    rig.execute(
        "INSERT INTO forebay.completions (queue, jobs, completed_at)
         VALUES ('a', 7, now() - interval '5 hours'), ('a', 1, now() - interval '25 hours')",
    )
    .await;
    let at = "SELECT extract(epoch FROM date_trunc('minute', max(completed_at)))::bigint FROM forebay.completions";
    let at = rig.value::<i64>(at).await.unsigned_abs() * 1000;
    for _ in ["before it is summed", "after"] {
        let minutes = counts(&rig, Some("a")).await;
        let busy = minutes.iter().filter(|it| it.completed > 0).map(|it| (it.at, it.completed));
        assert_eq!((minutes.len(), Vec::from_iter(busy)), (1441, vec![(at, 7)]));
        rig.execute("SELECT forebay.prune(1000)").await;
    }
    assert_eq!(
        rig.value::<i64>("SELECT max(jobs) - min(jobs) FROM forebay.minute_completions").await,
        0
    );
    assert_eq!(rig.value::<i64>("SELECT jobs FROM forebay.completed_counts").await, 8);

    let mut db = rig.pool.acquire().await.unwrap();
    let error = rig.client.minute_counts(&mut db, None, DAY * 2).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Invalid);
}

#[tokio::test]
async fn a_minute_that_nobody_watched_is_unknown_and_an_idle_one_is_zero() {
    let rig = Rig::new().await;
    let samples = "INSERT INTO forebay.minute_backlogs
        SELECT forebay.minute_of(now()) - ago * interval '1 minute', is_inherited, '{}', staged, 0
        FROM (VALUES (8, false, 5), (6, false, 0), (4, false, 3), (3, false, 0), (1, true, 9)) AS sample (ago, is_inherited, staged)";
    let read = "SELECT string_agg(coalesce(staged::text, '?'), ' ') FROM forebay.minute_counts(span => '9 minutes')";
    let rows = sqlx::raw_sql(rig.sql(&format!("{samples}; {read}"))).fetch_all(&rig.pool).await;
    assert_eq!(sqlx::Row::get::<&str, _>(&rows.unwrap()[0], 0), "0 5 ? 0 0 3 0 ? 9 ?");
}

#[tokio::test]
async fn upkeep_writes_nothing_while_thousands_of_queues_are_idle() {
    let rig = Rig::new().await;
    rig.execute(
        "SELECT forebay.set_queue('q' || n, keep_history => '1 day', keep_dead => '1 day')
         FROM generate_series(1, 3000) AS n;
         SELECT forebay.record_backlogs('{\"q1\": [1, 0]}', true), forebay.record_backlogs('{}', false);
         UPDATE forebay.minute_backlogs SET minute = minute - interval '1 hour'",
    )
    .await;
    until(&rig, "count(*) = 1 FROM forebay.minute_backlogs WHERE staged = 0").await;
    let rows_read = format!(
        "SELECT sum(pg_stat_get_xact_tuples_returned(oid))::bigint FROM pg_class WHERE relnamespace = '{}'::regnamespace",
        rig.schema
    );
    let mut tx = rig.pool.begin().await.unwrap();
    let mut value = async |sql: &str| -> Option<i64> {
        sqlx::query_scalar(rig.sql(sql)).fetch_one(&mut *tx).await.unwrap()
    };
    let before = value(&rows_read).await.unwrap();
    value("SELECT count(*) FROM forebay.prune(1000), forebay.record_backlogs('{}', true)").await;
    assert_eq!(value("SELECT txid_current_if_assigned()").await, None);
    let read = value(&rows_read).await.unwrap() - before;
    assert!((1..100).contains(&read), "{read} rows were read");
}
