//! Dead jobs, grouped by their kind and by their last error without its numbers and ids.

use forebay::Client;
use serde::{Deserialize, Serialize};
use sqlx::PgConnection;

use super::{DeadFilter, Precision, Result, bind, rows, snapshot};

/// In a large table this many of the latest deaths are still counted one by one, so that a new
/// fault shows however rare it is.
const LATEST: i64 = 20_000;
const MOST_GROUPS: i64 = 200;

#[derive(Deserialize, Serialize)]
pub(crate) struct Summary {
    /// In all groups, listed or not.
    pub(crate) jobs: u64,
    /// Whether the counts are estimates. A small group of old deaths may then be missing.
    pub(crate) approximate: bool,
    /// The largest 200, largest first.
    pub(crate) groups: Vec<Group>,
    pub(crate) more_groups: u64,
    /// When they were counted, in Unix seconds by the database's clock. Only the dashboard asks.
    #[serde(skip_serializing)]
    pub(crate) as_of: f64,
}

#[derive(Deserialize, Serialize)]
pub(crate) struct Group {
    /// Its name in a [`DeadFilter`].
    pub(crate) group: String,
    pub(crate) kind: String,
    /// With `#` for each number or id.
    pub(crate) error: String,
    pub(crate) jobs: u64,
    /// The first ten, by name.
    pub(crate) queues: Vec<String>,
    pub(crate) first_died_at: Option<String>,
    pub(crate) last_died_at: Option<String>,
    /// One of its jobs, and that one's own error.
    pub(crate) example_id: i64,
    pub(crate) example_error: String,
}

pub(crate) async fn dead_summary(
    client: &Client,
    db: &mut PgConnection,
    filter: &DeadFilter,
    precision: Precision,
) -> Result<Summary> {
    let (query, mut arguments) = filter.apply(include_str!("sql/summary.sql"), None)?;
    let mut tx = snapshot(db, precision.patience()).await?;
    let percent = precision.percent(client, &mut tx, "dead_jobs").await?;
    bind(&mut arguments, percent)?;
    bind(&mut arguments, if percent < 100.0 { LATEST } else { 0 })?;
    bind(&mut arguments, MOST_GROUPS)?;
    let summary = rows(client, &mut tx, &query, arguments).await?.pop();
    tx.commit().await?;
    Ok(summary.ok_or(sqlx::Error::RowNotFound)?)
}
