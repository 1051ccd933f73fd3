//! Moving jobs to another queue.

use std::time::Duration;

use forebay::{Failure, JobChange, MoveOutcome};
use forebay_tests::puppet::{Puppet, Tally};
use forebay_tests::rig::Rig;
use serde_json::Value;

use super::{both_deliveries, change_all, cursor, finish, in_queue, until, until_length};

fn to(queue: &str) -> JobChange {
    JobChange::Move(queue.into())
}

async fn move_one(rig: &Rig, id: i64, queue: &str) -> MoveOutcome {
    let mut db = rig.pool.acquire().await.unwrap();
    rig.client.move_jobs(&mut db, &[id], queue).await.unwrap().remove(0).1
}

#[tokio::test]
async fn a_job_in_any_state_keeps_all_but_its_queue() {
    both_deliveries(async |rig| {
        let _enqueuer = rig.enqueuer();
        let options = "queue => 'typo', payload => '\"secret\"', private => true, track_for => '1 hour', \
                       timeout => '7s', max_attempts => 2, headers => '{\"for\": \"acme\"}'";
        for (more, state) in [
            ("unique_key => 'u', order_key => 'k'", "in_flight"),
            ("order_key => 'k'", "staged"),
            ("delay => '1 hour'", "scheduled"),
            ("expires_at => now() - interval '1 hour'", "dead"),
        ] {
            rig.until_state(rig.enqueue(&format!("{options}, {more}")).await, state).await;
        }
        rig.execute(
            "SELECT forebay.enqueue('b', queue => 'typo', workflow => w,
                 depends_on => ARRAY[forebay.enqueue('a', queue => 'typo', workflow => w)])
             FROM forebay.create_workflow('w') AS w",
        )
        .await;
        until_length(&rig, "typo", 2).await;
        let rows = "SELECT jsonb_agg(to_jsonb(job) - 'queue' ORDER BY id) FROM forebay.job_rows AS job";
        let before: Value = rig.value(rows).await;

        assert_eq!(change_all(&rig, in_queue("typo"), to("default")).await, 6);
        until_length(&rig, "default", 2).await;
        until_length(&rig, "typo", 0).await;
        assert_eq!(rig.value::<Value>(rows).await, before);
        let queues = "SELECT array_agg(queue) FROM (SELECT queue FROM forebay.jobs \
                      UNION SELECT queue FROM forebay.tracked_jobs) AS seen";
        assert_eq!(rig.value::<Vec<String>>(queues).await, ["default"]);
        if !rig.is_postgres_only {
            let entries = rig.redis(&["XRANGE", &rig.stream("default"), "-", "+"]).await;
            let entries = format!("{entries:?}");
            assert!(entries.contains("acme") && !entries.contains("secret"), "{entries}");
        }
        let tally = Tally::default();
        let _worker = tally.worker(rig.backend(), &["default"]);
        until(&rig, "state = 'completed' FROM forebay.workflows").await;
        tally.until(4).await;
        tally.assert_each_ran_once(4);
    })
    .await;
}

#[tokio::test]
async fn a_running_job_finishes_its_attempt_and_holds_up_its_order_key_in_the_new_queue() {
    both_deliveries(async |rig| {
        let (_enqueuer, mut old) = (rig.enqueuer(), Puppet::start(rig.backend()));
        let mut new = Puppet::start_with(rig.backend(), |worker| worker.queues(["new"]));
        let options = "order_key => 'k', tenant => 'acme', priority => 3";
        let (first, second) = (rig.enqueue(options).await, rig.enqueue(options).await);
        let running = old.next().await;
        assert_eq!(change_all(&rig, in_queue("default"), to("new")).await, 2);
        // The leader has passed the second job by the time that it sends a later one.
        let later = rig.enqueue("queue => 'new'").await;
        assert_eq!(new.next().await.id, later);
        assert_eq!(move_one(&rig, first, "new").await, MoveOutcome::Requested);

        running.fail(Failure::retry_in(Duration::from_millis(1), "again"));
        let retry = new.next().await;
        assert_eq!((retry.id, retry.number), (first, 2));
        assert_eq!((retry.cx.tenant(), retry.cx.priority()), (Some("acme"), 3));
        retry.complete();
        let next = new.next().await;
        assert_eq!((next.id, next.number), (second, 1));
        assert!(old.try_next().is_none());
    })
    .await;
}

#[tokio::test]
async fn a_request_outlives_the_leader_and_the_stream() {
    both_deliveries(async |rig| {
        let (enqueuer, _) = rig.enqueuer();
        let (moved, returned) = (rig.enqueue("").await, rig.enqueue("").await);
        until_length(&rig, "default", 2).await;
        enqueuer.stop().await;
        assert_eq!(move_one(&rig, moved, "new").await, MoveOutcome::Requested);
        assert_eq!(move_one(&rig, returned, "new").await, MoveOutcome::Requested);
        assert_eq!(move_one(&rig, returned, "default").await, MoveOutcome::Moved);
        if !rig.is_postgres_only {
            rig.redis(&["UNLINK", &rig.stream("default")]).await;
        }
        let _enqueuer = rig.enqueuer();
        until_length(&rig, "new", 1).await;
        until(&rig, "count(*) = 2 FROM forebay.in_flight_jobs WHERE recall_at IS NULL").await;
        let jobs =
            rig.rows::<(String, i32)>("SELECT queue, attempt FROM forebay.jobs ORDER BY id").await;
        assert_eq!(jobs, [("new".into(), 1), ("default".into(), 1)]);
    })
    .await;
}

#[tokio::test]
async fn a_queue_that_is_handed_off_refuses_what_it_cannot_keep() {
    let rig = Rig::new().await;
    rig.execute("SELECT forebay.set_queue('ruby', delivery => 'sidekiq')").await;
    for options in ["private => true", "order_key => 'k'", "headers => '{\"retry\": \"x\"}'", ""] {
        rig.enqueue(options).await;
    }
    let batch = finish(&rig, cursor(&rig, in_queue("default"), to("ruby")).await).await.remove(0);
    assert_eq!((batch.done, batch.refused.len()), (vec![4], 3));
    for ((_, reason), start) in
        batch.refused.iter().zip(["private", "order_key", "Sidekiq's retry"])
    {
        assert!(reason.starts_with(start), "{reason}");
    }
    assert_eq!(rig.value::<i64>("SELECT count(*) FROM forebay.jobs WHERE queue = 'ruby'").await, 1);
    assert_eq!(move_one(&rig, 4, "ruby").await, MoveOutcome::Unchanged);
    assert_eq!(move_one(&rig, 5, "ruby").await, MoveOutcome::NotFound);
}

#[tokio::test]
async fn a_batch_takes_the_rest_of_its_order_keys_along() {
    let rig = Rig::new().await;
    let first = rig.enqueue("order_key => 'k'").await;
    rig.enqueue_many("default", 1500).await;
    let last = rig.enqueue("order_key => 'k'").await;
    let batches = finish(&rig, cursor(&rig, in_queue("default"), to("new")).await).await;
    assert!(batches[0].done.contains(&first) && batches[0].done.contains(&last));
    assert_eq!(Vec::from_iter(batches.iter().map(|it| it.done.len())), [1001, 501]);
}

#[tokio::test]
async fn jobs_that_are_moved_back_and_forth_under_workers_each_run_once() {
    both_deliveries(async |rig| {
        let (_enqueuer, tally) = (rig.enqueuer(), Tally::default());
        rig.execute("SELECT forebay.set_queue('default', window_jobs => 300)").await;
        rig.enqueue_many("default", 3000).await;
        until_length(&rig, "default", 300).await;
        let _worker = tally.worker(rig.backend(), &["default", "new"]);
        for (from, queue) in [("default", "new"), ("new", "default"), ("default", "new")] {
            change_all(&rig, in_queue(from), to(queue)).await;
        }
        rig.until_drained().await;
        tally.assert_each_ran_once(3000);
    })
    .await;
}

#[tokio::test]
async fn a_dead_job_that_the_new_queue_would_delete_at_once_is_refused() {
    let rig = Rig::without_redis().await;
    let _enqueuer = rig.enqueuer();
    let expired = "expires_at => now() - interval '1 hour'";
    let (old, recent) = (rig.enqueue(expired).await, rig.enqueue(expired).await);
    until(&rig, "count(*) = 2 FROM forebay.dead_jobs").await;
    rig.execute(&format!(
        "SELECT forebay.set_queue('new', keep_dead => '1 day');
         UPDATE forebay.dead_jobs SET died_at = now() - interval '2 days' WHERE id = {old}"
    ))
    .await;
    let outcome = move_one(&rig, old, "new").await;
    assert!(outcome.to_string().ends_with("retry or delete it first"), "{outcome}");
    assert_eq!(move_one(&rig, recent, "new").await, MoveOutcome::Moved);
    assert_eq!(rig.value::<i64>("SELECT count(*) FROM forebay.jobs WHERE queue = 'new'").await, 1);
}

#[tokio::test]
async fn a_job_with_an_order_key_stays_where_a_dead_job_would_hold_it_up() {
    let rig = Rig::new().await;
    rig.execute("SELECT forebay.set_queue('default', dead_blocks_key => true)").await;
    let (keyed, plain) = (rig.enqueue("order_key => 'k'").await, rig.enqueue("").await);
    let outcome = move_one(&rig, keyed, "new").await;
    assert!(outcome.to_string().contains("queue set new --dead-blocks-key true"), "{outcome}");
    assert_eq!(move_one(&rig, plain, "new").await, MoveOutcome::Moved);
    rig.execute("SELECT forebay.set_queue('new', dead_blocks_key => true)").await;
    assert_eq!(move_one(&rig, keyed, "new").await, MoveOutcome::Moved);
}
