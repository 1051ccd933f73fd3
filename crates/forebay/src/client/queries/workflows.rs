//! Finding workflows, and summing up a large one so that it can be drawn.

use serde::{Deserialize, Serialize};
use sqlx::PgConnection;
use sqlx::postgres::PgArguments;

use super::filter::{check_limit, checked};
use super::{Paging, SEARCH_TIMEOUT, bind, rows, snapshot};
use crate::client::Client;
use crate::client::admin::JobState;
use crate::client::driver::Connection;
use crate::client::workflow::status::read_status;
use crate::client::workflow::{WorkflowState, WorkflowStatus};
use crate::error::Result;
use crate::job::Callback;

/// A kind with more members than this is folded into one step.
const MOST_UNFOLDED: i64 = 8;
const MOST_STEPS: i64 = 200;

/// Which workflows to find. Start from the default, which is all of them, and set fields.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct WorkflowFilter {
    /// Only workflows in this state.
    pub state: Option<WorkflowState>,
    /// Only workflows whose name contains this text, in upper or lower case.
    pub name: Option<String>,
}

/// One page of workflows.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct WorkflowPage {
    /// The workflows, newest first.
    pub workflows: Vec<WorkflowStatus>,
    /// The [`after`](Paging::after) of the next page, if there is one.
    pub next: Option<i64>,
}

/// A workflow's jobs and their dependencies, with large batches folded by kind.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct WorkflowGraph {
    /// Its state and counts.
    #[serde(flatten)]
    pub status: WorkflowStatus,
    /// Its first 200 steps, in the order of their ids.
    pub steps: Vec<WorkflowStep>,
    /// How many steps are left out.
    pub more_steps: u64,
    /// The job that most needs attention, if any does and the workflow is not cancelled.
    pub holdup: Option<WorkflowHoldup>,
}

/// One job of a workflow or, if a kind has more than eight members, all of those.
#[derive(Debug, Deserialize, Serialize)]
#[non_exhaustive]
pub struct WorkflowStep {
    /// The id of its first job.
    pub id: i64,
    /// The kind of its jobs.
    pub kind: String,
    /// When it runs, if it is a callback.
    pub callback: Option<Callback>,
    /// The ids of the earlier steps that its jobs depend on.
    pub after: Vec<i64>,
    /// How many jobs it has.
    pub jobs: u64,
    /// How many have completed.
    pub completed: u64,
    /// How many are dead.
    pub dead: u64,
    /// How many were cancelled, or were callbacks that did not apply.
    pub cancelled: u64,
    /// How many wait for other jobs.
    pub blocked: u64,
    /// The id of the job that most needs attention: a dead one, or else one that can run.
    pub job: i64,
    /// The state of that job.
    pub state: JobState,
}

/// A dead job, or else the oldest member that can run, or else a cancelled one.
#[derive(Debug, Deserialize, Serialize)]
#[non_exhaustive]
pub struct WorkflowHoldup {
    /// The id of its step.
    pub step: i64,
    /// The job's id.
    pub job: i64,
    /// The job's kind.
    pub kind: String,
    /// The job's state.
    pub state: JobState,
    /// Its last error if it is dead, or why it waits.
    pub reason: Option<String>,
}

#[derive(Deserialize)]
struct Steps {
    steps: Vec<WorkflowStep>,
    more_steps: u64,
    holdup: Option<WorkflowHoldup>,
}

impl Client {
    /// Finds workflows, newest first. The connection must not be in a transaction.
    pub async fn search_workflows(
        &self,
        connection: &mut PgConnection,
        filter: &WorkflowFilter,
        Paging { after, limit, timeout }: Paging,
    ) -> Result<WorkflowPage> {
        let mut arguments = PgArguments::default();
        bind(&mut arguments, filter.state.map(|state| state.to_string()))?;
        bind(&mut arguments, checked("name", &filter.name)?)?;
        bind(&mut arguments, after)?;
        // One more is read, to learn whether there is a next page.
        bind(&mut arguments, i64::from(check_limit(limit)?) + 1)?;
        let mut tx = snapshot(connection, timeout).await?;
        let mut workflows: Vec<WorkflowStatus> =
            rows(self, &mut tx, include_str!("sql/workflows.sql"), arguments).await?;
        tx.commit().await?;
        let has_more = workflows.len() > limit as usize;
        workflows.truncate(limit as usize);
        Ok(WorkflowPage { next: workflows.last().filter(|_| has_more).map(|it| it.id), workflows })
    }

    /// Reads what `forebay workflow show` shows. It reads every member, and gives up after 20 s. The
    /// connection must not be in a transaction.
    pub async fn workflow_graph(
        &self,
        connection: &mut PgConnection,
        id: i64,
    ) -> Result<Option<WorkflowGraph>> {
        let mut tx = snapshot(connection, SEARCH_TIMEOUT * 2).await?;
        let Some(status) = read_status(&self.schema, Connection::Sqlx(&mut tx), id).await? else {
            return Ok(None);
        };
        // The statistics may date from when the tables were empty, and a nested loop over two lists of
        // members would then take hours.
        sqlx::raw_sql("SET LOCAL enable_nestloop = off").execute(&mut *tx).await?;
        let mut arguments = PgArguments::default();
        [id, MOST_UNFOLDED, MOST_STEPS].into_iter().try_for_each(|n| bind(&mut arguments, n))?;
        let found = rows(self, &mut tx, include_str!("sql/workflow_graph.sql"), arguments).await?;
        tx.commit().await?;
        let Steps { steps, more_steps, holdup } =
            found.into_iter().next().ok_or(sqlx::Error::RowNotFound)?;
        let holdup = holdup.filter(|_| status.state != WorkflowState::Cancelled);
        Ok(Some(WorkflowGraph { status, steps, more_steps, holdup }))
    }
}
