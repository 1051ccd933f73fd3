//! Handlers that take many jobs at once.

use std::time::Duration;

use forebay::{Backend, Batch, Client, Failure, Job, Memory, Worker};
use forebay_tests::rig::{Rig, Running, start_worker};
use forebay_tests::wait::in_time;
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;

const LONG: Duration = Duration::from_secs(600);

#[derive(serde::Serialize, serde::Deserialize)]
struct Row {}

impl Job for Row {
    const KIND: &'static str = "test";
}

/// A batch whose handler is running, and the way to end that handler.
struct Held(Batch<Row, ()>, oneshot::Sender<Result<(), Failure>>);

impl Held {
    fn ids(&self) -> Vec<i64> {
        let mut ids: Vec<_> = self.0.iter().map(|(_, cx)| cx.id()).collect();
        ids.sort_unstable();
        ids
    }

    fn fail(&self, id: i64, failure: Failure) {
        self.0.fail(self.0.iter().find(|(_, cx)| cx.id() == id).unwrap().1, failure);
    }

    fn end(self, result: Result<(), Failure>) {
        self.1.send(result).unwrap();
    }
}

struct Batches(Running, mpsc::UnboundedReceiver<Held>);

impl Batches {
    fn start(backend: Backend, size: usize, wait: Duration) -> Self {
        let (sender, held) = mpsc::unbounded_channel();
        let hand_over = move |batch| {
            let (end, result) = oneshot::channel();
            sender.send(Held(batch, end)).ok();
            async { result.await.expect("the handler panics") }
        };
        Self(start_worker(Worker::builder(backend, ()).handle_batch(size, wait, hand_over)), held)
    }

    async fn next(&mut self) -> Held {
        in_time("a batch", self.1.recv()).await.unwrap()
    }
}

#[tokio::test(start_paused = true)]
async fn a_batch_starts_when_it_is_full_or_its_wait_is_over() {
    let (mut memory, wait) = (Memory::new(), Duration::from_secs(5));
    Client::new().enqueue_many(&mut memory, (0..25).map(|_| Row {})).await.unwrap();
    let (mut batches, started) = (Batches::start(memory.backend(), 10, wait), Instant::now());
    let mut seen = Vec::new();
    for _ in 0..3 {
        let batch = batches.next().await;
        seen.push((batch.ids().len(), started.elapsed() >= wait));
        batch.end(Ok(()));
    }
    assert_eq!(seen, [(10, false), (10, false), (5, true)]);
}

#[tokio::test]
async fn each_job_of_a_batch_has_its_own_outcome() {
    let rig = Rig::new().await;
    rig.enqueue_many("default", 4).await;
    let undecodable = rig.enqueue("'7'").await;
    let (_enqueuer, mut batches) = (rig.enqueuer(), Batches::start(rig.backend(), 4, LONG));
    let batch = batches.next().await;
    batch.fail(1, Failure::permanent("never"));
    batch.fail(2, Failure::retry_in(LONG, "later"));
    batch.fail(3, Failure::snooze(LONG));
    batch.end(Ok(()));
    assert_eq!(rig.until_state(1, "dead").await, (1, Some("never".into())));
    assert_eq!(rig.until_state(2, "scheduled").await, (1, Some("later".into())));
    assert_eq!(rig.until_state(3, "scheduled").await, (0, None));
    rig.until_state(undecodable, "dead").await;
    rig.execute("SELECT forebay.cancel(2), forebay.cancel(3)").await;
    rig.until_drained().await;
    assert_eq!(rig.value::<i64>("SELECT jobs FROM forebay.completed_counts").await, 1);
}

#[tokio::test]
async fn an_error_a_panic_or_a_timeout_fails_the_jobs_that_have_no_outcome_of_their_own() {
    let rig = Rig::new().await;
    let (_enqueuer, mut batches) = (rig.enqueuer(), Batches::start(rig.backend(), 2, LONG));
    for (timeout, error) in
        [("1 h", "down"), ("1 h", "panicked: the handler"), ("2 s", "timed out after 2s")]
    {
        let own = rig.enqueue(&format!("timeout => '{timeout}'")).await;
        let other = rig.enqueue("max_attempts => 1").await;
        let mut batch = batches.next().await;
        batch.fail(own, Failure::permanent("own"));
        match error {
            "down" => batch.end(Err(error.into())),
            "panicked: the handler" => drop(batch),
            _ => in_time("the handler to be dropped", batch.1.closed()).await,
        }
        assert_eq!(rig.until_state(own, "dead").await.1.unwrap(), "own");
        assert!(rig.until_state(other, "dead").await.1.unwrap().starts_with(error));
    }
}

#[tokio::test]
async fn a_batch_completes_in_one_transaction_and_a_cancelled_job_costs_the_others_no_attempt() {
    let rig = Rig::new().await;
    for attempts in [2, 2, 1] {
        rig.enqueue(&format!("max_attempts => {attempts}")).await;
    }
    let (_enqueuer, mut batches) = (rig.enqueuer(), Batches::start(rig.backend(), 3, LONG));
    let (batch, mut tx) = (batches.next().await, rig.pool.begin().await.unwrap());
    rig.execute("SELECT forebay.cancel(1)").await;
    let error = batch.0.complete_in(&mut tx).await.unwrap_err();
    drop(tx);
    batch.end(Err(error.into()));
    // It may run only once, and its handler may already have acted.
    rig.until_state(3, "dead").await;
    rig.execute("SELECT forebay.cancel(3)").await;

    let other = rig.enqueue("").await;
    let refused = rig.enqueue("").await;
    let (batch, mut tx) = (batches.next().await, rig.pool.begin().await.unwrap());
    assert_eq!(batch.ids(), [2, other, refused]);
    assert!(batch.0.iter().all(|(_, cx)| cx.attempt() == 1));
    batch.fail(refused, Failure::permanent("own"));
    batch.0.complete_in(&mut tx).await.unwrap();
    tx.commit().await.unwrap();
    assert_eq!(rig.rows::<(i64,)>("SELECT id FROM forebay.jobs").await, [(refused,)]);
    batch.end(Err("too late to matter".into()));
    rig.until_drained().await;
    assert_eq!(rig.rows::<(i64,)>("SELECT id FROM forebay.dead_jobs").await, [(refused,)]);
}

#[tokio::test]
async fn jobs_keep_their_leases_while_they_gather_and_lose_them_with_their_worker() {
    let rig = Rig::new().await;
    rig.shorten_lease().await;
    rig.enqueue_many("default", 2).await;
    let (_enqueuer, wait) = (rig.enqueuer(), Duration::from_millis(2500));
    let mut batches = Batches::start(rig.backend(), 3, wait);
    let mut batch = batches.next().await;
    assert_eq!(Vec::from_iter(batch.0.iter().map(|(_, cx)| cx.attempt())), [1, 1]);

    drop(batches);
    in_time("the handler to be dropped", batch.1.closed()).await;
    let again = Batches::start(rig.backend(), 2, LONG).next().await;
    assert_eq!(Vec::from_iter(again.0.iter().map(|(_, cx)| cx.attempt())), [2, 2]);
}

#[tokio::test(start_paused = true)]
async fn shutdown_runs_a_batch_that_is_still_gathering() {
    let mut memory = Memory::new();
    Client::new().enqueue(&mut memory, Row {}).await.unwrap();
    let Batches(worker, mut held) = Batches::start(memory.backend(), 2, LONG);
    while memory.counts("default").in_flight() == 0 {
        tokio::task::yield_now().await;
    }
    tokio::join!(worker.stop(), async { held.recv().await.unwrap().end(Ok(())) });
    assert_eq!(memory.counts("default").completed(), 1);
}

#[tokio::test]
async fn a_batch_that_could_never_fill_or_is_out_of_range_is_refused() {
    for (size, wait, why) in [
        (33, LONG, "needs a concurrency of at least 33, but it is 32"),
        (0, LONG, "1 to 10000 jobs"),
        (2, Duration::MAX, "at most 10 minutes"),
    ] {
        let error = Batches::start(Memory::new().backend(), size, wait).0.error().await;
        assert!(error.to_string().contains(why), "{error}");
    }
}
