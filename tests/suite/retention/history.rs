//! Every way in which a job ends leaves one entry in its queue's history.

use std::time::Duration;

use forebay::{ErrorKind, Failure, JobState, QueueChange};
use forebay_tests::puppet::{Puppet, Tally};
use forebay_tests::rig::Rig;

use super::{bury, entries, keep_history, until, until_entries};

async fn rig() -> Rig {
    let rig = Rig::new().await;
    keep_history(&rig, "default").await;
    rig
}

#[tokio::test]
async fn a_completed_job_is_kept_with_its_errors_however_it_completes() {
    let rig = rig().await;
    let (_enqueuer, mut puppet) = (rig.enqueuer(), Puppet::start(rig.backend()));
    let id = rig.enqueue("'1', backoff => '1 ms'").await;
    puppet.next().await.fail("busy");
    puppet.next().await.complete();

    rig.enqueue("'2'").await;
    let (attempt, mut tx) = (puppet.next().await, rig.pool.begin().await.unwrap());
    attempt.cx.complete_in(&mut tx).await.unwrap();
    tx.commit().await.unwrap();
    attempt.complete();

    for options in ["'3'", "'4', track_for => '1 hour', unique_key => 'k'"] {
        rig.enqueue(options).await;
    }
    let [a, b] = [puppet.next().await, puppet.next().await];
    let (ids, entry_ids) = ([a.id, b.id], [a.cx.entry_id(), b.cx.entry_id()].join(","));
    rig.execute(&format!("SELECT forebay.complete_many(ARRAY{ids:?}, '{{{entry_ids}}}')")).await;

    let kept = ["completed 2 1", "completed 1 2", "completed 1 3", "completed 1 4"];
    assert_eq!(until_entries(&rig, 4).await, kept);
    assert_eq!(rig.count("completed").await, 4, "a tracked job must be listed once");
    let job = rig.client.job(&mut rig.pool.acquire().await.unwrap(), id).await.unwrap().unwrap();
    assert_eq!((job.state(), job.errors()[0].message()), (JobState::Completed, "busy"));
}

#[tokio::test]
async fn a_cancelled_job_is_kept_whatever_state_it_was_in() {
    let rig = rig().await;
    let cancel = async |id| rig.execute(&format!("SELECT forebay.cancel({id})")).await;
    let dead = rig.enqueue("'1'").await;
    bury(&rig).await;
    cancel(dead).await;
    cancel(rig.enqueue("'2'").await).await;

    let _enqueuer = rig.enqueuer();
    let scheduled = rig.enqueue("'3', delay => '1 hour'").await;
    until(&rig, "EXISTS (SELECT FROM forebay.scheduled_jobs)").await;
    cancel(scheduled).await;
    let unread = rig.enqueue("'4'").await;
    rig.until_state(unread, "in_flight").await;
    cancel(unread).await;
    until_entries(&rig, 4).await;

    let mut puppet = Puppet::start(rig.backend());
    let running = rig.enqueue("'5'").await;
    let attempt = puppet.next().await;
    cancel(running).await;
    attempt.fail(Failure::permanent("stopped"));

    let kept = ["1 1", "0 2", "0 3", "0 4", "1 5"].map(|rest| format!("cancelled {rest}"));
    assert_eq!(until_entries(&rig, 5).await, kept);
    let died = "SELECT array_agg(id) FROM forebay.job_history WHERE died_at IS NOT NULL";
    assert_eq!(rig.value::<Vec<i64>>(died).await, [dead]);
}

#[tokio::test]
async fn a_cancelled_workflow_leaves_its_members_and_its_dropped_callback() {
    let rig = rig().await;
    rig.execute(
        "DO $$ DECLARE w bigint := forebay.create_workflow('w'); BEGIN
             PERFORM forebay.enqueue('b', '2', workflow => w, depends_on => ARRAY[forebay.enqueue('a', '1', workflow => w)]);
             PERFORM forebay.enqueue('c', '3', workflow => w, callback => 'completed');
         END $$",
    )
    .await;
    rig.execute("SELECT forebay.cancel_workflow(1)").await;
    let _enqueuer = rig.enqueuer();
    assert_eq!(until_entries(&rig, 3).await, ["cancelled 0 1", "cancelled 0 2", "cancelled 0 3"]);
    assert!(rig.value::<bool>("SELECT bool_and(workflow = 1) FROM forebay.job_history").await);
}

#[tokio::test]
async fn a_job_that_is_handed_off_is_kept_as_such() {
    let rig = Rig::with_redis().await;
    rig.execute(
        "SELECT forebay.set_queue('default', delivery => 'list', keep_history => '1 hour')",
    )
    .await;
    let _enqueuer = rig.enqueuer();
    rig.enqueue("'1'").await;
    assert_eq!(until_entries(&rig, 1).await, ["completed 0 1"]);
    assert!(rig.value::<bool>("SELECT handed_off FROM forebay.job_history").await);
}

#[tokio::test]
async fn a_dead_job_enters_the_history_when_it_is_deleted_but_not_when_it_is_retried() {
    let rig = rig().await;
    let (retried, _) = (rig.enqueue("'1'").await, rig.enqueue("'2'").await);
    bury(&rig).await;
    rig.execute(&format!("SELECT forebay.retry_dead({retried}); DELETE FROM forebay.dead_jobs"))
        .await;
    assert_eq!(entries(&rig).await, ["cancelled 1 2"]);
    assert_eq!(rig.count("staged").await, 1);
}

#[tokio::test]
async fn a_private_payload_outlives_its_job_nowhere() {
    let rig = rig().await;
    let private = r#"'"secret"', private => true, track_for => '1 hour'"#;
    rig.enqueue(private).await;
    bury(&rig).await;
    rig.execute("DELETE FROM forebay.dead_jobs").await;
    rig.execute(&format!("SELECT forebay.cancel({})", rig.enqueue(private).await)).await;
    let _running = (rig.enqueuer(), Tally::default().worker(rig.backend(), &["default"]));
    rig.enqueue(private).await;

    assert_eq!(until_entries(&rig, 3).await, ["cancelled 1", "cancelled 0", "completed 1"]);
    let leaks = "SELECT count(*) FROM (SELECT entry::text FROM forebay.history_entries AS entry
                 UNION ALL SELECT record::text FROM forebay.records AS record) AS kept (row) WHERE row ~ 'secret'";
    assert_eq!(rig.value::<i64>(leaks).await, 0);
}

#[tokio::test]
async fn only_queues_that_ask_have_a_history_and_each_job_is_in_it_once() {
    let (rig, tally) = (rig().await, Tally::default());
    for queue in ["default", "plain"] {
        rig.enqueue_many(queue, 1500).await;
    }
    let _running = (rig.enqueuer(), tally.worker(rig.backend(), &["default", "plain"]));
    until(&rig, "NOT EXISTS (SELECT FROM forebay.job_rows)").await;
    let kept = "SELECT queue, count(*), count(DISTINCT id) FROM forebay.job_history GROUP BY queue";
    assert_eq!(rig.rows::<(String, i64, i64)>(kept).await, [("default".into(), 1500, 1500)]);
}

#[tokio::test]
async fn the_history_is_pruned_in_batches_by_each_queues_present_setting() {
    let rig = Rig::new().await;
    for queue in ["longer", "off", "same"] {
        keep_history(&rig, queue).await;
        rig.enqueue_many(queue, 50).await;
    }
    rig.execute(
        "SELECT forebay.cancel(id) FROM forebay.staged_jobs;
         UPDATE forebay.history_entries SET ended_at = now() - interval '2 hours' WHERE id % 2 = 0;
         SELECT forebay.set_queue('longer', keep_history => '3 hours'), forebay.set_queue('off', keep_history => '0')",
    )
    .await;
    assert!(rig.value::<bool>("SELECT forebay.prune(1)").await);
    assert_eq!(entries(&rig).await.len(), 130);
    // Each payload has two bytes.
    assert!(rig.value::<bool>("SELECT forebay.prune_history(1000, 10)").await);
    assert_eq!(entries(&rig).await.len(), 125);

    let _enqueuer = rig.enqueuer();
    until(&rig, "count(*) <= 75 FROM forebay.job_history").await;
    let left = "SELECT queue, count(*) FROM forebay.job_history GROUP BY 1 ORDER BY 1";
    assert_eq!(rig.rows::<(String, i64)>(left).await, [("longer".into(), 50), ("same".into(), 25)]);
}

#[tokio::test]
async fn a_retention_is_kept_until_it_is_changed_and_zero_is_not_taken_for_none() {
    let rig = Rig::new().await;
    let mut db = rig.pool.acquire().await.unwrap();
    let (new, day) = (QueueChange::new, Some(Duration::from_secs(86400)));
    for (change, kept) in [
        (new(), (None, None)),
        (new().keep_history(day).keep_dead(day), (day, day)),
        (new().window(5), (day, day)),
        (new().keep_dead(None), (day, None)),
        (new().keep_history(None), (None, None)),
    ] {
        let settings = rig.client.set_queue(&mut db, "q", change).await.unwrap();
        assert_eq!((settings.keep_history(), settings.keep_dead()), kept);
    }
    for time in [Some(Duration::ZERO), Some(Duration::MAX)] {
        for change in [new().keep_dead(time), new().keep_history(time)] {
            let error = rig.client.set_queue(&mut db, "q", change).await.unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Invalid);
            assert!(error.to_string().contains("from 1 second to 10 years"), "{error}");
        }
    }
}
