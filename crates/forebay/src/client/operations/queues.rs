//! Deleting a queue.

use sqlx::PgConnection;

use crate::client::Client;
use crate::error::Result;
use crate::job::limits;

/// What stands in the way of deleting a queue.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct QueueUsage {
    /// How many jobs it has, dead ones included.
    pub jobs: u64,
    /// How many of those are dead.
    pub dead: u64,
    /// How many of those have been moved to another queue, but are still in flight in this one.
    pub leaving: u64,
    /// How many ended jobs its history has. They go with the queue.
    pub history: u64,
    /// Names a schedule or a subscription that feeds it, and says what to do about that.
    pub feeder: Option<String>,
}

/// What [`Client::delete_queue`] did.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub enum QueueDeletion {
    /// It is gone as of your commit. No enqueuer leads, so the next one removes its keys from Redis.
    Deleted,
    /// The leader deletes it just after your commit, unless a job arrives first. Ask again to learn which.
    Requested,
    /// There is no such queue, or no longer.
    NotFound,
}

impl Client {
    /// The names of the queues that have settings, or that an enqueuer has met, sorted.
    pub async fn queue_names(&self, connection: &mut PgConnection) -> Result<Vec<String>> {
        let list = self.schema.sql("SELECT queue FROM forebay.queues ORDER BY queue");
        Ok(sqlx::query_scalar(list).fetch_all(connection).await?)
    }

    /// Counts a queue's jobs exactly, and finds what feeds it. `None` means that there is no such queue.
    pub async fn queue_usage(
        &self,
        connection: &mut PgConnection,
        queue: &str,
    ) -> Result<Option<QueueUsage>> {
        limits::check_queue(queue)?;
        let read = sqlx::query_as(self.schema.sql(include_str!("sql/queue_usage.sql")));
        let (is_known, jobs, dead, leaving, history, feeder): (bool, i64, i64, i64, i64, _) =
            read.bind(queue).persistent(false).fetch_one(connection).await?;
        let [jobs, dead, leaving, history] =
            [jobs + leaving, dead, leaving, history].map(i64::unsigned_abs);
        let usage = QueueUsage { jobs, dead, leaving, history, feeder };
        Ok((is_known || jobs > 0).then_some(usage))
    }

    /// Deletes a queue, with its settings, its history, its keys in Redis and its metrics. A later job or setting
    /// makes a new queue of that name.
    ///
    /// It fails while the queue has jobs, dead ones included, or a schedule or a subscription feeds
    /// it. [`job_cursor`](Self::job_cursor) cancels or moves the jobs.
    pub async fn delete_queue(&self, tx: &mut PgConnection, queue: &str) -> Result<QueueDeletion> {
        limits::check_queue(queue)?;
        let delete = sqlx::query_scalar(self.schema.sql("SELECT forebay.delete_queue($1)"));
        // Not `fetch_one`, which returns before a lone statement has committed.
        let answer: Vec<String> = delete.bind(queue).fetch_all(tx).await?;
        Ok(match answer.first().map(String::as_str) {
            Some("deleted") => QueueDeletion::Deleted,
            Some("requested") => QueueDeletion::Requested,
            _ => QueueDeletion::NotFound,
        })
    }
}
