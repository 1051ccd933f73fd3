//! Tracks every entry that a worker holds, from the read until the acknowledgement.
//!
//! An entry is acknowledged only if its handler succeeded or its failure is recorded in Postgres.
//! The enqueuer takes an acknowledgement to mean "done", so acknowledging any other entry would
//! lose the job.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use futures_util::future::AbortHandle;
use parking_lot::Mutex;
use slab::Slab;
use tokio::sync::Notify;

use super::attempt::Attempt;
use super::signal::CancelReason;
use crate::runtime::delivery::attempts::FailureKind;
use crate::runtime::delivery::entry::EntryId;

/// How long a lease is still renewed after the last try to record its attempt's failure.
const UNREPORTED_LIMIT: Duration = Duration::from_secs(300);

/// Identifies one lease in [`Leases`]. The slab reuses its slots, so a key is valid only while its
/// slot holds the same entry.
#[derive(Clone, Copy)]
pub(super) struct LeaseKey {
    slot: usize,
    /// The queue's index in its source.
    pub(super) queue: usize,
    pub(super) entry: EntryId,
}

#[derive(Default)]
pub(super) struct Leases {
    state: Mutex<State>,
    to_acknowledge: Notify,
    to_record: Notify,
    emptied: Notify,
    filled: Notify,
}

#[derive(Default)]
struct State {
    held: Slab<Lease>,
    ever_held: u64,
    /// The entries that may be acknowledged, each with whether its handler succeeded.
    to_acknowledge: Vec<(LeaseKey, bool)>,
    to_record: Vec<(LeaseKey, FailureKind)>,
}

struct Lease {
    key: LeaseKey,
    /// When the heartbeat stops renewing this lease. A handler that is still running by then is
    /// blocking its thread, so its timeout cannot fire and the whole process may be stuck.
    give_up_at: Instant,
    renewed: Instant,
    /// This is `None` for an entry that was never given to a handler.
    attempt: Option<Arc<Attempt>>,
    /// Aborts the handler. This is `None` once the handler has ended.
    handler: Option<AbortHandle>,
}

impl Lease {
    /// Aborts the handler, and returns whether it was running.
    fn stop(&self, reason: CancelReason) -> bool {
        let Some((handler, attempt)) = self.handler.as_ref().zip(self.attempt.as_ref()) else {
            return false;
        };
        handler.abort();
        attempt.cancellation.raise(reason);
        true
    }
}

impl State {
    fn get(&mut self, key: LeaseKey) -> Option<&mut Lease> {
        let same = |held: LeaseKey| held.entry == key.entry && held.queue == key.queue;
        self.held.get_mut(key.slot).filter(|lease| same(lease.key))
    }
}

impl Leases {
    pub(super) fn hold(
        &self,
        queue: usize,
        attempt: Arc<Attempt>,
        handler: AbortHandle,
        now: Instant,
        longest: Duration,
    ) -> LeaseKey {
        let key = LeaseKey { slot: 0, queue, entry: attempt.entry };
        let (attempt, handler) = (Some(attempt), Some(handler));
        self.add(Lease { key, give_up_at: now + longest, renewed: now, attempt, handler })
    }

    /// Queues a failure for an entry that will not be given to a handler.
    pub(super) fn end_unstarted(&self, queue: usize, entry: EntryId, failure: FailureKind) {
        let (key, now) = (LeaseKey { slot: 0, queue, entry }, Instant::now());
        let give_up_at = now + UNREPORTED_LIMIT;
        let key = self.add(Lease { key, give_up_at, renewed: now, attempt: None, handler: None });
        self.state.lock().to_record.push((key, failure));
        self.to_record.notify_one();
    }

    /// Stores a lease, and returns its key with the slot filled in.
    fn add(&self, mut lease: Lease) -> LeaseKey {
        let mut state = self.state.lock();
        if state.held.is_empty() {
            self.filled.notify_one();
        }
        state.ever_held += 1;
        let slot = state.held.vacant_entry();
        lease.key.slot = slot.key();
        slot.insert(lease).key
    }

    pub(super) fn attempt(&self, key: LeaseKey) -> Option<Arc<Attempt>> {
        self.state.lock().get(key)?.attempt.clone()
    }

    /// Returns how many entries the worker has read since it started.
    pub(super) fn ever_held(&self) -> u64 {
        self.state.lock().ever_held
    }

    /// Returns how many handlers are running.
    pub(super) fn running(&self) -> usize {
        self.state.lock().held.iter().filter(|(_, lease)| lease.handler.is_some()).count()
    }

    /// Returns whether any attempt waits for a task that its handler has spawned.
    pub(super) fn has_tasks(&self) -> bool {
        let state = self.state.lock();
        let mut attempts = state.held.iter().filter_map(|(_, lease)| lease.attempt.as_ref());
        attempts.any(|attempt| attempt.tasks.get().is_some_and(|tasks| !tasks.is_empty()))
    }

    /// Queues an attempt's result, unless it has already ended or its lease was lost.
    pub(super) fn finish(&self, key: LeaseKey, result: Result<(), FailureKind>) {
        let mut state = self.state.lock();
        if state.get(key).and_then(|lease| lease.handler.take()).is_none() {
            return;
        }
        let waiter = match result {
            Ok(()) => {
                state.to_acknowledge.push((key, true));
                &self.to_acknowledge
            }
            Err(failure) => {
                state.to_record.push((key, failure));
                &self.to_record
            }
        };
        drop(state);
        waiter.notify_one();
    }

    /// Waits for failures that must be recorded, and takes up to `max_entries` of them.
    pub(super) async fn next_to_record(&self, max_entries: usize) -> Vec<(LeaseKey, FailureKind)> {
        self.next(&self.to_record, max_entries, |state| &mut state.to_record).await
    }

    /// Queues the `ended` entries, whose failures are now in Postgres, for acknowledgement. The
    /// failures in `again` are queued to be recorded once more.
    pub(super) fn recorded(&self, ended: Vec<LeaseKey>, again: Vec<(LeaseKey, FailureKind)>) {
        let mut state = self.state.lock();
        state.to_acknowledge.extend(ended.into_iter().map(|key| (key, false)));
        state.to_record.extend(again);
        self.to_acknowledge.notify_one();
    }

    /// Keeps renewing the leases of finished attempts while Postgres is unreachable. An expired
    /// lease would count as a failed attempt, even for a job that is only being handed back.
    pub(super) fn extend_unreported(&self) {
        let until = Instant::now() + UNREPORTED_LIMIT;
        for (_, lease) in &mut self.state.lock().held {
            if lease.handler.is_none() {
                lease.give_up_at = lease.give_up_at.max(until);
            }
        }
    }

    /// Waits for entries that may be acknowledged, and takes up to `max_entries` of them.
    pub(super) async fn next_to_acknowledge(&self, max_entries: usize) -> Vec<(LeaseKey, bool)> {
        self.next(&self.to_acknowledge, max_entries, |state| &mut state.to_acknowledge).await
    }

    async fn next<T>(
        &self,
        filled: &Notify,
        max_entries: usize,
        list: fn(&mut State) -> &mut Vec<T>,
    ) -> Vec<T> {
        loop {
            let batch: Vec<T> = {
                let mut state = self.state.lock();
                let list = list(&mut state);
                list.drain(..max_entries.min(list.len())).collect()
            };
            if !batch.is_empty() {
                return batch;
            }
            filled.notified().await;
        }
    }

    /// Forgets these leases, and returns the attempt of each.
    pub(super) fn release(
        &self,
        keys: impl Iterator<Item = LeaseKey>,
    ) -> Vec<Option<Arc<Attempt>>> {
        let mut state = self.state.lock();
        let attempts = keys.map(|key| state.held.remove(key.slot).attempt).collect();
        if state.held.is_empty() {
            self.emptied.notify_one();
        }
        attempts
    }

    /// Returns, for each queue, the leases that were last renewed at least that queue's `age` ago.
    /// A queue in which the worker holds no lease gets `None`.
    pub(super) fn due(&self, age: &[Duration]) -> Vec<Option<Vec<LeaseKey>>> {
        let (mut due, now) = (vec![None; age.len()], Instant::now());
        for (_, lease) in &self.state.lock().held {
            let list: &mut Vec<_> = due[lease.key.queue].get_or_insert_default();
            if now - lease.renewed >= age[lease.key.queue] && now < lease.give_up_at {
                list.push(lease.key);
            }
        }
        due
    }

    /// Returns a queue's leases whose entries belong to an epoch before `epoch`.
    pub(super) fn older_than_epoch(&self, queue: usize, epoch: i64) -> Vec<LeaseKey> {
        let state = self.state.lock();
        let keys = state.held.iter().map(|(_, lease)| lease.key);
        keys.filter(|key| key.queue == queue && key.entry.epoch < epoch).collect()
    }

    pub(super) fn renewed(&self, keys: &[LeaseKey], at: Instant) {
        let mut state = self.state.lock();
        for &key in keys {
            if let Some(lease) = state.get(key) {
                lease.renewed = at;
            }
        }
    }

    /// Stops the handler of an entry that this worker no longer holds, and forgets the lease
    /// without reporting a result. Returns the attempt if its handler was still running.
    pub(super) fn lose(&self, key: LeaseKey) -> Option<Arc<Attempt>> {
        let mut state = self.state.lock();
        state.get(key).filter(|lease| lease.stop(CancelReason::LeaseLost))?.handler = None;
        drop(state);
        self.release([key].into_iter()).pop().flatten()
    }

    /// Tells the handlers of a queue's entries with these sequence numbers that their jobs are
    /// cancelled.
    pub(super) fn cancel(&self, queue: usize, seqs: &HashSet<i64>) {
        for (_, Lease { key, attempt, .. }) in &self.state.lock().held {
            if let Some(attempt) =
                attempt.as_ref().filter(|_| key.queue == queue && seqs.contains(&key.entry.seq))
            {
                attempt.cancellation.raise(CancelReason::Cancelled);
            }
        }
    }

    /// Stops every running handler, and returns the keys of their leases.
    pub(super) fn interrupt(&self) -> Vec<LeaseKey> {
        let state = self.state.lock();
        let leases = state.held.iter().map(|(_, lease)| lease);
        leases.filter(|lease| lease.stop(CancelReason::Shutdown)).map(|lease| lease.key).collect()
    }

    pub(super) fn entries(&self) -> HashSet<EntryId> {
        self.state.lock().held.iter().map(|(_, lease)| lease.key.entry).collect()
    }

    /// Waits until a lease is held, or has been held since the last call.
    pub(super) async fn until_held(&self) {
        if self.state.lock().held.is_empty() {
            self.filled.notified().await;
        }
    }

    pub(super) async fn until_empty(&self) {
        while !self.state.lock().held.is_empty() {
            self.emptied.notified().await;
        }
    }
}
