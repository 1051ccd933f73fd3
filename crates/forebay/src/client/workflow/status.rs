//! A workflow and its jobs at one moment, and how they are read from Postgres.

use std::fmt;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::client::admin::JobState;
use crate::client::admin::job::decode;
use crate::client::driver::Connection;
use crate::client::queries::JobPage;
use crate::error::Result;
use crate::job::Callback;
use crate::postgres::schema::Schema;

/// The most jobs on a page, which ends early once it has this many bytes.
pub(crate) const PAGE: (usize, usize) = (1000, 64 << 20);

/// How far a workflow has come. It prints as the `state` of the SQL view `workflows`.
#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum WorkflowState {
    /// It is open, or some member can still run.
    Running,
    /// Every member has completed.
    Completed,
    /// Nothing more can run, and a member is dead or cancelled. Retrying a dead one reopens it.
    Failed,
    /// It was cancelled, and its members have stopped.
    Cancelled,
}

impl fmt::Display for WorkflowState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// A workflow at one moment. Its counts are of members, not callbacks, and its times are in RFC 3339.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[non_exhaustive]
pub struct WorkflowStatus {
    /// The workflow's id.
    pub id: i64,
    /// The name that it was created with.
    pub name: String,
    /// How far it has come.
    pub state: WorkflowState,
    /// All of its members so far.
    pub total: u64,
    /// The members that have completed.
    pub completed: u64,
    /// The members that are dead.
    pub dead: u64,
    /// The members that were cancelled or deleted.
    pub cancelled: u64,
    /// Whether it waits for [`close_workflow`](crate::Client::close_workflow).
    pub open: bool,
    /// Whether it has been cancelled, and waits for its running members to stop.
    pub cancelling: bool,
    /// When it was created.
    pub created_at: String,
    /// When it ended.
    pub ended_at: Option<String>,
}

/// A member or a callback of a workflow.
#[derive(Clone, Deserialize, Serialize)]
#[non_exhaustive]
pub struct WorkflowJob {
    /// The job's id.
    pub id: i64,
    /// The job's kind.
    pub kind: String,
    /// Where it is.
    pub state: JobState,
    /// The ids of its dependencies, ascending.
    pub depends_on: Vec<i64>,
    /// When it runs, if it is a callback.
    pub callback: Option<Callback>,
    pub(crate) output: Option<Box<RawValue>>,
}

impl WorkflowJob {
    /// What its handler gave to [`Context::set_output`](crate::Context::set_output), once it has
    /// completed.
    pub fn output<T: DeserializeOwned>(&self) -> Result<Option<T>> {
        self.output.as_ref().map(|json| decode("output", json.get().as_bytes())).transpose()
    }

    /// About how much memory it takes.
    #[cfg(feature = "runtime")]
    pub(crate) fn bytes(&self) -> usize {
        let output = self.output.as_ref().map_or(0, |json| json.get().len());
        size_of::<Self>() + self.kind.len() + self.depends_on.len() * 8 + output
    }
}

// This is written by hand to keep the output out of logs.
impl fmt::Debug for WorkflowJob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WorkflowJob")
            .field("id", &self.id)
            .field("kind", &self.kind)
            .field("state", &self.state)
            .finish_non_exhaustive()
    }
}

pub(crate) async fn read_status(
    schema: &Schema,
    mut db: Connection<'_>,
    id: i64,
) -> Result<Option<WorkflowStatus>> {
    db.query(schema, include_str!("status.sql")).bind(id).answer().await
}

/// Reads the members after an id: all of a workflow's, or only those among the ascending `wanted`.
pub(crate) async fn read_members(
    schema: &Schema,
    mut db: Connection<'_>,
    workflow: i64,
    wanted: Option<&[i64]>,
    after: Option<i64>,
) -> Result<JobPage<WorkflowJob>> {
    let after = after.unwrap_or(0);
    let wanted = wanted.map(|ids| &ids[ids.partition_point(|&id| id <= after)..]);
    let wanted = wanted.map(|ids| &ids[..ids.len().min(PAGE.0 + 1)]);
    let read =
        db.query(schema, include_str!("members.sql")).bind(workflow).bind(wanted).bind(after);
    let (jobs, next) = read.bind(PAGE.0 as i64).bind(PAGE.1 as i64).answer().await?;
    Ok(JobPage { jobs, next })
}
