//! Cancelling a job, wherever it is and whatever else happens meanwhile.

use std::collections::BTreeMap;
use std::time::Duration;

use forebay::Cancellation::{self, NotFound, Requested, Signalled, Withdrawn};
use forebay::{ErrorKind, Failure, JobState};
use forebay_tests::plain::Plain;
use forebay_tests::puppet::{Puppet, Tally};
use forebay_tests::rig::Rig;
use forebay_tests::wait::{eventually, in_time};

use super::{
    HOUR, TRACKED, cancel, completed, enqueue, job, run, until, until_blocked, until_ended,
    until_length, wait_for, watermark, wipe,
};

async fn final_answer(rig: &Rig, id: i64) -> Cancellation {
    eventually("an answer", async || Some(cancel(rig, id).await).filter(|&a| a != Requested)).await
}

#[tokio::test]
async fn a_job_in_postgres_is_withdrawn_at_once() {
    let rig = Rig::new().await;
    let ((enqueuer, _), mut puppet) = (rig.enqueuer(), Puppet::start(rig.backend()));
    let dead = rig.enqueue(TRACKED).await;
    puppet.next().await.fail(Failure::permanent("no"));
    let retrying = rig.enqueue(TRACKED).await;
    puppet.next().await.fail(Failure::retry_in(HOUR, "later"));
    let scheduled = enqueue(&rig, job().delay(HOUR).track_for(HOUR)).await.id();
    until(&rig, "count(*) = 2 FROM forebay.scheduled_jobs").await;
    rig.until_state(dead, "dead").await;
    enqueuer.stop().await;
    let staged = rig.enqueue(TRACKED).await;

    for (id, errors) in [(dead, 1), (retrying, 1), (scheduled, 0), (staged, 0)] {
        assert_eq!((cancel(&rig, id).await, cancel(&rig, id).await), (Withdrawn, NotFound));
        let ended = wait_for(&rig, id).await;
        assert_eq!((ended.state(), ended.errors().len()), (JobState::Cancelled, errors));
    }
    let from_sql = format!("SELECT forebay.cancel({})", rig.enqueue("").await);
    assert_eq!(rig.value::<String>(&from_sql).await, "withdrawn");
    assert_eq!(rig.value::<String>("SELECT forebay.cancel(NULL)").await, "not_found");
    assert_eq!(rig.value::<i64>("SELECT count(*) FROM forebay.job_rows").await, 0);
}

#[tokio::test]
async fn an_unread_entry_is_withdrawn_from_redis_as_of_the_commit() {
    let (rig, tally) = (Rig::new().await, Tally::default());
    let _enqueuer = rig.enqueuer();
    rig.enqueue_many("default", 5).await;
    until_length(&rig, 5).await;

    // The first, one between, and the last.
    let (mut commits, mut undone) =
        (rig.pool.begin().await.unwrap(), rig.pool.begin().await.unwrap());
    for id in [1, 3, 5, 5] {
        assert_eq!(rig.client.cancel(&mut commits, id).await.unwrap(), Requested);
    }
    assert_eq!(rig.client.cancel(&mut undone, 2).await.unwrap(), Requested);
    commits.commit().await.unwrap();
    for id in [1, 3, 5] {
        assert_eq!(final_answer(&rig, id).await, Withdrawn);
    }
    assert_eq!(rig.stream_length("default").await, 2);
    undone.rollback().await.unwrap();

    let epoch = "SELECT epoch FROM forebay.streams";
    let (before, later) = (rig.value::<i64>(epoch).await, rig.enqueue("").await);
    let _worker = tally.worker(rig.backend(), &["default"]);
    rig.until_drained().await;
    assert_eq!(tally.runs(), BTreeMap::from([(2, 1), (4, 1), (later, 1)]));
    assert_eq!((completed(&rig).await, rig.value(epoch).await), (3, before));
}

#[tokio::test]
async fn an_open_cancel_holds_up_no_other_job_and_its_own_runs_after_a_rollback() {
    let rig = Rig::new().await;
    let (held, other) = (rig.enqueue("").await, rig.enqueue("").await);
    let mut tx = rig.pool.begin().await.unwrap();
    assert_eq!(rig.client.cancel(&mut tx, held).await.unwrap(), Withdrawn);
    let (_enqueuer, mut puppet) = (rig.enqueuer(), Puppet::start(rig.backend()));
    assert_eq!(puppet.next().await.id, other);
    tx.rollback().await.unwrap();
    assert_eq!(puppet.next().await.id, held);
}

#[tokio::test]
async fn a_pause_takes_back_a_job_whose_cancel_was_open_and_rolls_back() {
    let rig = Rig::new().await;
    let _enqueuer = rig.enqueuer();
    rig.enqueue_many("default", 3).await;
    until_length(&rig, 3).await;
    let mut tx = rig.pool.begin().await.unwrap();
    rig.client.cancel(&mut tx, 2).await.unwrap();
    rig.execute("SELECT forebay.pause('default')").await;
    until_length(&rig, 1).await;
    tx.rollback().await.unwrap();
    until(&rig, "count(*) = 3 FROM forebay.staged_jobs").await;
}

#[tokio::test]
async fn a_running_handler_is_told_and_its_answer_decides_how_the_job_ends() {
    let rig = Rig::new().await;
    let (_enqueuer, mut puppet) = (rig.enqueuer(), Puppet::start(rig.backend()));
    rig.enqueue("").await;
    let bystander = puppet.next().await;
    for (outcome, state) in [
        (Some(Failure::from("stopped")), JobState::Cancelled),
        (Some(Failure::snooze(Duration::ZERO)), JobState::Cancelled),
        (None, JobState::Completed),
    ] {
        let id = rig.enqueue(TRACKED).await;
        let attempt = puppet.next().await;
        assert_eq!((attempt.id, cancel(&rig, id).await), (id, Requested));
        in_time("the token", attempt.cx.cancelled()).await;
        assert_eq!(final_answer(&rig, id).await, Signalled);

        let mut tx = rig.pool.begin().await.unwrap();
        if let Some(failure) = outcome {
            let refusal = attempt.cx.complete_in(&mut tx).await.unwrap_err();
            assert_eq!(refusal.kind(), ErrorKind::LeaseLost);
            attempt.fail(failure);
        } else {
            attempt.complete();
        }
        assert_eq!((wait_for(&rig, id).await.state(), cancel(&rig, id).await), (state, Signalled));
    }
    assert!(!bystander.cx.is_cancelled());
    bystander.complete();
    until_ended(&rig).await;
    assert_eq!((completed(&rig).await, rig.count("dead").await), (2, 0));
}

#[tokio::test]
async fn a_plain_consumer_finds_its_cancelled_entry_in_the_watermark() {
    let rig = Rig::with_redis().await;
    let (_enqueuer, plain) = (rig.enqueuer(), Plain::on(&rig, "default"));
    let id = rig.enqueue("").await;
    let read = plain.read(1).await;
    cancel(&rig, id).await;
    assert_eq!(final_answer(&rig, id).await, Signalled);
    let listed = rig.redis(&["HGET", &watermark(&rig), "cancelled"]).await.as_string();
    assert_eq!(listed.as_deref(), read[0].id.split('-').nth(1));

    let attempt = format!("{id}, '{}'", read[0].id);
    assert!(rig.value::<bool>(&format!("SELECT forebay.start({attempt}) IS NULL")).await);
    let fail = format!("SELECT forebay.fail({attempt}, 'stopped')");
    assert_eq!(rig.value::<String>(&fail).await, "cancelled");
    plain.acknowledge(&read).await;
    rig.until_drained().await;
    assert_eq!((completed(&rig).await, rig.count("dead").await), (0, 0));
}

#[tokio::test]
async fn a_cancel_follows_a_job_that_moves_to_a_table_it_has_already_tried() {
    let rig = Rig::with_redis().await;
    let (_enqueuer, plain) = (rig.enqueuer(), Plain::on(&rig, "default"));
    let id = rig.enqueue("").await;
    let entry = &plain.read(1).await[0].id;
    let mut tx = rig.pool.begin().await.unwrap();
    let fail = format!("SELECT forebay.fail({id}, '{entry}', 'later', retry_in => '1h')");
    run(&rig, &mut tx, &fail).await.unwrap();
    let (answer, ()) = tokio::join!(cancel(&rig, id), async {
        until_blocked(&rig, 1).await;
        tx.commit().await.unwrap();
    });
    assert_eq!((answer, rig.count("scheduled").await), (Withdrawn, 0));
}

#[tokio::test]
async fn no_cancel_misses_a_job_that_keeps_moving_between_tables() {
    let rig = Rig::new().await;
    let restless = async |_: serde_json::Value, cx: forebay::Context<_>| {
        Err(Failure::snooze(Duration::from_millis(cx.id() as u64 % 3)))
    };
    let worker = Puppet::start_with(rig.backend(), |worker| worker.fallback(restless));
    let (_enqueuer, _worker) = (rig.enqueuer(), worker);
    rig.enqueue_many("default", 300).await;
    until(&rig, "last_value > 600 FROM forebay.entry_seq").await;

    let mut ids: Vec<i64> = (1..=300).collect();
    fastrand::Rng::with_seed(5).shuffle(&mut ids);
    for id in ids {
        assert_ne!(cancel(&rig, id).await, NotFound, "job {id}");
    }
    // These jobs never end by themselves.
    rig.until_drained().await;
    assert_eq!((completed(&rig).await, rig.count("dead").await), (0, 0));
}

#[tokio::test]
async fn a_wipe_does_not_bring_a_cancelled_job_back() {
    let rig = Rig::with_redis().await;
    let ((enqueuer, _), plain) = (rig.enqueuer(), Plain::on(&rig, "default"));
    let (read, unread) = (rig.enqueue(TRACKED).await, rig.enqueue(TRACKED).await);
    let kept = rig.enqueue("").await;
    until_length(&rig, 3).await;
    plain.read(1).await;
    enqueuer.stop().await;
    assert_eq!((cancel(&rig, read).await, cancel(&rig, unread).await), (Requested, Requested));
    wipe(&rig).await;

    let _enqueuer = rig.enqueuer();
    for id in [read, unread] {
        assert_eq!(wait_for(&rig, id).await.state(), JobState::Cancelled);
        // Nothing is left to show that no worker had it.
        assert_eq!(cancel(&rig, id).await, Signalled);
    }
    assert_eq!((plain.read(1).await[0].job, rig.stream_length("default").await), (kept, 1));
}

#[tokio::test]
async fn a_leader_that_dies_after_deleting_an_entry_does_not_make_its_job_look_complete() {
    let rig = Rig::with_redis().await;
    rig.execute(
        "CREATE SEQUENCE forebay.deaths;
         CREATE FUNCTION forebay.doom() RETURNS trigger LANGUAGE plpgsql AS $$
         BEGIN PERFORM nextval('forebay.deaths'), pg_terminate_backend(pg_backend_pid()); RETURN OLD; END $$;
         CREATE TRIGGER doom BEFORE DELETE ON forebay.in_flight_jobs
             FOR EACH ROW EXECUTE FUNCTION forebay.doom()",
    )
    .await;
    let (old, plain) = (rig.enqueuer(), Plain::on(&rig, "default"));
    let (id, _) = (rig.enqueue(TRACKED).await, rig.enqueue("").await);
    until_length(&rig, 2).await;
    cancel(&rig, id).await;
    until(&rig, "is_called FROM forebay.deaths").await;
    drop(old);
    assert_eq!((rig.stream_length("default").await, rig.count("in_flight").await), (1, 2));

    // The group moves past the gap, which now looks delivered and acknowledged.
    plain.acknowledge(&plain.read(1).await).await;
    rig.execute("DROP TRIGGER doom ON forebay.in_flight_jobs").await;
    let _new = rig.enqueuer();
    until_ended(&rig).await;
    assert_eq!(wait_for(&rig, id).await.state(), JobState::Cancelled);
    assert_eq!((cancel(&rig, id).await, completed(&rig).await), (Withdrawn, 1));
}
