//! Completing a job in the handler's own transaction, and each way to get that wrong.

use forebay::{ErrorKind, Failure};
use forebay_tests::plain::Plain;
use forebay_tests::puppet::{Attempt, Puppet};
use forebay_tests::rig::Rig;
use sqlx::{Connection, Postgres, Transaction};

use super::{TRACKED, completed, job, refusal, run, until, until_ended, wait_for, wipe};

const UNCOMMITTED: &str = "the transaction given to complete_in did not commit";

async fn rig() -> Rig {
    with_effects(Rig::new().await).await
}

async fn with_effects(rig: Rig) -> Rig {
    rig.execute(
        "CREATE TABLE forebay.effects (attempt integer);
         SELECT forebay.set_kind('test', backoff => '1 ms')",
    )
    .await;
    rig
}

/// Opens a transaction that holds the attempt's effect.
async fn work(rig: &Rig, attempt: u32) -> Transaction<'static, Postgres> {
    let mut tx = rig.pool.begin().await.unwrap();
    run(rig, &mut tx, &format!("INSERT INTO forebay.effects VALUES ({attempt})")).await.unwrap();
    tx
}

async fn finish(rig: &Rig, attempt: Attempt) {
    let mut tx = work(rig, attempt.number).await;
    attempt.cx.complete_in(&mut tx).await.unwrap();
    tx.commit().await.unwrap();
    attempt.complete();
}

async fn effects(rig: &Rig) -> Vec<i32> {
    rig.value("SELECT ARRAY(TABLE forebay.effects)").await
}

#[tokio::test]
async fn writes_follow_up_and_completion_commit_together_and_a_later_failure_changes_nothing() {
    let rig = rig().await;
    let (_enqueuer, mut puppet) = (rig.enqueuer(), Puppet::start(rig.backend()));
    let id = rig.enqueue(TRACKED).await;
    let (attempt, mut tx) = (puppet.next().await, work(&rig, 1).await);
    let follow_up = rig.client.enqueue(&mut tx, job()).await.unwrap().id();
    attempt.cx.set_output("paid").unwrap();
    attempt.cx.complete_in(&mut tx).await.unwrap();
    assert_eq!((rig.count("in_flight").await, completed(&rig).await), (1, 0));
    tx.commit().await.unwrap();
    assert_eq!((rig.count("completed").await, completed(&rig).await), (1, 1));

    attempt.fail(Failure::permanent("too late to matter"));
    let next = puppet.next().await;
    assert_eq!(next.id, follow_up);
    next.complete();
    until_ended(&rig).await;
    let ended = wait_for(&rig, id).await;
    assert_eq!((ended.output().unwrap(), ended.errors().len()), (Some("paid".to_owned()), 0));
    assert_eq!((effects(&rig).await, completed(&rig).await), (vec![1], 2));
}

#[tokio::test]
async fn a_handler_that_succeeds_without_its_commit_has_failed() {
    let rig = rig().await;
    let (_enqueuer, mut puppet) = (rig.enqueuer(), Puppet::start(rig.backend()));
    let id = rig.enqueue(TRACKED).await;

    // It never commits.
    let (attempt, mut tx) = (puppet.next().await, work(&rig, 1).await);
    attempt.cx.complete_in(&mut tx).await.unwrap();
    attempt.complete();
    drop(tx);

    // It swallows an SQL error afterwards. Postgres answers the COMMIT with a quiet rollback.
    let (attempt, mut tx) = (puppet.next().await, work(&rig, 2).await);
    attempt.cx.complete_in(&mut tx).await.unwrap();
    run(&rig, &mut tx, "SELECT 1 / 0").await.unwrap_err();
    tx.commit().await.unwrap();
    attempt.complete();

    // It swallows one beforehand, and then the refusal too.
    let (attempt, mut tx) = (puppet.next().await, work(&rig, 3).await);
    run(&rig, &mut tx, "SELECT 1 / 0").await.unwrap_err();
    attempt.cx.complete_in(&mut tx).await.unwrap_err();
    tx.commit().await.unwrap();
    attempt.complete();

    finish(&rig, puppet.next().await).await;
    let ended = wait_for(&rig, id).await;
    assert_eq!(ended.errors().iter().map(|e| e.message()).collect::<Vec<_>>(), [UNCOMMITTED; 3]);
    until_ended(&rig).await;
    assert_eq!((effects(&rig).await, completed(&rig).await), (vec![4], 1));
}

#[tokio::test]
async fn a_savepoint_is_refused_and_takes_the_whole_transaction_with_it() {
    let rig = rig().await;
    let (_enqueuer, mut puppet) = (rig.enqueuer(), Puppet::start(rig.backend()));
    rig.enqueue("").await;
    let (attempt, mut tx) = (puppet.next().await, work(&rig, 1).await);
    let mut nested = tx.begin().await.unwrap();
    let error = attempt.cx.complete_in(&mut nested).await.unwrap_err();
    assert!(error.kind() == ErrorKind::Invalid && error.to_string().contains("savepoint"));
    drop(nested);
    tx.commit().await.ok();
    attempt.complete();

    finish(&rig, puppet.next().await).await;
    rig.until_drained().await;
    assert_eq!(effects(&rig).await, [2]);
}

#[tokio::test]
async fn an_attempt_that_ignores_lease_lost_commits_nothing() {
    let rig = with_effects(Rig::with_redis().await).await;
    let (_enqueuer, mut puppet) = (rig.enqueuer(), Puppet::start(rig.backend()));
    rig.enqueue("").await;
    let (old, mut tx) = (puppet.next().await, work(&rig, 0).await);
    wipe(&rig).await;
    let new = puppet.next().await;
    assert_eq!(old.cx.complete_in(&mut tx).await.unwrap_err().kind(), ErrorKind::LeaseLost);
    tx.commit().await.unwrap();

    finish(&rig, new).await;
    rig.until_drained().await;
    assert_eq!((effects(&rig).await, completed(&rig).await), (vec![1], 1));
}

#[tokio::test]
async fn a_wipe_before_the_commit_sends_the_job_again_only_if_it_rolls_back() {
    let rig = with_effects(Rig::with_redis().await).await;
    let (_enqueuer, mut puppet) = (rig.enqueuer(), Puppet::start(rig.backend()));
    rig.enqueue_many("default", 3).await;
    let (kept, undone, other) = (puppet.next().await, puppet.next().await, puppet.next().await);
    let (mut commits, mut rolls_back) = (work(&rig, 7).await, work(&rig, 0).await);
    kept.cx.complete_in(&mut commits).await.unwrap();
    undone.cx.complete_in(&mut rolls_back).await.unwrap();

    wipe(&rig).await;
    let again = puppet.next().await;
    assert_eq!(again.id, other.id);
    again.complete();
    commits.commit().await.unwrap();
    rolls_back.rollback().await.unwrap();
    let again = puppet.next().await;
    assert_eq!(again.id, undone.id);
    finish(&rig, again).await;
    rig.until_drained().await;
    assert_eq!((effects(&rig).await, completed(&rig).await), (vec![7, 1], 3));
}

#[tokio::test]
async fn a_plain_consumer_completes_in_its_own_transaction_once() {
    let rig = with_effects(Rig::with_redis().await).await;
    let (_enqueuer, plain) = (rig.enqueuer(), Plain::on(&rig, "default"));
    let id = rig.enqueue(TRACKED).await;
    let read = plain.read(1).await;
    let complete = format!("forebay.complete({id}, '{}', '42')", read[0].id);

    let wrong_job = format!("SELECT forebay.complete({id} + 1, '{}')", read[0].id);
    assert!(refusal(&rig, &wrong_job).await.starts_with("job_id must be"));
    assert!(refusal(&rig, "SELECT forebay.complete(1, '>')").await.starts_with("entry_id must"));
    let nested =
        format!("DO $$ BEGIN PERFORM {complete}; EXCEPTION WHEN no_data_found THEN END $$");
    assert!(refusal(&rig, &nested).await.contains("savepoint"));

    let pay = format!("INSERT INTO forebay.effects VALUES (1); SELECT {complete}");
    rig.execute(&pay).await;
    assert!(refusal(&rig, &pay).await.starts_with("LeaseLost"));
    plain.acknowledge(&read).await;
    until_ended(&rig).await;
    until(&rig, "state = 'completed' AND output = '42' FROM forebay.tracked_jobs").await;
    assert_eq!((effects(&rig).await, completed(&rig).await), (vec![1], 1));
}
