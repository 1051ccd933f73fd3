//! Tracked jobs' records, and the counts of completed jobs.

use std::time::Duration;

use forebay::{ErrorKind, Failure, JobState};
use forebay_tests::plain::Plain;
use forebay_tests::puppet::{Puppet, Tally};
use forebay_tests::rig::Rig;

use super::{HOUR, TRACKED, cancel, enqueue, job, refusal, status, until, until_ended, wait_for};

#[tokio::test]
async fn a_record_shows_state_progress_and_errors_and_then_the_last_attempts_output() {
    let rig = Rig::new().await;
    let id = enqueue(&rig, job().track_for(HOUR)).await.id();
    let now = async || status(&rig, id).await.unwrap();
    assert_eq!((now().await.state(), now().await.is_tracked()), (JobState::Staged, true));

    let (_enqueuer, mut puppet) = (rig.enqueuer(), Puppet::start(rig.backend()));
    let first = puppet.next().await;
    let stale = first.cx.clone();
    first.cx.report_progress(40).await.unwrap();
    first.cx.set_output("half").unwrap();
    let running = now().await;
    assert_eq!((running.state(), running.attempt()), (JobState::InFlight, 1));
    assert_eq!((running.progress().unwrap(), running.output::<()>().unwrap()), (Some(40), None));
    first.fail(Failure::retry_in(Duration::ZERO, "once"));

    let second = puppet.next().await;
    assert_eq!(stale.report_progress(0).await.unwrap_err().kind(), ErrorKind::LeaseLost);
    let too_long = second.cx.report_progress("x".repeat(16 << 10)).await.unwrap_err();
    assert_eq!(too_long.kind(), ErrorKind::Invalid);
    second.cx.set_output("whole").unwrap();
    let (ended, ()) = tokio::join!(wait_for(&rig, id), async { second.complete() });
    assert_eq!((ended.state(), ended.attempt()), (JobState::Completed, 2));
    assert_eq!((ended.progress().unwrap(), ended.errors()[0].message()), (Some(40), "once"));
    assert_eq!(ended.output::<String>().unwrap().unwrap(), "whole");
    assert!(!ended.output::<u32>().unwrap_err().to_string().contains("whole"));
    let times =
        "SELECT enqueued_at < started_at AND started_at < ended_at FROM forebay.tracked_jobs";
    assert!(rig.value::<bool>(times).await);
}

#[tokio::test]
async fn waiting_ends_for_a_job_that_dies_or_is_deleted_and_refuses_one_with_no_record() {
    let rig = Rig::new().await;
    let (_enqueuer, mut puppet) = (rig.enqueuer(), Puppet::start(rig.backend()));
    let id = rig.enqueue(TRACKED).await;
    for attempt in 1..=2 {
        rig.execute(&format!("SELECT forebay.retry_dead({id})")).await;
        puppet.next().await.fail(Failure::permanent("no"));
        let ended = wait_for(&rig, id).await;
        assert_eq!((ended.state(), ended.errors().len()), (JobState::Dead, attempt));
    }
    assert!(rig.value::<bool>("SELECT ended_at > started_at FROM forebay.tracked_jobs").await);
    rig.execute("DELETE FROM forebay.dead_jobs").await;
    assert_eq!(wait_for(&rig, id).await.state(), JobState::Cancelled);

    let untracked = rig.enqueue("").await;
    let attempt = puppet.next().await;
    attempt.cx.report_progress(1).await.unwrap();
    attempt.cx.set_output(1).unwrap();
    let error = rig.client.wait_for(&rig.pool, untracked).await.unwrap_err();
    assert!(error.to_string().contains("not tracked"), "{error}");
    attempt.complete();
    until_ended(&rig).await;
    assert!(status(&rig, untracked).await.is_none());
}

#[tokio::test]
async fn a_plain_consumer_reports_progress_and_output() {
    let rig = Rig::with_redis().await;
    let (_enqueuer, plain) = (rig.enqueuer(), Plain::on(&rig, "default"));
    let id = rig.enqueue(TRACKED).await;
    let read = plain.read(1).await;
    let report = |what| format!("SELECT forebay.report({id}, '{}', {what})", read[0].id);
    let long = report("progress => to_jsonb(repeat('x', 16384))");
    assert!(refusal(&rig, &long).await.starts_with("progress must be at most"));
    for what in ["progress => '50'", "output => '7'"] {
        assert!(rig.value::<bool>(&report(what)).await);
    }
    assert!(rig.value::<bool>("SELECT output IS NULL FROM forebay.tracked_jobs").await);

    plain.acknowledge(&read).await;
    let ended = wait_for(&rig, id).await;
    assert_eq!((ended.progress().unwrap(), ended.output().unwrap()), (Some(50), Some(7)));
    assert!(!rig.value::<bool>(&report("output => '8'")).await);
}

#[tokio::test]
async fn an_output_is_cleared_by_the_next_attempt_but_not_by_a_second_delivery_of_its_own() {
    let rig = Rig::with_redis().await;
    let (_enqueuer, plain) = (rig.enqueuer(), Plain::on(&rig, "default"));
    for (fails, output) in [(false, Some(7)), (true, None)] {
        let id = rig.enqueue(TRACKED).await;
        let mut read = plain.read(1).await;
        let call = async |function: &str, entry: &str, rest: &str| {
            rig.execute(&format!("SELECT forebay.{function}({id}, '{entry}'{rest})")).await;
        };
        call("start", &read[0].id, "").await;
        call("report", &read[0].id, ", output => '7'").await;
        if fails {
            call("fail", &read[0].id, ", 'no', retry_in => '0'").await;
            plain.acknowledge(&read).await;
            read = plain.read(1).await;
        }
        // A rewound Redis gives the same entry to another worker, which starts it too.
        call("start", &read[0].id, "").await;
        plain.acknowledge(&read).await;
        assert_eq!(wait_for(&rig, id).await.output().unwrap(), output);
    }
}

#[tokio::test]
async fn records_and_keys_are_pruned_in_batches_but_never_before_their_time() {
    let rig = Rig::new().await;
    let brief = "track_for => '1 ms', unique_for => '1 ms', unique_key => n::text";
    rig.execute(&format!(
        "SELECT forebay.cancel(forebay.enqueue('test', {brief})) FROM generate_series(1, 2500) AS n;
         SELECT forebay.enqueue('unfinished', run_at => now() + '1 week', {brief}) FROM abs(0) AS n;
         UPDATE forebay.records SET review_at = now();
         UPDATE forebay.unique_keys SET review_at = now()"
    ))
    .await;
    let recent = enqueue(&rig, job().track_for(HOUR).unique_for("k", HOUR)).await.id();
    cancel(&rig, recent).await;

    let left = "(SELECT count(*) FROM forebay.records), (SELECT count(*) FROM forebay.unique_keys)";
    assert!(rig.value::<bool>("SELECT forebay.prune(100)").await);
    let (records, keys) = rig.rows::<(i64, i64)>(&format!("SELECT {left}")).await[0];
    assert!([records, keys].iter().all(|left| (2402..=2403).contains(left)), "{records} {keys}");

    let _enqueuer = rig.enqueuer();
    until(&rig, &format!("({left}) = (2, 2)")).await;
    let states = "SELECT array_agg(state ORDER BY id) FROM forebay.tracked_jobs";
    assert_eq!(rig.value::<Vec<String>>(states).await, ["scheduled", "cancelled"]);
}

#[tokio::test]
async fn each_queue_counts_its_completed_jobs_and_plain_ones_leave_nothing_else() {
    let (rig, tally) = (Rig::new().await, Tally::default());
    let _worker = tally.worker(rig.backend(), &["a", "b"]);
    for _ in 0..2 {
        let (enqueuer, _) = rig.enqueuer();
        rig.enqueue_many("a", 150).await;
        rig.enqueue_many("b", 20).await;
        rig.until_drained().await;
        enqueuer.stop().await;
        rig.execute("SELECT forebay.prune(1000)").await;
    }
    let status = rig.client.status(&mut rig.pool.acquire().await.unwrap()).await.unwrap();
    let counts: Vec<_> = status.queues().iter().map(|q| (q.name(), q.completed())).collect();
    assert_eq!(counts, [("a", 300), ("b", 40)]);
    let kept = "SELECT (SELECT count(*) FROM forebay.completions),
        (SELECT count(*) FROM forebay.records) + (SELECT count(*) FROM forebay.unique_keys)";
    assert_eq!(rig.rows::<(i64, i64)>(kept).await, [(2, 0)]);
}

#[tokio::test]
async fn a_start_or_a_report_does_not_wait_long_for_an_open_cancel() {
    let rig = Rig::with_redis().await;
    let (_enqueuer, id) = (rig.enqueuer(), rig.enqueue(TRACKED).await);
    let entry = &forebay_tests::plain::Plain::on(&rig, "default").read(1).await[0].id;
    let mut tx = rig.pool.begin().await.unwrap();
    rig.client.cancel(&mut tx, id).await.unwrap();
    for function in ["start", "report"] {
        let call = format!("SELECT forebay.{function}({id}, '{entry}')");
        assert!(super::refusal(&rig, &call).await.contains("lock timeout"));
    }
}
