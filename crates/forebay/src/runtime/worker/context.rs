//! What a handler knows about its attempt, and can do with it.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use serde::Serialize;
use tokio::task::JoinHandle;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;
use tracing::Instrument;

use super::attempt::Attempt;
use super::signal::CancelReason;
use crate::client::workflow::{WorkflowJob, WorkflowStatus};
use crate::error::{Error, Result};
use crate::job::limits;

/// How long an attempt may take if nothing else says.
pub(super) const DEFAULT_TIMEOUT: Duration = Duration::from_secs(300);

/// A handler's access to the worker's shared state, and to everything about the job except its
/// payload. It is cheap to clone.
///
/// ```
/// # struct Charge;
/// async fn charge(_: Charge, cx: forebay::Context<sqlx::PgPool>) -> Result<(), forebay::Failure> {
///     let mut tx = cx.state().begin().await?;
///     sqlx::query("INSERT INTO charges (job) VALUES ($1)").bind(cx.id()).execute(&mut *tx).await?;
///     cx.complete_in(&mut tx).await?; // The insert happens exactly once.
///     Ok(tx.commit().await?)
/// }
/// ```
pub struct Context<S> {
    pub(super) state: Arc<S>,
    pub(super) attempt: Arc<Attempt>,
}

/// Holds one of a worker's slots. See [`Context::keep_slot`].
#[derive(Debug)]
#[must_use = "the slot is free as soon as this is dropped"]
pub struct SlotGuard {
    _token: TaskTrackerToken,
}

impl<S> Clone for Context<S> {
    fn clone(&self) -> Self {
        Self { state: self.state.clone(), attempt: self.attempt.clone() }
    }
}

// This is written by hand to keep headers and the application's state out of logs.
impl<S> std::fmt::Debug for Context<S> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Context")
            .field("id", &self.id())
            .field("kind", &self.kind())
            .field("attempt", &self.attempt())
            .finish_non_exhaustive()
    }
}

impl<S> Context<S> {
    /// Returns the state that was given to [`Worker::builder`](crate::Worker::builder).
    pub fn state(&self) -> &S {
        &self.state
    }

    /// Returns the job's id. It is the same in every attempt, so it makes a good idempotency key.
    pub fn id(&self) -> i64 {
        self.attempt.job.id
    }

    /// Returns the queue that the job came from.
    pub fn queue(&self) -> &str {
        &self.attempt.meter.queue
    }

    /// Returns the job's kind.
    pub fn kind(&self) -> &str {
        &self.attempt.job.kind
    }

    /// Returns the number of this attempt. The first attempt is 1.
    pub fn attempt(&self) -> u32 {
        self.attempt.job.attempt
    }

    /// Returns how many times the job may fail before it is dead.
    pub fn max_attempts(&self) -> u32 {
        self.attempt.job.allowed_attempts()
    }

    /// Returns how long this attempt may take.
    pub fn timeout(&self) -> Duration {
        self.attempt.job.timeout.unwrap_or(DEFAULT_TIMEOUT)
    }

    /// Returns whether the job is tracked, so that its progress and output are kept.
    pub fn is_tracked(&self) -> bool {
        self.attempt.job.is_tracked
    }

    /// Returns the job's tenant.
    pub fn tenant(&self) -> Option<&str> {
        self.attempt.job.tenant.as_deref()
    }

    /// Returns the job's order key.
    pub fn order_key(&self) -> Option<&str> {
        self.attempt.job.order_key.as_deref()
    }

    /// Returns the job's priority.
    pub fn priority(&self) -> i32 {
        self.attempt.job.priority
    }

    /// Returns when the job was enqueued, to the millisecond, by the database's clock.
    pub fn enqueued_at(&self) -> SystemTime {
        self.attempt.job.enqueued_at()
    }

    /// Returns the id that names this attempt in SQL functions such as `forebay.complete`.
    pub fn entry_id(&self) -> String {
        self.attempt.entry.text()
    }

    /// Returns the value of one header. If the job was enqueued from SQL with a value that is not a
    /// string, this returns the value's JSON.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.attempt.headers.get(name).map(String::as_str)
    }

    /// Returns all headers, sorted by name.
    pub fn headers(&self) -> impl Iterator<Item = (&str, &str)> {
        self.attempt.headers.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }

    /// Returns whether the handler should stop. See [`cancelled`](Self::cancelled).
    pub fn is_cancelled(&self) -> bool {
        self.attempt.cancellation.is_raised()
    }

    /// Waits until the job is cancelled. If the handler then returns an error, the job ends as
    /// cancelled. If it returns `Ok`, the job counts as completed.
    ///
    /// The wait also ends when the worker drops the handler after a timeout, a lost lease or
    /// shutdown. Tasks and threads that hold a clone of the context can use that to stop too.
    pub async fn cancelled(&self) {
        self.attempt.cancellation.raised().await;
    }

    /// Returns the first reason for which the handler should stop, if there has been one.
    pub fn cancel_reason(&self) -> Option<CancelReason> {
        self.attempt.cancellation.reason()
    }

    /// Keeps the job's slot taken until the guard is dropped, though the attempt ends as usual.
    ///
    /// Give the guard to work that a timeout cannot stop, such as a blocking thread. The worker then
    /// reads no job that would have to wait for that thread. Call it before the handler ends.
    pub fn keep_slot(&self) -> SlotGuard {
        SlotGuard { _token: self.attempt.slot_guards.get_or_init(TaskTracker::new).token() }
    }

    /// Spawns a task that can clean up after the worker has dropped the handler. It learns of that
    /// from [`cancelled`](Self::cancelled).
    ///
    /// Once the handler has ended, the worker waits up to 5 seconds for such tasks. Until then it
    /// keeps the job's slot and reports nothing, so the next attempt cannot start beside them
    /// unless the lease is lost.
    pub fn spawn<T: Send + 'static>(
        &self,
        task: impl Future<Output = T> + Send + 'static,
    ) -> JoinHandle<T> {
        self.attempt.tasks.get_or_init(TaskTracker::new).spawn(task.in_current_span())
    }

    /// Immediately stores up to 16 KiB of JSON as a tracked job's progress. For a job that is not
    /// tracked, it does nothing. Do not call it between [`complete_in`](Self::complete_in) and the
    /// commit.
    pub async fn report_progress(&self, progress: impl Serialize) -> Result<()> {
        let (attempt, progress) =
            (&self.attempt, json("progress", progress, limits::HEADER_BYTES)?);
        if attempt.job.is_tracked
            && !attempt.store.report(attempt.id(), Some(&progress), None).await?
        {
            return Err(Error::lease_lost(self.id()));
        }
        Ok(())
    }

    /// Sets up to 1 MiB of JSON as the job's output, which is stored if this attempt completes. Call
    /// it before [`complete_in`](Self::complete_in). For a job that is neither tracked nor in a
    /// workflow, it does nothing.
    pub fn set_output(&self, output: impl Serialize) -> Result<()> {
        let (output, job) = (json("output", output, limits::PAYLOAD_BYTES)?, &self.attempt.job);
        *self.attempt.output.lock() = (job.is_tracked || job.workflow.is_some()).then_some(output);
        Ok(())
    }

    /// Returns the id of the workflow that the job is a member or a callback of. Give it to
    /// [`NewJob::workflow`](crate::NewJob::workflow) to add members.
    pub fn workflow_id(&self) -> Option<i64> {
        self.attempt.job.workflow
    }

    /// Reads the state and the counts of the job's workflow. It fails if the job has none.
    pub async fn workflow(&self) -> Result<WorkflowStatus> {
        let id = self.required_workflow()?;
        self.attempt.store.workflow(id).await?.ok_or_else(|| Error::no_workflow(id))
    }

    /// Reads the jobs that this one waited for, with their states and outputs, in the order of their
    /// ids. For a callback those are all the members. It fails if they hold over 256 MiB.
    pub async fn dependencies(&self) -> Result<Vec<WorkflowJob>> {
        self.attempt.store.dependencies(self.required_workflow()?, self.id()).await
    }

    fn required_workflow(&self) -> Result<i64> {
        self.workflow_id()
            .ok_or_else(|| Error::invalid(format!("job {} is in no workflow", self.id())))
    }
}

fn json(field: &str, value: impl Serialize, limit: usize) -> Result<String> {
    let json = serde_json::to_string(&value)
        .map_err(|why| Error::invalid(format!("{field} must serialize to JSON: {why}")))?;
    limits::check_json(field, &json, limit)?;
    Ok(json)
}
