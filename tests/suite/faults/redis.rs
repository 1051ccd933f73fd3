//! Redis loses its data, goes back in time, or is demoted.

use std::time::Duration;

use forebay::QueueChange;
use forebay_local::Redis;
use forebay_tests::logs::Warnings;
use forebay_tests::proxy::Proxy;
use forebay_tests::puppet::{Puppet, Tally};
use forebay_tests::rig::{Rig, redis, start_enqueuer};
use forebay_tests::servers::{Private, private_redis, shared_postgres};
use forebay_tests::wait::eventually;

use super::{redis_via, until_info, until_length};

fn forgetful_redis() -> Private<Redis> {
    private_redis(&[
        ("appendonly", "no"),
        ("repl-diskless-sync-delay", "0"),
        ("shutdown-timeout", "0"),
    ])
}

async fn replicate(replica: &Redis, primary: &Redis) {
    redis(&replica.url(), &["REPLICAOF", "127.0.0.1", &primary.port().to_string()]).await.unwrap();
    until_info(&replica.url(), "replication", "master_link_status:up").await;
}

/// Has `wipe` empty Redis while one job runs, a hundred wait, and a worker is blocked in a read.
async fn every_job_survives(wipe: impl AsyncFnOnce(&mut Redis, &Proxy)) {
    let mut redis = forgetful_redis();
    let rig = Rig::on(&shared_postgres().url(), &redis.url()).await;
    // A worker learns at its next renewal that an attempt has ended.
    rig.set_queue("default", QueueChange::new().lease(Duration::from_secs(6))).await;
    let (proxy, warnings) = (Proxy::start(redis.port()).await, Warnings::capture());
    let backend = rig.backend_via(&rig.postgres_url, &redis_via(&proxy));
    let (_enqueuer, mut puppet) = (start_enqueuer(backend.clone()), Puppet::start(backend));
    let running = rig.enqueue("").await;
    let lost = puppet.next().await;
    rig.enqueue_many("waiting", 100).await;
    until_length(&rig, "waiting", 100).await;
    until_info(&rig.redis_url, "clients", "blocked_clients:1").await;

    wipe(&mut redis, &proxy).await;
    lost.dropped().await;
    let again = puppet.next().await;
    assert_eq!((again.id, again.number), (running, 1));
    again.complete();
    let later = rig.enqueue("").await;
    let attempt = puppet.next().await;
    assert_eq!(attempt.id, later);
    attempt.complete();
    let tally = Tally::default();
    let _worker = tally.worker(rig.backend(), &["waiting"]);
    rig.until_drained().await;
    tally.assert_each_ran_once(100);
    assert!((2..=10).contains(&warnings.lines().len()), "{:#?}", warnings.lines());
}

#[tokio::test]
async fn every_job_runs_after_a_flush_under_a_blocked_worker() {
    every_job_survives(async |server, _| drop(redis(&server.url(), &["FLUSHALL"]).await.unwrap()))
        .await;
}

#[tokio::test]
async fn every_job_runs_after_an_empty_restart_and_the_log_stays_short() {
    every_job_survives(async |server, proxy| {
        server.kill().unwrap();
        let before = proxy.connections();
        eventually("many tries to connect", async || proxy.connections() > before + 40).await;
        server.restart().unwrap();
    })
    .await;
}

/// Runs the hundred jobs that are in the stream, and puts another hundred there.
async fn move_on(rig: &Rig, tally: &Tally) {
    let worker = tally.worker(rig.backend(), &["default"]);
    rig.until_drained().await;
    worker.stop().await;
    rig.enqueue_many("default", 100).await;
    until_length(rig, "default", 100).await;
}

/// The first hundred are back in the stream, and may run again. The second were lost with it.
async fn assert_all_run(rig: &Rig, tally: &Tally) {
    let _worker = tally.worker(rig.backend(), &["default"]);
    rig.enqueue_many("default", 100).await;
    rig.until_drained().await;
    let runs = tally.runs();
    assert!(runs.keys().copied().eq(1..=300), "{runs:?}");
    assert!(runs.range(101..).all(|(_, &runs)| runs == 1), "{runs:?}");
}

#[tokio::test]
async fn every_job_runs_after_redis_comes_back_from_an_older_snapshot() {
    let (mut server, tally) = (forgetful_redis(), Tally::default());
    let rig = Rig::on(&shared_postgres().url(), &server.url()).await;
    let _enqueuer = rig.enqueuer();
    rig.enqueue_many("default", 100).await;
    until_length(&rig, "default", 100).await;
    rig.redis(&["SAVE"]).await;
    move_on(&rig, &tally).await;

    server.kill().unwrap();
    server.restart().unwrap();
    assert!(rig.stream_length("default").await >= 100, "the snapshot was not loaded");
    assert_all_run(&rig, &tally).await;
}

#[tokio::test]
async fn every_job_runs_after_a_lagging_replica_is_promoted() {
    let (mut primary, replica, tally) = (forgetful_redis(), forgetful_redis(), Tally::default());
    let proxy = Proxy::start(primary.port()).await;
    let rig = Rig::on(&shared_postgres().url(), &redis_via(&proxy)).await;
    let _enqueuer = rig.enqueuer();
    rig.enqueue_many("default", 100).await;
    until_length(&rig, "default", 100).await;
    replicate(&replica, &primary).await;
    redis(&replica.url(), &["REPLICAOF", "NO", "ONE"]).await.unwrap();
    move_on(&rig, &tally).await;

    primary.kill().unwrap();
    proxy.retarget(replica.port());
    assert_all_run(&rig, &tally).await;
}

#[tokio::test]
async fn clients_leave_a_demoted_primary_and_nothing_that_it_refused_counts_as_sent() {
    let (old, new, tally) = (forgetful_redis(), forgetful_redis(), Tally::default());
    replicate(&new, &old).await;
    let proxy = Proxy::start(old.port()).await;
    let rig = Rig::on(&shared_postgres().url(), &redis_via(&proxy)).await;
    let _running = (rig.enqueuer(), tally.worker(rig.backend(), &["default"]));
    rig.enqueue_many("default", 100).await;
    rig.until_drained().await;

    // It waits for the replica, swaps the roles, and closes no link.
    rig.redis(&["FAILOVER"]).await;
    until_info(&old.url(), "replication", "master_link_status:up").await;
    rig.enqueue_many("default", 100).await;
    let before = proxy.connections();
    eventually("many tries to find a primary", async || proxy.connections() > before + 30).await;
    until_info(&old.url(), "errorstats", "errorstat_READONLY").await;
    tally.assert_each_ran_once(100);
    assert_eq!(rig.value::<i64>("SELECT count(*) FROM forebay.jobs").await, 100);

    proxy.retarget(new.port());
    rig.until_drained().await;
    tally.assert_each_ran_once(200);
}
