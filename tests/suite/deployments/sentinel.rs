//! Redis Sentinel.

use std::time::Duration;

use forebay::{ErrorKind, QueueChange};
use forebay_tests::node::ADMIN_PASSWORD;
use forebay_tests::puppet::Tally;
use forebay_tests::rig::Rig;
use forebay_tests::sentinel::Sentinels;
use forebay_tests::servers::shared_postgres;
use forebay_tests::tls::Authority;
use forebay_tests::wait::eventually;

use super::start_both;

/// A rig that looks at the replica, where the jobs end up.
async fn rig_on(redis: &Sentinels) -> Rig {
    let rig = Rig::on(&shared_postgres().url(), &redis.replica.admin_url()).await;
    // A failover can lose an acknowledgement, and that entry then waits out its lease.
    for queue in ["default", "waiting"] {
        rig.set_queue(queue, QueueChange::new().lease(Duration::from_secs(2))).await;
    }
    redis.primary.add_users(&rig.schema).await;
    redis.replica.add_users(&rig.schema).await;
    rig
}

#[tokio::test]
async fn every_job_runs_through_a_failover_with_the_first_sentinel_frozen() {
    let mut redis = Sentinels::start(None).await;
    let (rig, tally) = (rig_on(&redis).await, Tally::default());
    let _running = start_both(&rig, |login| redis.url(login), &tally, &["default"]);
    rig.enqueue_many("default", 100).await;
    tally.until(100).await;
    rig.enqueue_many("waiting", 100).await;
    eventually("jobs to wait in Redis", async || rig.stream_length("waiting").await == 100).await;

    redis.sentinels[0].freeze();
    redis.primary.server.kill().unwrap();
    rig.enqueue_many("default", 100).await;
    tally.until(200).await;

    // Every new connection must get past the frozen one, not just a lucky one.
    let backend = rig.backend_via(&rig.postgres_url, &redis.url(&format!(":{ADMIN_PASSWORD}")));
    for _ in 0..6 {
        backend.check().await.unwrap();
    }
    let _late = tally.worker(backend, &["waiting"]);
    rig.until_drained().await;
    assert_eq!((tally.runs().len(), rig.count("dead").await), (300, 0));
    redis.replica.assert_never_refused("forebay-enqueuer").await;
    redis.replica.assert_never_refused("forebay-worker").await;
}

#[tokio::test]
async fn every_job_runs_over_tls_when_a_frozen_primary_is_replaced_and_wakes() {
    let authority = Authority::create();
    let redis = Sentinels::start(Some(&authority)).await;
    let (rig, tally) = (rig_on(&redis).await, Tally::default());
    let _running = start_both(&rig, |login| redis.url(login), &tally, &["default"]);
    rig.enqueue_many("default", 100).await;
    tally.until(100).await;

    redis.primary.freeze();
    rig.enqueue_many("default", 100).await;
    tally.until(200).await;
    // It takes itself for the primary until a Sentinel tells it otherwise.
    redis.primary.thaw();
    rig.enqueue_many("default", 100).await;
    rig.until_drained().await;
    assert_eq!((tally.runs().len(), rig.count("dead").await), (300, 0));
}

#[tokio::test]
async fn a_wrong_password_or_service_name_is_named_as_the_cause() {
    let redis = Sentinels::start(None).await;
    let rig = rig_on(&redis).await;
    let url = redis.url(&format!(":{ADMIN_PASSWORD}"));
    for (right, wrong, cause) in [
        (format!(":{ADMIN_PASSWORD}@"), ":hunter2@", "WRONGPASS"),
        (format!("Password={ADMIN_PASSWORD}"), "Password=hunter2", "sentinelPassword"),
        (format!("&sentinelPassword={ADMIN_PASSWORD}"), "", "sentinelPassword"),
        ("Name=main".into(), "Name=other", "sentinelServiceName"),
    ] {
        let backend = rig.backend_via(&rig.postgres_url, &url.replace(&right, wrong));
        let error = backend.check().await.unwrap_err();
        let text = error.to_string();
        assert!(text.contains(cause) && !text.contains("hunter2"), "{text}");
        assert_eq!(error.kind(), ErrorKind::Setup, "{text}");
    }
}
