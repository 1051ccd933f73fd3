//! Runs each job in a task of its own, within the timeout and with panics contained.

use std::any::Any;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::{AbortHandle, Abortable};
use tokio::sync::OwnedSemaphorePermit;
use tracing::Instrument;

use super::Context;
use super::crew::Shard;
use super::handlers::Handlers;
use crate::attempts::{Ending, storable};
use crate::stream::{Delivery, EntryId};

/// Back to the queue at once, uncharged.
pub(super) const HAND_BACK: Ending = Ending::Snooze(Duration::ZERO);

pub(super) struct Runner<S> {
    pub(super) state: Arc<S>,
    pub(super) handlers: Handlers<S>,
    pub(super) timeout: Duration,
}

impl<S: Send + Sync + 'static> Runner<S> {
    /// Starts a job. Its `slot` is free again as soon as the handler ends.
    pub(super) fn start(
        self: &Arc<Self>,
        shard: &Arc<Shard>,
        (stream, entry): (usize, EntryId),
        job: Delivery,
        slot: Option<OwnedSemaphorePermit>,
        now: Instant,
    ) {
        let (handle, registration) = AbortHandle::new_pair();
        let ticket = shard.leases.hold(stream, entry, Some(job.id), handle, now);
        let queue = shard.streams[stream].queue.clone();
        let span = tracing::info_span!(
            "job",
            id = job.id,
            kind = job.kind,
            queue = &*queue,
            attempt = job.attempt
        );
        let (runner, shard) = (self.clone(), shard.clone());
        // One block, so that a panic while decoding or dropping is caught like any other.
        let attempt = async move {
            let (payload, cx) = Context::new(runner.state.clone(), queue, job);
            let handler = tokio::time::timeout(runner.timeout, runner.handlers.start(payload, cx));
            match Abortable::new(handler, registration).await {
                Ok(Ok(result)) => result.map_err(|failure| failure.0),
                Ok(Err(_)) => {
                    Err(Ending::Retry(format!("timed out after {:?}", runner.timeout), None))
                }
                Err(_) => Err(HAND_BACK),
            }
        };
        tokio::spawn(async move {
            let result = AssertUnwindSafe(attempt.instrument(span)).catch_unwind().await;
            shard.leases.finish(ticket, result.unwrap_or_else(|panic| Err(panicked(&*panic))));
            drop(slot);
        });
    }
}

/// Ends an attempt that no handler will see.
pub(super) fn end_unstarted(shard: &Shard, stream: usize, entry: EntryId, ending: Ending) {
    let ticket = shard.leases.hold(stream, entry, None, AbortHandle::new_pair().0, Instant::now());
    shard.leases.finish(ticket, Err(ending));
}

fn panicked(panic: &(dyn Any + Send)) -> Ending {
    let text = panic
        .downcast_ref::<&str>()
        .copied()
        .or(panic.downcast_ref::<String>().map(String::as_str));
    Ending::Retry(
        storable(&format!("panicked: {}", text.unwrap_or("with a value that is not text"))),
        None,
    )
}
