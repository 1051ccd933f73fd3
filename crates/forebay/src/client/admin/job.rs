//! One job, as it is now: its state, why it waits, and what a tracked one has reported.

use std::fmt;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use sqlx::postgres::PgRow;
use sqlx::types::Json;
use sqlx::{PgConnection, PgPool, Row};

use super::history::{AttemptError, history};
use crate::client::Client;
use crate::error::{Error, Result};
use crate::job::decode_payload;

/// [`Client::wait_for`] asks at an interval that grows from the first of these to the second.
const POLL: (Duration, Duration) = (Duration::from_millis(5), Duration::from_millis(500));

/// Where a job is. It prints as the `state` of the SQL view `jobs`.
#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum JobState {
    /// Ready, and waiting in Postgres.
    Staged,
    /// Waiting for its time, or for a retry.
    Scheduled,
    /// Sent: waiting for a worker, running, or ended a moment ago.
    InFlight,
    /// Failed for good.
    Dead,
    /// Only a job that is tracked, in a workflow or in its queue's history is seen in this state.
    Completed,
    /// Only a job that is tracked, in a workflow or in its queue's history is seen in this state.
    Cancelled,
    /// Waiting for its dependencies or, if it is a callback, for its workflow.
    Blocked,
}

const STATES: [(JobState, &str); 7] = [
    (JobState::Staged, "staged"),
    (JobState::Scheduled, "scheduled"),
    (JobState::InFlight, "in_flight"),
    (JobState::Dead, "dead"),
    (JobState::Completed, "completed"),
    (JobState::Cancelled, "cancelled"),
    (JobState::Blocked, "blocked"),
];

impl JobState {
    /// Whether the job will not run again, unless someone retries it.
    pub fn has_ended(self) -> bool {
        matches!(self, Self::Dead | Self::Completed | Self::Cancelled)
    }
}

impl fmt::Display for JobState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(STATES[*self as usize].1)
    }
}

/// A job at one moment.
#[derive(Clone)]
pub struct JobStatus {
    id: i64,
    queue: String,
    kind: String,
    state: JobState,
    attempt: u32,
    max_attempts: u32,
    priority: i32,
    tenant: Option<String>,
    order_key: Option<String>,
    errors: Vec<AttemptError>,
    is_tracked: bool,
    progress: Option<Box<RawValue>>,
    output: Option<Box<RawValue>>,
}

impl JobStatus {
    fn from_row(row: &PgRow) -> Result<Self> {
        let json = |name| row.try_get::<Option<Json<_>>, _>(name).map(|json| Some(json?.0));
        let state: &str = row.try_get("state")?;
        let known = STATES.iter().find(|(_, name)| *name == state);
        Ok(Self {
            id: row.try_get("id")?,
            queue: row.try_get("queue")?,
            kind: row.try_get("kind")?,
            // Any state that a later version adds is another way of waiting, so it counts as staged.
            state: known.map_or(JobState::Staged, |(state, _)| *state),
            attempt: row.try_get::<i32, _>("attempt")?.unsigned_abs(),
            max_attempts: row.try_get::<i32, _>("max_attempts")?.unsigned_abs(),
            priority: row.try_get("priority")?,
            tenant: row.try_get("tenant")?,
            order_key: row.try_get("order_key")?,
            errors: history(row)?,
            is_tracked: row.try_get("is_tracked")?,
            progress: json("progress")?,
            output: json("output")?,
        })
    }

    /// The job's id.
    pub fn id(&self) -> i64 {
        self.id
    }

    /// The job's queue.
    pub fn queue(&self) -> &str {
        &self.queue
    }

    /// The job's kind.
    pub fn kind(&self) -> &str {
        &self.kind
    }

    /// Where it is.
    pub fn state(&self) -> JobState {
        self.state
    }

    /// The number of its latest attempt, or 0 before the first.
    pub fn attempt(&self) -> u32 {
        self.attempt
    }

    /// How many attempts it gets.
    pub fn max_attempts(&self) -> u32 {
        self.max_attempts
    }

    /// Its priority.
    pub fn priority(&self) -> i32 {
        self.priority
    }

    /// Its tenant.
    pub fn tenant(&self) -> Option<&str> {
        self.tenant.as_deref()
    }

    /// Its order key.
    pub fn order_key(&self) -> Option<&str> {
        self.order_key.as_deref()
    }

    /// Its latest 100 errors, oldest first.
    pub fn errors(&self) -> &[AttemptError] {
        &self.errors
    }

    /// Whether it has a record that outlives it.
    pub fn is_tracked(&self) -> bool {
        self.is_tracked
    }

    /// What a tracked job's handler last reported.
    pub fn progress<T: DeserializeOwned>(&self) -> Result<Option<T>> {
        self.progress.as_ref().map(|json| decode("progress", json.get().as_bytes())).transpose()
    }

    /// The output of a tracked job that has completed.
    pub fn output<T: DeserializeOwned>(&self) -> Result<Option<T>> {
        self.output.as_ref().map(|json| decode("output", json.get().as_bytes())).transpose()
    }
}

pub(crate) fn decode<T: DeserializeOwned>(name: &str, json: &[u8]) -> Result<T> {
    // serde's own message would quote the value.
    decode_payload(json).map_err(|error| {
        let (wanted, at) = (std::any::type_name::<T>(), error.column());
        Error::invalid(format!("the job's {name} is not a {wanted}, at byte {at}"))
    })
}

// This is written by hand to keep the output out of logs.
impl fmt::Debug for JobStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("JobStatus")
            .field("id", &self.id)
            .field("kind", &self.kind)
            .field("state", &self.state)
            .finish_non_exhaustive()
    }
}

impl Client {
    /// Finds a job. One that has completed or been cancelled is found only if it is tracked or in
    /// its queue's history.
    pub async fn job(&self, connection: &mut PgConnection, id: i64) -> Result<Option<JobStatus>> {
        let find = sqlx::query(self.schema.sql(include_str!("find_job.sql"))).bind(id);
        find.fetch_optional(connection).await?.as_ref().map(JobStatus::from_row).transpose()
    }

    /// Why a waiting job has not been sent to a worker. It starts with a word and a colon: `time`,
    /// `dependency`, `workflow`, `pause`, `order`, `limit`, `window`, `leader`, `delivery`, `option`,
    /// `suspect` or `turn`.
    pub async fn why_waiting(
        &self,
        connection: &mut PgConnection,
        id: i64,
    ) -> Result<Option<String>> {
        let why = sqlx::query_scalar(self.schema.sql("SELECT forebay.why_waiting($1)"));
        Ok(why.bind(id).fetch_one(connection).await?)
    }

    /// Waits until a tracked job has completed, died or been cancelled. Commit it first.
    ///
    /// It polls, at least twice a second, and holds no connection in between. It has no time limit
    /// of its own, and is safe to drop.
    pub async fn wait_for(&self, pool: &PgPool, id: i64) -> Result<JobStatus> {
        let no_record = || {
            Error::invalid(format!(
                "job {id} has no record: it is not tracked, not committed, or past its retention"
            ))
        };
        let ask = "SELECT state IN ('completed', 'cancelled', 'dead') FROM forebay.tracked_jobs WHERE id = $1";
        let mut pause = POLL.0;
        loop {
            let has_ended = sqlx::query_scalar(self.schema.sql(ask)).bind(id).fetch_optional(pool);
            if has_ended.await?.ok_or_else(no_record)? {
                let job = self.job(&mut *pool.acquire().await?, id).await?.ok_or_else(no_record)?;
                // A dead job may just have been retried.
                if job.state.has_ended() {
                    return Ok(job);
                }
            }
            tokio::time::sleep(pause).await;
            pause = (pause * 5 / 4).min(POLL.1);
        }
    }
}
