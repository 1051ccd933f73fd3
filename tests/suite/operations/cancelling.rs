//! Cancelling many jobs.

use forebay::{Cancellation, ErrorKind, JobChange};
use forebay_tests::puppet::{Puppet, Tally};
use forebay_tests::rig::Rig;
use sqlx::Row;

use super::{both_deliveries, change_all, cursor, finish, in_queue, until, until_length};

#[tokio::test]
async fn a_purge_takes_what_the_queue_had_at_its_start_but_for_the_dead() {
    both_deliveries(async |rig| {
        let (_enqueuer, tally) = (rig.enqueuer(), Tally::default());
        rig.execute(
            "SELECT forebay.set_queue('default', window_jobs => 700, keep_history => '1 hour')",
        )
        .await;
        let dead = rig.enqueue("expires_at => now() - interval '1 hour'").await;
        rig.until_state(dead, "dead").await;
        rig.enqueue("delay => '1 hour', unique_key => 'u'").await;
        rig.enqueue_many("default", 2200).await;
        rig.enqueue_many("other", 1).await;
        until_length(&rig, "default", 700).await;

        let purge = cursor(&rig, in_queue("default"), JobChange::Cancel).await;
        rig.enqueue("").await;
        let summary = purge.summary(&mut rig.pool.acquire().await.unwrap()).await.unwrap();
        let largest = &summary.groups[0];
        assert_eq!((summary.jobs, largest.jobs, &*largest.state), (2201, 1500, "staged"));
        let sizes = Vec::from_iter(finish(&rig, purge).await.iter().map(|it| it.done.len()));
        assert_eq!(sizes, [1000, 1000, 201]);
        until(&rig, "count(*) = 2201 FROM forebay.job_history WHERE state = 'cancelled'").await;

        rig.enqueue("unique_key => 'u'").await;
        let _worker = tally.worker(rig.backend(), &["default", "other"]);
        tally.until(3).await;
        until(&rig, "count(*) = 1 FROM forebay.job_rows").await;
        tally.assert_each_ran_once(3);
        let mut filter = in_queue("default");
        filter.state = Some("dead".into());
        assert_eq!(change_all(&rig, filter, JobChange::Cancel).await, 1);
    })
    .await;
}

#[tokio::test]
async fn a_pass_can_be_resumed_and_leaves_a_job_that_no_longer_matches() {
    let rig = Rig::new().await;
    let mut db = rig.pool.acquire().await.unwrap();
    rig.enqueue_many("default", 2500).await;
    let mut first = cursor(&rig, in_queue("default"), JobChange::Cancel).await;
    first.next(&mut db).await.unwrap();
    rig.execute("SELECT forebay.move_jobs('{1000}', 'other')").await;
    assert_eq!(first.next(&mut db).await.unwrap().unwrap().done.len(), 999);
    rig.enqueue("").await;
    finish(&rig, cursor(&rig, in_queue("default"), JobChange::Cancel).await.within(first.ids()))
        .await;
    assert_eq!(
        rig.rows::<(i64,)>("SELECT id FROM forebay.jobs ORDER BY id").await,
        [(1000,), (2501,)]
    );

    let mut ended = in_queue("default");
    ended.state = Some("completed".into());
    let error = rig.client.job_cursor(&mut db, ended, JobChange::Cancel).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Invalid);
}

#[tokio::test]
async fn each_of_many_jobs_gets_its_own_answer() {
    use Cancellation::{NotFound, Requested, Signalled, Withdrawn};
    both_deliveries(async |rig| {
        let (_enqueuer, mut puppet) = (rig.enqueuer(), Puppet::start(rig.backend()));
        rig.enqueue("").await;
        let _running = puppet.next().await;
        rig.until_state(rig.enqueue("queue => 'unread'").await, "in_flight").await;
        rig.enqueue("delay => '1 hour'").await;
        let mut db = rig.pool.acquire().await.unwrap();
        let answers = rig.client.cancel_many(&mut db, &[4, 3, 2, 1, 1]).await.unwrap();
        assert_eq!(answers, [(1, Requested), (2, Requested), (3, Withdrawn), (4, NotFound)]);
        until(&rig, "bool_and(answer <> 'requested') FROM forebay.cancellations").await;
        let answers = rig.client.cancel_many(&mut db, &[1, 2]).await.unwrap();
        assert_eq!(answers, [(1, Signalled), (2, Withdrawn)]);
    })
    .await;
}

/// It counts the rows that Postgres reads, which a busy machine does not change.
#[tokio::test]
async fn cancelling_jobs_in_flight_reads_each_only_a_few_times() {
    let rig = Rig::new().await;
    let (enqueuer, _) = rig.enqueuer();
    rig.enqueue_many("default", 1000).await;
    until_length(&rig, "default", 1000).await;
    enqueuer.stop().await;
    for cancel in [
        "SELECT forebay.cancel(id) FROM (SELECT id FROM generate_series(1, 1100) AS id ORDER BY random()) AS ids",
        "SELECT outcome FROM forebay.cancel_many(ARRAY(SELECT generate_series(1, 1100)::bigint))",
    ] {
        let mut tx = rig.pool.begin().await.unwrap();
        let reads = "SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_xact_user_tables \
                     WHERE relid = 'forebay.in_flight_jobs'::regclass";
        let rows = sqlx::raw_sql(rig.sql(&format!("{reads}; {cancel}; {reads}")));
        let rows = rows.fetch_all(&mut *tx).await.unwrap();
        let requested = rows[1..=1100].iter().filter(|row| row.get::<&str, _>(0) == "requested");
        assert_eq!(requested.count(), 1000);
        let read = rows[1101].get::<i64, _>(0) - rows[0].get::<i64, _>(0);
        assert!(read < 20_000, "{cancel} read {read} rows");
    }
}

#[tokio::test]
async fn a_transaction_that_keeps_cancelling_finds_jobs_that_were_sent_since_it_began() {
    let rig = Rig::new().await;
    let _enqueuer = rig.enqueuer();
    let mut tx = rig.pool.begin().await.unwrap();
    for _ in 0..8 {
        let id = rig.enqueue("").await;
        rig.until_state(id, "in_flight").await;
        assert_eq!(rig.client.cancel(&mut tx, id).await.unwrap(), Cancellation::Requested);
    }
}
