//! A backend for tests, which keeps jobs in this process's memory.

mod containment;
mod finish;
mod graph;
mod graphs;
mod job;
pub(super) mod source;
mod store;
mod topics;
mod workflows;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::client::admin::{DeadJob, KindPolicy, QueueStatus};
use crate::client::enqueue::Enqueued;
use crate::client::queries::DeadFilter;
use crate::error::{Error, Result};
use crate::job::{Dependency, NewJob};
use crate::runtime::delivery::entry::{EntryId, Received};
use job::Stored;
use store::Store;
use topics::{Subscriber, Topics};
use workflows::Workflows;

/// A job store that needs no server. Its jobs are lost when the process ends, and its clones share
/// the same jobs.
///
/// Enqueue into a `Memory` as you would into a transaction. Its leases, delays and retries follow
/// Tokio's clock, which a test may pause. It holds at most a million jobs and 1 GiB of payloads,
/// including dead jobs and every job that has been in a workflow.
///
/// ```
/// # #[derive(serde::Serialize, serde::Deserialize)] struct Welcome { user_id: i64 }
/// # impl forebay::Job for Welcome { const KIND: &'static str = "email.welcome"; }
/// # async fn welcome(_: Welcome, _: forebay::Context<()>) -> Result<(), forebay::Failure> { Ok(()) }
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), forebay::Error> {
/// use forebay::{Client, Memory, Worker};
///
/// let mut memory = Memory::new();
/// Client::new().enqueue(&mut memory, Welcome { user_id: 7 }).await?;
/// Worker::builder(memory.backend(), ()).handle(welcome).run_until_idle().await?;
/// assert_eq!(memory.counts("default").completed(), 1);
/// # Ok(()) }
/// ```
#[derive(Clone, Default)]
pub struct Memory(Arc<Shared>);

#[derive(Default)]
struct Shared {
    store: Mutex<Store>,
    /// The subscriptions, by name.
    subscribers: Mutex<BTreeMap<String, Subscriber>>,
    changed: Notify,
}

impl Memory {
    /// Creates an empty store whose queues have a lease of 30 seconds.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the lease of every queue, which may be from 1 second to 24 hours.
    pub fn lease(self, lease: Duration) -> Result<Self> {
        if !(Duration::from_secs(1)..=Duration::from_secs(86_400)).contains(&lease) {
            return Err(Error::invalid("lease must be from 1 second to 24 hours"));
        }
        self.change(|store| store.lease = lease);
        Ok(self)
    }

    /// Counts a queue's jobs by state.
    pub fn counts(&self, queue: &str) -> QueueStatus {
        self.read(|store| store.counts(queue))
    }

    /// Lists dead jobs, oldest first. It can filter them only by queue and kind.
    pub fn dead_jobs(&self, filter: DeadFilter) -> Result<Vec<DeadJob>> {
        let limit = filter.checked_limit()? as usize;
        let DeadFilter { queue, kind, .. } = filter.clone();
        if (DeadFilter { queue: None, kind: None, limit: None, ..filter }) != DeadFilter::new() {
            return Err(Error::invalid("memory can filter dead jobs only by queue and kind"));
        }
        let passes = |job: &&DeadJob| {
            queue.as_ref().is_none_or(|queue| *queue == job.queue)
                && kind.as_ref().is_none_or(|kind| *kind == job.kind)
        };
        Ok(self.read(|store| store.dead.iter().filter(passes).take(limit).cloned().collect()))
    }

    /// Removes all dead jobs, and returns them, oldest first.
    pub fn take_dead_jobs(&self) -> Vec<DeadJob> {
        self.change(Store::take_dead)
    }

    pub(crate) fn topics(&self) -> Topics<'_> {
        Topics(self)
    }

    pub(crate) fn workflows(&self) -> Workflows<'_> {
        Workflows(self)
    }

    /// Learns what a worker's handlers declare.
    pub(crate) fn declare<'a>(&self, kinds: impl Iterator<Item = (&'a str, KindPolicy)>) {
        self.read(|store| store.declared.extend(kinds.map(|(kind, policy)| (kind.into(), policy))));
    }

    pub(crate) fn enqueue(&self, job: NewJob) -> Result<Enqueued> {
        let job = Stored::check(job)?;
        Ok(self.change(|store| store.enqueue(vec![job]))?[0])
    }

    /// Enqueues all of the jobs, or none if any is refused.
    pub(crate) fn enqueue_many(&self, jobs: Vec<NewJob>) -> Result<Vec<Enqueued>> {
        let jobs = Stored::check_all(jobs.into_iter())?;
        self.change(|store| store.enqueue(jobs))
    }

    /// The jobs that are waiting, in the order of their ids, each with all of its options.
    pub(crate) fn waiting_jobs(&self) -> Vec<NewJob> {
        self.read(|store| {
            let describe = |(id, job): (&i64, &Stored)| {
                let mut extras = job.extras.clone();
                if let Some(graph) = job.workflow().and_then(|id| store.graphs.get(id).ok()) {
                    let ids = graph.nodes[id].depends_on.iter();
                    extras.depends_on = ids.copied().map(Dependency::Job).collect();
                }
                NewJob {
                    kind: job.kind.clone().into(),
                    payload: Ok(job.payload.clone()),
                    queue: job.queue.clone().into(),
                    max_attempts: job.max_attempts,
                    extras: Some(extras),
                }
            };
            store.jobs.iter().filter(|(_, job)| job.entry().is_none()).map(describe).collect()
        })
    }

    /// Enqueues a job and leases it at once, ignoring any delay.
    pub(crate) fn start_now(&self, job: NewJob) -> Result<(EntryId, Received)> {
        let queue = job.queue.clone();
        self.enqueue(job.delay(Duration::ZERO))?;
        self.change(|store| store.take(&queue)).ok_or_else(|| Error::invalid("the job has expired"))
    }

    pub(crate) async fn until_idle(&self, queues: &[String]) {
        self.until(|store| queues.iter().all(|queue| store.is_idle(queue)).then_some(())).await;
    }

    async fn until<T>(&self, mut look: impl FnMut(&Store) -> Option<T>) -> T {
        loop {
            // The future is created before the check, so that a change between the two is not
            // missed.
            let changed = self.0.changed.notified();
            match self.read(|store| look(store).ok_or(store.next_timer())) {
                Ok(found) => return found,
                Err(Some(timer)) => drop(tokio::time::timeout_at(timer, changed).await),
                Err(None) => changed.await,
            }
        }
    }

    fn subscribers(&self) -> MutexGuard<'_, BTreeMap<String, Subscriber>> {
        self.0.subscribers.lock()
    }

    /// Locks the store and first applies any timers that are due, since no background task does
    /// that.
    fn read<T>(&self, read: impl FnOnce(&mut Store) -> T) -> T {
        let mut store = self.0.store.lock();
        if store.advance(Instant::now()) {
            self.0.changed.notify_waiters();
        }
        read(&mut store)
    }

    fn change<T>(&self, change: impl FnOnce(&mut Store) -> T) -> T {
        let result = self.read(|store| {
            let result = change(store);
            store.advance_workflows();
            result
        });
        self.0.changed.notify_waiters();
        result
    }
}

impl fmt::Debug for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Memory")
            .field("jobs", &self.0.store.lock().jobs.len())
            .finish_non_exhaustive()
    }
}
