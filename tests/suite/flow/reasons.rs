//! What `why_waiting` answers.

use forebay::{Failure, QueueChange};
use forebay_tests::puppet::Puppet;
use forebay_tests::rig::Rig;
use forebay_tests::wait::eventually;

use super::{hold, stage, until_in_flight};

async fn why(rig: &Rig, id: i64) -> Option<String> {
    rig.client.why_waiting(&mut rig.pool.acquire().await.unwrap(), id).await.unwrap()
}

async fn assert_why(rig: &Rig, id: i64, reason: &str) {
    assert_eq!(why(rig, id).await.as_deref(), Some(reason));
}

#[tokio::test]
async fn a_job_waits_for_its_time_a_pause_or_a_leader() {
    let rig = Rig::new().await;
    let later = rig.enqueue("run_at => '2999-01-02 03:04:05+00'").await;
    assert_why(&rig, later, "time: its first attempt is due at 2999-01-02T03:04:05Z").await;
    let id = rig.enqueue("tenant => 'a'").await;
    rig.execute("SELECT forebay.pause('default', 'b')").await;
    assert_why(&rig, id, "leader: no enqueuer is leading").await;
    rig.execute("SELECT forebay.pause('default', 'a')").await;
    assert_why(&rig, id, "pause: its tenant is paused").await;
    rig.execute("SELECT forebay.pause('default')").await;
    assert_why(&rig, id, "pause: its queue is paused").await;
    assert_eq!(why(&rig, 999).await, None);
}

#[tokio::test]
async fn a_job_waits_for_the_first_of_its_key_in_whatever_state() {
    let rig = Rig::new().await;
    rig.set_queue("default", QueueChange::new().dead_blocks_key(true)).await;
    stage(&rig, 3, "", "order_key => 'k', backoff => '1 hour'").await;
    assert_why(&rig, 3, "order: job 1 of its order key is staged").await;
    let (_enqueuer, mut puppet) = (rig.enqueuer(), Puppet::start(rig.backend()));
    let running = puppet.next().await;
    assert_why(&rig, 3, "order: job 1 of its order key is in flight").await;
    assert_eq!(why(&rig, 1).await, None);

    running.fail("once");
    rig.until_state(1, "scheduled").await;
    assert_why(&rig, 3, "order: job 1 of its order key is scheduled").await;
    assert!(why(&rig, 1).await.unwrap().starts_with("time: its retry is due at 2"));
    rig.skip_waits().await;
    puppet.next().await.fail(Failure::permanent("twice"));
    rig.until_state(1, "dead").await;
    assert_why(&rig, 3, "order: job 1 of its order key is dead").await;
    assert_eq!(why(&rig, 1).await, None);
}

#[tokio::test]
async fn a_job_waits_for_the_limit_that_applies_to_it() {
    for (limits, running, reason) in [
        (&["concurrency => 2"][..], 2, "its queue is at its concurrency limit of 2"),
        (&["concurrency => 9", "'*', 2"], 2, "its tenant is at its concurrency limit of 2"),
        (&["'*', 1", "'a', 3"], 3, "its tenant is at its concurrency limit of 3"),
        (&["rate => 2, per => '1 hour'"], 1, "its queue has a rate limit of 2 in 3600 s"),
        (
            &["'*', rate => 9", "'a', rate => 1, per => '1 hour'"],
            1,
            "its tenant has a rate limit of 1 in 3600 s",
        ),
    ] {
        let rig = Rig::new().await;
        for limit in limits {
            rig.execute(&format!("SELECT forebay.set_limits('default', {limit})")).await;
        }
        stage(&rig, 5, "", "tenant => 'a'").await;
        let (_enqueuer, mut puppet) = (rig.enqueuer(), Puppet::start(rig.backend()));
        let _running = hold(&mut puppet, running).await;
        assert_why(&rig, 5, &format!("limit: {reason}")).await;
    }
}

#[tokio::test]
async fn a_job_waits_for_the_window_but_first_of_all_for_a_leader_to_empty_it() {
    let rig = Rig::new().await;
    rig.set_queue("default", QueueChange::new().window(2)).await;
    stage(&rig, 3, "", "").await;
    let (enqueuer, _) = rig.enqueuer();
    until_in_flight(&rig, 2).await;
    assert_why(&rig, 3, "window: its queue's window is full, with 2 jobs in flight").await;
    enqueuer.stop().await;
    eventually("the leader to be missed", async || {
        why(&rig, 3).await.unwrap() == "leader: no enqueuer is leading"
    })
    .await;
}

#[tokio::test]
async fn a_job_waits_for_its_turn() {
    let rig = Rig::new().await;
    stage(&rig, 3, "", "tenant => 'a'").await;
    let _enqueuer = rig.enqueuer();
    until_in_flight(&rig, 1).await;
    assert!(why(&rig, 3).await.unwrap().starts_with("turn: it waits for a free worker"));
}
