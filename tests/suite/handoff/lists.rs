//! What is pushed, in what order, and how much of it.

use forebay::{Delivery, QueueChange};
use forebay_tests::cluster::{Cluster, queue_on_each_node};
use forebay_tests::node::ADMIN_PASSWORD;
use forebay_tests::process::{Process, forebay_bin};
use forebay_tests::puppet::Puppet;
use forebay_tests::rig::{Rig, start_enqueuer};
use forebay_tests::servers::shared_postgres;
use forebay_tests::wait::eventually;
use serde_json::{Value, json};

use super::{List, enqueue, to_list, until_enqueuer_has_passed};

#[tokio::test]
async fn a_committed_job_arrives_as_an_envelope_and_a_rolled_back_one_never() {
    let rig = Rig::new().await;
    let (list, _enqueuer) = (List::for_queue(&rig, "mail").await, rig.enqueuer());
    rig.execute("BEGIN; SELECT forebay.enqueue('never', queue => 'mail'); ROLLBACK").await;
    let payload = json!({"text": "\"}, \\ \n 🙂 %s", "big": i64::MAX, "none": []});
    let full =
        format!("payload => '{payload}', queue => 'mail', headers => '{{\"trace\": \"4f\"}}'");
    let (full, bare) = (rig.enqueue(&full).await, rig.enqueue("'null', 'mail'").await);

    let expected = [
        json!({"id": full, "queue": "mail", "kind": "test", "payload": payload, "headers": {"trace": "4f"}}),
        json!({"id": bare, "queue": "mail", "kind": "test", "payload": null, "headers": {}}),
    ];
    assert_eq!(list.pop_jobs(2).await, expected);
    list.assert_no_more().await;
}

#[tokio::test]
async fn brpop_and_blmove_see_jobs_in_order_across_many_batches() {
    let rig = Rig::new().await;
    let (list, _enqueuer) = (List::for_queue(&rig, "default").await, rig.enqueuer());
    let ids = enqueue(&rig, 10_000).await;
    let id_of = |item: fred::prelude::Value| {
        serde_json::from_str::<Value>(&item.as_string().unwrap()).unwrap()["id"].as_i64().unwrap()
    };
    assert_eq!(id_of(rig.redis(&["BRPOP", &list.key, "0"]).await.into_array().remove(1)), ids[0]);
    let working = format!("{}:working", list.key);
    let moved = rig.redis(&["BLMOVE", &list.key, &working, "RIGHT", "LEFT", "0"]).await;
    assert_eq!(id_of(moved), ids[1]);
    assert_eq!(list.pop_ids(9_998).await, ids[2..]);
    list.assert_no_more().await;
}

#[tokio::test]
async fn the_window_counts_what_others_push_and_nothing_is_ever_trimmed() {
    let rig = Rig::new().await;
    let list = List::for_queue(&rig, "default").await;
    rig.set_queue("default", QueueChange::new().window(5)).await;
    rig.redis(&["LPUSH", &list.key, "a", "b"]).await;
    let (ids, _enqueuer) = (enqueue(&rig, 20).await, rig.enqueuer());
    list.until_len(5).await;

    // Someone else takes it past the window, behind the enqueuer's back.
    rig.redis(&["LPUSH", &list.key, "c", "d"]).await;
    assert_eq!(list.pop(2).await, ["a", "b"]);
    until_enqueuer_has_passed(&rig).await;
    assert_eq!(list.len().await, 5);

    assert_eq!(list.pop_ids(3).await, ids[..3]);
    assert_eq!(list.pop(2).await, ["c", "d"]);
    for id in &ids[3..] {
        assert!(list.len().await <= 5);
        assert_eq!(list.pop_ids(1).await, [*id]);
    }
    list.assert_no_more().await;
}

#[tokio::test]
async fn a_list_that_others_fill_while_the_queue_is_idle_gets_nothing_more() {
    let rig = Rig::new().await;
    let (list, _enqueuer) = (List::for_queue(&rig, "default").await, rig.enqueuer());
    rig.set_queue("default", QueueChange::new().window(3)).await;
    assert_eq!(enqueue(&rig, 1).await, list.pop_ids(1).await);
    list.assert_no_more().await;

    rig.redis(&["LPUSH", &list.key, "a", "b", "c"]).await;
    let ids = enqueue(&rig, 3).await;
    until_enqueuer_has_passed(&rig).await;
    assert_eq!(list.len().await, 3);
    assert_eq!(list.pop(3).await, ["a", "b", "c"]);
    assert_eq!(list.pop_ids(3).await, ids);
}

#[tokio::test]
async fn two_queues_can_share_a_key_that_the_command_sets() {
    let rig = Rig::new().await;
    let list = List { rig: &rig, key: format!("{}-legacy", rig.schema) };
    for queue in ["one", "two"] {
        let set = ["queue", "set", queue, "--delivery", "list", "--list-key", &list.key];
        assert!(Process::spawn(rig.command(forebay_bin()).args(set)).wait().await.success());
    }
    let _enqueuer = rig.enqueuer();
    for _ in 0..2 {
        rig.enqueue_many("two", 50).await;
        rig.enqueue_many("one", 50).await;
    }
    let mut ids = list.pop_ids(200).await;
    ids.sort_unstable();
    assert_eq!(ids, Vec::from_iter(1..=200));
    list.assert_no_more().await;
}

#[tokio::test]
async fn a_change_of_delivery_or_key_leaves_the_list_as_it_is() {
    let rig = Rig::new().await;
    let (list, _enqueuer) = (List::for_queue(&rig, "default").await, rig.enqueuer());
    let mut ids = enqueue(&rig, 3).await;
    rig.until_drained().await;

    let mut puppet = Puppet::start(rig.backend());
    for delivery in [Delivery::Stream, Delivery::Postgres] {
        rig.set_queue("default", QueueChange::new().delivery(delivery)).await;
        until_enqueuer_has_passed(&rig).await;
        let (id, attempt) = (rig.enqueue("").await, puppet.next().await);
        assert_eq!(attempt.id, id);

        // A job that is running when its queue is handed off is not pushed as well.
        rig.set_queue("default", to_list()).await;
        until_enqueuer_has_passed(&rig).await;
        ids.extend(enqueue(&rig, 2).await);
        attempt.complete();
        rig.until_drained().await;
    }

    let other = List { rig: &rig, key: format!("{}:other", rig.schema) };
    rig.set_queue("default", to_list().list_key(&other.key)).await;
    until_enqueuer_has_passed(&rig).await;
    assert_eq!(enqueue(&rig, 2).await, other.pop_ids(2).await);
    assert_eq!(list.pop_ids(7).await, ids);
    list.assert_no_more().await;
}

#[tokio::test]
async fn every_form_of_key_works_on_a_cluster() {
    let cluster = Cluster::start(None, false).await;
    let rig = Rig::on(&shared_postgres().url(), &cluster.nodes[0].admin_url()).await;
    let [first, second, third] = queue_on_each_node();
    let keys = [format!("{}:{{{first}}}:list", rig.schema), second, format!("jobs:{{{third}}}:in")];
    rig.set_queue(&first, to_list()).await;
    rig.set_queue("plain", to_list().list_key(&keys[1])).await;
    rig.set_queue("tagged", to_list().list_key(&keys[2])).await;
    let url = cluster.url(&format!("default:{ADMIN_PASSWORD}"));
    let _enqueuer = start_enqueuer(rig.backend_via(&rig.postgres_url, &url));
    for queue in [&*first, "plain", "tagged"] {
        rig.enqueue_many(queue, 10).await;
    }

    let left = "SELECT count(*) FROM forebay.jobs";
    eventually("all to be pushed", async || rig.value::<i64>(left).await == 0).await;
    for (node, key) in cluster.nodes.iter().zip(keys) {
        assert_eq!(node.run(&format!("LLEN {key}")).await.as_i64(), Some(10), "{key}");
    }
}
