//! Redis Cluster, with a queue on each node.

use std::time::Duration;

use forebay::QueueChange;
use forebay_tests::cluster::{Cluster, queue_on_each_node, slot_of};
use forebay_tests::logs::Warnings;
use forebay_tests::node::{ADMIN_PASSWORD, Node};
use forebay_tests::puppet::Tally;
use forebay_tests::rig::Rig;
use forebay_tests::servers::shared_postgres;
use forebay_tests::tls::Authority;
use forebay_tests::wait::{eventually, in_time};

use super::start_both;

async fn rig_on(cluster: &Cluster) -> Rig {
    let rig = Rig::on(&shared_postgres().url(), &cluster.nodes[0].admin_url()).await;
    for node in &cluster.nodes {
        node.add_users(&rig.schema).await;
    }
    rig
}

async fn enqueue_on_each(rig: &Rig, queues: &[&str], jobs: usize) {
    for queue in queues {
        rig.enqueue_many(queue, jobs).await;
    }
}

async fn until_settled(rig: &Rig, queue: &str) {
    let left = format!("SELECT count(*) FROM forebay.jobs WHERE queue = '{queue}'");
    eventually(&format!("{queue} to be settled"), async || rig.value::<i64>(&left).await == 0)
        .await;
}

/// `node` must hold the queue, or it would answer with a redirection.
async fn until_drained_on(node: &Node, rig: &Rig, queue: &str) {
    until_settled(rig, queue).await;
    let length = format!("XLEN {}", rig.stream(queue));
    eventually("Redis to be empty", async || node.run(&length).await.as_i64() == Some(0)).await;
}

#[tokio::test]
async fn jobs_run_once_each_at_every_stage_of_a_slot_migration() {
    let cluster = Cluster::start(None, false).await;
    let (rig, tally, names) = (rig_on(&cluster).await, Tally::default(), queue_on_each_node());
    let (queues, warnings) = (names.each_ref().map(String::as_str), Warnings::capture());
    let _running = start_both(&rig, |login| cluster.url(login), &tally, &queues);
    enqueue_on_each(&rig, &queues, 50).await;
    tally.until(150).await;

    let [from, to, other] = &cluster.nodes[..] else { panic!("three nodes") };
    let (slot, from_id, to_id) = (slot_of(queues[0]), cluster.id(0).await, cluster.id(1).await);
    to.run(&format!("CLUSTER SETSLOT {slot} IMPORTING {from_id}")).await;
    from.run(&format!("CLUSTER SETSLOT {slot} MIGRATING {to_id}")).await;
    enqueue_on_each(&rig, &queues, 50).await;
    tally.until(300).await;

    // With the queue's keys on two nodes its scripts are refused, which must not look like a loss.
    let migrate = async |key: &str| {
        from.run(&format!("MIGRATE 127.0.0.1 {} {key} 0 60000 AUTH {ADMIN_PASSWORD}", to.port))
            .await
    };
    migrate(&rig.stream(queues[0])).await;
    enqueue_on_each(&rig, &queues, 50).await;
    tally.until(400).await;
    from.until("INFO errorstats", "errorstat_TRYAGAIN").await;

    for key in from.run(&format!("CLUSTER GETKEYSINSLOT {slot} 100")).await.into_array() {
        migrate(&key.as_string().unwrap()).await;
    }
    tally.until(450).await;
    until_settled(&rig, queues[0]).await;

    for node in [to, from, other] {
        node.run(&format!("CLUSTER SETSLOT {slot} NODE {to_id}")).await;
    }
    enqueue_on_each(&rig, &queues, 50).await;
    for (node, queue) in [to, to, other].into_iter().zip(queues) {
        until_drained_on(node, &rig, queue).await;
        node.assert_never_refused("forebay-enqueuer").await;
        node.assert_never_refused("forebay-worker").await;
    }
    tally.assert_each_ran_once(600);
    assert!(!warnings.lines().iter().any(|line| line.contains("rebuilding")));
}

#[tokio::test]
async fn every_job_runs_over_tls_through_the_failover_of_a_node() {
    let authority = Authority::create();
    let mut cluster = Cluster::start(Some(&authority), true).await;
    let (rig, tally, names) = (rig_on(&cluster).await, Tally::default(), queue_on_each_node());
    let queues = names.each_ref().map(String::as_str);
    // A failover can lose an acknowledgement, and that entry then waits out its lease.
    rig.set_queue(queues[0], QueueChange::new().lease(Duration::from_secs(2))).await;
    let _running = start_both(&rig, |login| cluster.url(login), &tally, &queues);
    enqueue_on_each(&rig, &queues, 500).await;
    tally.until(100).await;

    cluster.nodes[0].server.kill().unwrap();
    enqueue_on_each(&rig, &queues, 500).await;
    tally.until(3000).await;
    for (place, queue) in [3, 1, 2].into_iter().zip(queues) {
        until_drained_on(&cluster.nodes[place], &rig, queue).await;
    }
    assert_eq!(tally.runs().len(), 3000);
}

#[tokio::test]
async fn a_frozen_node_holds_up_only_its_own_queue() {
    let cluster = Cluster::start(None, false).await;
    let (rig, tally, names) = (rig_on(&cluster).await, Tally::default(), queue_on_each_node());
    let queues = names.each_ref().map(String::as_str);
    let running = start_both(&rig, |login| cluster.url(login), &tally, &queues);
    enqueue_on_each(&rig, &queues, 10).await;
    for (node, queue) in cluster.nodes.iter().zip(queues) {
        until_drained_on(node, &rig, queue).await;
    }

    // It is first in the URL, and holds slot 0.
    cluster.nodes[0].freeze();
    // Were each round to wait for one call to that node to time out, these would miss the deadline.
    let rounds = async {
        for round in 1..=40 {
            enqueue_on_each(&rig, &queues, 1).await;
            tally.until(30 + 2 * round).await;
        }
    };
    in_time("the other queues", rounds).await;
    until_settled(&rig, queues[1]).await;

    // Processes can start meanwhile, too.
    drop(running);
    let url = cluster.url(&format!(":{ADMIN_PASSWORD}"));
    rig.backend_via(&rig.postgres_url, &url).check().await.unwrap();
    let _running = start_both(&rig, |login| cluster.url(login), &tally, &queues);
    enqueue_on_each(&rig, &queues, 10).await;
    tally.until(130).await;
    assert_eq!(tally.runs().len(), 130);

    cluster.nodes[0].thaw();
    tally.until(180).await;
}

#[tokio::test]
async fn a_node_that_may_evict_is_warned_of_whichever_it_is() {
    let cluster = Cluster::start(None, false).await;
    let (rig, warnings) = (rig_on(&cluster).await, Warnings::capture());
    cluster.nodes[2].run("CONFIG SET maxmemory 100mb maxmemory-policy allkeys-lfu").await;
    let _running = start_both(&rig, |login| cluster.url(login), &Tally::default(), &["default"]);
    assert!(warnings.line("may evict").await.contains("allkeys-lfu"));
}
