//! Through a `Worker`.

use std::time::Duration;

use forebay::{Backoff, Context, Failure, Job, NewJob, Worker};
use forebay_tests::puppet::{Puppet, Tally};
use forebay_tests::rig::start_worker;

use super::{HOUR, Subject, job, on_every_backend};

on_every_backend! {
    two_workers_run_each_job_once,
    a_long_job_keeps_its_lease_and_a_crashed_workers_job_runs_again,
    a_timeout_and_a_panic_are_failures,
    a_debounced_twin_adds_its_options_to_those_of_the_waiting_job,
    shutdown_hands_a_job_back_uncharged,
    an_unknown_kind_waits_uncharged,
}

const SOON: Backoff = Backoff::new(Duration::from_millis(1));

async fn two_workers_run_each_job_once(it: Subject) {
    let tally = Tally::default();
    let _workers = [(); 2].map(|()| tally.worker(it.backend.clone(), &["default"]));
    it.try_enqueue(vec![job(); 3000]).await.unwrap();
    it.until_counts([0, 0, 0, 3000]).await;
    tally.assert_each_ran_once(3000);
}

async fn a_long_job_keeps_its_lease_and_a_crashed_workers_job_runs_again(it: Subject) {
    let start = || Puppet::start_with(it.backend.clone(), |worker| worker.concurrency(1));
    let mut steady = start();
    it.enqueue(job().backoff(SOON)).await;
    let long = steady.next().await;

    let mut doomed = start();
    let id = it.enqueue(job().backoff(SOON)).await.id();
    let _lost = doomed.next().await;
    drop(doomed);
    // The long job was leased first, so without renewals it would have expired first.
    let again = start().next().await;
    assert_eq!((again.id, again.number), (id, 2));
    long.complete();
    it.until_counts([1, 0, 0, 1]).await;
}

async fn a_timeout_and_a_panic_are_failures(it: Subject) {
    let handler = async |(): (), cx: Context<()>| match cx.attempt() {
        1 => std::future::pending().await,
        _ => panic!("oops"),
    };
    let _worker =
        start_worker(Worker::builder(it.backend.clone(), ()).queues(["default"]).fallback(handler));
    it.enqueue(job().timeout(Duration::from_millis(50)).backoff(SOON).max_attempts(2)).await;
    assert_eq!(it.until_dead().await, ["timed out after 50ms", "panicked: oops"]);
}

async fn a_debounced_twin_adds_its_options_to_those_of_the_waiting_job(it: Subject) {
    let handler = async |(): (), cx: Context<()>| match cx.attempt() {
        1 => std::future::pending().await,
        _ => Err(format!("{:?} {} {:?}", cx.tenant(), cx.priority(), cx.header("from")).into()),
    };
    let _worker =
        start_worker(Worker::builder(it.backend.clone(), ()).queues(["default"]).fallback(handler));
    let twin = |from: &str| job().debounce("key").header("from", from).delay(HOUR);
    let first = twin("first").timeout(HOUR).backoff(Backoff::new(HOUR)).expires_in(HOUR * 2);
    it.enqueue(first.max_attempts(2).tenant("acme").priority(3)).await;
    it.enqueue(twin("second").timeout(Duration::from_millis(50)).backoff(SOON)).await;
    it.enqueue(twin("last").max_attempts(12).tenant("other").delay(Duration::ZERO)).await;
    assert_eq!(it.until_dead().await, ["timed out after 50ms", r#"Some("acme") 3 Some("last")"#]);
}

async fn shutdown_hands_a_job_back_uncharged(it: Subject) {
    let mut puppet = Puppet::start_with(it.backend.clone(), |worker| worker.grace(Duration::ZERO));
    let id = it.enqueue(job().max_attempts(1)).await.id();
    let _running = puppet.next().await;
    puppet.worker.stop().await;
    let lease = it.next().await;
    assert_eq!((lease.id(), lease.attempt()), (id, 1));
}

async fn an_unknown_kind_waits_uncharged(it: Subject) {
    #[derive(serde::Deserialize)]
    struct Old;
    impl Job for Old {
        const KIND: &'static str = "old";
    }
    let handler = async |_: Old, _: Context<()>| Ok::<_, Failure>(());
    let old = start_worker(Worker::builder(it.backend.clone(), ()).handle(handler));
    it.try_enqueue(vec![NewJob::json("new", ()).max_attempts(1), NewJob::json("old", ())])
        .await
        .unwrap();
    it.until_counts([0, 1, 0, 1]).await;
    old.stop().await;
    let lease = it.next().await;
    assert_eq!((lease.kind(), lease.attempt()), ("new", 1));
}
