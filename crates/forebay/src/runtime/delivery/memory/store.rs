//! Holds and indexes all jobs in memory, and leases them.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::time::Duration;

use tokio::time::Instant;

use super::graphs::Graphs;
use super::job::{State, Stored};
use crate::client::admin::{DeadJob, KindPolicy, QueueStatus};
use crate::client::enqueue::Enqueued;
use crate::error::{Error, Result};
use crate::runtime::delivery::attempts::LEASE_EXPIRED;
use crate::runtime::delivery::entry::{EntryId, Received};

const MAX_JOBS: usize = 1_000_000;
const MAX_BYTES: usize = 1 << 30;

type Key = (String, String);

pub(super) struct Store {
    pub(super) lease: Duration,
    pub(super) jobs: BTreeMap<i64, Stored>,
    pub(super) dead: Vec<DeadJob>,
    /// What a retry needs of the dead jobs of workflows, but for their payloads and errors.
    pub(super) dead_members: HashMap<i64, Stored>,
    pub(super) graphs: Graphs,
    /// The total size of the payloads in `jobs` and `dead`.
    pub(super) bytes: usize,
    pub(super) queues: HashMap<String, Queue>,
    timers: BTreeSet<(Instant, i64)>,
    /// The job that last took each unique key.
    pub(super) unique: HashMap<Key, i64>,
    /// The unique keys that stay taken after their jobs have finished, sorted by when they are
    /// released.
    pub(super) retained_keys: BTreeMap<(Instant, i64), Key>,
    /// The unfinished jobs of each order key, but for blocked ones. Only the first may start.
    pub(super) order: HashMap<Key, BTreeSet<i64>>,
    /// The order keys that have a leased job. A released or retried job may come before that one.
    running_keys: HashSet<Key>,
    /// The seqs of the leased jobs that are cancelled.
    pub(super) cancelled: HashSet<i64>,
    /// What the handlers of each kind declare.
    pub(super) declared: HashMap<String, KindPolicy>,
    /// When the pause of a queue's tenant ends. The empty tenant stands for the whole queue.
    pub(super) pauses: HashMap<Key, Instant>,
    last_id: i64,
    last_seq: i64,
    pub(super) now: Instant,
}

#[derive(Default)]
pub(super) struct Queue {
    ready: BTreeSet<(Reverse<i32>, Instant, i64)>,
    leased: usize,
    pub(super) completed: u64,
}

impl Default for Store {
    fn default() -> Self {
        Self {
            lease: Duration::from_secs(30),
            jobs: BTreeMap::new(),
            dead: Vec::new(),
            dead_members: HashMap::new(),
            graphs: Graphs::default(),
            bytes: 0,
            queues: HashMap::new(),
            timers: BTreeSet::new(),
            unique: HashMap::new(),
            retained_keys: BTreeMap::new(),
            order: HashMap::new(),
            running_keys: HashSet::new(),
            cancelled: HashSet::new(),
            declared: HashMap::new(),
            pauses: HashMap::new(),
            last_id: 0,
            last_seq: 0,
            now: Instant::now(),
        }
    }
}

impl Store {
    pub(super) fn enqueue(&mut self, jobs: Vec<Stored>) -> Result<Vec<Enqueued>> {
        let bytes = self.bytes + jobs.iter().map(|job| job.payload.len()).sum::<usize>();
        let held = self.jobs.len() + self.dead.len() + self.retained_keys.len();
        if held.max(self.graphs.size) + jobs.len() > MAX_JOBS || bytes > MAX_BYTES {
            return Err(Error::invalid(
                "memory is full: it holds at most 1,000,000 jobs and 1 GiB, dead ones included",
            ));
        }
        self.graphs.check(&jobs, |job| self.holder(job))?;
        let mut answers = Vec::with_capacity(jobs.len());
        for job in jobs {
            answers.push(self.insert(job, &answers));
        }
        Ok(answers)
    }

    /// Returns the job that holds this one's unique key. A debounced job lets go once it has started.
    pub(super) fn holder(&self, job: &Stored) -> Option<i64> {
        let id = *self.unique.get(&job.unique_key()?)?;
        self.jobs
            .get(&id)
            .is_none_or(|holder| !holder.debounces() || holder.attempt == 0)
            .then_some(id)
    }

    /// `earlier` are the answers for the jobs before it in the same call.
    fn insert(&mut self, job: Stored, earlier: &[Enqueued]) -> Enqueued {
        if let Some(id) = self.holder(&job) {
            if job.debounces() && self.jobs.get(&id).is_some_and(Stored::debounces) {
                let holder = self.remove(id);
                self.bytes = self.bytes + job.payload.len() - holder.payload.len();
                self.schedule(id, job.replace(holder));
            }
            return Enqueued { id, duplicate: true };
        }
        self.last_id += 1;
        let id = self.last_id;
        self.bytes += job.payload.len();
        self.unique.extend(job.unique_key().map(|key| (key, id)));
        match job.workflow() {
            Some(workflow) => {
                self.graphs.add(workflow, id, &job, earlier);
                self.store_and_index(id, Stored { state: State::Blocked, ..job });
                self.release(workflow);
            }
            None => self.admit(id, job),
        }
        Enqueued { id, duplicate: false }
    }

    /// Gives a job its place in its order key, and schedules it.
    pub(super) fn admit(&mut self, id: i64, job: Stored) {
        if let Some(key) = job.order_key() {
            let waiting = self.order.entry(key).or_default();
            let overtaken = waiting.first().copied().filter(|&first| id < first);
            waiting.insert(id);
            if let Some(other) = overtaken.filter(|other| self.jobs[other].entry().is_none()) {
                let job = self.remove(other);
                self.store_and_index(other, Stored { state: State::BehindKey, ..job });
            }
        }
        self.schedule(id, job);
    }

    /// Schedules the jobs that a workflow has let go.
    fn release(&mut self, workflow: i64) {
        for id in std::mem::take(&mut self.graphs.known(workflow).released) {
            let job = self.remove(id);
            self.admit(id, Stored { run_at: job.run_at.max(self.now), ..job });
        }
    }

    /// Acts on every change to a workflow. A job that is let go may expire at once, and so cause more.
    pub(super) fn advance_workflows(&mut self) {
        while let Some(workflow) = self.graphs.changed.pop_first() {
            self.release(workflow);
            if !self.graphs.changed.contains(&workflow) {
                self.graphs.known(workflow).conclude().into_iter().for_each(|id| self.cancel(id));
                self.release(workflow);
            }
        }
    }

    /// Makes a job wait for its next attempt, or expires it if that attempt would come after its
    /// deadline.
    pub(super) fn schedule(&mut self, id: i64, job: Stored) {
        if job.deadline.is_some_and(|deadline| deadline <= job.run_at.max(self.now)) {
            return self.expire(id, job);
        }
        let is_taken =
            |key| self.order[&key].first() != Some(&id) || self.running_keys.contains(&key);
        let state = if job.order_key().is_some_and(is_taken) {
            State::BehindKey
        } else if job.run_at > self.now {
            State::Scheduled
        } else {
            State::Ready
        };
        self.store_and_index(id, Stored { state, ..job });
    }

    /// Stores a job. Only this and [`remove`](Self::remove) change the timers and the lists of
    /// ready jobs.
    fn store_and_index(&mut self, id: i64, job: Stored) {
        let queue = self.queues.entry(job.queue.clone()).or_default();
        match job.state {
            State::Ready => {
                queue.ready.insert((Reverse(job.extras.priority), job.run_at, id));
            }
            State::Leased { .. } => {
                queue.leased += 1;
                self.running_keys.extend(job.order_key());
            }
            State::Blocked | State::BehindKey | State::Scheduled => {}
        }
        self.timers.extend(job.timer().map(|at| (at, id)));
        self.jobs.insert(id, job);
    }

    /// Removes a job that is known to exist.
    pub(super) fn remove(&mut self, id: i64) -> Stored {
        let job = self.jobs.remove(&id).expect("an index names only jobs that are there");
        let queue = self.queues.get_mut(&job.queue).expect("a job's queue is known");
        queue.ready.remove(&(Reverse(job.extras.priority), job.run_at, id));
        queue.leased -= usize::from(job.entry().is_some());
        job.entry().and(job.order_key()).map(|key| self.running_keys.remove(&key));
        job.timer().map(|at| self.timers.remove(&(at, id)));
        job
    }

    /// Applies the timers that are due, and returns whether there were any.
    pub(super) fn advance(&mut self, now: Instant) -> bool {
        let mut has_changed = false;
        // Each timer is applied as of its own time, so the result does not depend on how far the
        // clock has jumped.
        while let Some(&(at, id)) = self.timers.first().filter(|(at, _)| *at <= now) {
            (self.now, has_changed) = (at.max(self.now), true);
            match self.jobs[&id].entry() {
                Some(entry) => drop(self.end(entry, &LEASE_EXPIRED)),
                None => {
                    let job = self.remove(id);
                    self.schedule(id, job);
                }
            }
            self.advance_workflows();
        }
        while let Some(key) = self.retained_keys.first_entry().filter(|key| key.key().0 <= now) {
            self.unique.remove(&key.remove());
        }
        self.now = now;
        has_changed
    }

    pub(super) fn next_timer(&self) -> Option<Instant> {
        self.timers.first().map(|(at, _)| *at)
    }

    pub(super) fn has_ready(&self, queue: &str) -> bool {
        self.queues.get(queue).is_some_and(|queue| !queue.ready.is_empty())
    }

    pub(super) fn is_idle(&self, queue: &str) -> bool {
        self.queues.get(queue).is_none_or(|queue| queue.ready.is_empty() && queue.leased == 0)
    }

    /// Leases a queue's next job. Memory has no epochs, so the entry's `epoch` holds the job's id.
    pub(super) fn take(&mut self, queue: &str) -> Option<(EntryId, Received)> {
        let (id, mut job) = loop {
            let &(.., id) = self.queues.get(queue)?.ready.first()?;
            let job = self.remove(id);
            let ends_at = |tenant: &str| self.pauses.get(&(queue.into(), tenant.into())).copied();
            match ends_at("").max(ends_at(&job.extras.tenant)).filter(|&at| at > self.now) {
                Some(run_at) => self.schedule(id, Stored { run_at, ..job }),
                None => break (id, job),
            }
        };
        self.last_seq += 1;
        let entry = EntryId { epoch: id, seq: self.last_seq };
        job.attempt = job.attempt.saturating_add(1);
        job.state = State::Leased { entry, until: self.now + self.lease };
        let received = job.received(id);
        self.store_and_index(id, job);
        Some((entry, received))
    }

    /// Removes the job that is leased as `entry`, unless that attempt has already ended.
    pub(super) fn remove_leased(&mut self, entry: EntryId) -> Option<Stored> {
        (self.jobs.get(&entry.epoch)?.entry()? == entry).then(|| self.remove(entry.epoch))
    }

    pub(super) fn renew(&mut self, entry: EntryId) -> bool {
        let Some(job) = self.remove_leased(entry) else { return false };
        let state = State::Leased { entry, until: self.now + self.lease };
        self.store_and_index(entry.epoch, Stored { state, ..job });
        true
    }

    pub(super) fn counts(&self, name: &str) -> QueueStatus {
        let mut status = QueueStatus::empty(name);
        for job in self.jobs.values().filter(|job| job.queue == name) {
            match job.state {
                State::Blocked => {
                    status.blocked += u64::from(job.extras.options.callback.is_none());
                    continue;
                }
                State::Leased { .. } => status.in_flight += 1,
                _ if job.run_at > self.now => status.scheduled += 1,
                _ => status.staged += 1,
            }
            status.oldest_age = status.oldest_age.max(self.now.checked_duration_since(job.run_at));
        }
        status.dead = self.dead.iter().filter(|job| job.queue() == name).count() as u64;
        status.completed = self.queues.get(name).map_or(0, |queue| queue.completed);
        status
    }
}
