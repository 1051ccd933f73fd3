//! A kind's policy holds for every producer, and a handler knows its job.

use std::time::{Duration, SystemTime};

use forebay::{
    Backend, Backoff, Client, Context, Failure, Job, JobState, KindPolicy, Memory, Worker,
};
use forebay_tests::puppet::Puppet;
use forebay_tests::rig::{Rig, start_worker};
use forebay_tests::wait::in_time;
use tokio::sync::mpsc;

use super::{HOUR, cancel, enqueue, job, refusal, status, until, until_length, wait_for};

#[derive(serde::Deserialize)]
struct Payment {}

impl Job for Payment {
    const KIND: &'static str = "test";
    const MAX_ATTEMPTS: u32 = 1;
    const TIMEOUT: Option<Duration> = Some(Duration::from_millis(50));
    const BACKOFF: Option<Backoff> = Some(Backoff::new(HOUR).factor(1.0));
}

type Seen = mpsc::UnboundedSender<(u32, u32)>;

/// A worker whose payments hang, and the attempt and the number of attempts that each was told.
fn hanging(backend: Backend) -> (Worker<Seen>, mpsc::UnboundedReceiver<(u32, u32)>) {
    let (sender, seen) = mpsc::unbounded_channel();
    let pay = async |_: Payment, cx: Context<Seen>| {
        cx.state().send((cx.attempt(), cx.max_attempts())).ok();
        std::future::pending().await
    };
    (Worker::builder(backend, sender).handle(pay), seen)
}

async fn allowed(rig: &Rig, id: i64) -> u32 {
    status(rig, id).await.unwrap().max_attempts()
}

#[tokio::test]
async fn what_a_type_declares_holds_for_a_job_from_sql_that_was_sent_before_any_worker_ran() {
    let rig = Rig::new().await;
    let (id, _enqueuer) = (rig.enqueue("").await, rig.enqueuer());
    until_length(&rig, 1).await;
    let (worker, mut seen) = hanging(rig.backend());
    let _worker = start_worker(worker);
    assert_eq!(rig.until_state(id, "dead").await, (1, Some("timed out after 50ms".into())));
    assert_eq!((seen.recv().await, allowed(&rig, id).await), (Some((1, 1)), 1));
}

#[tokio::test]
async fn a_declared_single_attempt_is_not_repeated_after_its_worker_crashes() {
    let rig = Rig::new().await;
    rig.shorten_lease().await;
    let (id, _enqueuer) = (rig.enqueue("timeout => '1 hour'").await, rig.enqueuer());
    let (worker, mut seen) = hanging(rig.backend());
    let worker = start_worker(worker);
    in_time("the attempt", seen.recv()).await;
    drop(worker);
    // The worker that takes the job back knows nothing of its type.
    let _other = Puppet::start(rig.backend());
    assert_eq!(rig.until_state(id, "dead").await.0, 1);
}

#[tokio::test]
async fn a_job_comes_before_the_stored_policy_and_that_before_the_declared_one() {
    let rig = Rig::new().await;
    let (worker, mut seen) = hanging(rig.backend());
    let (_enqueuer, _worker) = (rig.enqueuer(), start_worker(worker));
    let both = "SELECT forebay.enqueue('test') FROM forebay.set_kind('test', max_attempts => 20)";
    let mut ids = vec![rig.value(both).await];
    ids.push(rig.enqueue("max_attempts => 3").await);
    ids.push(rig.enqueue("max_attempts => 12").await);
    ids.push(enqueue(&rig, job().max_attempts(12)).await.id());
    ids.push(enqueue(&rig, job().max_attempts(12).max_attempts(5)).await.id());
    let (mut told, mut stored) = (Vec::new(), Vec::new());
    for id in ids {
        assert_eq!(rig.until_state(id, "scheduled").await.0, 1);
        told.push(seen.recv().await.unwrap().1);
        stored.push(allowed(&rig, id).await);
    }
    told.sort_unstable();
    assert_eq!((told, stored), (vec![3, 5, 12, 12, 20], vec![20, 3, 12, 12, 5]));
    // The stored policy has no backoff, so the declared one applies.
    until(&rig, "bool_and(run_at > now() + '50 min') FROM forebay.scheduled_jobs").await;
}

#[tokio::test]
async fn a_changed_policy_applies_to_jobs_that_are_already_retrying() {
    let rig = Rig::new().await;
    rig.execute("SELECT forebay.set_kind('test', max_attempts => 2, backoff => '1 hour')").await;
    let (_enqueuer, mut puppet) = (rig.enqueuer(), Puppet::start(rig.backend()));
    let id = rig.enqueue("").await;
    puppet.next().await.fail("no");
    rig.until_state(id, "scheduled").await;
    let (mut connection, policy) = (rig.pool.acquire().await.unwrap(), KindPolicy::new());
    let more = policy.max_attempts(14).backoff(Backoff::new(Duration::from_millis(1)).factor(1.0));
    rig.client.set_kind(&mut connection, "test", more).await.unwrap();
    rig.skip_waits().await;
    for number in 2..=14 {
        let attempt = puppet.next().await;
        assert_eq!((attempt.number, attempt.cx.max_attempts()), (number, 14));
        attempt.fail("no");
    }
    assert_eq!(rig.until_state(id, "dead").await.0, 14);
}

#[tokio::test]
async fn a_type_that_no_longer_declares_a_policy_removes_it() {
    let rig = Rig::new().await;
    let id = rig.enqueue("").await;
    let old = start_worker(hanging(rig.backend()).0);
    until(&rig, "max_attempts = 1 FROM forebay.jobs").await;
    old.stop().await;
    let run = async |_: Payment, _: Context<()>| Ok(());
    let _new = start_worker(Worker::builder(rig.backend(), ()).handle_kind(
        "test",
        KindPolicy::new(),
        run,
    ));
    until(&rig, &format!("max_attempts = 12 FROM forebay.jobs WHERE id = {id}")).await;
}

#[tokio::test]
async fn a_handler_keeps_to_its_own_limit_when_a_later_worker_declares_none() {
    let rig = Rig::new().await;
    let (worker, mut seen) = hanging(rig.backend());
    let (_enqueuer, _worker) = (rig.enqueuer(), start_worker(worker));
    until(&rig, "count(*) = 1 FROM forebay.kind_declarations").await;
    rig.execute("SELECT forebay.declare_kinds('{\"test\": {}}')").await;
    let id = rig.enqueue("backoff => '1 ms'").await;
    assert!(rig.until_state(id, "dead").await.1.unwrap().starts_with("not run again"));
    assert_eq!((seen.recv().await, seen.is_empty()), (Some((1, 1)), true));
}

#[tokio::test]
async fn a_job_that_its_kind_has_tracked_can_still_be_handed_off() {
    let rig = Rig::with_redis().await;
    rig.execute("SELECT forebay.set_kind('test', track_for => '1 hour')").await;
    let (id, _enqueuer) = (rig.enqueue("").await, rig.enqueuer());
    until_length(&rig, 1).await;
    rig.execute("SELECT forebay.pause('default')").await;
    rig.until_state(id, "staged").await;
    rig.execute("SELECT forebay.set_queue('default', delivery => 'list')").await;
    until(&rig, "delivery = 'list' FROM forebay.streams").await;
    rig.execute("SELECT forebay.resume('default')").await;
    assert_eq!(wait_for(&rig, id).await.state(), JobState::Completed);
}

#[tokio::test(start_paused = true)]
async fn memory_follows_what_a_type_declares() {
    let mut memory = Memory::new();
    Client::new().enqueue_json(&mut memory, "test", serde_json::json!({})).await.unwrap();
    let (worker, mut seen) = hanging(memory.backend());
    worker.run_until_idle().await.unwrap();
    assert_eq!((seen.recv().await, memory.take_dead_jobs().len()), (Some((1, 1)), 1));
}

#[tokio::test]
async fn a_kind_can_have_all_its_jobs_tracked() {
    let rig = Rig::new().await;
    rig.execute("SELECT forebay.set_kind('test', track_for => '1 hour')").await;
    let (done, cancelled) = (rig.enqueue("").await, rig.enqueue("").await);
    let other: i64 = rig.value("SELECT forebay.enqueue('other')").await;
    let waiting =
        rig.rows::<(i64, String)>("SELECT id, state FROM forebay.tracked_jobs ORDER BY id");
    assert_eq!(waiting.await, [(done, "staged".into()), (cancelled, "staged".into())]);
    cancel(&rig, cancelled).await;
    assert_eq!(wait_for(&rig, cancelled).await.state(), JobState::Cancelled);

    let (_enqueuer, mut puppet) = (rig.enqueuer(), Puppet::start(rig.backend()));
    for _ in 0..2 {
        let attempt = puppet.next().await;
        attempt.cx.set_output(attempt.id).unwrap();
        attempt.complete();
    }
    assert_eq!(wait_for(&rig, done).await.output().unwrap(), Some(done));
    until(&rig, &format!("count(*) = 0 FROM forebay.jobs WHERE id = {other}")).await;
    let kept = "SELECT count(*) FROM forebay.records WHERE review_at BETWEEN now() + '50 min' AND now() + '1 hour'";
    assert_eq!(rig.value::<i64>(kept).await, 2);
}

#[tokio::test]
async fn a_policy_out_of_range_is_refused_by_name() {
    let rig = Rig::new().await;
    for (sql, why) in [
        ("set_kind('test', max_attempts => 0)", "max_attempts must be"),
        ("set_kind('test', track_for => '0')", "track_for must be"),
        ("enqueue('test', delay => '-1 s')", "delay must be"),
        ("enqueue('test', delay => '101 years')", "delay must be"),
        ("enqueue('test', delay => '1 s', run_at => now())", "delay and run_at cannot"),
    ] {
        assert!(refusal(&rig, &format!("SELECT forebay.{sql}")).await.starts_with(why), "{sql}");
    }
    for (policy, why) in [
        (KindPolicy::new().max_attempts(0), "max_attempts must be"),
        (KindPolicy::new().track_for(HOUR), "set_kind"),
    ] {
        let run = async |_: Payment, _: Context<()>| Ok::<_, Failure>(());
        let worker = Worker::builder(rig.backend(), ()).handle_kind("test", policy, run);
        assert!(start_worker(worker).error().await.to_string().contains(why));
    }
}

#[tokio::test]
async fn a_delay_in_sql_counts_from_the_statement() {
    let rig = Rig::new().await;
    rig.enqueue("delay => '90 minutes'").await;
    assert!(
        rig.value::<bool>("SELECT run_at - enqueued_at = '90 minutes' FROM forebay.jobs").await
    );
}

#[tokio::test]
async fn a_handler_knows_its_job_on_every_attempt_and_after_a_resend() {
    let rig = Rig::new().await;
    rig.enqueue("tenant => 'müller & söhne', order_key => 'a b', priority => -7").await;
    let millis = "SELECT floor(extract(epoch FROM enqueued_at) * 1000)::bigint FROM forebay.jobs";
    let enqueued_at =
        SystemTime::UNIX_EPOCH + Duration::from_millis(rig.value::<i64>(millis).await as u64);
    let (_enqueuer, mut puppet) = (rig.enqueuer(), Puppet::start(rig.backend()));
    for round in 0..3 {
        let attempt = puppet.next().await;
        let cx = &attempt.cx;
        assert_eq!(
            (cx.tenant(), cx.order_key(), cx.priority(), cx.enqueued_at()),
            (Some("müller & söhne"), Some("a b"), -7, enqueued_at)
        );
        match round {
            0 => attempt.fail(Failure::retry_in(Duration::from_millis(5), "no")),
            // The entry is then made again from the row in flight.
            1 => drop(
                rig.client
                    .resend(&mut rig.pool.acquire().await.unwrap(), Some("default"))
                    .await
                    .unwrap(),
            ),
            _ => attempt.complete(),
        }
    }
    rig.enqueue("").await;
    let plain = puppet.next().await.cx;
    assert_eq!((plain.tenant(), plain.order_key(), plain.priority()), (None, None, 0));
    assert!(plain.enqueued_at() >= enqueued_at);
}
