//! What a delivery can tell an operator about a queue's jobs in flight.

use serde::Serialize;

use super::entry::EntryId;
use super::reclaim::SILENCE;

/// The two obstacles that last until an operator acts, as the leader records them in Postgres.
pub(crate) const NO_REDIS: &str = "the leader has no Redis URL";
pub(crate) const CALLS_FAIL: &str = "the leader's calls for it fail; see its log";

/// How many seconds a renewal may be late before its worker counts as silent.
const RENEWAL_SLACK: f64 = 2.0;

/// A queue's jobs on their way to workers.
#[derive(Clone, Debug, Default)]
pub(crate) struct Transit {
    /// How many jobs wait for a worker. For a hand-off, this is the length of the list.
    pub(crate) undelivered: u64,
    /// How many jobs workers hold.
    pub(crate) pending: u64,
    /// Up to 1,000 workers that hold jobs, or have asked for some within about two leases.
    pub(crate) workers: Vec<WorkerStatus>,
    /// The last entry that workers have read, if the queue is delivered by stream.
    pub(crate) read_to: Option<EntryId>,
}

/// A worker or a consumer of one queue.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct WorkerStatus {
    /// Forebay's own workers are named `HOST:PID:RANDOM`. Any other consumer chooses its name.
    pub name: String,
    /// How many of the queue's jobs it holds.
    pub jobs: u64,
    /// How long ago it was last heard of.
    pub idle_seconds: f64,
}

impl WorkerStatus {
    /// Whether it still serves a queue that has this lease. A plain consumer may be silent for as
    /// long as its job's lease lasts.
    pub(crate) fn is_alive(&self, lease_seconds: f64) -> bool {
        self.idle_seconds < SILENCE.as_secs_f64()
            || (self.jobs > 0 && self.idle_seconds < lease_seconds)
    }

    /// Whether it holds jobs and has missed a renewal, which Forebay's own workers make three times
    /// in each lease. It may have been killed, or be a plain consumer that never renews.
    pub fn is_silent(&self, lease_seconds: f64) -> bool {
        self.jobs > 0 && self.idle_seconds > lease_seconds / 3.0 + RENEWAL_SLACK
    }

    pub(crate) fn in_redis(name: &[u8], jobs: i64, idle_millis: i64) -> Self {
        Self {
            name: String::from_utf8_lossy(name).chars().take(200).collect(),
            jobs: jobs.unsigned_abs(),
            idle_seconds: idle_millis.max(0) as f64 / 1e3,
        }
    }
}
