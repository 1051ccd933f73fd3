//! Workflows: creating them, following them, and changing their course.

mod builder;
pub(crate) mod status;

use std::time::Duration;

use sqlx::PgPool;

use crate::client::Client;
use crate::client::enqueue::{Outbox, RowBatch, Target};
use crate::client::queries::JobPage;
use crate::error::{Error, Result};
use builder::too_large;
pub use builder::{CreatedWorkflow, Member, NewWorkflow};
pub use status::{WorkflowJob, WorkflowState, WorkflowStatus};

/// A workflow is created by one statement, so that it is whole even outside a transaction.
const MOST_BYTES: usize = 256 << 20;
/// [`Client::wait_for_workflow`] asks at an interval that grows from the first of these to the second.
const POLL: (Duration, Duration) = (Duration::from_millis(5), Duration::from_millis(500));

impl Client {
    /// Creates a workflow and its jobs in your transaction: up to 2,000,000 jobs and 256 MiB.
    pub async fn create_workflow(
        &self,
        tx: &mut impl Outbox,
        mut workflow: NewWorkflow,
    ) -> Result<CreatedWorkflow> {
        let jobs = workflow.take_jobs()?;
        let (id, jobs) = match tx.target() {
            Target::Postgres(mut db) => {
                let batch = RowBatch::whole(jobs, MOST_BYTES)?.ok_or_else(too_large)?;
                let keep_for = workflow.keep_for.map(|span| span.as_secs_f64());
                let settings = (&*workflow.name, workflow.is_open, keep_for);
                batch.create_workflow(&self.schema, &mut db, settings).await?
            }
            #[cfg(feature = "runtime")]
            Target::Memory(memory) => {
                memory.workflows().create(&workflow.name, workflow.is_open, jobs)?
            }
        };
        Ok(workflow.created(id, jobs))
    }

    /// A workflow's state and counts, or `None` if there is no such workflow.
    pub async fn workflow(&self, tx: &mut impl Outbox, id: i64) -> Result<Option<WorkflowStatus>> {
        match tx.target() {
            Target::Postgres(db) => status::read_status(&self.schema, db, id).await,
            #[cfg(feature = "runtime")]
            Target::Memory(memory) => Ok(memory.workflows().status(id)),
        }
    }

    /// Up to 1,000 of a workflow's members, with their outputs, in the order of their ids. `after`
    /// is the [`next`](JobPage::next) of the page before.
    pub async fn workflow_jobs(
        &self,
        tx: &mut impl Outbox,
        id: i64,
        after: Option<i64>,
    ) -> Result<JobPage<WorkflowJob>> {
        self.workflow(tx, id).await?.ok_or_else(|| Error::no_workflow(id))?;
        match tx.target() {
            Target::Postgres(db) => status::read_members(&self.schema, db, id, None, after).await,
            #[cfg(feature = "runtime")]
            Target::Memory(memory) => memory.workflows().jobs(id, after),
        }
    }

    /// Waits until a workflow has completed, failed or been cancelled. Commit it first.
    ///
    /// It polls, at least twice a second, and holds no connection in between. It has no time limit
    /// of its own, and is safe to drop.
    pub async fn wait_for_workflow(&self, pool: &PgPool, id: i64) -> Result<WorkflowStatus> {
        let mut pause = POLL.0;
        loop {
            let status = self.workflow(&mut pool.acquire().await?, id).await?;
            match status.ok_or_else(|| Error::no_workflow(id))? {
                WorkflowStatus { state: WorkflowState::Running, .. } => {}
                ended => return Ok(ended),
            }
            tokio::time::sleep(pause).await;
            pause = (pause * 5 / 4).min(POLL.1);
        }
    }

    /// Lets an open workflow end once its members have. Returns whether it was open.
    pub async fn close_workflow(&self, tx: &mut impl Outbox, id: i64) -> Result<bool> {
        match tx.target() {
            Target::Postgres(mut db) => {
                let close = "SELECT forebay.close_workflow($1)::text AS answer";
                db.query(&self.schema, close).bind(id).answer().await
            }
            #[cfg(feature = "runtime")]
            Target::Memory(memory) => memory.workflows().close(id),
        }
    }

    /// Cancels every member that has not ended, as [`cancel`](Self::cancel) does, and keeps the dead
    /// ones. Returns false if the workflow had already completed or been cancelled.
    pub async fn cancel_workflow(&self, tx: &mut impl Outbox, id: i64) -> Result<bool> {
        match tx.target() {
            Target::Postgres(mut db) => {
                let cancel = "SELECT forebay.cancel_workflow($1)::text AS answer";
                db.query(&self.schema, cancel).bind(id).answer().await
            }
            #[cfg(feature = "runtime")]
            Target::Memory(memory) => memory.workflows().cancel(id),
        }
    }

    /// Retries a workflow's dead members and callbacks, as [`retry_dead`](Self::retry_dead) does.
    /// Returns how many it staged.
    pub async fn retry_workflow(&self, tx: &mut impl Outbox, id: i64) -> Result<u64> {
        match tx.target() {
            Target::Postgres(mut db) => {
                let retry = "SELECT forebay.retry_workflow($1)::text AS answer";
                db.query(&self.schema, retry).bind(id).answer().await
            }
            #[cfg(feature = "runtime")]
            Target::Memory(memory) => memory.workflows().retry(id),
        }
    }
}
