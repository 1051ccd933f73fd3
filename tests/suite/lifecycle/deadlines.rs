//! No job starts before its time, or after its deadline.

use std::time::{Duration, SystemTime};

use forebay::{Failure, JobState};
use forebay_tests::plain::Plain;
use forebay_tests::puppet::{Puppet, Tally};
use forebay_tests::rig::Rig;
use forebay_tests::wait::eventually;

use super::{HOUR, completed, enqueue, entries, job, until, until_length, wait_for};

const EXPIRED: &str = "expired: it could not start before its deadline";

async fn assert_expires(rig: &Rig, id: i64, attempts: i32) {
    assert_eq!(rig.until_state(id, "dead").await, (attempts, Some(EXPIRED.into())));
}

/// Brings the deadlines of a table's jobs forward to now.
async fn expire(rig: &Rig, table: &str) {
    let passed = "options || jsonb_build_object('expires_at', extract(epoch FROM now()))";
    let recall = if table == "in_flight_jobs" { ", recall_at = now()" } else { "" };
    rig.execute(&format!("UPDATE forebay.{table} SET options = {passed}{recall}")).await;
}

#[tokio::test]
async fn scheduled_jobs_never_run_early() {
    let rig = Rig::new().await;
    let (_enqueuer, mut puppet) = (rig.enqueuer(), Puppet::start(rig.backend()));
    // Some are due before the enqueuer first sees them, and the rest after.
    let times = (0..30).map(|n| SystemTime::now() + Duration::from_micros(n * n * 1_111));
    let jobs = times.map(|time| forebay::NewJob::json("test", time).run_at(time));
    rig.client.enqueue_many(&mut rig.pool.acquire().await.unwrap(), jobs).await.unwrap();
    for _ in 0..30 {
        let time: SystemTime = serde_json::from_value(puppet.next().await.payload).unwrap();
        assert!(SystemTime::now() >= time);
    }
}

#[tokio::test]
async fn a_job_that_expires_in_postgres_is_dead_without_running_and_can_be_retried() {
    let (rig, tally) = (Rig::new().await, Tally::default());
    rig.execute("SELECT forebay.pause('paused')").await;
    let staged = rig.enqueue("expires_at => now(), unique_key => 'k'").await;
    let scheduled = enqueue(&rig, job().delay(HOUR * 2).expires_in(HOUR).track_for(HOUR)).await;
    let paused = enqueue(&rig, job().queue("paused").expires_in(Duration::from_secs(1))).await;
    let (_enqueuer, _worker) =
        (rig.enqueuer(), tally.worker(rig.backend(), &["default", "paused"]));
    for id in [staged, scheduled.id(), paused.id()] {
        assert_expires(&rig, id, 0).await;
    }
    assert_eq!(wait_for(&rig, scheduled.id()).await.state(), JobState::Dead);

    // Its time comes before its deadline, but the enqueuer comes after both.
    let late = rig.enqueue("run_at => now() + '1h', expires_at => now() + '2h'").await;
    until(&rig, "EXISTS (TABLE forebay.scheduled_jobs)").await;
    expire(&rig, "scheduled_jobs").await;
    rig.skip_waits().await;
    assert_expires(&rig, late, 0).await;

    rig.execute(&format!("SELECT forebay.retry_dead({staged})")).await;
    rig.until_drained().await;
    assert_eq!(Vec::from_iter(tally.runs()), [(staged, 1)]);
}

#[tokio::test]
async fn a_job_that_expires_in_redis_with_no_worker_is_taken_out() {
    let rig = Rig::with_redis().await;
    let _enqueuer = rig.enqueuer();
    rig.enqueue("expires_at => '2999-01-01 00:00:00.25Z'").await;
    until_length(&rig, 1).await;
    let id = enqueue(&rig, job().expires_in(Duration::from_secs(1))).await.id();
    assert_expires(&rig, id, 0).await;
    let left = entries(&rig).await;
    assert_eq!((left.len(), &*left[0]["expires_at_ms"]), (1, "32472144000250"));
    assert_eq!(completed(&rig).await, 0);
}

#[tokio::test]
async fn with_no_enqueuer_neither_kind_of_worker_starts_an_expired_job() {
    let (rig, tally) = (Rig::with_redis().await, Tally::default());
    let ((enqueuer, _), plain) = (rig.enqueuer(), Plain::on(&rig, "default"));
    for _ in 0..2 {
        enqueue(&rig, job().expires_in(HOUR)).await;
    }
    until_length(&rig, 2).await;
    enqueuer.stop().await;
    expire(&rig, "in_flight_jobs").await;

    let attempt = format!("1, '{}'", plain.read(1).await[0].id);
    assert!(rig.value::<bool>(&format!("SELECT forebay.start({attempt}) IS NULL")).await);
    rig.execute(&format!("SELECT forebay.fail({attempt}, 'not started')")).await;
    assert_expires(&rig, 1, 1).await;
    let _worker = tally.worker(rig.backend(), &["default"]);
    assert_expires(&rig, 2, 0).await;
    assert!(tally.runs().is_empty());
}

#[tokio::test]
async fn a_job_that_started_in_time_may_finish_late_but_not_retry_late() {
    let rig = Rig::new().await;
    let (_enqueuer, mut puppet) = (rig.enqueuer(), Puppet::start(rig.backend()));
    for (failure, charged) in
        [(Failure::retry_in(HOUR * 2, "no"), 1), (Failure::snooze(HOUR * 2), 0)]
    {
        let id = enqueue(&rig, job().expires_in(HOUR)).await.id();
        puppet.next().await.fail(failure);
        assert_expires(&rig, id, charged).await;
    }

    enqueue(&rig, job().expires_in(HOUR)).await;
    puppet.next().await.fail(Failure::retry_in(Duration::ZERO, "there is time"));
    let slow = puppet.next().await;
    expire(&rig, "in_flight_jobs").await;
    until(&rig, "recall_at IS NULL FROM forebay.in_flight_jobs").await;
    assert!(!slow.cx.is_cancelled());
    slow.complete();
    eventually("it to complete", async || completed(&rig).await == 1).await;
}
