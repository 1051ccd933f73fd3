//! How priorities and tenants share a queue. Starts are counted, never timed.

use forebay::QueueChange;
use forebay_tests::puppet::{Puppet, Tally};
use forebay_tests::rig::Rig;
use forebay_tests::wait::eventually;

use super::{
    assert_stays_at, complete, count, hold, label, let_the_leader_look, one_at_a_time, stage,
    until_in_flight,
};

/// With one job in Redis at a time, jobs start in exactly the order that they are picked.
async fn narrow_rig() -> Rig {
    let rig = Rig::new().await;
    rig.execute("SELECT forebay.set_limits('default', concurrency => 1)").await;
    rig
}

async fn starts_before(puppet: &mut Puppet, wanted: &str) -> usize {
    let mut earlier = 0;
    while complete(puppet, 1).await != [wanted] {
        earlier += 1;
    }
    earlier
}

#[tokio::test]
async fn higher_priorities_go_first_and_the_lower_share_one_start_in_ten() {
    let rig = narrow_rig().await;
    stage(&rig, 20, "low", "priority => -100").await;
    stage(&rig, 20, "usual", "").await;
    stage(&rig, 36, "high", "priority => 100").await;
    let (_enqueuer, mut puppet) = (rig.enqueuer(), Puppet::start(rig.backend()));

    for tenth in ["usual", "low", "usual", "low"] {
        assert_eq!(complete(&mut puppet, 9).await, ["high"; 9]);
        assert_eq!(complete(&mut puppet, 1).await, [tenth]);
    }
    let rest = complete(&mut puppet, 10).await;
    assert_eq!((count(&rest, "usual"), count(&rest, "low")), (9, 1));
}

#[tokio::test]
async fn a_retry_keeps_its_priority() {
    let rig = narrow_rig().await;
    stage(&rig, 100, "usual", "").await;
    let urgent = rig.enqueue("priority => 1, backoff => '1 hour'").await;
    let (_enqueuer, mut puppet) = (rig.enqueuer(), Puppet::start(rig.backend()));
    puppet.next().await.fail("once");
    let running = puppet.next().await;
    rig.skip_waits().await;
    let is_staged = format!("SELECT EXISTS (SELECT FROM forebay.staged_jobs WHERE id = {urgent})");
    eventually("it to be staged", async || rig.value::<bool>(&is_staged).await).await;
    let_the_leader_look(&rig).await;
    running.complete();
    assert_eq!(puppet.next().await.id, urgent);
}

#[tokio::test]
async fn tenants_take_turns_and_an_idle_ones_share_goes_to_the_others() {
    let rig = narrow_rig().await;
    stage(&rig, 200, "big", "tenant => 'big'").await;
    stage(&rig, 200, "none", "").await;
    stage(&rig, 6, "small", "tenant => 'small'").await;
    let (_enqueuer, mut puppet) = (rig.enqueuer(), Puppet::start(rig.backend()));

    for shares in [[6, 6, 6], [9, 9, 0]] {
        let labels = complete(&mut puppet, 18).await;
        assert_eq!(["big", "none", "small"].map(|tenant| count(&labels, tenant)), shares);
    }
}

#[tokio::test]
async fn small_tenants_finish_long_before_a_big_one_that_came_first() {
    let rig = Rig::new().await;
    stage(&rig, 2000, "big", "tenant => 'big'").await;
    let small = "INSERT INTO forebay.staged_jobs (kind, payload, tenant)
                 SELECT 'test', '\"small\"', 'small-' || n % 100 FROM generate_series(1, 300) AS n";
    rig.execute(small).await;
    let (_enqueuer, mut puppet) = (rig.enqueuer(), Puppet::start(rig.backend()));
    assert_eq!(count(&complete(&mut puppet, 1000).await, "small"), 300);
    complete(&mut puppet, 1300).await;
    rig.until_drained().await;
}

#[tokio::test]
async fn one_tenant_alone_fills_every_worker() {
    let rig = Rig::new().await;
    stage(&rig, 300, "only", "tenant => 'only'").await;
    let _enqueuer = rig.enqueuer();
    let mut puppet = Puppet::start_with(rig.backend(), |worker| worker.concurrency(200));
    assert!(hold(&mut puppet, 200).await.iter().all(|attempt| label(attempt) == "only"));
}

#[tokio::test]
async fn an_urgent_job_or_a_new_tenant_overtakes_a_backlog() {
    for newcomer in ["tenant => 'big', priority => 1", "tenant => 'new'", ""] {
        let rig = Rig::new().await;
        stage(&rig, 1000, "backlog", "tenant => 'big'").await;
        let (_enqueuer, mut puppet) = (rig.enqueuer(), one_at_a_time(&rig));
        let running = puppet.next().await;
        stage(&rig, 1, "newcomer", newcomer).await;
        let_the_leader_look(&rig).await;
        running.complete();
        let earlier = starts_before(&mut puppet, "newcomer").await;
        assert!(earlier <= 10, "{earlier} jobs started before the one with ({newcomer})");
    }
}

#[tokio::test]
async fn they_also_overtake_a_backlog_that_has_filled_the_window() {
    for newcomer in ["priority => 1", "tenant => 'new'"] {
        let rig = Rig::new().await;
        rig.set_queue("default", QueueChange::new().window(300)).await;
        stage(&rig, 400, "backlog", "").await;
        let (_enqueuer, mut puppet) = (rig.enqueuer(), one_at_a_time(&rig));
        let running = puppet.next().await;
        until_in_flight(&rig, 300).await;

        stage(&rig, 1, "newcomer", newcomer).await;
        eventually("the window to empty", async || rig.count("in_flight").await < 10).await;
        running.complete();
        let earlier = starts_before(&mut puppet, "newcomer").await;
        assert!(earlier <= 10, "{earlier} jobs started before the one with ({newcomer})");
        complete(&mut puppet, 399 - earlier).await;
        rig.until_drained().await;
    }
}

#[tokio::test]
async fn a_queue_without_priorities_or_tenants_still_fills_its_window() {
    let rig = Rig::new().await;
    rig.enqueue("queue => 'other', tenant => 'a', priority => 1").await;
    stage(&rig, 500, "", "").await;
    let _enqueuer = rig.enqueuer();
    assert_stays_at(&rig, 500).await;
}

#[tokio::test]
async fn tenants_beyond_the_bound_on_lanes_get_a_place_later() {
    let rig = Rig::new().await;
    let many = "INSERT INTO forebay.staged_jobs (kind, tenant)
                SELECT 'test', n FROM generate_series(1, 50500) AS n;
                SELECT forebay.pause('default')";
    rig.execute(many).await;
    let (_enqueuer, tally) = (rig.enqueuer(), Tally::default());
    let _worker = tally.worker(rig.backend(), &["default"]);
    let_the_leader_look(&rig).await;
    rig.execute("SELECT forebay.resume('default')").await;
    tally.until(50_500).await;
    rig.until_drained().await;
    tally.assert_each_ran_once(50_500);
}

#[tokio::test]
async fn a_tenant_with_order_keys_gets_its_whole_share() {
    let rig = Rig::new().await;
    stage(&rig, 2, "a", "tenant => 'a', order_key => 'twice'").await;
    stage(&rig, 300, "a", "tenant => 'a', order_key => random()::text").await;
    stage(&rig, 300, "b", "tenant => 'b'").await;
    let (_enqueuer, mut puppet) = (rig.enqueuer(), one_at_a_time(&rig));
    const COMPLETED: &str = "SELECT coalesce(sum(jobs), 0)::bigint FROM forebay.completions";
    let mut labels = Vec::new();
    for _ in 0..60 {
        // One by one, so that each pick meets a key that has just been freed.
        let before: i64 = rig.value(COMPLETED).await;
        labels.extend(complete(&mut puppet, 1).await);
        forebay_tests::wait::eventually("its end", async || {
            rig.value::<i64>(COMPLETED).await > before
        })
        .await;
    }
    assert!(count(&labels, "a") >= 26, "{labels:?}");
}
