//! The error type with which a handler says that its job did not complete.

use std::error::Error;
use std::fmt;
use std::time::Duration;

use crate::runtime::delivery::attempts::{FailureKind, storable};

const LONGEST_PAUSE: Duration = Duration::from_secs(365 * 24 * 3600);

type AnyError = Box<dyn Error + Send + Sync>;

/// Why an attempt did not complete, and what should happen next.
///
/// Any error or string converts into a failure that retries the job after its backoff, so `?` in a
/// handler means "retry". The error's text and its causes are stored with the job, up to 2,000
/// characters, and are never logged.
#[derive(Clone)]
pub struct Failure(pub(crate) FailureKind);

impl Failure {
    /// Makes the job dead at once, for an error that a retry cannot fix.
    pub fn permanent(error: impl Into<AnyError>) -> Self {
        Self(FailureKind::Permanent(describe(&*error.into())))
    }

    /// Retries the job after `delay` instead of its backoff. The attempt counts towards
    /// `max_attempts`.
    pub fn retry_in(delay: Duration, error: impl Into<AnyError>) -> Self {
        Self(FailureKind::Retry(describe(&*error.into()), Some(delay)))
    }

    /// Runs the job again after `delay`. The attempt does not count towards `max_attempts`.
    pub fn snooze(delay: Duration) -> Self {
        Self(FailureKind::Snooze(delay))
    }

    /// Snoozes the job, and starts no other job of its tenant in this queue for as long, on any
    /// worker. It is for an answer such as HTTP 429 with `Retry-After`.
    ///
    /// Jobs that are already running go on. A longer pause is never shortened, and the limit is 365
    /// days. A job that has no tenant is only snoozed.
    pub fn pause_tenant(span: Duration) -> Self {
        Self(FailureKind::PauseTenant(span.min(LONGEST_PAUSE)))
    }

    /// Like [`pause_tenant`](Self::pause_tenant), for all the jobs of this job's queue.
    pub fn pause_queue(span: Duration) -> Self {
        Self(FailureKind::PauseQueue(span.min(LONGEST_PAUSE)))
    }

    /// Says that another process, which was running the job, has died. As when a lease expires, a
    /// job that may only have been a bystander is spared its last attempt.
    pub fn lost(error: impl Into<AnyError>) -> Self {
        Self(FailureKind::Lost(describe(&*error.into()).into()))
    }

    /// Returns the wait that this failure asks for, if it does not leave that to the backoff.
    pub fn delay(&self) -> Option<Duration> {
        self.0.delay()
    }

    /// Returns whether this failure also pauses the job's tenant or its queue.
    pub fn is_pause(&self) -> bool {
        matches!(self.0, FailureKind::PauseTenant(_) | FailureKind::PauseQueue(_))
    }

    /// Returns whether this failure makes the job dead even if it has attempts left.
    pub fn is_permanent(&self) -> bool {
        matches!(self.0, FailureKind::Permanent(_))
    }

    /// Returns whether this failure only postpones the job, in which case a hook need not report
    /// it.
    pub fn is_snooze(&self) -> bool {
        self.0.is_snooze()
    }
}

impl<E: Into<AnyError>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self(FailureKind::Retry(describe(&*error.into()), None))
    }
}

/// Shows the error's text, for hooks that report it.
impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.0.message())
    }
}

impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

fn describe(error: &(dyn Error + 'static)) -> String {
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |&cause| cause.source()).take(16) {
        // Many errors already print their cause.
        let cause = cause.to_string();
        if !text.ends_with(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    storable(&text)
}
