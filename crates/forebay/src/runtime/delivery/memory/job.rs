//! One unfinished job in memory.

use std::time::SystemTime;

use tokio::time::Instant;

use crate::client::admin::AttemptError;
use crate::client::enqueue::Row;
use crate::error::Result;
use crate::job::limits::{DEFAULT_MAX_ATTEMPTS, LONGEST_DELAY};
use crate::job::{Extras, NewJob, Start};
use crate::runtime::delivery::entry::{EntryId, Received, unix_millis};

pub(super) struct Stored {
    pub(super) queue: String,
    pub(super) kind: String,
    pub(super) payload: String,
    pub(super) max_attempts: u32,
    pub(super) extras: Box<Extras>,
    pub(super) enqueued_at_ms: i64,
    /// When the job is or was due to run.
    pub(super) run_at: Instant,
    pub(super) deadline: Option<Instant>,
    pub(super) attempt: u32,
    pub(super) errors: Vec<AttemptError>,
    /// When the current run of attempts that found no handler for the job's kind began.
    pub(super) unknown_since: Option<Instant>,
    pub(super) state: State,
}

#[derive(Clone, Copy)]
pub(super) enum State {
    /// The job waits for its dependencies, or for its workflow.
    Blocked,
    /// The job waits for another with the same order key.
    BehindKey,
    Scheduled,
    Ready,
    Leased {
        entry: EntryId,
        until: Instant,
    },
}

impl Stored {
    /// Validates a job by the same limits as Postgres, so that a test refuses what production
    /// would.
    pub(super) fn check(job: NewJob) -> Result<Self> {
        let (extras, max_attempts, now) =
            (job.extras.clone().unwrap_or_default(), job.max_attempts, Instant::now());
        let Row { queue, kind, payload, .. } = Row::check(job)?;
        let at = |time: SystemTime| {
            now + time.duration_since(SystemTime::now()).unwrap_or_default().min(LONGEST_DELAY)
        };
        let run_at = match extras.start {
            None => now,
            Some(Start::After(delay)) => now + delay,
            Some(Start::At(time)) => at(time),
        };
        let options = &extras.options;
        let deadline = options.expires_at.map(at).or(options.expires_in.map(|span| now + span));
        Ok(Self {
            queue: queue.into(),
            kind: kind.into(),
            payload,
            max_attempts,
            enqueued_at_ms: unix_millis(),
            run_at,
            deadline,
            extras,
            attempt: 0,
            errors: Vec::new(),
            unknown_since: None,
            state: State::Blocked,
        })
    }

    pub(super) fn check_all(jobs: impl Iterator<Item = NewJob>) -> Result<Vec<Self>> {
        jobs.enumerate()
            .map(|(index, job)| Self::check(job).map_err(|error| error.at_index(index)))
            .collect()
    }

    pub(super) fn debounces(&self) -> bool {
        self.extras.options.debounce.is_some()
    }

    /// Takes the place of the waiting job that has this one's debounced key, as in the SQL function
    /// `stage`. What decides that job's place stays, and so does each option that this one lacks.
    pub(super) fn replace(mut self, waiting: Self) -> Self {
        let (new, old) = (&mut self.extras, *waiting.extras);
        (new.priority, new.tenant, new.order_key) = (old.priority, old.tenant, old.order_key);
        let (new, old) = (&mut new.options, old.options);
        new.own_attempts = old.own_attempts;
        new.track_for = new.track_for.or(old.track_for);
        new.private = new.private.or(old.private);
        new.timeout = new.timeout.or(old.timeout);
        new.backoff = new.backoff.or(old.backoff);
        // A job that is due keeps its place in the queue.
        if self.run_at <= Instant::now() {
            self.run_at = self.run_at.min(waiting.run_at);
        }
        Self { queue: waiting.queue, max_attempts: waiting.max_attempts, ..self }
    }

    pub(super) fn workflow(&self) -> Option<i64> {
        self.extras.options.workflow
    }

    pub(super) fn entry(&self) -> Option<EntryId> {
        match self.state {
            State::Leased { entry, .. } => Some(entry),
            _ => None,
        }
    }

    /// Returns when the job's state next changes by itself: its lease expires, it becomes due, or
    /// its deadline passes.
    pub(super) fn timer(&self) -> Option<Instant> {
        match self.state {
            State::Leased { until, .. } => Some(until),
            State::Scheduled => Some(self.run_at),
            State::BehindKey | State::Ready => self.deadline,
            State::Blocked => None,
        }
    }

    /// Returns the job's unique key, scoped by its kind.
    pub(super) fn unique_key(&self) -> Option<(String, String)> {
        self.extras.options.unique_key.clone().map(|key| (self.kind.clone(), key))
    }

    /// Returns the job's order key, scoped by its queue.
    pub(super) fn order_key(&self) -> Option<(String, String)> {
        self.extras.order_key.clone().map(|key| (self.queue.clone(), key))
    }

    /// Returns the job's own number of attempts, unless it leaves that to its kind.
    pub(super) fn stated_attempts(&self) -> Option<u32> {
        let is_own = self.extras.options.own_attempts.is_some();
        Some(self.max_attempts).filter(|&number| is_own || number != DEFAULT_MAX_ATTEMPTS)
    }

    pub(super) fn received(&self, id: i64) -> Received {
        Received {
            id,
            kind: self.kind.clone(),
            attempt: self.attempt,
            max_attempts: self.stated_attempts(),
            priority: self.extras.priority,
            tenant: Some(self.extras.tenant.as_str().into())
                .filter(|_| !self.extras.tenant.is_empty()),
            order_key: self.extras.order_key.as_deref().map(Into::into),
            enqueued_at_ms: self.enqueued_at_ms,
            run_at_ms: unix_millis() - self.run_at.elapsed().as_millis() as i64,
            payload: self.payload.clone().into(),
            headers: serde_json::to_vec(&self.extras.headers).expect("plain data serializes"),
            timeout: self.extras.options.timeout,
            workflow: self.workflow(),
            ..Received::default()
        }
    }
}
