//! Each queue's jobs by state, at a cost that does not grow with the backlog.

use std::time::Duration;

use forebay::Client;
use sqlx::PgConnection;
use sqlx::postgres::PgArguments;

use super::{PATIENCE, Queue, Result, bind, rows, sql};

/// A table of up to this many pages, 16 MiB, is read whole. Of a larger one, this many are.
const SAMPLE_PAGES: f64 = 2000.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Precision {
    /// Large counts in large tables are estimated from a sample, and marked so.
    Quick,
    /// Reads every row, however long that takes.
    Exact,
}

impl Precision {
    pub(super) fn patience(self) -> Duration {
        if self == Self::Quick { PATIENCE } else { Duration::ZERO }
    }

    /// What percentage of a table to read. Its size on disk, unlike its statistics, is never stale.
    pub(super) async fn percent(
        self,
        client: &Client,
        db: &mut PgConnection,
        table: &str,
    ) -> Result<f64> {
        if self == Self::Exact {
            return Ok(100.0);
        }
        let size = format!(
            "SELECT pg_relation_size('forebay.{table}') / current_setting('block_size')::float8"
        );
        let pages: f64 = sqlx::query_scalar(sql(client, &size)).fetch_one(db).await?;
        Ok(100.0 * SAMPLE_PAGES / pages.max(SAMPLE_PAGES))
    }
}

/// What Postgres knows of each queue, by name.
pub(super) async fn queues(
    client: &Client,
    tx: &mut PgConnection,
    precision: Precision,
) -> Result<Vec<Queue>> {
    let mut arguments = PgArguments::default();
    for table in ["staged_jobs", "scheduled_jobs", "dead_jobs"] {
        bind(&mut arguments, precision.percent(client, tx, table).await?)?;
    }
    // The heads of the queues must be read through their indexes, whatever the statistics say.
    let planner = "SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off";
    sqlx::raw_sql(planner).execute(&mut *tx).await?;
    let queues = rows(client, tx, include_str!("sql/counts.sql"), arguments).await?;
    let planner = "SET LOCAL enable_seqscan = DEFAULT; SET LOCAL enable_bitmapscan = DEFAULT";
    sqlx::raw_sql(planner).execute(tx).await?;
    Ok(queues)
}
