//! Deleting a queue.

use forebay::{JobChange, QueueDeletion};
use forebay_tests::puppet::{Puppet, Tally};
use forebay_tests::rig::Rig;
use forebay_tests::wait::eventually;

use super::{both_deliveries, change_all, in_queue, keys, refusal, until, until_length};

async fn delete(rig: &Rig, queue: &str) -> QueueDeletion {
    rig.client.delete_queue(&mut rig.pool.acquire().await.unwrap(), queue).await.unwrap()
}

async fn until_forgotten(rig: &Rig, queue: &str) {
    let tables = "streams queue_overrides flow_overrides rate_marks completions leases job_rows deleted_queues";
    for table in tables.split(' ') {
        until(rig, &format!("count(*) = 0 FROM forebay.{table} WHERE queue = '{queue}'")).await;
    }
    if !rig.is_postgres_only {
        let left = keys(rig, &rig.schema).await;
        assert!(!left.iter().any(|key| key.contains(queue) && !key.ends_with(":list")), "{left:?}");
    }
}

#[tokio::test]
async fn a_queue_goes_while_the_others_run_on_and_its_name_can_be_used_again() {
    both_deliveries(async |rig| {
        let ((_enqueuer, health), tally) = (rig.enqueuer(), Tally::default());
        let mut doomed = Puppet::start_with(rig.backend(), |worker| worker.queues(["typo"]));
        let mut other = Puppet::start(rig.backend());
        rig.execute("SELECT forebay.set_queue('typo', lease => '1s'), forebay.pause('typo', 'acme')").await;
        rig.enqueue_many("typo", 2).await;
        doomed.next().await.complete();
        let running = doomed.next().await;
        until(&rig, "count(*) = 1 FROM forebay.completed_counts").await;
        rig.enqueue("").await;
        let bystander = other.next().await;
        let _worker = tally.worker(rig.backend(), &["busy"]);
        rig.enqueue_many("busy", 2000).await;
        let leader = "SELECT pid FROM pg_locks WHERE locktype = 'advisory' AND granted \
                      AND (classid::bigint << 32 | objid::bigint) = hashtextextended('forebay.leader', 0)";
        let leader = leader.replace("forebay.leader", &format!("\"{}\".leader", rig.schema));
        let session: i32 = rig.value(&leader).await;

        assert_eq!(change_all(&rig, in_queue("typo"), JobChange::Cancel).await, 1);
        assert_eq!(delete(&rig, "typo").await, QueueDeletion::Requested);
        until_forgotten(&rig, "typo").await;
        assert_eq!(delete(&rig, "typo").await, QueueDeletion::NotFound);
        running.dropped().await;
        bystander.complete();
        rig.until_drained().await;
        tally.assert_each_ran_once(2000);
        assert!(other.try_next().is_none() && health.is_leader());
        assert_eq!(rig.value::<i32>(&leader).await, session);

        let id = rig.enqueue("queue => 'typo', tenant => 'acme'").await;
        let attempt = doomed.next().await;
        assert_eq!(attempt.id, id);
        attempt.complete();
        rig.until_drained().await;
    })
    .await;
}

#[tokio::test]
async fn without_a_leader_it_goes_at_once_and_the_next_one_removes_its_keys() {
    let rig = Rig::with_redis().await;
    let (enqueuer, _) = rig.enqueuer();
    rig.execute("SELECT forebay.set_queue('pushed', delivery => 'list')").await;
    let tracked = rig.enqueue("queue => 'typo', track_for => '1 hour'").await;
    rig.enqueue_many("pushed", 1).await;
    until_length(&rig, "typo", 1).await;
    until(&rig, "count(*) = 1 FROM forebay.completed_counts").await;
    enqueuer.stop().await;
    until(&rig, "NOT EXISTS (SELECT FROM forebay.leader)").await;
    change_all(&rig, in_queue("typo"), JobChange::Cancel).await;
    for queue in ["typo", "pushed"] {
        assert_eq!(delete(&rig, queue).await, QueueDeletion::Deleted);
    }
    rig.until_state(tracked, "cancelled").await;

    let _enqueuer = rig.enqueuer();
    until_forgotten(&rig, "typo").await;
    until_forgotten(&rig, "pushed").await;
    assert_eq!(keys(&rig, &rig.schema).await, ["owner", "{pushed}:list"]);
}

#[tokio::test]
async fn a_queue_that_has_jobs_or_is_fed_is_refused() {
    let rig = Rig::new().await;
    rig.enqueue("queue => 'full', delay => '1 hour'").await;
    rig.execute("SELECT forebay.set_schedule('nightly', '@daily', 'k', queue => 'ticked')").await;
    rig.execute("SELECT forebay.subscribe('receipt', 'order.placed', queue => 'heard')").await;
    for (queue, start) in [
        ("full", "queue full has jobs"),
        ("ticked", "schedule nightly feeds queue ticked"),
        ("heard", "subscription receipt feeds queue heard"),
        ("a b", "queue must be"),
    ] {
        let message = refusal(&rig, &format!("SELECT forebay.delete_queue('{queue}')")).await;
        assert!(message.starts_with(start), "{message}");
    }
}

#[tokio::test]
async fn a_job_that_arrives_first_keeps_the_queue_and_its_settings() {
    let rig = Rig::new().await;
    let _enqueuer = rig.enqueuer();
    rig.execute("SELECT forebay.pause('default')").await;
    until(&rig, "EXISTS (SELECT FROM forebay.leader)").await;
    rig.execute("SELECT forebay.delete_queue('default'); SELECT forebay.enqueue('test')").await;
    until(&rig, "NOT deleting FROM forebay.queue_overrides").await;
    let why: String = rig.value("SELECT forebay.why_waiting(1)").await;
    assert_eq!(why, "pause: its queue is paused");
}

#[tokio::test]
async fn no_job_of_a_live_producer_is_lost_to_a_deletion() {
    both_deliveries(async |rig| {
        let (_enqueuer, tally) = (rig.enqueuer(), Tally::default());
        let _worker = tally.worker(rig.backend(), &["default"]);
        let mut db = rig.pool.acquire().await.unwrap();
        for round in 1..=4 {
            // Its commit falls before, during or after the leader's part.
            let mut producer = rig.pool.begin().await.unwrap();
            rig.client.enqueue_json(&mut producer, "test", ()).await.unwrap();
            rig.client.delete_queue(&mut db, "default").await.unwrap();
            if round % 2 == 0 {
                until(&rig, "count(*) = 0 FROM forebay.queues").await;
            }
            producer.commit().await.unwrap();
            tally.until(round).await;
            eventually("the job to be settled", async || rig.count("in_flight").await == 0).await;
        }
        tally.assert_each_ran_once(4);
    })
    .await;
}
