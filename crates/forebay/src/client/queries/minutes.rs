//! Counts by minute, which Postgres keeps for a day.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use sqlx::PgConnection;
use sqlx::postgres::PgArguments;

use super::{SEARCH_TIMEOUT, bind, rows, snapshot};
use crate::client::Client;
use crate::error::{Error, Result};
use crate::job::limits;

const LONGEST_SPAN: Duration = Duration::from_secs(24 * 60 * 60);

/// What happened in one minute.
#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
#[non_exhaustive]
pub struct MinuteCounts {
    /// When the minute began, in Unix milliseconds.
    pub at: u64,
    /// How many jobs completed in it.
    pub completed: u64,
    /// How many jobs were staged at its last sample, or `None` if no leader counted them.
    pub staged: Option<u64>,
    /// How many more had been sent, and waited for a worker.
    pub waiting: Option<u64>,
}

impl Client {
    /// Counts for each minute of the last `span`, of up to 24 hours, for one queue or for all. The
    /// oldest comes first, and the last is not over yet. The connection must not be in a transaction.
    pub async fn minute_counts(
        &self,
        connection: &mut PgConnection,
        queue: Option<&str>,
        span: Duration,
    ) -> Result<Vec<MinuteCounts>> {
        queue.map(limits::check_queue).transpose()?;
        if span > LONGEST_SPAN {
            return Err(Error::invalid("span must be from 0 to 24 hours"));
        }
        let read = "SELECT (extract(epoch FROM minute) * 1000)::bigint AS at, completed, staged, waiting \
                    FROM forebay.minute_counts($1, make_interval(secs => $2))";
        let mut arguments = PgArguments::default();
        bind(&mut arguments, queue)?;
        bind(&mut arguments, span.as_secs_f64())?;
        let mut tx = snapshot(connection, SEARCH_TIMEOUT).await?;
        let minutes = rows(self, &mut tx, read, arguments).await?;
        tx.commit().await?;
        Ok(minutes)
    }
}
