//! One worker on several queues, by weight or in strict order.

use forebay::{Backend, ErrorKind, Worker};
use forebay_tests::cluster::{Cluster, queue_on_each_node};
use forebay_tests::node::ADMIN_PASSWORD;
use forebay_tests::puppet::{Attempt, Puppet, Strings};
use forebay_tests::rig::{Rig, Running, start_enqueuer};
use forebay_tests::servers::shared_postgres;
use forebay_tests::wait::eventually;

use super::{count, hold};

const SLOTS: usize = 8;
const QUEUES: [&str; 3] = ["z", "m", "a"];

async fn fill(rig: &Rig, queues: &[&str], jobs: usize) {
    for queue in queues {
        rig.enqueue_many(queue, jobs).await;
        eventually("a full stream", async || rig.stream_length(queue).await == jobs as i64).await;
    }
}

/// The queues of the next jobs, which end in waves that free every slot at once.
async fn waves(puppet: &mut Puppet, waves: usize, slots: usize) -> Vec<String> {
    let mut queues = Vec::new();
    for _ in 0..waves {
        let running = hold(puppet, slots).await;
        queues.extend(running.iter().map(|attempt| attempt.cx.queue().to_owned()));
        running.into_iter().for_each(Attempt::complete);
    }
    queues
}

fn weighted(backend: Backend, queues: [&str; 3], slots: usize) -> Puppet {
    let weights = queues.into_iter().zip([6, 3, 1]);
    Puppet::start_with(backend, |worker| worker.weighted_queues(weights).concurrency(slots))
}

#[track_caller]
fn assert_by_weight(started: &[String], queues: [&str; 3]) {
    let counts = queues.map(|queue| count(started, queue));
    let is_near =
        |(jobs, weight): (&usize, usize)| jobs.abs_diff(started.len() * weight / 10) <= 16;
    assert!(counts.iter().zip([6, 3, 1]).all(is_near), "{counts:?} is not 6:3:1");
}

#[tokio::test]
async fn queues_are_taken_by_weight() {
    for slots in [1, SLOTS] {
        let rig = Rig::new().await;
        let _enqueuer = rig.enqueuer();
        fill(&rig, &QUEUES, 300).await;
        let mut puppet = weighted(rig.backend(), QUEUES, slots);
        assert_by_weight(&waves(&mut puppet, 240 / slots, slots).await, QUEUES);
    }
}

#[tokio::test]
async fn a_queue_that_was_idle_has_saved_up_no_turns() {
    let rig = Rig::new().await;
    let _enqueuer = rig.enqueuer();
    fill(&rig, &QUEUES[1..], 1000).await;
    let mut puppet = weighted(rig.backend(), QUEUES, 1);
    waves(&mut puppet, 100, 1).await;
    fill(&rig, &QUEUES[..1], 300).await;
    while waves(&mut puppet, 1, 1).await != [QUEUES[0]] {}
    assert_by_weight(&waves(&mut puppet, 100, 1).await, QUEUES);
}

#[tokio::test]
async fn a_strict_worker_takes_a_queue_only_while_those_before_it_are_empty() {
    let rig = Rig::new().await;
    let _enqueuer = rig.enqueuer();
    fill(&rig, &QUEUES[1..], 5).await;
    let mut puppet =
        Puppet::start_with(rig.backend(), |worker| worker.strict_queues(QUEUES).concurrency(1));
    assert_eq!(waves(&mut puppet, 6, 1).await, ["m", "m", "m", "m", "m", "a"]);
    let running = puppet.next().await;
    fill(&rig, &QUEUES[..1], 2).await;
    running.complete();
    assert_eq!(waves(&mut puppet, 5, 1).await, ["z", "z", "a", "a", "a"]);
}

/// The queues of 400 jobs, from when every node that `must_reach` names has been reached. Slots
/// come free at odd moments, and so also while a read is under way.
async fn steady_starts(puppet: &mut Puppet, must_reach: &[&str]) -> Vec<String> {
    let (mut started, mut from) = (Vec::new(), 0);
    while started.len() < from + 400 {
        let attempt = puppet.next().await;
        started.push(attempt.cx.queue().to_owned());
        if must_reach.iter().any(|queue| count(&started, queue) == 0) {
            from = started.len();
        }
        let work = started.len() % 7 * 3;
        tokio::spawn(async move {
            for _ in 0..work {
                tokio::task::yield_now().await;
            }
            attempt.complete();
        });
    }
    started.split_off(from)
}

/// A cluster with this many jobs in Redis on each node.
async fn filled_cluster(jobs: usize) -> (Cluster, Rig, Backend, Running) {
    let cluster = Cluster::start(None, false).await;
    let rig = Rig::on(&shared_postgres().url(), &cluster.nodes[0].admin_url()).await;
    let backend =
        rig.backend_via(&rig.postgres_url, &cluster.url(&format!("default:{ADMIN_PASSWORD}")));
    let (enqueuer, _) = start_enqueuer(backend.clone());
    for (queue, node) in queue_on_each_node().iter().zip(&cluster.nodes) {
        rig.enqueue_many(queue, jobs).await;
        let length = format!("XLEN {}", rig.stream(queue));
        eventually("a full stream", async || node.run(&length).await.as_usize() == Some(jobs))
            .await;
    }
    (cluster, rig, backend, enqueuer)
}

#[tokio::test]
async fn weights_and_strict_order_hold_across_the_nodes_of_a_cluster() {
    let ((cluster, _rig, backend, _enqueuer), names) =
        (filled_cluster(3000).await, queue_on_each_node());
    let queues = names.each_ref().map(String::as_str);
    let mut by_weight = weighted(backend.clone(), queues, SLOTS);
    assert_by_weight(&steady_starts(&mut by_weight, &queues).await, queues);

    let mut puppet =
        Puppet::start_with(backend, |worker| worker.strict_queues(queues).concurrency(SLOTS));
    let first = count(&steady_starts(&mut puppet, &queues[..1]).await, queues[0]);
    assert!(first >= 400 - 4 * SLOTS, "only {first} jobs were the first queue's");

    // A node that stops answering must not keep its turn.
    cluster.nodes[0].freeze();
    while waves(&mut puppet, 1, 1).await != [queues[1]] {}
    cluster.nodes[0].thaw();
}

#[tokio::test]
async fn a_worker_refuses_weights_that_make_no_sense() {
    let rig = Rig::new().await;
    for (queues, reason) in [
        ([("a", 0), ("b", 1)], "the weight of a must be from 1 to 1000, but is 0"),
        ([("a", 1), ("b", 1001)], "the weight of b must be from 1 to 1000, but is 1001"),
        ([("a", 1), ("a", 2)], "queue a is named twice"),
    ] {
        let set_up = |worker: Worker<Strings>| worker.weighted_queues(queues);
        let error = Puppet::start_with(rig.backend(), set_up).worker.error().await;
        assert_eq!((error.kind(), error.to_string()), (ErrorKind::Invalid, reason.into()));
    }
}

#[tokio::test]
async fn the_fetchers_of_a_cluster_share_a_single_slot() {
    let (_cluster, _rig, backend, _enqueuer) = filled_cluster(20).await;
    let mut puppet =
        Puppet::start_with(backend, |worker| worker.queues(queue_on_each_node()).concurrency(1));
    waves(&mut puppet, 60, 1).await;
}

#[tokio::test]
async fn a_strict_worker_passes_over_a_queue_whose_entries_were_withdrawn() {
    let rig = Rig::new().await;
    let _enqueuer = rig.enqueuer();
    fill(&rig, &QUEUES, 1).await;
    rig.execute("SELECT forebay.pause('z'), forebay.cancel(2)").await;
    let left = async || rig.stream_length("z").await + rig.stream_length("m").await;
    eventually("empty streams", async || left().await == 0).await;
    let mut puppet = Puppet::start_with(rig.backend(), |worker| worker.strict_queues(QUEUES));
    assert_eq!(waves(&mut puppet, 1, 1).await, ["a"]);
}
