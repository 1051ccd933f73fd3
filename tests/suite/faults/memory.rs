//! Redis runs out of memory, and does not keep what it has no use for.

use std::time::Duration;

use forebay::{Failure, QueueChange};
use forebay_tests::logs::Warnings;
use forebay_tests::puppet::{Attempt, Puppet, Tally};
use forebay_tests::rig::{Rig, Running};
use forebay_tests::servers::{private_redis, shared_postgres};
use forebay_tests::wait::eventually;
use futures_util::future::join_all;

use super::{until_info, until_length};

async fn used_memory(rig: &Rig) -> u64 {
    let info = rig.redis(&["INFO", "memory"]).await.as_string().unwrap();
    info.lines().find_map(|line| line.strip_prefix("used_memory:")).unwrap().parse().unwrap()
}

#[tokio::test]
async fn an_evicting_policy_is_warned_of_and_an_evicted_stream_loses_no_job() {
    let redis = private_redis(&[
        ("appendonly", "no"),
        ("maxmemory", "8mb"),
        ("maxmemory-policy", "allkeys-random"),
        ("rename-command CONFIG", ""),
    ]);
    let rig = Rig::on(&shared_postgres().url(), &redis.url()).await;
    let (warnings, tally) = (Warnings::capture(), Tally::default());
    let _enqueuer = rig.enqueuer();
    assert!(warnings.line("may evict").await.contains("allkeys-random"));
    rig.enqueue_many("default", 100).await;
    until_length(&rig, "default", 100).await;

    let mut ballast = vec!["DEL".to_owned()];
    eventually("the stream to be evicted", async || {
        ballast.push(format!("ballast:{}", ballast.len()));
        rig.redis(&["SETRANGE", ballast.last().unwrap(), "1000000", "x"]).await;
        rig.stream_length("default").await == 0
    })
    .await;
    rig.redis(&ballast.iter().map(String::as_str).collect::<Vec<_>>()).await;
    warnings.line("rebuilding the stream").await;
    let _worker = tally.worker(rig.backend(), &["default"]);
    rig.until_drained().await;
    assert_eq!(tally.runs().len(), 100);
}

#[tokio::test]
async fn a_full_redis_lets_workers_finish_while_the_rest_waits_and_then_drains() {
    let redis = private_redis(&[("appendonly", "no")]);
    let rig = Rig::on(&shared_postgres().url(), &redis.url()).await;
    let _enqueuer = rig.enqueuer();
    rig.enqueue_many("default", 3).await;
    until_length(&rig, "default", 3).await;

    rig.redis(&["CONFIG", "SET", "maxmemory", "1"]).await;
    rig.execute(
        "INSERT INTO forebay.staged_jobs (kind, payload)
         SELECT 'test', to_jsonb(repeat('x', 10000)) FROM generate_series(1, 2000)",
    )
    .await;
    until_info(&rig.redis_url, "errorstats", "errorstat_OOM").await;
    let mut puppet = Puppet::start(rig.backend());
    puppet.next().await.complete();
    puppet.next().await.fail(Failure::permanent("for good"));
    puppet.next().await.fail("for now");
    until_length(&rig, "default", 0).await;
    puppet.worker.stop().await;
    let left = "SELECT count(*) FILTER (WHERE state = 'dead'), count(*) FROM forebay.jobs";
    assert_eq!(rig.rows::<(i64, i64)>(left).await, [(1, 2002)]);

    // Room for a twentieth of the backlog.
    let limit = used_memory(&rig).await + 1_000_000;
    rig.redis(&["CONFIG", "SET", "maxmemory", &limit.to_string()]).await;
    let tally = Tally::default();
    let _worker = tally.worker(rig.backend(), &["default"]);
    rig.until_drained().await;
    tally.assert_each_ran_once(2001);
}

#[tokio::test]
async fn jobs_that_finish_behind_a_slow_one_leave_nothing_in_the_stream() {
    // More than a window, so the rest would never start if their entries were kept.
    const JOBS: usize = 30_000;
    let (rig, tally) = (Rig::new().await, Tally::default());
    let _enqueuer = rig.enqueuer();
    let mut puppet = Puppet::start_with(rig.backend(), |worker| worker.concurrency(1));
    rig.enqueue("").await;
    let slow = puppet.next().await;
    let usage = ["MEMORY", "USAGE", &rig.stream("default"), "SAMPLES", "0"];
    let baseline = rig.redis(&usage).await.as_i64().unwrap();

    let _worker = tally.worker(rig.backend(), &["default"]);
    rig.enqueue_many("default", JOBS).await;
    tally.until(JOBS).await;
    until_length(&rig, "default", 1).await;
    // The slow entry keeps its own node of the stream, which is at most 4 kB.
    let after = rig.redis(&usage).await.as_i64().unwrap();
    assert!(after < baseline + 16_384, "from {baseline} to {after} bytes");
    slow.complete();
    rig.until_drained().await;
    tally.assert_each_ran_once(JOBS);
}

#[tokio::test]
async fn two_hundred_restarts_and_a_crash_leave_no_consumer_behind() {
    let (rig, tally) = (Rig::new().await, Tally::default());
    let _enqueuer = rig.enqueuer();
    // So that none is removed before the test has seen them all.
    rig.set_queue("default", QueueChange::new().lease(Duration::from_secs(600))).await;
    let consumers = async || {
        let listed = rig.redis(&["XINFO", "CONSUMERS", &rig.stream("default"), "workers"]).await;
        listed.into_array().len()
    };
    // Redis lists a consumer once it has been given an entry.
    let life = async |_| {
        let mut puppet = Puppet::start_with(rig.backend(), |worker| worker.concurrency(1));
        (puppet.next().await, puppet.worker)
    };
    for _ in 0..10 {
        rig.enqueue_many("default", 20).await;
        let lives = join_all((0..20).map(life)).await;
        let stop = async |(attempt, worker): (Attempt, Running)| {
            attempt.complete();
            worker.stop().await;
        };
        join_all(lives.into_iter().map(stop)).await;
    }
    rig.enqueue("").await;
    let (held, crashing) = life(0).await;
    drop(crashing);
    assert!(consumers().await > 200);

    rig.shorten_lease().await;
    let heir = tally.worker(rig.backend(), &["default"]);
    rig.until_drained().await;
    assert_eq!(tally.runs(), [(held.id, 1)].into());
    heir.stop().await;
    // An empty stream is seldom looked at.
    rig.enqueue("").await;
    eventually("only the enqueuer's marker to be left", async || consumers().await == 1).await;
}
