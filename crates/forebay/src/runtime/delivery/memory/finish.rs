//! How attempts and jobs end in memory. The rules are those of the SQL function `end_attempts`, and
//! the conformance suite holds the two together.

use std::time::{Duration, SystemTime};

use serde_json::value::RawValue;

use super::graph::Mark;
use super::job::{State, Stored};
use super::store::Store;
use crate::client::admin::{AttemptError, DeadJob};
use crate::job::Backoff;
use crate::job::limits::LONGEST_DELAY;
use crate::runtime::delivery::attempts::{FailureKind, Outcome};
use crate::runtime::delivery::entry::EntryId;

const MAX_ERRORS: usize = 100;
const DEFAULT_BACKOFF: Backoff = Backoff::new(Duration::from_secs(2));
const UNKNOWN_LIMIT: Duration = Duration::from_secs(24 * 3600);
const UNKNOWN_WAIT: (Duration, Duration) = (Duration::from_secs(2), Duration::from_secs(60));

impl Store {
    /// Completes a job. Returns false if the attempt had already ended.
    pub(super) fn complete(&mut self, entry: EntryId) -> bool {
        let Some(job) = self.remove_leased(entry) else { return false };
        self.cancelled.remove(&entry.seq);
        self.queues.entry(job.queue.clone()).or_default().completed += 1;
        self.discard(entry.epoch, &job, Mark::Completed);
        true
    }

    /// Cancels a job of a workflow. One that is running is told, and ends when its attempt does.
    pub(super) fn cancel(&mut self, id: i64) {
        match self.jobs[&id].entry() {
            Some(entry) => drop(self.cancelled.insert(entry.seq)),
            None => {
                let job = self.remove(id);
                self.discard(id, &job, Mark::Cancelled);
            }
        }
    }

    fn discard(&mut self, id: i64, job: &Stored, mark: Mark) {
        self.bytes -= job.payload.len();
        self.graphs.mark(id, job, mark);
        self.release_keys(id, job);
    }

    /// Schedules these dead jobs of a workflow again, unless their unique keys are taken. Returns how many.
    pub(super) fn retry(&mut self, ids: &[i64]) -> u64 {
        let wanted: Vec<_> =
            self.dead.extract_if(.., |job| ids.binary_search(&job.id).is_ok()).collect();
        let mut retried = 0;
        for dead in wanted {
            let id = dead.id;
            if self.holder(&self.dead_members[&id]).is_some_and(|holder| holder != id) {
                self.dead.push(dead);
            } else if let Some(job) = self.dead_members.remove(&id) {
                self.retained_keys.retain(|&(_, holder), _| holder != id);
                self.unique.extend(job.unique_key().map(|key| (key, id)));
                self.graphs.mark(id, &job, Mark::Pending);
                let (payload, errors) = (dead.payload.get().into(), dead.errors);
                self.admit(
                    id,
                    Stored { payload, errors, attempt: 0, run_at: self.now, deadline: None, ..job },
                );
                retried += 1;
            }
        }
        retried
    }

    pub(super) fn end(&mut self, entry: EntryId, failure: &FailureKind) -> Outcome {
        let (id, Some(mut job)) = (entry.epoch, self.remove_leased(entry)) else {
            return Outcome::LeaseLost;
        };
        if self.cancelled.remove(&entry.seq) {
            self.discard(id, &job, Mark::Cancelled);
            return Outcome::Cancelled;
        }
        self.graphs.set_output(id, &job, None);
        let is_unknown = matches!(failure, FailureKind::UnknownKind);
        let unknown_since = job.unknown_since.take().filter(|_| is_unknown);
        // In Postgres, a job whose last lease expires may be spared because another job could have
        // crashed its worker. Memory does not outlive a crash, so a second expiry in a row is
        // always the job's own fault.
        let declared = self.declared.get(&job.kind).copied().unwrap_or_default();
        let allowed = job.stated_attempts().or(declared.max_attempts).unwrap_or(job.max_attempts);
        let was_lost = job.errors.last().is_some_and(|last| last.message == failure.message());
        let is_spared = matches!(failure, FailureKind::Lost(_))
            && job.attempt >= allowed
            && allowed > 1
            && !was_lost;
        self.pause(&job, failure);
        if !failure.is_snooze() && unknown_since.is_none() {
            job.add_error(failure.message());
        }
        let delay = match failure {
            FailureKind::Permanent(_) => None,
            _ if failure.is_snooze() => failure.delay(),
            FailureKind::UnknownKind => {
                let unknown_for =
                    self.now - *job.unknown_since.insert(unknown_since.unwrap_or(self.now));
                (unknown_for < UNKNOWN_LIMIT)
                    .then(|| (unknown_for / 4).clamp(UNKNOWN_WAIT.0, UNKNOWN_WAIT.1))
            }
            _ if job.attempt >= allowed && !is_spared => None,
            _ => Some(failure.delay().unwrap_or_else(|| job.backoff(declared.backoff))),
        };
        let Some(delay) = delay else {
            self.move_to_dead(id, job);
            return Outcome::Dead;
        };
        job.attempt -= u32::from(is_spared || is_unknown || failure.is_snooze());
        job.run_at = self.now + delay.min(LONGEST_DELAY);
        let key = job.order_key();
        self.schedule(id, job);
        key.inspect(|key| self.unblock_first(key));
        if self.jobs.contains_key(&id) { Outcome::Scheduled } else { Outcome::Dead }
    }

    /// Makes the pause that a failure asks for, if any. It never shortens one.
    fn pause(&mut self, job: &Stored, failure: &FailureKind) {
        let (tenant, span) = match (failure, job.extras.tenant.as_str()) {
            (FailureKind::PauseQueue(span), _) => ("", span),
            (FailureKind::PauseTenant(span), tenant) if !tenant.is_empty() => (tenant, span),
            _ => return,
        };
        self.pauses.retain(|_, ends_at| *ends_at > self.now);
        let ends_at = self.pauses.entry((job.queue.clone(), tenant.into())).or_insert(self.now);
        *ends_at = (*ends_at).max(self.now + *span);
    }

    pub(super) fn expire(&mut self, id: i64, mut job: Stored) {
        job.add_error("expired: it could not start before its deadline");
        self.move_to_dead(id, job);
    }

    fn move_to_dead(&mut self, id: i64, mut job: Stored) {
        let payload =
            RawValue::from_string(std::mem::take(&mut job.payload)).expect("serde wrote it");
        let (queue, kind, errors) =
            (job.queue.clone(), job.kind.clone(), std::mem::take(&mut job.errors));
        self.dead.push(DeadJob {
            id,
            queue,
            kind,
            payload,
            attempt: job.attempt,
            errors,
            died_at: SystemTime::now(),
        });
        self.graphs.mark(id, &job, Mark::Dead);
        self.release_keys(id, &job);
        self.dead_members.extend(job.workflow().map(|_| (id, job)));
    }

    /// Releases a finished job's unique key, and unblocks the next job with its order key.
    fn release_keys(&mut self, id: i64, job: &Stored) {
        if let Some(key) = job.unique_key().filter(|key| self.unique.get(key) == Some(&id)) {
            match job.extras.options.unique_for {
                Some(period) => drop(self.retained_keys.insert((self.now + period, id), key)),
                _ => drop(self.unique.remove(&key)),
            }
        }
        let Some(key) = job.order_key() else { return };
        if self.order.get_mut(&key).is_some_and(|waiting| waiting.remove(&id) && waiting.is_empty())
        {
            self.order.remove(&key);
        }
        self.unblock_first(&key);
    }

    fn unblock_first(&mut self, key: &(String, String)) {
        let Some(&first) = self.order.get(key).and_then(|waiting| waiting.first()) else { return };
        // If its deadline has passed, its timer will expire it. So no job dies here, and this
        // function never recurses.
        let waits = |job: &Stored| {
            matches!(job.state, State::BehindKey)
                && job.deadline.is_none_or(|at| at > self.now.max(job.run_at))
        };
        if self.jobs.get(&first).is_some_and(waits) {
            let job = self.remove(first);
            self.schedule(first, job);
        }
    }

    pub(super) fn take_dead(&mut self) -> Vec<DeadJob> {
        self.bytes -= self.dead.iter().map(|job| job.payload().get().len()).sum::<usize>();
        self.dead_members.drain().for_each(|(id, job)| self.graphs.mark(id, &job, Mark::Cancelled));
        std::mem::take(&mut self.dead)
    }
}

impl Stored {
    fn add_error(&mut self, message: &str) {
        self.errors.drain(..self.errors.len().saturating_sub(MAX_ERRORS - 1));
        self.errors.push(AttemptError {
            attempt: self.attempt,
            at: SystemTime::now(),
            message: message.into(),
        });
    }

    fn backoff(&self, declared: Option<Backoff>) -> Duration {
        let policy = self.extras.options.backoff.or(declared).unwrap_or(DEFAULT_BACKOFF);
        let [first, factor, longest] = policy.checked().expect("it was checked on its way in");
        let grown = first * factor.powf(f64::from(self.attempt.max(1) - 1));
        // The wait stops growing before it reaches `longest`, to leave room for the jitter.
        let wait = grown.min((longest / 1.5).max(first)) * (1.0 + fastrand::f64() / 2.0);
        Duration::from_secs_f64(wait.min(longest))
    }
}
