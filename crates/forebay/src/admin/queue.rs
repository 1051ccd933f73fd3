//! A queue's settings.

use std::time::Duration;

use sqlx::PgConnection;

use crate::client::Client;
use crate::error::Result;
use crate::limits;

/// The settings in force for a queue.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct QueueSettings {
    lease: Duration,
    window: u64,
    window_bytes: u64,
}

impl QueueSettings {
    pub(crate) fn from_columns(lease_seconds: f64, window: i32, window_bytes: i64) -> Self {
        Self {
            lease: Duration::try_from_secs_f64(lease_seconds).unwrap_or_default(),
            window: window.unsigned_abs().into(),
            window_bytes: window_bytes.unsigned_abs(),
        }
    }

    /// How long a worker may be silent before its job is taken back.
    pub fn lease(&self) -> Duration {
        self.lease
    }

    /// The most jobs that Redis holds for this queue.
    pub fn window(&self) -> u64 {
        self.window
    }

    /// The most bytes of payload and headers that Redis holds for this queue.
    pub fn window_bytes(&self) -> u64 {
        self.window_bytes
    }
}

/// The settings to change with [`Client::set_queue`]. The others keep their values.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct QueueChange {
    lease: Option<Duration>,
    window: Option<u64>,
    window_bytes: Option<u64>,
}

impl QueueChange {
    /// Changes nothing yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// From 1 second to 24 hours; 30 seconds by default. See [`QueueSettings::lease`].
    pub fn lease(self, lease: Duration) -> Self {
        Self { lease: Some(lease), ..self }
    }

    /// From 1 to 1,000,000; 20,000 by default. See [`QueueSettings::window`].
    pub fn window(self, jobs: u64) -> Self {
        Self { window: Some(jobs), ..self }
    }

    /// From 1 MiB to 64 GiB; 64 MiB by default. See [`QueueSettings::window_bytes`].
    pub fn window_bytes(self, bytes: u64) -> Self {
        Self { window_bytes: Some(bytes), ..self }
    }
}

impl Client {
    /// Changes a queue's settings, and returns all of them. They apply about a second after the
    /// commit. A value out of range is refused by Postgres, which aborts an open transaction.
    pub async fn set_queue(
        &self,
        connection: &mut PgConnection,
        queue: &str,
        change: QueueChange,
    ) -> Result<QueueSettings> {
        limits::check_queue(queue)?;
        // Saturating, so that the function's own check gives the message.
        let bigint = |n: u64| i64::try_from(n).unwrap_or(i64::MAX);
        sqlx::query(
            self.schema.sql("SELECT forebay.set_queue($1, make_interval(secs => $2), $3, $4)"),
        )
        .bind(queue)
        .bind(change.lease.map(|lease| lease.as_secs_f64().min(1e9)))
        .bind(change.window.map(bigint))
        .bind(change.window_bytes.map(bigint))
        .execute(&mut *connection)
        .await?;
        let read = "SELECT extract(epoch FROM lease)::float8, window_jobs, window_bytes \
                    FROM forebay.queues WHERE queue = $1";
        let (lease, window, window_bytes) =
            sqlx::query_as(self.schema.sql(read)).bind(queue).fetch_one(connection).await?;
        Ok(QueueSettings::from_columns(lease, window, window_bytes))
    }

    /// Has the enqueuer rebuild a queue's stream from Postgres, or every stream for `None`, and
    /// returns how many that is. Running jobs are stopped at their next heartbeat, and start
    /// again at once, uncharged.
    ///
    /// It is needed only after Postgres is restored from a disk snapshot.
    pub async fn resend(&self, connection: &mut PgConnection, queue: Option<&str>) -> Result<u64> {
        queue.map(limits::check_queue).transpose()?;
        let forget = "UPDATE forebay.streams SET origin = NULL WHERE queue = $1 OR $1 IS NULL";
        Ok(sqlx::query(self.schema.sql(forget))
            .bind(queue)
            .execute(connection)
            .await?
            .rows_affected())
    }
}
