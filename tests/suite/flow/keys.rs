//! What blocks an order key, and what frees it.

use forebay::{Failure, QueueChange};
use forebay_tests::plain::Plain;
use forebay_tests::puppet::Puppet;
use forebay_tests::rig::Rig;

use super::{assert_stays_at, complete, expect, let_the_leader_look, stage, wipe_redis};

const KEY: &str = "order_key => 'k'";

#[tokio::test]
async fn job_ids_give_the_order_when_transaction_ids_disagree() {
    let rig = Rig::new().await;
    let mut older = rig.pool.begin().await.unwrap();
    sqlx::query("SELECT txid_current()").execute(&mut *older).await.unwrap();
    let first = rig.enqueue(KEY).await;
    let second = rig.client.enqueue_json(&mut older, "test", 0).order_key("k").await.unwrap().id();
    older.commit().await.unwrap();
    let urgent = rig.enqueue("order_key => 'k', priority => 9, tenant => 'a'").await;

    let (_enqueuer, mut puppet) = (rig.enqueuer(), Puppet::start(rig.backend()));
    expect(&mut puppet, &[first, second, urgent]).await;
}

#[tokio::test]
async fn a_lower_id_that_commits_late_waits_for_the_running_job() {
    let rig = Rig::new().await;
    let (_enqueuer, mut puppet) = (rig.enqueuer(), Puppet::start(rig.backend()));
    let mut slow = rig.pool.begin().await.unwrap();
    let late = rig.client.enqueue_json(&mut slow, "test", 0).order_key("k").await.unwrap().id();
    rig.enqueue(KEY).await;
    let running = puppet.next().await;
    let last = rig.enqueue(KEY).await;
    slow.commit().await.unwrap();

    assert_stays_at(&rig, 1).await;
    running.complete();
    expect(&mut puppet, &[late, last]).await;
}

#[tokio::test]
async fn a_blocked_key_delays_no_other_job_even_in_a_small_window() {
    let rig = Rig::new().await;
    rig.set_queue("default", QueueChange::new().window(2)).await;
    stage(&rig, 3000, "blocked", KEY).await;
    stage(&rig, 3, "other key", "order_key => 'other'").await;
    stage(&rig, 3, "no key", "").await;
    let (_enqueuer, mut puppet) = (rig.enqueuer(), Puppet::start(rig.backend()));

    let head = puppet.next().await;
    assert!(!complete(&mut puppet, 6).await.contains(&"blocked".into()));
    head.complete();
    expect(&mut puppet, &[2, 3]).await;
}

#[tokio::test]
async fn a_key_belongs_to_its_queue() {
    let rig = Rig::new().await;
    let _enqueuer = rig.enqueuer();
    for queue in ["one", "two"] {
        let id = rig.enqueue(&format!("{KEY}, queue => '{queue}'")).await;
        rig.until_state(id, "in_flight").await;
    }
}

#[tokio::test]
async fn a_dead_job_lets_the_next_go_by_default() {
    let rig = Rig::new().await;
    let (dead, next) = (rig.enqueue(KEY).await, rig.enqueue(KEY).await);
    let (_enqueuer, mut puppet) = (rig.enqueuer(), Puppet::start(rig.backend()));
    puppet.next().await.fail(Failure::permanent("no"));
    let running = puppet.next().await;
    assert_eq!(running.id, next);

    // Retried, it still waits for the one that is running.
    rig.execute(&format!("SELECT forebay.retry_dead({dead})")).await;
    assert_stays_at(&rig, 1).await;
    running.complete();
    expect(&mut puppet, &[dead]).await;
}

#[tokio::test]
async fn a_dead_job_that_blocks_its_key_does_so_until_someone_acts() {
    for (remedy, then) in [
        ("SELECT forebay.retry_dead(1)", &[1, 2][..]),
        ("SELECT forebay.cancel(1)", &[2]),
        ("DELETE FROM forebay.dead_jobs", &[2]),
        ("SELECT forebay.set_queue('default', dead_blocks_key => false)", &[2]),
    ] {
        let rig = Rig::new().await;
        rig.set_queue("default", QueueChange::new().dead_blocks_key(true)).await;
        stage(&rig, 2, "", KEY).await;
        let ((first, _), mut puppet) = (rig.enqueuer(), Puppet::start(rig.backend()));
        puppet.next().await.fail(Failure::permanent("no"));
        assert_stays_at(&rig, 0).await;
        first.stop().await;
        let _second = rig.enqueuer();
        assert_stays_at(&rig, 0).await;

        rig.execute(remedy).await;
        expect(&mut puppet, then).await;
    }
}

#[tokio::test]
async fn a_scheduled_job_blocks_its_key_until_it_is_cancelled() {
    for lane in ["", ", tenant => 'a'"] {
        let rig = Rig::new().await;
        let (_enqueuer, mut puppet) = (rig.enqueuer(), Puppet::start(rig.backend()));
        let head = rig.enqueue("order_key => 'k', run_at => now() + '1 day'").await;
        let next = rig.enqueue(&format!("{KEY}{lane}")).await;
        assert_stays_at(&rig, 0).await;
        rig.execute(&format!("SELECT forebay.cancel({head})")).await;
        expect(&mut puppet, &[next]).await;
    }
}

#[tokio::test]
async fn a_job_that_expires_or_is_withdrawn_frees_its_key() {
    let rig = Rig::new().await;
    let _enqueuer = rig.enqueuer();
    rig.enqueue("order_key => 'k', expires_at => now() - interval '1s'").await;
    let (cancelled, last) = (rig.enqueue(KEY).await, rig.enqueue(KEY).await);
    rig.until_state(cancelled, "in_flight").await;
    rig.execute(&format!("SELECT forebay.cancel({cancelled})")).await;
    rig.until_state(last, "in_flight").await;
}

#[tokio::test]
async fn a_key_moves_on_from_a_tenant_that_has_since_been_paused() {
    let rig = Rig::new().await;
    let (_enqueuer, mut puppet) = (rig.enqueuer(), Puppet::start(rig.backend()));
    rig.enqueue("order_key => 'k', tenant => 'a'").await;
    let next = rig.enqueue("order_key => 'k', tenant => 'b'").await;
    let running = puppet.next().await;
    rig.execute("SELECT forebay.pause('default', 'a')").await;
    let_the_leader_look(&rig).await;
    running.complete();
    expect(&mut puppet, &[next]).await;
}

#[tokio::test]
async fn a_job_whose_lease_expires_keeps_its_place() {
    let rig = Rig::with_redis().await;
    rig.shorten_lease().await;
    let first = rig.enqueue("order_key => 'k', backoff => '10ms'").await;
    let (second, _enqueuer) = (rig.enqueue(KEY).await, rig.enqueuer());
    Plain::on(&rig, "default").read(1).await;
    expect(&mut Puppet::start(rig.backend()), &[first, second]).await;
}

#[tokio::test]
async fn a_job_that_redis_loses_keeps_its_place() {
    for options in [KEY, "order_key => 'k', tenant => 'a'"] {
        let rig = Rig::with_redis().await;
        stage(&rig, 3, "", options).await;
        let _enqueuer = rig.enqueuer();
        Plain::on(&rig, "default").read(1).await;
        wipe_redis(&rig).await;
        assert_stays_at(&rig, 1).await;
        expect(&mut Puppet::start(rig.backend()), &[1, 2, 3]).await;
    }
}
