//! What every backend must do. Each case runs on memory, on Postgres and on streams.

mod pulling;
mod topics;
mod workflows;
mod working;

use std::time::Duration;

use forebay::{Backend, Client, Consumer, Enqueued, Error, Lease, Memory, NewJob};
use forebay_tests::rig::{Rig, Running};
use forebay_tests::wait::eventually;

const LEASE: Duration = Duration::from_secs(1);
const HOUR: Duration = Duration::from_secs(3600);

/// One backend, with a short lease on its default queue.
struct Subject {
    backend: Backend,
    consumer: Consumer,
    store: Store,
}

enum Store {
    Memory(Memory),
    Servers(Box<Rig>, #[expect(dead_code, reason = "it runs until it is dropped")] Running),
}

impl Subject {
    fn new(backend: Backend, store: Store) -> Self {
        Self { consumer: Consumer::new(backend.clone(), "default").unwrap(), backend, store }
    }

    fn in_memory() -> Self {
        let memory = Memory::new().lease(LEASE).unwrap();
        Self::new(memory.backend(), Store::Memory(memory))
    }

    async fn on(rig: Rig) -> Self {
        rig.shorten_lease().await;
        let (enqueuer, _) = rig.enqueuer();
        Self::new(rig.backend(), Store::Servers(rig.into(), enqueuer))
    }

    async fn try_enqueue(&self, jobs: Vec<NewJob>) -> Result<Vec<Enqueued>, Error> {
        match &self.store {
            Store::Memory(memory) => Client::new().enqueue_many(&mut memory.clone(), jobs).await,
            Store::Servers(rig, _) => {
                let mut tx = rig.pool.begin().await.unwrap();
                let enqueued = rig.client.enqueue_many(&mut tx, jobs).await;
                tx.commit().await.unwrap();
                enqueued
            }
        }
    }

    async fn enqueue(&self, job: NewJob) -> Enqueued {
        self.try_enqueue(vec![job]).await.unwrap()[0]
    }

    async fn next(&self) -> Lease {
        eventually("a job to be ready", async || self.consumer.dequeue().await.unwrap()).await
    }

    /// Waits for these numbers of staged or in-flight, scheduled, dead and completed jobs.
    async fn until_counts(&self, wanted: [u64; 4]) {
        eventually(&format!("counts of {wanted:?}"), async || {
            let now = self.consumer.counts().await.unwrap();
            [now.staged() + now.in_flight(), now.scheduled(), now.dead(), now.completed()] == wanted
        })
        .await;
    }

    /// The error messages of the one dead job.
    async fn until_dead(&self) -> Vec<String> {
        let dead =
            eventually("a job to die", async || self.consumer.dead_jobs(1).await.unwrap().pop())
                .await;
        dead.errors().iter().map(|error| error.message().to_owned()).collect()
    }

    /// Asserts that a job that is enqueued now is the next, and so that no earlier one is ready.
    async fn assert_none_ready(&self) {
        let probe = self.enqueue(NewJob::json("probe", ())).await.id();
        let lease = self.next().await;
        assert_eq!(lease.id(), probe);
        lease.complete().await.unwrap();
        assert!(self.consumer.dequeue().await.unwrap().is_none());
    }
}

fn job() -> NewJob {
    NewJob::json("test", ())
}

macro_rules! on_every_backend {
    ($($case:ident),* $(,)?) => {$(
        mod $case {
            use forebay_tests::rig::Rig;

            use crate::conformance::Subject;

            #[tokio::test(start_paused = true)]
            async fn memory() {
                super::$case(Subject::in_memory()).await;
            }

            #[tokio::test]
            async fn postgres() {
                super::$case(Subject::on(Rig::without_redis().await).await).await;
            }

            #[tokio::test]
            async fn stream() {
                super::$case(Subject::on(Rig::with_redis().await).await).await;
            }
        }
    )*};
}
use on_every_backend;
