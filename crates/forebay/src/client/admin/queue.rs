//! A queue's settings.

use std::time::Duration;

use sqlx::postgres::PgRow;
use sqlx::{PgConnection, Row};

use super::Delivery;
use crate::client::Client;
use crate::error::Result;
use crate::job::limits;

/// The settings in force for a queue.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct QueueSettings {
    lease: Duration,
    window: u64,
    window_bytes: u64,
    dead_blocks_key: bool,
    delivery: Delivery,
    list_key: Option<String>,
    keep_history: Option<Duration>,
    keep_dead: Option<Duration>,
}

impl QueueSettings {
    /// Reads the settings that the leader acts on. Retention is left out, since only SQL applies it.
    pub(crate) fn from_row(row: &PgRow) -> Result<Self> {
        Ok(Self {
            lease: Duration::try_from_secs_f64(row.try_get("lease_seconds")?).unwrap_or_default(),
            window: row.try_get::<i32, _>("window_jobs")?.unsigned_abs().into(),
            window_bytes: row.try_get::<i64, _>("window_bytes")?.unsigned_abs(),
            dead_blocks_key: row.try_get("dead_blocks_key")?,
            delivery: row.try_get::<&str, _>("delivery")?.parse()?,
            list_key: row.try_get("list_key")?,
            keep_history: None,
            keep_dead: None,
        })
    }

    /// How long a worker may be silent before its job is taken back.
    pub fn lease(&self) -> Duration {
        self.lease
    }

    /// The most jobs that are in flight, or wait in its list.
    pub fn window(&self) -> u64 {
        self.window
    }

    /// The most bytes of payload and headers that are in flight.
    pub fn window_bytes(&self) -> u64 {
        self.window_bytes
    }

    /// Whether a dead job holds up the later jobs of its order key until it is retried or removed.
    pub fn dead_blocks_key(&self) -> bool {
        self.dead_blocks_key
    }

    /// How its jobs reach their workers.
    pub fn delivery(&self) -> Delivery {
        self.delivery
    }

    /// The Redis list that its jobs are handed off to, if that is not the usual one.
    pub fn list_key(&self) -> Option<&str> {
        self.list_key.as_deref()
    }

    /// How long its history keeps a job that has ended, or `None` if it has no history.
    pub fn keep_history(&self) -> Option<Duration> {
        self.keep_history
    }

    /// How long after their deaths its dead jobs are deleted, or `None` if they are kept for ever.
    pub fn keep_dead(&self) -> Option<Duration> {
        self.keep_dead
    }
}

/// The settings to change with [`Client::set_queue`]. The others keep their values.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct QueueChange {
    lease: Option<Duration>,
    window: Option<u64>,
    window_bytes: Option<u64>,
    dead_blocks_key: Option<bool>,
    delivery: Option<Delivery>,
    list_key: Option<String>,
    keep_history: Option<Option<Duration>>,
    keep_dead: Option<Option<Duration>>,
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

    /// False by default. See [`QueueSettings::dead_blocks_key`].
    pub fn dead_blocks_key(self, blocks: bool) -> Self {
        Self { dead_blocks_key: Some(blocks), ..self }
    }

    /// Switches to this delivery, under load if need be. Running jobs first get a lease's time to end.
    pub fn delivery(self, delivery: Delivery) -> Self {
        Self { delivery: Some(delivery), ..self }
    }

    /// Hands jobs off to the Redis list of this name. Give the [`delivery`](Self::delivery) too.
    pub fn list_key(self, key: impl Into<String>) -> Self {
        Self { list_key: Some(key.into()), ..self }
    }

    /// From 1 second to 10 years. `None`, the default, keeps no history and deletes what there is.
    /// See [`QueueSettings::keep_history`].
    pub fn keep_history(self, time: Option<Duration>) -> Self {
        Self { keep_history: Some(time), ..self }
    }

    /// From 1 second to 10 years, or `None`, the default, for ever. It applies to the jobs that are
    /// dead already too. See [`QueueSettings::keep_dead`].
    pub fn keep_dead(self, time: Option<Duration>) -> Self {
        Self { keep_dead: Some(time), ..self }
    }
}

/// A retention as SQL takes it, where zero stands for `None`. Any other time stays above zero and
/// finite, so that the SQL function's own check refuses one that is out of range.
fn retention_seconds(time: Option<Duration>) -> f64 {
    time.map_or(0.0, |time| time.as_secs_f64().clamp(1e-3, 1e9))
}

impl Client {
    /// Changes a queue's settings, and returns all of them. They apply a moment after the
    /// commit. A value out of range is refused by Postgres, which aborts an open transaction.
    pub async fn set_queue(
        &self,
        connection: &mut PgConnection,
        queue: &str,
        change: QueueChange,
    ) -> Result<QueueSettings> {
        limits::check_queue(queue)?;
        // The conversion saturates, so that the SQL function's own check gives the message.
        let bigint = |n: u64| i64::try_from(n).unwrap_or(i64::MAX);
        if change.list_key.as_ref().is_some_and(|key| key.contains('\0')) {
            return Err(crate::Error::invalid("list_key must not contain NUL"));
        }
        let set = "SELECT forebay.set_queue($1, make_interval(secs => $2), $3, $4, $5, $6, $7, \
                   make_interval(secs => $8), make_interval(secs => $9))";
        sqlx::query(self.schema.sql(set))
            .bind(queue)
            .bind(change.lease.map(|lease| lease.as_secs_f64().min(1e9)))
            .bind(change.window.map(bigint))
            .bind(change.window_bytes.map(bigint))
            .bind(change.dead_blocks_key)
            .bind(change.delivery.map(Delivery::name))
            .bind(change.list_key)
            .bind(change.keep_history.map(retention_seconds))
            .bind(change.keep_dead.map(retention_seconds))
            .execute(&mut *connection)
            .await?;
        let settings = self.queue_settings(connection, queue).await?;
        Ok(settings.ok_or(sqlx::Error::RowNotFound)?)
    }

    /// Counts what this change would have the leader delete at once: first the ended jobs in the
    /// queue's history, and then its dead jobs. It changes nothing.
    pub async fn retention_loss(
        &self,
        connection: &mut PgConnection,
        queue: &str,
        change: &QueueChange,
    ) -> Result<(u64, u64)> {
        limits::check_queue(queue)?;
        let times = [change.keep_history, change.keep_dead].map(|it| it.map(retention_seconds));
        if times == [None, None] && change.dead_blocks_key != Some(false) {
            return Ok((0, 0));
        }
        let count = sqlx::query_as(self.schema.sql(include_str!("retention_loss.sql")));
        let count = count.bind(queue).bind(times[0]).bind(times[1]).bind(change.dead_blocks_key);
        let (history, dead): (i64, i64) =
            count.persistent(false).fetch_optional(connection).await?.unwrap_or_default();
        Ok((history.unsigned_abs(), dead.unsigned_abs()))
    }

    /// A queue's settings, or `None` if it has had neither a job nor a setting.
    pub async fn queue_settings(
        &self,
        connection: &mut PgConnection,
        queue: &str,
    ) -> Result<Option<QueueSettings>> {
        limits::check_queue(queue)?;
        let read = "SELECT *, extract(epoch FROM lease)::float8 AS lease_seconds, \
                    extract(epoch FROM keep_history)::float8 AS history_seconds, \
                    extract(epoch FROM keep_dead)::float8 AS dead_seconds \
                    FROM forebay.queues WHERE queue = $1";
        let row = sqlx::query(self.schema.sql(read)).bind(queue).fetch_optional(connection).await?;
        let Some(row) = row else { return Ok(None) };
        let time = |name| {
            let seconds = row.try_get::<Option<f64>, _>(name);
            seconds.map(|seconds| Duration::try_from_secs_f64(seconds?).ok())
        };
        let (keep_history, keep_dead) = (time("history_seconds")?, time("dead_seconds")?);
        Ok(Some(QueueSettings { keep_history, keep_dead, ..QueueSettings::from_row(&row)? }))
    }

    /// Has the enqueuer rebuild a queue's stream from Postgres, or every stream for `None`, and
    /// returns how many that is. Running jobs are stopped at their next heartbeat, and start
    /// again at once, uncharged.
    ///
    /// No job is lost if this is never called. Use it to finish a switch of delivery that is
    /// waiting for a Redis that is down.
    pub async fn resend(&self, connection: &mut PgConnection, queue: Option<&str>) -> Result<u64> {
        queue.map(limits::check_queue).transpose()?;
        let forget = "UPDATE forebay.streams SET origin = NULL WHERE queue = $1 OR $1 IS NULL";
        let forget = sqlx::query(self.schema.sql(forget)).bind(queue);
        Ok(forget.execute(connection).await?.rows_affected())
    }
}
