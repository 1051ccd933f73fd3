//! All that is known of one job.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use sqlx::PgConnection;
use sqlx::postgres::PgArguments;

use super::WorkerStatus;
use crate::client::queries::{SEARCH_TIMEOUT, bind, rows, snapshot};
use crate::error::Result;
use crate::runtime::delivery::transit_probe::Probe;
use crate::runtime::delivery::unread;

/// All that is known of one job. It serializes as `forebay job ID --json` prints it, and its times
/// are in RFC 3339.
#[derive(Deserialize, Serialize)]
#[non_exhaustive]
pub struct JobDetail {
    /// The job's id.
    pub id: i64,
    /// One of [`JobFilter::STATES`](crate::JobFilter::STATES).
    pub state: String,
    /// Why a waiting job has not been sent to a worker.
    pub waiting: Option<String>,
    /// The worker that holds a job in flight, or `None` while the job waits for one.
    #[serde(skip_deserializing)]
    pub holder: Option<WorkerStatus>,
    /// Why the holder is not known.
    #[serde(skip_deserializing)]
    pub holder_error: Option<String>,
    /// Whether no worker has read it yet, if it is in flight and its delivery can tell. That attempt
    /// is then left out of [`attempt`](Self::attempt).
    #[serde(skip_deserializing)]
    pub unread: Option<bool>,
    /// Whether it is in flight, and someone has cancelled it.
    pub cancel_requested: bool,
    /// The queue that it has been moved to, while it is still in flight in its own.
    pub moving_to: Option<String>,
    /// Whether it completed by being handed off to a list, after which nothing is known of it.
    pub handed_off: bool,
    /// The job's queue.
    pub queue: String,
    /// The name of that queue's [`Delivery`](crate::Delivery).
    pub delivery: String,
    /// The job's kind.
    pub kind: String,
    /// The number of its latest attempt, or 0 before the first.
    pub attempt: i32,
    /// How many attempts it gets.
    pub max_attempts: i32,
    /// Its priority.
    pub priority: i32,
    /// Its tenant.
    pub tenant: Option<String>,
    /// Its order key.
    pub order_key: Option<String>,
    /// Its unique key.
    pub unique_key: Option<String>,
    /// The id of the workflow that it is a member or a callback of.
    pub workflow: Option<i64>,
    /// When it was enqueued.
    pub enqueued_at: Option<String>,
    /// When it is or was due.
    pub run_at: Option<String>,
    /// Its deadline.
    pub expires_at: Option<String>,
    /// When it started, which is known only if it is tracked.
    pub started_at: Option<String>,
    /// When it completed, died or was cancelled.
    pub ended_at: Option<String>,
    /// When it died. If it is cancelled too, it was deleted or expired while it was dead.
    pub died_at: Option<String>,
    /// Exactly when it died, for [`DeadCursor::as_of`](crate::DeadCursor::as_of). It is not serialized.
    #[serde(skip_serializing)]
    pub as_of: Option<f64>,
    /// Its payload. It is `None` for JSON's `null`, and once a private job has completed or been
    /// cancelled.
    pub payload: Option<Box<RawValue>>,
    /// Whether its payload is private.
    pub private: bool,
    /// Its headers.
    pub headers: Option<Box<RawValue>>,
    /// Whether it has a record that outlives it.
    pub tracked: bool,
    /// What a tracked job's handler last reported.
    pub progress: Option<Box<RawValue>>,
    /// The output of a tracked job that has completed.
    pub output: Option<Box<RawValue>>,
    /// Its latest 100 errors, oldest first.
    pub errors: Vec<FailedAttempt>,
}

/// One of the errors in a [`JobDetail`].
#[derive(Clone, Debug, Deserialize, Serialize)]
#[non_exhaustive]
pub struct FailedAttempt {
    /// Which attempt it was, from 1.
    pub attempt: i32,
    /// When it failed, in RFC 3339.
    pub at: String,
    /// Up to 2,000 characters of the error.
    pub error: String,
}

pub(super) async fn read(
    probe: &Probe,
    db: &mut PgConnection,
    id: i64,
) -> Result<Option<JobDetail>> {
    let mut arguments = PgArguments::default();
    bind(&mut arguments, id)?;
    let mut tx = snapshot(db, SEARCH_TIMEOUT).await?;
    let found = rows(probe.client(), &mut tx, include_str!("sql/job.sql"), arguments).await?.pop();
    tx.commit().await?;
    let Some(mut job): Option<JobDetail> = found else { return Ok(None) };
    if job.state == "in_flight" {
        match probe.holder(db, id).await {
            Ok(holder) => job.holder = holder,
            Err(error) => job.holder_error = Some(error.to_string()),
        }
        if job.holder.is_some() {
            job.unread = Some(false);
        } else if job.holder_error.is_none() {
            job.unread = unread::find(probe, db, &[(id, job.attempt)]).await?.remove(&id);
            job.attempt -= i32::from(job.unread == Some(true));
        }
    }
    Ok(Some(job))
}
