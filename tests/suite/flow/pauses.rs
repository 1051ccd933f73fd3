//! Pausing and resuming a queue or a tenant.

use forebay::Scope;
use forebay_tests::plain::Plain;
use forebay_tests::puppet::Puppet;
use forebay_tests::rig::Rig;

use super::{assert_stays_at, complete, expect, stage, until_in_flight, wipe_redis};

async fn pause(rig: &Rig, scope: Scope<'_>) {
    rig.client.pause(&mut rig.pool.acquire().await.unwrap(), "default", scope).await.unwrap();
}

async fn resume(rig: &Rig, scope: Scope<'_>) {
    rig.client.resume(&mut rig.pool.acquire().await.unwrap(), "default", scope).await.unwrap();
}

#[tokio::test]
async fn a_pause_takes_unread_entries_back_uncharged_and_lets_running_jobs_end() {
    let rig = Rig::with_redis().await;
    stage(&rig, 2500, "", "max_attempts => 1").await;
    let (_enqueuer, plain) = (rig.enqueuer(), Plain::on(&rig, "default"));
    until_in_flight(&rig, 2500).await;
    let running = plain.read(2).await;

    pause(&rig, Scope::Queue).await;
    assert_stays_at(&rig, 2).await;
    plain.acknowledge(&running).await;
    stage(&rig, 1, "", "").await;
    assert_stays_at(&rig, 0).await;
    let waiting = "SELECT count(*) FROM forebay.jobs WHERE queue = 'default' AND attempt = 0";
    assert_eq!(rig.value::<i64>(waiting).await, 2499);

    resume(&rig, Scope::Queue).await;
    let ids = Vec::from_iter(plain.read(2499).await.iter().map(|entry| entry.job));
    assert!(ids.is_sorted(), "they keep their order");
}

#[tokio::test]
async fn a_paused_tenant_holds_up_no_other() {
    let rig = Rig::new().await;
    stage(&rig, 20, "a", "tenant => 'a'").await;
    let _enqueuer = rig.enqueuer();
    until_in_flight(&rig, 1).await;
    pause(&rig, Scope::Tenant("a")).await;
    until_in_flight(&rig, 0).await;

    stage(&rig, 1, "a", "tenant => 'a', priority => 9").await;
    stage(&rig, 5, "other", "tenant => 'b'").await;
    stage(&rig, 5, "other", "").await;
    let mut puppet = Puppet::start(rig.backend());
    assert_eq!(complete(&mut puppet, 10).await, ["other"; 10]);
    assert_stays_at(&rig, 0).await;
    resume(&rig, Scope::Tenant("a")).await;
    assert_eq!(complete(&mut puppet, 21).await, ["a"; 21]);
}

#[tokio::test]
async fn a_job_waits_until_both_its_queue_and_its_tenant_are_resumed() {
    let rig = Rig::new().await;
    rig.execute("SELECT forebay.pause('default'), forebay.pause('default', 'a')").await;
    let (of_a, of_b) = (rig.enqueue("tenant => 'a'").await, rig.enqueue("tenant => 'b'").await);
    let (_enqueuer, mut puppet) = (rig.enqueuer(), Puppet::start(rig.backend()));
    assert_stays_at(&rig, 0).await;
    resume(&rig, Scope::Queue).await;
    expect(&mut puppet, &[of_b]).await;
    assert_stays_at(&rig, 0).await;
    resume(&rig, Scope::Tenant("a")).await;
    expect(&mut puppet, &[of_a]).await;
}

#[tokio::test]
async fn a_pause_holds_when_redis_loses_a_running_job() {
    for scope in [Scope::Queue, Scope::Tenant("a")] {
        let rig = Rig::with_redis().await;
        stage(&rig, 5, "", "tenant => 'a', max_attempts => 1").await;
        let _enqueuer = rig.enqueuer();
        Plain::on(&rig, "default").read(1).await;
        pause(&rig, scope).await;
        assert_stays_at(&rig, 1).await;

        wipe_redis(&rig).await;
        assert_stays_at(&rig, 0).await;
        resume(&rig, scope).await;
        complete(&mut Puppet::start(rig.backend()), 5).await;
    }
}

#[tokio::test]
async fn a_pause_made_while_no_one_leads_is_applied_by_the_next_leader() {
    for is_wiped in [false, true] {
        let rig = Rig::with_redis().await;
        stage(&rig, 50, "", "").await;
        let (first, _) = rig.enqueuer();
        until_in_flight(&rig, 50).await;
        first.stop().await;
        pause(&rig, Scope::Queue).await;
        if is_wiped {
            wipe_redis(&rig).await;
        }

        let _second = rig.enqueuer();
        assert_stays_at(&rig, 0).await;
        resume(&rig, Scope::Queue).await;
        complete(&mut Puppet::start(rig.backend()), 50).await;
    }
}
