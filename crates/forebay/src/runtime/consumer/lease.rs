//! One attempt at a job that a [`Consumer`](crate::Consumer) has dequeued.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use serde::de::DeserializeOwned;

use crate::client::admin::JobState;
use crate::client::admin::job::decode;
use crate::error::{Error, ErrorKind, Result};
use crate::runtime::delivery::attempts::{FailureKind, Outcome};
use crate::runtime::delivery::entry::{EntryId, Headers, Received};
use crate::runtime::delivery::source::Source;
use crate::runtime::delivery::source_set::SourceSet;
use crate::runtime::failure::Failure;

/// How many times, and how far apart, a lease tries to record a failure while another transaction
/// has locked the job's row.
const LOCKED: (u32, Duration) = (50, Duration::from_millis(100));

/// A job that is yours until you end the attempt, or until its queue's lease runs out.
///
/// Once the attempt has ended or the job has been reclaimed, every call fails with
/// [`ErrorKind::LeaseLost`]. After any other error, a call is safe to repeat, though `LeaseLost`
/// may then mean that the first call did work. A lease that is dropped expires, which counts as a
/// failed attempt.
#[must_use = "a lease that is neither completed nor failed expires"]
pub struct Lease {
    set: Arc<SourceSet>,
    source: usize,
    entry: EntryId,
    job: Received,
    headers: Headers,
}

impl Lease {
    pub(super) fn new(
        set: Arc<SourceSet>,
        source: usize,
        entry: EntryId,
        mut job: Received,
    ) -> Self {
        Self { set, source, entry, headers: job.take_headers(), job }
    }

    /// Asks the store to start the job, if its options require that. Returns whether the job may
    /// run.
    pub(super) async fn start(&mut self) -> Result<bool> {
        if self.job.needs_start() {
            let Some(started) = self.set.store.start((self.job.id, self.entry)).await? else {
                return Ok(false);
            };
            if let Some(payload) = started.private_payload {
                self.job.payload = payload.into_bytes();
            }
        }
        Ok(true)
    }

    /// Returns the job's id, which is the same in every attempt.
    pub fn id(&self) -> i64 {
        self.job.id
    }

    /// Returns the job's kind.
    pub fn kind(&self) -> &str {
        &self.job.kind
    }

    /// Returns the number of this attempt. The first attempt is 1.
    pub fn attempt(&self) -> u32 {
        self.job.attempt
    }

    /// Returns how many times the job may fail before it is dead.
    pub fn max_attempts(&self) -> u32 {
        self.job.allowed_attempts()
    }

    /// Returns the job's tenant.
    pub fn tenant(&self) -> Option<&str> {
        self.job.tenant.as_deref()
    }

    /// Returns the job's order key.
    pub fn order_key(&self) -> Option<&str> {
        self.job.order_key.as_deref()
    }

    /// Returns the job's priority.
    pub fn priority(&self) -> i32 {
        self.job.priority
    }

    /// Returns when the job was enqueued, by the database's clock.
    pub fn enqueued_at(&self) -> SystemTime {
        self.job.enqueued_at()
    }

    /// Returns the value of one header, as [`Context::header`](crate::Context::header) does.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(String::as_str)
    }

    /// Returns the id of the workflow that the job is a member or a callback of.
    pub fn workflow_id(&self) -> Option<i64> {
        self.job.workflow
    }

    /// Decodes the payload.
    pub fn payload<T: DeserializeOwned>(&self) -> Result<T> {
        decode("payload", &self.job.payload)
    }

    /// Renews the lease, and returns how long it now lasts.
    pub async fn extend(&self) -> Result<Duration> {
        let renewal = self.source().renew(0, &[self.entry]).await?;
        if renewal.lost.is_empty() {
            Ok(renewal.lease)
        } else {
            Err(Error::lease_lost(self.job.id))
        }
    }

    /// Completes the job.
    pub async fn complete(&self) -> Result<()> {
        // The lease is renewed first, because an acknowledgement alone would succeed even while the
        // job is being reclaimed.
        self.extend().await?;
        match self.source().acknowledge(0, &[self.entry]).await? {
            0 => Err(Error::lease_lost(self.job.id)),
            _ => Ok(()),
        }
    }

    /// Fails the attempt, and returns the job's new state: scheduled, dead or cancelled. Use
    /// [`Failure::retry_in`] to choose the delay before the retry.
    pub async fn fail(&self, failure: impl Into<Failure>) -> Result<JobState> {
        let failure = failure.into();
        // Renewing proves that the attempt has not ended. A completed job keeps its row for a
        // moment, and recording a failure on that row would run the job again.
        self.extend().await?;
        match self.end(&failure.0).await? {
            Outcome::Scheduled => Ok(JobState::Scheduled),
            Outcome::Dead => Ok(JobState::Dead),
            Outcome::Cancelled => Ok(JobState::Cancelled),
            Outcome::LeaseLost | Outcome::Locked => Err(Error::lease_lost(self.job.id)),
        }
    }

    pub(super) async fn end(&self, failure: &FailureKind) -> Result<Outcome> {
        for _ in 0..LOCKED.0 {
            let outcome = self.set.store.end(&[(self.entry, failure)]).await?[0];
            match outcome {
                Outcome::Locked => {
                    tokio::time::sleep(LOCKED.1).await;
                    continue;
                }
                Outcome::LeaseLost => self.source().confirm_store(0).await?,
                _ => {}
            }
            // The failure is already recorded. If the acknowledgement fails, the entry expires
            // later and matches no job, which is harmless.
            drop(self.source().acknowledge(0, &[self.entry]).await);
            return Ok(outcome);
        }
        Err(Error::new(
            ErrorKind::Postgres,
            format!("another transaction holds job {}; try again", self.job.id),
        ))
    }

    fn source(&self) -> &dyn Source {
        &*self.set.sources[self.source]
    }
}

// This is written by hand to keep the payload out of logs.
impl fmt::Debug for Lease {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lease")
            .field("id", &self.id())
            .field("kind", &self.kind())
            .field("attempt", &self.attempt())
            .finish_non_exhaustive()
    }
}
