//! One attempt at a job, as its handler, its task and the heartbeat all see it.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use tokio_util::task::TaskTracker;

use super::meters::Meter;
use super::signal::Signal;
use crate::runtime::delivery::entry::{EntryId, Headers, Received};
use crate::runtime::delivery::store::{AttemptId, AttemptStore};

pub(super) struct Attempt {
    pub(super) store: Arc<dyn AttemptStore>,
    /// The metrics of the job's queue and kind. The queue's name is read from here too.
    pub(super) meter: Arc<Meter>,
    pub(super) entry: EntryId,
    /// The job, after its payload and headers have been taken out.
    pub(super) job: Received,
    pub(super) headers: Headers,
    pub(super) cancellation: Signal,
    /// Set once the handler calls `complete_in`. From then on, only Postgres knows whether the job
    /// is complete.
    pub(super) is_transactional: AtomicBool,
    pub(super) output: Mutex<Option<String>>,
    /// The tasks from `Context::spawn`. Few handlers have any, so the tracker is made on first use.
    pub(super) tasks: OnceLock<TaskTracker>,
    /// Counts the guards from `Context::keep_slot`, and is made on first use too.
    pub(super) slot_guards: OnceLock<TaskTracker>,
}

impl Attempt {
    /// Returns the job's payload, and an attempt that holds the rest of the job.
    pub(super) fn new(
        store: Arc<dyn AttemptStore>,
        meter: Arc<Meter>,
        entry: EntryId,
        mut job: Received,
    ) -> (Vec<u8>, Self) {
        let (payload, headers) = (std::mem::take(&mut job.payload), job.take_headers());
        let (cancellation, is_transactional, output, tasks, slot_guards) = Default::default();
        let it = Self {
            store,
            meter,
            entry,
            job,
            headers,
            cancellation,
            is_transactional,
            output,
            tasks,
            slot_guards,
        };
        (payload, it)
    }

    /// Returns the id by which the store knows this attempt.
    pub(super) fn id(&self) -> AttemptId {
        (self.job.id, self.entry)
    }

    pub(super) fn traceparent(&self) -> Option<&str> {
        self.headers.get("traceparent").map(String::as_str).filter(|header| is_traceparent(header))
    }

    /// Returns the span that adds the job's details to every log line of its handler.
    pub(super) fn span(&self) -> tracing::Span {
        tracing::info_span!(
            "job",
            id = self.job.id,
            kind = self.job.kind,
            queue = &*self.meter.queue,
            attempt = self.job.attempt,
            traceparent = self.traceparent(),
        )
        .or_current()
    }
}

/// Checks for the W3C format. Any other value is the producer's own text, which must stay out of
/// the logs.
fn is_traceparent(header: &str) -> bool {
    let is_hex = |share: &str| share.bytes().all(|byte| byte.is_ascii_hexdigit());
    header.split('-').map(str::len).eq([2, 32, 16, 2]) && header.split('-').all(is_hex)
}
