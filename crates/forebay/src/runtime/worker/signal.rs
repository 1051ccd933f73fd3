//! Tells a handler, and whatever it has started, that its attempt is no longer wanted.

use std::sync::OnceLock;

use tokio::sync::Notify;

/// Why a handler should stop. See [`Context::cancel_reason`](crate::Context::cancel_reason).
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub enum CancelReason {
    /// Someone cancelled the job. The handler's result still counts.
    Cancelled,
    /// The attempt took too long, and fails.
    Timeout,
    /// The job was taken back, and may be running elsewhere.
    LeaseLost,
    /// The grace period is over, and the job goes back to its queue.
    Shutdown,
}

/// A minimal cancellation token, which is cheap enough to create for every job.
#[derive(Default)]
pub(super) struct Signal {
    reason: OnceLock<CancelReason>,
    waiters: Notify,
}

impl Signal {
    /// Only the first reason is kept.
    pub(super) fn raise(&self, reason: CancelReason) {
        let _ = self.reason.set(reason);
        self.waiters.notify_waiters();
    }

    pub(super) fn reason(&self) -> Option<CancelReason> {
        self.reason.get().copied()
    }

    pub(super) fn is_raised(&self) -> bool {
        self.reason().is_some()
    }

    pub(super) async fn raised(&self) {
        // The future is created before the check, so that a `raise` between the two is not missed.
        let notified = self.waiters.notified();
        if !self.is_raised() {
            notified.await;
        }
    }
}
