//! Gathers the jobs of a batch handler, and runs each batch in a task of its own.
//!
//! To the rest of the worker, each job is an ordinary attempt whose handler waits for its batch. So it
//! has its own slot, lease and hooks, and a crash treats it as any other job.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, timeout, timeout_at};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::batch::{Batch, Failures};
use super::context::Context;
use super::handlers::HandlerFuture;
use super::run::{catch_panic, timed_out};
use super::signal::CancelReason;
use crate::runtime::delivery::attempts::HAND_BACK;
use crate::runtime::failure::Failure;

struct Member<J, S> {
    job: J,
    cx: Context<S>,
    outcome: oneshot::Sender<Result<(), Failure>>,
}

/// A batch that can still take jobs.
struct OpenBatch<J, S> {
    members: mpsc::UnboundedSender<Member<J, S>>,
    room: usize,
}

pub(super) struct Gatherer<J, S> {
    handler: Box<dyn Fn(Batch<J, S>) -> HandlerFuture + Send + Sync>,
    size: usize,
    wait: Duration,
    /// Cancelled at shutdown, when no more jobs will come and a batch need not wait for them.
    stopping: CancellationToken,
    open: Mutex<Option<OpenBatch<J, S>>>,
}

impl<J: Send + 'static, S: Send + Sync + 'static> Gatherer<J, S> {
    pub(super) fn new(
        handler: impl Fn(Batch<J, S>) -> HandlerFuture + Send + Sync + 'static,
        (size, wait): (usize, Duration),
        stopping: CancellationToken,
    ) -> Self {
        Self { handler: Box::new(handler), size, wait, stopping, open: Mutex::default() }
    }

    /// Adds a job to the open batch or to a new one, and waits for its outcome.
    pub(super) async fn join(self: Arc<Self>, job: J, cx: Context<S>) -> Result<(), Failure> {
        let (outcome, answer) = oneshot::channel();
        self.add(Member { job, cx, outcome });
        answer.await.unwrap_or(Err(Failure(HAND_BACK)))
    }

    fn add(self: &Arc<Self>, mut member: Member<J, S>) {
        let mut open = self.open.lock();
        loop {
            let OpenBatch { members, room } = open.take().unwrap_or_else(|| self.begin());
            match members.send(member) {
                // Dropping the sender tells the batch's task that it is full.
                Ok(()) => return *open = (room > 1).then(|| OpenBatch { members, room: room - 1 }),
                // That batch's wait has just ended.
                Err(refused) => member = refused.0,
            }
        }
    }

    fn begin(self: &Arc<Self>) -> OpenBatch<J, S> {
        let (this, (members, mut arrivals)) = (self.clone(), mpsc::unbounded_channel());
        let deadline = Instant::now() + self.wait;
        tokio::spawn(async move {
            // Whatever the wait, the job that began this batch is in it.
            let mut members: Vec<Member<J, S>> = Vec::from_iter(arrivals.recv().await);
            let fill = async { while arrivals.recv_many(&mut members, this.size).await > 0 {} };
            this.stopping.run_until_cancelled(timeout_at(deadline, fill)).await;
            arrivals.close();
            while arrivals.recv_many(&mut members, this.size).await > 0 {}
            // A job may have been cancelled or lost its lease while it waited. Dropping it hands it back.
            members.retain(|member| !member.outcome.is_closed() && !member.cx.is_cancelled());
            this.run(members).await;
        });
        OpenBatch { members, room: self.size }
    }

    async fn run(self: Arc<Self>, members: Vec<Member<J, S>>) {
        let Some(limit) = members.iter().map(|member| member.cx.timeout()).min() else { return };
        let span = tracing::info_span!("batch", kind = members[0].cx.kind(), jobs = members.len());
        let (jobs, mut waiting): (Vec<_>, Vec<_>) = members
            .into_iter()
            .map(|Member { job, cx, outcome }| ((job, cx.clone()), (cx.attempt, outcome)))
            .unzip();
        let failures = Failures::default();
        let batch = Batch::new(jobs, failures.clone());
        let handler = catch_panic(async move { (self.handler)(batch).await }.instrument(span));
        let result = tokio::select! {
            result = timeout(limit, handler) => result.unwrap_or_else(|_| {
                waiting.iter().for_each(|(attempt, _)| attempt.cancellation.raise(CancelReason::Timeout));
                Err(timed_out(limit))
            }),
            // The handler is dropped once none of its jobs is this worker's any more.
            _ = join_all(waiting.iter_mut().map(|(_, outcome)| outcome.closed())) => return,
        };
        for (attempt, outcome) in waiting {
            let own = failures.lock().remove(&attempt.entry);
            drop(outcome.send(own.map_or_else(|| result.clone(), Err)));
        }
    }
}
