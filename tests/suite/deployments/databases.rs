//! Several databases, each with its own enqueuer, on one Redis Cluster and served by one process.

use std::sync::{Arc, Mutex};

use forebay::{Backend, Client, Context, Delivery, Failure, QueueChange, Worker};
use forebay_tests::cluster::{Cluster, queue_on_each_node};
use forebay_tests::logs::Warnings;
use forebay_tests::node::{ADMIN_PASSWORD, Node};
use forebay_tests::rig::{Rig, start_enqueuer};
use forebay_tests::servers::shared_postgres;
use forebay_tests::wait::eventually;
use futures_util::future::join_all;
use sqlx::PgPool;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

/// A database of this name. All have the same schema, queues and job ids.
async fn create(name: &str, cluster: &Cluster) -> (Rig, Backend) {
    let redis_url = cluster.url(&format!(":{ADMIN_PASSWORD}"));
    let server = Rig::on(&shared_postgres().url(), &redis_url).await;
    server.execute(&format!("CREATE DATABASE {name}")).await;
    let postgres_url = format!("{}/{name}", server.postgres_url.rsplit_once('/').unwrap().0);
    let (pool, client) = (PgPool::connect(&postgres_url).await.unwrap(), Client::new());
    client.migrate(&mut pool.acquire().await.unwrap()).await.unwrap();
    let rig = Rig { schema: "forebay".into(), pool, client, postgres_url, ..server };
    let backend = rig.backend().prefix(&format!("{{{name}}}")).unwrap();
    (rig, backend)
}

/// Enqueues 100 jobs, every other one private, whose payload is their database's name.
async fn enqueue(rig: &Rig) {
    let enqueue =
        "SELECT forebay.enqueue('test', to_jsonb(current_database()), private => n % 2 = 0,
        track_for => '1 hour') FROM generate_series(1, 100) AS n";
    rig.execute(enqueue).await;
}

async fn until_completed(rig: &Rig, jobs: i64) {
    let count =
        "SELECT count(*) FROM forebay.tracked_jobs WHERE output = to_jsonb(current_database())";
    eventually("jobs to complete", async || rig.value::<i64>(count).await == jobs).await;
}

/// `node` must hold the key, or it would answer with a redirection.
async fn until_answer(node: &Node, command: &str, answer: i64) {
    eventually(command, async || node.run(command).await.as_i64() == Some(answer)).await;
}

#[tokio::test]
async fn queues_of_one_name_stay_apart_through_the_loss_of_a_node_and_of_an_enqueuer() {
    let (cluster, warnings) = (Cluster::start(None, false).await, Warnings::capture());
    let [east, west, _] = queue_on_each_node();
    let ((east_rig, east_backend), (west_rig, west_backend)) =
        tokio::join!(create(&east, &cluster), create(&west, &cluster));
    let _east_enqueuer = start_enqueuer(east_backend.clone());
    let west_enqueuer = start_enqueuer(west_backend.clone());
    for (rig, name, node) in [(&east_rig, &east, 0), (&west_rig, &west, 1)] {
        enqueue(rig).await;
        until_answer(&cluster.nodes[node], &format!("XLEN {{{name}}}:{{default}}:jobs"), 100).await;
    }
    cluster.nodes[0].run("FLUSHALL").await;
    drop(west_enqueuer);
    enqueue(&west_rig).await;

    let (runs, stop) = (Arc::new(Mutex::new(Vec::new())), CancellationToken::new());
    let workers = [(&east, east_backend), (&west, west_backend.clone())].map(|(name, backend)| {
        let runs = runs.clone();
        let handle = move |payload: String, cx: Context<String>| {
            runs.lock().unwrap().push((cx.state().clone(), cx.id()));
            std::future::ready(match payload == *cx.state() {
                true => cx.set_output(payload).map_err(Failure::from),
                false => Err(Failure::permanent("not this database's job")),
            })
        };
        let worker = Worker::builder(backend, name.clone()).queues(["default"]).fallback(handle);
        let span = tracing::error_span!(target: "forebay", "database", name);
        worker.run(stop.clone().cancelled_owned()).instrument(span)
    });
    let workers = tokio::spawn(join_all(workers));

    until_completed(&east_rig, 100).await;
    let _west_enqueuer = start_enqueuer(west_backend);
    until_completed(&west_rig, 200).await;
    let each = |name: &String, jobs| Vec::from_iter((1..=jobs).map(|id| (name.clone(), id)));
    let (mut ran, mut expected) =
        (runs.lock().unwrap().clone(), [each(&east, 100), each(&west, 200)].concat());
    ran.sort();
    expected.sort();
    assert_eq!(ran, expected);

    // A job's id does not say which database it is in, so the log must.
    west_rig.enqueue("'\"stray\"'").await;
    let line = warnings.line("job is dead").await;
    assert!(line.contains(&format!("database{{name={west:?}}}")), "{line}");

    // Sidekiq's list has no prefix, and its watermark must still be in its slot.
    east_rig.set_queue("ruby", QueueChange::new().delivery(Delivery::Sidekiq)).await;
    east_rig.enqueue("'[]', queue => 'ruby'").await;
    let pushed = "SELECT count(*) FROM forebay.completed_counts WHERE queue = 'ruby'";
    eventually("the hand-off", async || east_rig.value::<i64>(pushed).await == 1).await;

    stop.cancel();
    assert!(workers.await.unwrap().iter().all(Result::is_ok));
}

#[test]
fn braces_may_only_enclose_a_whole_prefix() {
    let is_valid = |prefix| forebay::Memory::new().backend().prefix(prefix).is_ok();
    assert_eq!(
        ["{a}", "{}", "{a", "a{b}", "{{a}}"].map(is_valid),
        [true, false, false, false, false]
    );
}
