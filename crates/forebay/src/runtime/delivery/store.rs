//! The interface through which a worker or a consumer records what became of its attempts.

use async_trait::async_trait;

use crate::client::driver::Connection;
use crate::client::workflow::{WorkflowJob, WorkflowStatus};
use crate::error::{Error, Result};
use crate::runtime::delivery::attempts::{FailureKind, Outcome};
use crate::runtime::delivery::entry::EntryId;
use crate::runtime::outage::Outage;

/// Identifies an attempt by its job's id and its entry's id.
pub(crate) type AttemptId = (i64, EntryId);

/// An attempt that is to be completed, and its output.
pub(crate) type Completion = (AttemptId, Option<String>);

/// The store's consent that an attempt may run.
pub(crate) struct Started {
    /// The payload of a private job. Any other job's entry has its own.
    pub(crate) private_payload: Option<String>,
}

/// The place where jobs are stored: Postgres for every delivery, or memory in tests.
///
/// The memory store lacks the features that need Postgres, so those methods fail by default.
#[async_trait]
pub(crate) trait AttemptStore: Send + Sync {
    /// Returns the log for failed calls to this store.
    fn outage(&self) -> &Outage;

    /// Returns whether leases expire by Tokio's clock, which a test may pause.
    fn uses_tokio_clock(&self) -> bool {
        false
    }

    /// Returns whether an enqueuer leads. A store that needs none says yes.
    async fn has_leader(&self) -> Result<bool> {
        Ok(true)
    }

    /// Records failed attempts durably, and returns each one's outcome. A repeat changes nothing.
    async fn end(&self, batch: &[(EntryId, &FailureKind)]) -> Result<Vec<Outcome>>;

    /// Marks an attempt as started, or returns `None` if the job must not run.
    async fn start(&self, _attempt: AttemptId) -> Result<Option<Started>> {
        Err(needs_postgres("starting a job"))
    }

    /// Stores a job's progress or output. Returns false if the attempt has already ended.
    async fn report(
        &self,
        attempt: AttemptId,
        progress: Option<&str>,
        output: Option<&str>,
    ) -> Result<bool>;

    async fn workflow(&self, id: i64) -> Result<Option<WorkflowStatus>>;

    /// Returns a member's dependencies, or all the members if the job is a callback.
    async fn dependencies(&self, workflow: i64, job: i64) -> Result<Vec<WorkflowJob>>;

    /// Completes all of these jobs or none, inside the handler's own transaction.
    async fn complete_in(&self, _tx: &mut Connection<'_>, _jobs: &[Completion]) -> Result<()> {
        Err(needs_postgres("complete_in"))
    }
}

fn needs_postgres(feature: &str) -> Error {
    Error::invalid(format!("{feature} needs Postgres, but this job is in memory"))
}
