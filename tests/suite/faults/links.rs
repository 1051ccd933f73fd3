//! The link to Redis is reset, silenced or down.

use std::pin::pin;
use std::time::Duration;

use forebay::{Health, QueueChange};
use forebay_tests::proxy::Proxy;
use forebay_tests::puppet::{Attempt, Puppet, Tally};
use forebay_tests::rig::{Rig, start_enqueuer};
use forebay_tests::servers::{private_postgres, shared_redis};
use forebay_tests::wait::eventually;
use futures_util::FutureExt;

use super::{redis_via, until_length};

const LEASE: Duration = Duration::from_secs(3);

async fn has_entry_idle_for(rig: &Rig, idle: Duration) -> bool {
    let (stream, idle) = (rig.stream("default"), idle.as_millis().to_string());
    let found = rig.redis(&["XPENDING", &stream, "workers", "IDLE", &idle, "-", "+", "1"]).await;
    found.array_len() == Some(1)
}

/// Runs one job from before `fault` until after it, and another that is enqueued just before it.
async fn a_running_job_outlasts(fault: impl AsyncFnOnce(&Rig, &Proxy, &Health)) {
    let rig = Rig::new().await;
    rig.set_queue("default", QueueChange::new().lease(LEASE)).await;
    let proxy = Proxy::start(shared_redis().port()).await;
    let backend = rig.backend_via(&rig.postgres_url, &redis_via(&proxy));
    let ((_enqueuer, health), mut puppet) =
        (start_enqueuer(backend.clone()), Puppet::start(backend));
    rig.enqueue("").await;
    let running = puppet.next().await;
    eventually("readiness", async || health.ready().is_ok()).await;

    let later = rig.enqueue("").await;
    fault(&rig, &proxy, &health).await;
    eventually("readiness", async || health.ready().is_ok()).await;
    let attempt = puppet.next().await;
    assert_eq!((attempt.id, attempt.number), (later, 1));
    attempt.complete();
    eventually("a renewal", async || !has_entry_idle_for(&rig, LEASE).await).await;
    assert_eq!(rig.until_state(running.id, "in_flight").await, (1, None));
    running.complete();
    rig.until_drained().await;
    assert!(puppet.try_next().is_none());
}

/// Heals the link only when the worker and the enqueuer would both take the entry for abandoned.
async fn heal_late(rig: &Rig, proxy: &Proxy, health: &Health) {
    let why = eventually("it not to be ready", async || health.ready().err()).await.to_string();
    assert!(why.contains("cannot reach Redis"), "{why}");
    eventually("two leases to pass", async || has_entry_idle_for(rig, LEASE * 2).await).await;
    assert!(health.ready().is_err());
    proxy.heal();
}

#[tokio::test]
async fn a_running_job_outlasts_a_reset() {
    a_running_job_outlasts(async |_, proxy, _| proxy.reset()).await;
}

#[tokio::test]
async fn a_running_job_outlasts_a_silence_of_two_leases() {
    a_running_job_outlasts(async |rig, proxy, health| {
        proxy.silence();
        heal_late(rig, proxy, health).await;
    })
    .await;
}

#[tokio::test]
async fn a_running_job_outlasts_an_outage_of_two_leases() {
    a_running_job_outlasts(async |rig, proxy, health| {
        proxy.cut();
        heal_late(rig, proxy, health).await;
    })
    .await;
}

#[tokio::test]
async fn the_jobs_of_one_read_start_while_the_other_gets_no_answer() {
    let rig = Rig::with_redis().await;
    let _enqueuer = rig.enqueuer();
    rig.enqueue_many("default", 200).await;
    until_length(&rig, "default", 200).await;

    // A worker's first read asks for 16 jobs. Then it makes two at once, for 64 each.
    let proxy = Proxy::start(shared_redis().port()).await;
    let mut given_up = pin!(proxy.silence_at(b"COUNT\r\n$2\r\n64\r\n"));
    let backend = rig.backend_via(&rig.postgres_url, &redis_via(&proxy));
    let mut puppet = Puppet::start_with(backend, |worker| worker.concurrency(200));
    let mut attempts = Vec::new();
    for _ in 0..16 + 64 {
        attempts.push(puppet.next().await);
    }
    assert!(given_up.as_mut().now_or_never().is_none(), "their leases were left to run out");

    given_up.await;
    while attempts.len() < 200 {
        attempts.push(puppet.next().await);
    }
    assert!(attempts.iter().all(|attempt| attempt.number == 1));
    attempts.into_iter().for_each(Attempt::complete);
    rig.until_drained().await;
    assert!(puppet.try_next().is_none());
}

#[tokio::test]
async fn notifications_are_read_and_no_snapshot_is_held_while_redis_is_away() {
    // The notification queue is one for the whole server.
    let postgres = private_postgres(&[]);
    let (rig, tally) = (Rig::on(&postgres.url(), &shared_redis().url()).await, Tally::default());
    let proxy = Proxy::start(shared_redis().port()).await;
    let (_enqueuer, health) =
        start_enqueuer(rig.backend_via(&rig.postgres_url, &redis_via(&proxy)));
    let _worker = tally.worker(rig.backend(), &["default"]);
    rig.enqueue("").await;
    rig.until_drained().await;
    let listeners = "SELECT pid FROM pg_stat_activity WHERE query LIKE 'SELECT WHERE %' OR query LIKE 'LISTEN%'";
    let listener: (i32,) = eventually("a listener", async || rig.rows(listeners).await.pop()).await;

    proxy.silence();
    eventually("the outage to be noticed", async || health.ready().is_err()).await;
    // Padded to 28 MB in all, or the socket's buffers would hide a listener that does not read.
    let padding = format!(
        "SELECT count(pg_notify('\"{}\".doorbell', lpad(n::text, 7000))) FROM generate_series(1, 40) AS n",
        rig.schema
    );
    for _ in 0..100 {
        rig.execute(&format!("SELECT forebay.enqueue('test'); {padding}")).await;
    }
    let now: i64 = rig.value("SELECT pg_current_xact_id()::text::bigint").await;
    let idle = format!(
        "SELECT pg_notification_queue_usage() = 0 AND NOT EXISTS (
             SELECT FROM pg_stat_activity
             WHERE application_name LIKE 'forebay%' AND backend_xmin::text::bigint <= {now})"
    );
    eventually("the queue to be read", async || rig.value::<bool>(&idle).await).await;
    // The server would in the end have dropped a deaf one, which empties the queue too.
    assert_eq!(rig.rows::<(i32,)>(listeners).await, [listener]);

    proxy.heal();
    rig.until_drained().await;
    tally.assert_each_ran_once(101);
}
