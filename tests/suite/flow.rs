//! Flow control: priority, fairness, order by key, limits and pauses.

mod keys;
mod limits;
mod pauses;
mod queues;
mod reasons;
mod rows;
mod seeded;
mod settings;
mod shares;
mod timed_pauses;
mod trial;

use forebay_tests::puppet::{Attempt, Puppet};
use forebay_tests::rig::Rig;
use forebay_tests::wait::eventually;

/// Commits jobs whose payload is `label`. `options` are further arguments to `forebay.enqueue`.
async fn stage(rig: &Rig, jobs: usize, label: &str, options: &str) {
    let comma = if options.is_empty() { "" } else { ", " };
    let enqueue = format!("forebay.enqueue('test', '\"{label}\"'{comma}{options})");
    rig.execute(&format!("SELECT {enqueue} FROM generate_series(1, {jobs})")).await;
}

fn label(attempt: &Attempt) -> String {
    attempt.payload.as_str().expect("a label").into()
}

fn count(labels: &[String], label: &str) -> usize {
    labels.iter().filter(|other| *other == label).count()
}

fn one_at_a_time(rig: &Rig) -> Puppet {
    Puppet::start_with(rig.backend(), |worker| worker.concurrency(1))
}

/// The next attempts, which are left running.
async fn hold(puppet: &mut Puppet, jobs: usize) -> Vec<Attempt> {
    let mut running = Vec::new();
    for _ in 0..jobs {
        running.push(puppet.next().await);
    }
    running
}

/// Completes the next attempts, which must be their jobs' first, and returns their labels.
async fn complete(puppet: &mut Puppet, jobs: usize) -> Vec<String> {
    let mut labels = Vec::new();
    for _ in 0..jobs {
        let attempt = puppet.next().await;
        assert_eq!(attempt.number, 1, "job {} was charged", attempt.id);
        labels.push(label(&attempt));
        attempt.complete();
    }
    labels
}

/// Asserts which jobs start next, and completes them.
async fn expect(puppet: &mut Puppet, ids: &[i64]) {
    for &id in ids {
        let attempt = puppet.next().await;
        assert_eq!(attempt.id, id, "of {ids:?}");
        attempt.complete();
    }
}

async fn until_in_flight(rig: &Rig, jobs: i64) {
    let query = "SELECT count(*) FROM forebay.in_flight_jobs WHERE queue = 'default'";
    eventually(&format!("{jobs} jobs in flight"), async || {
        rig.value::<i64>(query).await == jobs && rig.stream_length("default").await == jobs
    })
    .await;
}

/// Returns once the leader has had its chance to send all that is committed, which it shows by
/// sending later jobs of another queue.
async fn let_the_leader_look(rig: &Rig) {
    for _ in 0..3 {
        let id = rig.enqueue("queue => 'probe'").await;
        rig.until_state(id, "in_flight").await;
        rig.execute(&format!("SELECT forebay.cancel({id})")).await;
    }
}

/// Asserts that exactly this many jobs are in flight, and that the leader adds none.
async fn assert_stays_at(rig: &Rig, jobs: i64) {
    until_in_flight(rig, jobs).await;
    let_the_leader_look(rig).await;
    let query = "SELECT count(*) FROM forebay.in_flight_jobs WHERE queue = 'default'";
    assert_eq!(rig.value::<i64>(query).await, jobs, "jobs in flight");
}

async fn wipe_redis(rig: &Rig) {
    let stream = rig.stream("default");
    rig.redis(&["DEL", &stream, &stream.replace(":jobs", ":mark")]).await;
}
