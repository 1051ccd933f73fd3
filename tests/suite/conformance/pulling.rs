//! Through a `Consumer`.

use std::time::Duration;

use forebay::{Backoff, Consumer, Error, ErrorKind, Failure, JobState, NewJob};
use forebay_tests::wait::eventually;
use futures_util::future::join_all;
use tokio::time::Instant;

use super::{HOUR, LEASE, Subject, job, on_every_backend};

on_every_backend! {
    jobs_come_whole_and_in_order_and_end_once,
    a_failure_waits_its_delay_and_the_last_one_kills,
    a_lease_lasts_while_it_is_extended_and_is_stale_once_it_expires,
    dead_jobs_are_listed_oldest_first,
    consumers_share_a_queue_and_no_job_goes_to_two,
    a_snooze_is_uncharged_and_a_backoff_is_the_jobs_own,
    unique_keys_are_held_for_as_long_as_they_say,
    an_order_key_holds_through_a_retry,
    a_deadline_kills_a_job_that_cannot_start_in_time,
    one_bad_job_refuses_its_whole_batch,
}

#[track_caller]
fn assert_lost<T: std::fmt::Debug>(result: Result<T, Error>) {
    assert_eq!(result.unwrap_err().kind(), ErrorKind::LeaseLost);
}

async fn jobs_come_whole_and_in_order_and_end_once(it: Subject) {
    assert!(it.consumer.dequeue().await.unwrap().is_none());
    it.until_counts([0; 4]).await;
    let first =
        NewJob::json("a", ("é\"", u64::MAX)).header("trace", "t1").max_attempts(3).private();
    let ids =
        it.try_enqueue(vec![first, job().queue("other"), job().delay(HOUR), job()]).await.unwrap();
    it.until_counts([2, 1, 0, 0]).await;

    let (a, b) = (it.next().await, it.next().await);
    assert_eq!((a.id(), a.kind(), a.attempt(), a.max_attempts()), (ids[0].id(), "a", 1, 3));
    assert_eq!(a.payload::<(String, u64)>().unwrap(), ("é\"".into(), u64::MAX));
    assert_eq!(a.payload::<bool>().unwrap_err().kind(), ErrorKind::Invalid);
    assert_eq!((a.header("trace"), b.header("trace"), b.id()), (Some("t1"), None, ids[3].id()));
    assert_eq!(it.consumer.counts().await.unwrap().in_flight(), 2);

    a.complete().await.unwrap();
    assert_lost(a.complete().await);
    assert_lost(a.fail("too late").await);
    assert_lost(a.extend().await);
    b.complete().await.unwrap();
    it.until_counts([0, 1, 0, 2]).await;
    it.assert_none_ready().await;
}

async fn a_failure_waits_its_delay_and_the_last_one_kills(it: Subject) {
    let (id, delay) = (it.enqueue(job().max_attempts(2)).await.id(), Duration::from_millis(300));
    let (first, asked) = (it.next().await, Instant::now());
    assert_eq!(first.fail(Failure::retry_in(delay, "one")).await.unwrap(), JobState::Scheduled);
    assert_lost(first.complete().await);

    let second = it.next().await;
    assert!(asked.elapsed() >= delay, "it came early");
    assert_eq!((second.id(), second.attempt()), (id, 2));
    assert_eq!(second.fail(Failure::retry_in(delay, "two")).await.unwrap(), JobState::Dead);
    assert_eq!(it.until_dead().await, ["one", "two"]);
    it.until_counts([0, 0, 1, 0]).await;
}

async fn a_lease_lasts_while_it_is_extended_and_is_stale_once_it_expires(it: Subject) {
    let soon = Backoff::new(Duration::from_millis(1));
    let ids = it.try_enqueue(vec![job(), job().backoff(soon).max_attempts(2)]).await.unwrap();
    let (kept, left) = (it.next().await, it.next().await);
    let again = eventually("the other lease to expire", async || {
        assert_eq!(kept.extend().await.unwrap(), LEASE);
        it.consumer.dequeue().await.unwrap()
    })
    .await;
    assert_eq!((again.id(), again.attempt()), (ids[1].id(), 2));
    assert_lost(left.extend().await);
    assert_lost(left.complete().await);
    assert_lost(left.fail(Failure::permanent("stale")).await);

    kept.complete().await.unwrap();
    assert_eq!(again.fail("fresh").await.unwrap(), JobState::Dead);
    let errors = it.until_dead().await;
    assert!(
        errors.len() == 2 && errors[0].starts_with("lease expired") && errors[1] == "fresh",
        "{errors:?}"
    );
    it.until_counts([0, 0, 1, 1]).await;
}

async fn dead_jobs_are_listed_oldest_first(it: Subject) {
    it.try_enqueue((0..3).map(|n| NewJob::json("test", n)).collect()).await.unwrap();
    let leases = [it.next().await, it.next().await, it.next().await];
    for place in [2, 0, 1] {
        assert_eq!(leases[place].fail(Failure::permanent("no")).await.unwrap(), JobState::Dead);
    }
    let dead = it.consumer.dead_jobs(2).await.unwrap();
    let seen: Vec<_> =
        dead.iter().map(|job| (job.id(), job.payload().get(), job.attempt())).collect();
    assert_eq!(seen, [(leases[2].id(), "2", 1), (leases[0].id(), "0", 1)]);
    assert_eq!(it.consumer.dead_jobs(0).await.unwrap_err().kind(), ErrorKind::Invalid);
    let other = Consumer::new(it.backend.clone(), "other").unwrap();
    assert!(other.dead_jobs(10).await.unwrap().is_empty());
}

async fn consumers_share_a_queue_and_no_job_goes_to_two(it: Subject) {
    let ids = it.try_enqueue(vec![job(); 100]).await.unwrap();
    let seen = std::sync::Mutex::new(Vec::new());
    let pull = async |_| {
        let consumer = Consumer::new(it.backend.clone(), "default").unwrap();
        eventually("all to be taken", async || {
            while let Some(lease) = consumer.dequeue().await.unwrap() {
                seen.lock().unwrap().push(lease.id());
                lease.complete().await.unwrap();
            }
            seen.lock().unwrap().len() >= ids.len()
        })
        .await;
    };
    join_all((0..3).map(pull)).await;
    let mut seen = seen.into_inner().unwrap();
    seen.sort_unstable();
    assert_eq!(seen, Vec::from_iter(ids.iter().map(|job| job.id())));
    it.until_counts([0, 0, 0, 100]).await;
}

async fn a_snooze_is_uncharged_and_a_backoff_is_the_jobs_own(it: Subject) {
    it.enqueue(job().max_attempts(2).backoff(Backoff::new(HOUR))).await;
    for _ in 0..3 {
        assert_eq!(
            it.next().await.fail(Failure::snooze(Duration::ZERO)).await.unwrap(),
            JobState::Scheduled
        );
    }
    let lease = it.next().await;
    assert_eq!(lease.attempt(), 1);
    assert_eq!(lease.fail("later").await.unwrap(), JobState::Scheduled);
    it.assert_none_ready().await;
    it.until_counts([0, 1, 0, 1]).await;
}

async fn unique_keys_are_held_for_as_long_as_they_say(it: Subject) {
    let jobs = || vec![job().unique_key("while"), job().unique_for("after", HOUR)];
    let duplicates = async || {
        Vec::from_iter(it.try_enqueue(jobs()).await.unwrap().iter().map(|job| job.is_duplicate()))
    };
    assert_eq!(duplicates().await, [false, false]);
    let leases = [it.next().await, it.next().await];
    assert_eq!(duplicates().await, [true, true]);
    for lease in leases {
        lease.complete().await.unwrap();
    }
    it.until_counts([0, 0, 0, 2]).await;
    assert_eq!(duplicates().await, [false, true]);
    it.next().await.complete().await.unwrap();

    let first = it.enqueue(NewJob::json("test", 1).debounce("key").delay(HOUR)).await;
    let second = it.enqueue(NewJob::json("test", 2).debounce("key")).await;
    let lease = it.next().await;
    assert_eq!(
        (second.id(), lease.id(), lease.payload::<u8>().unwrap()),
        (first.id(), first.id(), 2)
    );
    assert!(!it.enqueue(job().debounce("key")).await.is_duplicate());
}

async fn an_order_key_holds_through_a_retry(it: Subject) {
    let ids = it.try_enqueue(vec![job().order_key("k"); 3]).await.unwrap();
    it.next().await.fail(Failure::retry_in(Duration::from_millis(200), "again")).await.unwrap();
    let first = it.next().await;
    assert_eq!((first.id(), first.attempt()), (ids[0].id(), 2));
    it.assert_none_ready().await;
    first.fail(Failure::permanent("no")).await.unwrap();
    for later in &ids[1..] {
        let lease = it.next().await;
        assert_eq!(lease.id(), later.id());
        lease.complete().await.unwrap();
    }
}

async fn a_deadline_kills_a_job_that_cannot_start_in_time(it: Subject) {
    it.enqueue(job().expires_in(Duration::from_millis(100))).await;
    assert_eq!(it.until_dead().await, ["expired: it could not start before its deadline"]);
    it.enqueue(job().expires_in(HOUR)).await;
    assert_eq!(
        it.next().await.fail(Failure::retry_in(HOUR * 2, "later")).await.unwrap(),
        JobState::Dead
    );
    it.until_counts([0, 0, 2, 0]).await;
}

async fn one_bad_job_refuses_its_whole_batch(it: Subject) {
    let error = it.try_enqueue(vec![job(), NewJob::json("test", "\0")]).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Invalid);
    assert!(
        error.to_string().starts_with("job at index 1: payload must not contain NUL"),
        "{error}"
    );
    it.assert_none_ready().await;
}
