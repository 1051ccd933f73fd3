//! Dead jobs, grouped by their kind and by their last error without its numbers and ids.

use serde::{Deserialize, Serialize};
use sqlx::PgConnection;

use super::{DeadFilter, Precision, bind, error_line, rows, snapshot};
use crate::client::Client;
use crate::error::Result;

/// In a large table this many of the latest deaths are still counted one by one, so that a new
/// fault shows however rare it is.
const LATEST: i64 = 20_000;
const MOST_GROUPS: i64 = 200;

/// Dead jobs, counted by their kind and last error.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[non_exhaustive]
pub struct DeadSummary {
    /// How many jobs there are in all groups, listed or not.
    pub jobs: u64,
    /// Whether the counts are estimates. A small group of old deaths may then be missing.
    pub approximate: bool,
    /// The largest 200 groups, largest first.
    pub groups: Vec<DeadGroup>,
    /// How many groups are not listed.
    pub more_groups: u64,
    /// When they were counted, for [`DeadCursor::as_of`](crate::DeadCursor::as_of). It is not serialized.
    #[serde(skip_serializing)]
    pub as_of: f64,
}

/// Dead jobs of one kind whose last errors differ only in numbers and ids. HTTP statuses and exit
/// codes do tell groups apart.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[non_exhaustive]
pub struct DeadGroup {
    /// The group's name in a [`DeadFilter`].
    pub group: String,
    /// The jobs' kind.
    pub kind: String,
    /// The jobs' error, with `#` for each number or id.
    pub error: String,
    /// The line of that error which says what went wrong. If another listed group of this kind has
    /// the same, a line in which they differ follows it.
    #[serde(skip_deserializing)]
    pub line: String,
    /// How many jobs the group has.
    pub jobs: u64,
    /// The first ten of the jobs' queues, by name.
    pub queues: Vec<String>,
    /// When the first job died, in RFC 3339.
    pub first_died_at: Option<String>,
    /// When the last job died, in RFC 3339.
    pub last_died_at: Option<String>,
    /// The id of one of the jobs.
    pub example_id: i64,
    /// That job's own error.
    pub example_error: String,
}

impl Client {
    /// Groups dead jobs by kind and error. The connection must not be in a transaction.
    pub async fn dead_summary(
        &self,
        connection: &mut PgConnection,
        filter: &DeadFilter,
        precision: Precision,
    ) -> Result<DeadSummary> {
        let (query, mut arguments) = filter.apply(include_str!("sql/summary.sql"), None)?;
        let mut tx = snapshot(connection, precision.timeout()).await?;
        let percent = precision.percent(self, &mut tx, "dead_jobs").await?;
        let is_sampled = percent < 100.0;
        if is_sampled {
            // Before the table is analysed, Postgres may sort all of it to find the latest deaths.
            sqlx::raw_sql("SET LOCAL enable_seqscan = off").execute(&mut *tx).await?;
        }
        bind(&mut arguments, percent)?;
        bind(&mut arguments, if is_sampled { LATEST } else { 0 })?;
        bind(&mut arguments, MOST_GROUPS)?;
        let summary = rows(self, &mut tx, &query, arguments).await?.pop();
        tx.commit().await?;
        let mut summary: DeadSummary = summary.ok_or(sqlx::Error::RowNotFound)?;
        error_line::tell_apart(&mut summary.groups);
        Ok(summary)
    }
}
