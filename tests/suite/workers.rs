//! How a worker takes jobs, keeps them through faults, and gives them back.

use std::collections::BTreeSet;
use std::sync::mpsc;
use std::time::Duration;

use forebay::{Context, ErrorKind, Failure, Job, Worker};
use forebay_tests::process::Process;
use forebay_tests::proxy::{Proxy, When};
use forebay_tests::puppet::Puppet;
use forebay_tests::rig::{Rig, start_worker};
use forebay_tests::servers::{scratch_dir, shared_postgres, shared_redis};
use forebay_tests::wait::eventually;

#[derive(serde::Deserialize)]
struct Test {}

impl Job for Test {
    const KIND: &'static str = "test";
}

async fn pending(rig: &Rig, queue: &str) -> i64 {
    rig.redis(&["XPENDING", &rig.stream(queue), "workers"]).await.into_array()[0].as_i64().unwrap()
}

/// Runs a worker on a runtime with one thread, which its handler blocks until `release` is dropped.
fn blocked_worker(
    rig: &Rig,
    timeout: Duration,
) -> (tokio::sync::mpsc::UnboundedReceiver<i64>, mpsc::Sender<()>) {
    let ((started, starts), (release, released)) =
        (tokio::sync::mpsc::unbounded_channel(), mpsc::channel::<()>());
    let (state, backend) = ((started.clone(), std::sync::Mutex::new(released)), rig.backend());
    let worker = Worker::builder(backend, state).concurrency(1).timeout(timeout).handle(
        async |_: Test, cx| {
            let (started, released) = cx.state();
            started.send(cx.id())?;
            released.lock().unwrap().recv().unwrap_err();
            Ok(())
        },
    );
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    std::thread::spawn(move || runtime.block_on(worker.run(started.closed())));
    (starts, release)
}

#[tokio::test]
async fn a_job_that_blocks_its_thread_for_many_leases_starts_once() {
    let rig = Rig::new().await;
    rig.shorten_lease().await;
    let _enqueuer = rig.enqueuer();
    let (mut starts, release) = blocked_worker(&rig, Duration::from_secs(300));
    let id = rig.enqueue("").await;
    assert_eq!(starts.recv().await, Some(id));

    // A younger job, abandoned, is taken back after more than five leases. So reclaiming is at work.
    let abandoned = rig.enqueue("max_attempts => 1").await;
    Puppet::start(rig.backend()).next().await;
    let mut reclaimer = Puppet::start(rig.backend());
    rig.until_state(abandoned, "dead").await;
    let old = format!("SELECT now() - enqueued_at > '5s' FROM forebay.jobs WHERE id = {id}");
    eventually("five leases to pass", async || rig.value::<bool>(&old).await).await;
    assert_eq!(rig.until_state(id, "in_flight").await, (1, None));

    drop(release);
    rig.until_drained().await;
    assert!(starts.is_empty() && reclaimer.try_next().is_none());
}

#[tokio::test]
async fn a_job_that_blocks_its_thread_past_the_timeout_is_taken_back() {
    let rig = Rig::new().await;
    rig.shorten_lease().await;
    let _enqueuer = rig.enqueuer();
    let _worker = blocked_worker(&rig, Duration::from_millis(100));
    let id = rig.enqueue("max_attempts => 1").await;
    assert!(rig.until_state(id, "dead").await.1.unwrap().starts_with("lease expired"));
}

#[tokio::test]
async fn two_workers_on_three_queues_take_only_what_they_can_run() {
    const QUEUES: [&str; 3] = ["a", "b", "c"];
    let rig = Rig::with_redis().await;
    let _enqueuer = rig.enqueuer();
    for (queue, jobs) in QUEUES.into_iter().zip([34, 33, 33]) {
        rig.enqueue_many(queue, jobs).await;
        eventually("them to be in Redis", async || rig.stream_length(queue).await == jobs as i64)
            .await;
    }
    let mut puppets = [(); 2]
        .map(|()| Puppet::start_with(rig.backend(), |worker| worker.queues(QUEUES).concurrency(2)));
    let (mut started, mut queues) = (BTreeSet::new(), Vec::new());
    for _ in 0..25 {
        let mut running = Vec::new();
        for puppet in &mut puppets {
            running.extend([puppet.next().await, puppet.next().await]);
        }
        let held =
            async || pending(&rig, "a").await + pending(&rig, "b").await + pending(&rig, "c").await;
        eventually("only the four running jobs to be held", async || held().await == 4).await;
        assert!(puppets.iter_mut().all(|puppet| puppet.try_next().is_none()));
        for attempt in running {
            assert!(started.insert(attempt.id), "job {} started twice", attempt.id);
            queues.push(attempt.cx.queue().to_owned());
            attempt.complete();
        }
    }
    assert_eq!(BTreeSet::from_iter(&queues[..24]).len(), 3, "a queue was starved: {queues:?}");
    rig.until_drained().await;
}

#[tokio::test]
async fn with_fewer_slots_than_queues_an_idle_worker_hears_each_queue() {
    let rig = Rig::new().await;
    let _enqueuer = rig.enqueuer();
    let mut puppet = Puppet::start_with(rig.backend(), |worker| {
        worker.queues(["a", "b", "c", "unused"]).concurrency(1)
    });
    for queue in ["a", "b", "c", "b", "a", "c"] {
        rig.enqueue_many(queue, 1).await;
        let attempt = puppet.next().await;
        assert_eq!(attempt.cx.queue(), queue);
        attempt.complete();
    }
}

#[tokio::test]
async fn a_link_cut_at_the_acknowledgement_or_the_dead_letter_settles_by_itself() {
    for when in [When::Before, When::After] {
        let rig = Rig::with_redis().await;
        let (postgres, redis) = (
            Proxy::start(shared_postgres().port()).await,
            Proxy::start(shared_redis().port()).await,
        );
        let backend = rig.backend_via(
            &format!("postgres://postgres@127.0.0.1:{}/postgres", postgres.port()),
            &format!("redis://127.0.0.1:{}", redis.port()),
        );
        let (_enqueuer, mut puppet) = (rig.enqueuer(), Puppet::start(backend));
        rig.enqueue_many("default", 3).await;
        let attempts = [puppet.next().await, puppet.next().await, puppet.next().await];
        let ids = attempts.each_ref().map(|attempt| attempt.id);
        let [done, dead_then_cut, cut_then_dead] = attempts;

        let cut = redis.cut_at(b"XACK", when);
        done.complete();
        cut.await;
        let cut = redis.cut_at(b"XACK", when);
        dead_then_cut.fail(Failure::permanent("no"));
        cut.await;
        let cut = postgres.cut_at(b"the last word", when);
        cut_then_dead.fail(Failure::permanent("the last word"));
        cut.await;

        rig.until_drained().await;
        let dead: Vec<(i64, i32)> =
            rig.rows("SELECT id, jsonb_array_length(errors) FROM forebay.dead_jobs").await;
        assert_eq!(BTreeSet::from_iter(dead), BTreeSet::from([(ids[1], 1), (ids[2], 1)]));
        assert!(puppet.try_next().is_none());
    }
}

#[tokio::test]
async fn a_job_whose_delivery_is_lost_on_the_way_is_not_charged() {
    let rig = Rig::with_redis().await;
    let _enqueuer = rig.enqueuer();
    let id = rig.enqueue("max_attempts => 1").await;
    eventually("it to be in Redis", async || rig.stream_length("default").await == 1).await;
    let proxy = Proxy::start(shared_redis().port()).await;
    let cut = proxy.cut_at(b"XREADGROUP", When::After);
    let mut puppet = Puppet::start(
        rig.backend_via(&rig.postgres_url, &format!("redis://127.0.0.1:{}", proxy.port())),
    );
    cut.await;
    let attempt = puppet.next().await;
    assert_eq!((attempt.id, attempt.number), (id, 1));
}

#[tokio::test]
async fn on_sigterm_a_short_job_ends_and_a_long_one_restarts_elsewhere_uncharged() {
    let (rig, dir) = (Rig::with_redis().await, scratch_dir());
    let _enqueuer = rig.enqueuer();
    // So long that the job can only come back by being handed back.
    rig.set_queue("default", forebay::QueueChange::new().lease(Duration::from_secs(3600))).await;
    let waiting_for = |name| {
        format!("'{}', max_attempts => 1", serde_json::json!({"wait_for": dir.path().join(name)}))
    };
    let (short, long) =
        (rig.enqueue(&waiting_for("short")).await, rig.enqueue(&waiting_for("never")).await);
    let worker = Process::spawn(rig.command(env!("CARGO_BIN_EXE_scripted-worker")).arg("2"));
    worker.line(&format!("start {short} ")).await;
    worker.line(&format!("start {long} ")).await;

    let mut heir = Puppet::start(rig.backend());
    worker.terminate();
    std::fs::write(dir.path().join("short"), "").unwrap();
    assert!(worker.wait().await.success());
    let attempt = heir.next().await;
    assert_eq!((attempt.id, attempt.number), (long, 1));
    attempt.complete();
    rig.until_drained().await;
    assert!(heir.try_next().is_none() && rig.count("dead").await == 0);
}

#[tokio::test]
async fn a_worker_with_wrong_settings_says_which() {
    let rig = Rig::new().await;
    let handler = async |_: Test, _: Context<()>| Ok(());
    let bare = || Worker::builder(rig.backend(), ());
    for (worker, message) in [
        (bare(), "must have a handler"),
        (bare().handle(handler).handle(handler), "\"test\" has two handlers"),
        (bare().fallback(handler), "1 to 1000 queues"),
        (bare().handle(handler).queues(["a b"]), "queue must be 1 to 64"),
        (bare().handle(handler).concurrency(0), "concurrency must be from 1"),
        (bare().handle(handler).timeout(Duration::MAX), "timeout must be"),
    ] {
        let error = start_worker(worker).error().await;
        assert!(
            error.kind() == ErrorKind::Invalid && error.to_string().contains(message),
            "{error}"
        );
    }
}
