//! Pages of jobs, in the order of their ids. A page starts at an id, so none costs more than the first.

use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sqlx::PgConnection;
use sqlx::postgres::PgArguments;

use super::error_line::headline;
use super::filter::check_limit;
use super::{DeadFilter, JobFilter, SEARCH_TIMEOUT, bind, explain, rows, snapshot};
use crate::client::Client;
use crate::error::Result;

/// Which page of a search to read. The default is the first 50 jobs, within 10 s.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Paging {
    /// The page starts after this id, which is the [`next`](JobPage::next) of the page before.
    pub after: Option<i64>,
    /// The most jobs on the page, from 1 to 10,000.
    pub limit: u32,
    /// After this long the search fails with [`TimedOut`](crate::ErrorKind::TimedOut). Zero means
    /// no limit.
    pub timeout: Duration,
}

impl Default for Paging {
    fn default() -> Self {
        Self { after: None, limit: 50, timeout: SEARCH_TIMEOUT }
    }
}

/// One page of a search.
#[derive(Serialize)]
#[non_exhaustive]
pub struct JobPage<T> {
    /// The jobs, in the order of their ids.
    pub jobs: Vec<T>,
    /// The [`after`](Paging::after) of the next page, if there is one.
    pub next: Option<i64>,
}

/// A job that a search found. Its times are in RFC 3339.
#[derive(Deserialize, Serialize)]
#[non_exhaustive]
pub struct JobPreview {
    /// The job's id.
    pub id: i64,
    /// One of [`JobFilter::STATES`].
    pub state: String,
    /// The job's queue.
    pub queue: String,
    /// The job's kind.
    pub kind: String,
    /// The job's tenant.
    pub tenant: Option<String>,
    /// The number of its latest attempt, or 0 before the first.
    pub attempt: i32,
    /// How many attempts it gets.
    pub max_attempts: i32,
    /// When it was enqueued.
    pub enqueued_at: Option<String>,
    /// When it is or was due, unless it has ended.
    pub run_at: Option<String>,
    /// When it completed, died or was cancelled.
    pub ended_at: Option<String>,
    /// Whether it is in flight and no worker has read it yet. Only `Inspector::search_jobs` tells,
    /// and it then leaves that attempt out of [`attempt`](Self::attempt).
    #[serde(skip_deserializing)]
    pub unread: Option<bool>,
    /// Whether it is in flight, and someone has cancelled it.
    pub cancel_requested: bool,
    /// The first 200 characters of its JSON, and `…` if there are more. A private job has none once
    /// it has completed or been cancelled.
    pub payload_preview: Option<String>,
    /// Its latest error.
    pub last_error: Option<String>,
    /// The line of that error which says what went wrong.
    #[serde(skip_deserializing)]
    pub error_line: Option<String>,
}

/// A dead job that a search found. Unlike a [`DeadJob`](crate::DeadJob), it is always small.
#[derive(Deserialize, Serialize)]
#[non_exhaustive]
pub struct DeadJobPreview {
    /// The job's id.
    pub id: i64,
    /// The job's queue.
    pub queue: String,
    /// The job's kind.
    pub kind: String,
    /// The job's tenant.
    pub tenant: Option<String>,
    /// The number of its last attempt, or 0 if it could not be delivered.
    pub attempt: i32,
    /// When it died, in RFC 3339.
    pub died_at: Option<String>,
    /// Exactly when it died, for [`DeadCursor::as_of`](crate::DeadCursor::as_of). It is not serialized.
    #[serde(skip_serializing)]
    pub as_of: f64,
    /// The name of its [`DeadGroup`](crate::DeadGroup).
    pub group: String,
    /// The first 200 characters of its JSON, and `…` if there are more.
    pub payload_preview: String,
    /// Its last error.
    pub last_error: Option<String>,
    /// The line of that error which says what went wrong.
    #[serde(skip_deserializing)]
    pub error_line: Option<String>,
}

impl Client {
    /// Finds jobs in any state. One that has completed or been cancelled is found only if it is
    /// tracked or in its queue's history. The connection must not be in a transaction.
    pub async fn search_jobs(
        &self,
        connection: &mut PgConnection,
        filter: &JobFilter,
        paging: Paging,
    ) -> Result<JobPage<JobPreview>> {
        let query = filter.apply(include_str!("sql/jobs.sql"))?;
        let mut page = page(self, connection, query, paging, |job: &JobPreview| job.id).await?;
        for job in &mut page.jobs {
            job.error_line = job.last_error.as_deref().map(|error| headline(error).into());
        }
        Ok(page)
    }

    /// Finds dead jobs. The connection must not be in a transaction.
    pub async fn search_dead_jobs(
        &self,
        connection: &mut PgConnection,
        filter: &DeadFilter,
        paging: Paging,
    ) -> Result<JobPage<DeadJobPreview>> {
        let query = filter.apply(include_str!("sql/dead_jobs.sql"), None)?;
        let mut page = page(self, connection, query, paging, |job: &DeadJobPreview| job.id).await?;
        for job in &mut page.jobs {
            job.error_line = job.last_error.as_deref().map(|error| headline(error).into());
        }
        Ok(page)
    }
}

async fn page<T: DeserializeOwned + Send + Unpin + 'static>(
    client: &Client,
    db: &mut PgConnection,
    (query, mut arguments): (String, PgArguments),
    Paging { after, limit, timeout }: Paging,
    id: fn(&T) -> i64,
) -> Result<JobPage<T>> {
    bind(&mut arguments, after)?;
    // One job more is read, to learn whether there is a next page.
    bind(&mut arguments, i64::from(check_limit(limit)?) + 1)?;
    let mut tx = snapshot(db, timeout).await?;
    // These tables swing between empty and huge, so their statistics must not choose the plan.
    sqlx::raw_sql("SET LOCAL enable_sort = off").execute(&mut *tx).await.map_err(explain)?;
    let mut jobs: Vec<T> = rows(client, &mut tx, &query, arguments).await?;
    tx.commit().await.map_err(explain)?;
    let has_more = jobs.len() > limit as usize;
    jobs.truncate(limit as usize);
    Ok(JobPage { next: jobs.last().filter(|_| has_more).map(id), jobs })
}
