//! The pauses that this worker's handlers have just asked for.
//!
//! The leader needs a moment to hear of a pause and to take back the entries that are still unread.
//! Meanwhile this worker would fill each free slot with one more job of the same tenant.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::attempt::Attempt;
use crate::runtime::delivery::attempts::FailureKind;

/// After this long a pause is left to the leader, so that an operator can resume it early.
const KEPT_FOR: Duration = Duration::from_secs(2);

/// A queue, and one of its tenants or else all of its jobs.
type Scope = (Arc<str>, Option<Box<str>>);

#[derive(Default)]
pub(super) struct FreshPauses {
    /// Spares jobs the lock while nothing is paused.
    has_any: AtomicBool,
    /// When each pause ends, and when the last of them does.
    ends: Mutex<(HashMap<Scope, Instant>, Option<Instant>)>,
}

impl FreshPauses {
    /// Remembers the pause that a failure asks for, if any.
    pub(super) fn note(&self, attempt: &Attempt, failure: &FailureKind) {
        let (tenant, span) = match (failure, &attempt.job.tenant) {
            (FailureKind::PauseQueue(span), _) => (None, span),
            (FailureKind::PauseTenant(span), tenant @ Some(_)) => (tenant.clone(), span),
            _ => return,
        };
        let ((ends, last), now) = (&mut *self.ends.lock(), Instant::now());
        ends.retain(|_, end| *end > now);
        let end = ends.entry((attempt.meter.queue.clone(), tenant)).or_insert(now);
        *end = (*end).max(now + KEPT_FOR.min(*span));
        *last = Some(*end).max(*last);
        self.has_any.store(true, Ordering::Release);
    }

    /// Returns how long a job must be put off, if its tenant or its queue has just been paused.
    pub(super) fn wait_of(&self, attempt: &Attempt) -> Option<Duration> {
        if !self.has_any.load(Ordering::Acquire) {
            return None;
        }
        let ((ends, last), now) = (&*self.ends.lock(), Instant::now());
        self.has_any.store(*last > Some(now), Ordering::Release);
        let end_of = |tenant| ends.get(&(attempt.meter.queue.clone(), tenant)).copied();
        let end = end_of(None).max(end_of(attempt.job.tenant.clone()))?;
        (end > now).then(|| end - now)
    }
}
