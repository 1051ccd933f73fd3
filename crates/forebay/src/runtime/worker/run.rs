//! Runs each job in its own task, enforces its timeout, and turns a panic into a failure.

use std::any::Any;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::time::Instant;

use futures_util::FutureExt;
use futures_util::future::{AbortHandle, Abortable};
use tokio::sync::OwnedSemaphorePermit;
use tracing::Instrument;

use super::active_source::ActiveSource;
use super::attempt::Attempt;
use super::context::Context;
use super::handlers::{HandlerFuture, Handlers};
use super::hooks::{Hook, Next};
use super::meters::Meter;
use super::pauses::FreshPauses;
use super::signal::CancelReason;
use crate::runtime::delivery::attempts::{FailureKind, HAND_BACK, storable};
use crate::runtime::delivery::entry::{EntryId, Received, UNSUPPORTED_WAIT};
use crate::runtime::delivery::store::Started;
use crate::runtime::failure::Failure;
use crate::runtime::outage::Backoff;

/// The upper limit of a timeout, and of the grace period at shutdown.
pub(super) const LONGEST_WAIT: Duration = Duration::from_secs(365 * 24 * 3600);
/// How much longer than the handler's timeout its hooks may take.
const HOOK_MARGIN: Duration = Duration::from_secs(5);
/// How long the tasks that a handler has spawned may outlast it before its attempt is reported.
pub(super) const TASKS_LIMIT: Duration = Duration::from_secs(5);
/// How long a lease is still renewed after the attempt's timeout, so that the failure can be
/// recorded.
const LEASE_MARGIN: Duration = Duration::from_secs(15);
/// How long a job waits for Postgres to let it start, before it is handed back.
const START_LIMIT: Duration = Duration::from_secs(5);

pub(super) struct Runner<S> {
    pub(super) state: Arc<S>,
    pub(super) handlers: Handlers<S>,
    pub(super) hooks: Vec<Hook<S>>,
    pub(super) timeout: Duration,
    pub(super) pauses: FreshPauses,
}

impl<S: Send + Sync + 'static> Runner<S> {
    /// Starts a job. Its `slot` is free again as soon as the handler and its tasks end, unless
    /// the handler keeps it.
    pub(super) fn start(
        self: &Arc<Self>,
        active: &Arc<ActiveSource>,
        (queue, entry): (usize, EntryId),
        mut job: Received,
        meter: Arc<Meter>,
        slot: Option<OwnedSemaphorePermit>,
        now: Instant,
    ) {
        let timeout = self.apply_policy(&mut job);
        let (payload, attempt) = Attempt::new(active.store.clone(), meter, entry, job);
        let (attempt, (handler, registration)) = (Arc::new(attempt), AbortHandle::new_pair());
        let span = attempt.span();
        let key = active.leases.hold(queue, attempt.clone(), handler, now, timeout + LEASE_MARGIN);
        let (runner, active) = (self.clone(), active.clone());
        tokio::spawn(async move {
            // The handler is both run and dropped inside this block, so that a panic in its
            // destructor is caught too.
            let run = async {
                let run = runner.run(&attempt, payload, timeout);
                Abortable::new(run, registration).await.unwrap_or(Err(HAND_BACK))
            };
            let started = Instant::now();
            let result = AssertUnwindSafe(run.instrument(span)).catch_unwind().await;
            attempt.meter.run.record(started.elapsed());
            let result = result.unwrap_or_else(|panic| Err(panicked(&*panic)));
            let result = result.inspect_err(|failure| runner.pauses.note(&attempt, failure));
            if let Some(tasks) = attempt.tasks.get() {
                tasks.close();
                let _ = Box::pin(tokio::time::timeout(TASKS_LIMIT, tasks.wait())).await;
            }
            active.leases.finish(key, result);
            if let Some(guards) = attempt.slot_guards.get() {
                guards.close();
                Box::pin(guards.wait()).await;
            }
            drop(slot);
        });
    }

    /// Gives a job what its handler declares, where it has nothing of its own. Returns how long its
    /// attempt may take.
    fn apply_policy(&self, job: &mut Received) -> Duration {
        let handler = self.handlers.get(&job.kind);
        let declared = handler.map(|handler| handler.policy).unwrap_or_default();
        let timeout = job.timeout.or(declared.timeout).unwrap_or(self.timeout).min(LONGEST_WAIT);
        job.timeout = Some(timeout);
        // Postgres goes by the last worker to start, which may have declared more attempts than this one.
        job.is_spent = job.max_attempts.is_none()
            && declared.max_attempts.is_some_and(|most| job.attempt > most);
        job.max_attempts = job.max_attempts.or(declared.max_attempts);
        // A batch has a timer of its own, which starts when it has been gathered and must fire first.
        let gathering =
            handler.and_then(|handler| handler.batch).map(|(_, wait)| wait + HOOK_MARGIN);
        timeout + gathering.unwrap_or_default()
    }

    /// Runs one attempt. The steps that few jobs need are boxed, to keep every job's task small.
    async fn run(
        self: &Arc<Self>,
        attempt: &Arc<Attempt>,
        mut payload: Vec<u8>,
        timeout: Duration,
    ) -> Result<(), FailureKind> {
        if !attempt.job.check_supported() {
            return Err(FailureKind::Snooze(UNSUPPORTED_WAIT));
        }
        if attempt.job.is_spent {
            let why = "not run again, because it has had the attempts that its handler allows";
            return Err(FailureKind::Permanent(why.into()));
        }
        if let Some(wait) = self.pauses.wait_of(attempt) {
            return Err(FailureKind::Snooze(wait));
        }
        if attempt.job.needs_start() {
            let started = Box::pin(ask_to_start(attempt)).await.ok_or(HAND_BACK)?;
            payload = started.private_payload.map_or(payload, String::into_bytes);
        }
        let cx = Context { state: self.state.clone(), attempt: attempt.clone() };
        let result = match self.hooks.is_empty() {
            true => with_timeout(attempt, timeout, self.handlers.start(payload, cx)).await,
            false => {
                with_timeout(attempt, timeout + HOOK_MARGIN, self.hooked(payload, cx, timeout))
                    .await
            }
        };
        result.map_err(|failure| failure.0)?;
        if attempt.is_transactional.load(Ordering::Acquire) {
            return Err(FailureKind::Unconfirmed);
        }
        let output = attempt.output.lock().take();
        match output {
            Some(output) => Box::pin(store_output(attempt, output)).await,
            None => Ok(()),
        }
    }

    /// Wraps the handler in the hooks, which see a panic or a timeout as an ordinary failure.
    fn hooked(
        self: &Arc<Self>,
        payload: Vec<u8>,
        cx: Context<S>,
        timeout: Duration,
    ) -> HandlerFuture {
        let (runner, inner) = (self.clone(), cx.clone());
        let handler = async move {
            let attempt = inner.attempt.clone();
            with_timeout(&attempt, timeout, runner.handlers.start(payload, inner)).await
        };
        (0..self.hooks.len()).rev().fold(catch_panic(handler), |next, index| {
            let (runner, cx) = (self.clone(), cx.clone());
            catch_panic(async move { runner.hooks[index](cx, Next(next)).await })
        })
    }
}

pub(super) fn catch_panic(
    work: impl Future<Output = Result<(), Failure>> + Send + 'static,
) -> HandlerFuture {
    let caught = AssertUnwindSafe(work).catch_unwind();
    caught.map(|result| result.unwrap_or_else(|panic| Err(Failure(panicked(&*panic))))).boxed()
}

async fn with_timeout(
    attempt: &Attempt,
    timeout: Duration,
    work: HandlerFuture,
) -> Result<(), Failure> {
    tokio::time::timeout(timeout, work).await.unwrap_or_else(|_| {
        attempt.cancellation.raise(CancelReason::Timeout);
        Err(timed_out(timeout))
    })
}

pub(super) fn timed_out(timeout: Duration) -> Failure {
    Failure(FailureKind::Retry(format!("timed out after {timeout:?}"), None))
}

/// Asks the store whether the job may start. If not, the caller hands the job back, and
/// Postgres then sees whether it is cancelled, expired or gone.
async fn ask_to_start(attempt: &Attempt) -> Option<Started> {
    let (store, mut backoff) = (&attempt.store, Backoff::new());
    let started = Instant::now();
    while started.elapsed() < START_LIMIT {
        if let Some(answer) =
            store.outage().ok_or_back_off(&mut backoff, store.start(attempt.id()).await).await
        {
            return answer;
        }
    }
    None
}

/// Stores a job's output before the acknowledgement, so that no job completes without its
/// output.
async fn store_output(attempt: &Attempt, output: String) -> Result<(), FailureKind> {
    let (store, mut backoff) = (&attempt.store, Backoff::new());
    loop {
        let stored = store.report(attempt.id(), None, Some(&output)).await;
        if let Some(is_stored) = store.outage().ok_or_back_off(&mut backoff, stored).await {
            return if is_stored { Ok(()) } else { Err(HAND_BACK) };
        }
    }
}

fn panicked(panic: &(dyn Any + Send)) -> FailureKind {
    let owned = || panic.downcast_ref::<String>().map(String::as_str);
    let text = panic.downcast_ref::<&str>().copied().or_else(owned);
    let text = text.unwrap_or("with a value that is not text");
    FailureKind::Retry(storable(&format!("panicked: {text}")), None)
}
