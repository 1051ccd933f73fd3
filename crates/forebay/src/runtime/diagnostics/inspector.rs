//! The public face of diagnostics.

use std::time::Duration;

use sqlx::PgConnection;

use super::doctor::{self, Finding};
use super::job::{self, JobDetail};
use super::views::Overview;
use super::{overview, search, streams};
use crate::client::queries::{JobFilter, JobPage, JobPreview, Paging, Precision};
use crate::error::{Error, Result};
use crate::runtime::backend::{Backend, Store};
use crate::runtime::delivery::transit_probe::Probe;
use crate::runtime::redis::RedisNode;

/// Shows what holds jobs up, from Postgres and Redis together. Clones share their Redis connections.
///
/// A connection that you pass in must lead to the backend's database, and be in no transaction. The
/// text in an answer comes from users, and must be escaped before it is shown.
///
/// ```
/// # async fn example(backend: forebay::Backend, db: &mut sqlx::PgConnection) -> Result<(), forebay::Error> {
/// let overview = forebay::Inspector::new(&backend)?.overview(db, forebay::Precision::Quick).await?;
/// for queue in overview.queues {
///     println!("{}: {} staged, {:?}", queue.name, queue.staged, queue.bottleneck);
/// }
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Inspector(Probe);

impl Inspector {
    /// Connects to nothing until it is used. It refuses the backend of a [`Memory`](crate::Memory).
    pub fn new(backend: &Backend) -> Result<Self> {
        match &backend.0 {
            Store::Servers(servers) => Ok(Self(Probe::new(servers))),
            Store::Memory(_) => Err(Error::invalid("memory has no servers to inspect")),
        }
    }

    /// Whether the backend has a Redis.
    pub fn has_redis(&self) -> bool {
        self.0.redis.is_some()
    }

    /// Describes every Redis primary, or none if the backend has no Redis.
    pub async fn redis_nodes(&self) -> Result<Vec<RedisNode>> {
        let Some(redis) = &self.0.redis else { return Ok(Vec::new()) };
        redis.nodes().await
    }

    /// Reads what `forebay status` shows. It needs only Postgres: if Redis is down, that costs a
    /// second, and what only Redis knows is left out.
    pub async fn overview(
        &self,
        connection: &mut PgConnection,
        precision: Precision,
    ) -> Result<Overview> {
        overview::read(&self.0, connection, precision).await
    }

    /// Reads what `forebay job ID` shows. A job that has completed or been cancelled is found only
    /// if it is tracked or in its queue's history.
    pub async fn job(&self, connection: &mut PgConnection, id: i64) -> Result<Option<JobDetail>> {
        job::read(&self.0, connection, id).await
    }

    /// Reads what `forebay job list` shows. Unlike [`Client::search_jobs`](crate::Client::search_jobs),
    /// it tells which jobs in flight no worker has read. If Redis is down, that costs a second.
    pub async fn search_jobs(
        &self,
        connection: &mut PgConnection,
        filter: &JobFilter,
        paging: Paging,
    ) -> Result<JobPage<JobPreview>> {
        search::search(&self.0, connection, filter, paging).await
    }

    /// Makes the checks of `forebay doctor`, on connections of its own. A check that fails is a
    /// finding too. A transaction is reported once it has been open for `old_after`.
    pub async fn diagnose(&self, old_after: Duration) -> Vec<Finding> {
        doctor::run(&self.0, old_after).await
    }

    /// Fails if another database feeds any of these queues' streams, or if Redis would refuse a
    /// command that a worker needs. It needs no grants, so a worker can use it as a readiness check.
    pub async fn check_streams(&self, queues: &[String]) -> Result<()> {
        streams::check_readable(&self.0, queues).await
    }
}
