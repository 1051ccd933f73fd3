//! The connections on which a worker starts jobs, stores their reports and reads their workflows.

use std::time::Duration;

use futures_util::future::BoxFuture;
use sqlx::postgres::{PgPoolOptions, PgRow};
use sqlx::{PgConnection, PgPool};
use tokio::time::Instant;

use crate::error::Result;
use crate::postgres::database::Database;
use crate::postgres::schema::Schema;
use crate::runtime::link_speed::{LARGEST_JOB, LinkSpeed};
use crate::runtime::postgres::session::{Query, is_refusal, within};

const CONNECTIONS: u32 = 4;
pub(super) const LIMIT: Duration = Duration::from_secs(3);
/// The most bytes of payloads, outputs or progress in one call, unless one job alone has more.
const BATCH_BYTES: u64 = 1 << 20;

/// It opens connections as they are needed, and closes them when idle. Clones share them.
#[derive(Clone)]
pub(super) struct Pool {
    connections: PgPool,
    pub(super) schema: Schema,
    speed: LinkSpeed,
}

impl Pool {
    pub(super) fn new(database: &Database) -> Self {
        let pool = PgPoolOptions::new().max_connections(CONNECTIONS).test_before_acquire(false);
        let own = database.clone();
        let pool =
            pool.acquire_timeout(database.connect_limit()).after_connect(move |connection, _| {
                let database = own.clone();
                Box::pin(async move {
                    database.configure(connection).await.map_err(sqlx::Error::config)
                })
            });
        Self {
            connections: pool.connect_lazy_with(database.connect_options().clone()),
            schema: database.client().schema.clone(),
            speed: LinkSpeed::default(),
        }
    }

    /// The bytes that one call should carry, which are fewer on a slow link.
    pub(super) fn batch_bytes(&self) -> u64 {
        self.speed.batch_bytes(BATCH_BYTES)
    }

    /// Runs a query that returns one row.
    pub(super) async fn row(&self, query: Query) -> Result<PgRow> {
        let (limit, started) = (LIMIT + self.speed.allowance(LARGEST_JOB), Instant::now());
        // This uses `fetch_all`, because `fetch_one` returns before the statement has committed.
        let rows = self.call(limit, |db| Box::pin(async { Ok(query.fetch_all(db).await?) })).await;
        if started.elapsed() >= limit {
            // The call may have carried a large payload or output, so later calls get more time.
            self.speed.timed_out(LARGEST_JOB, limit);
        }
        Ok(rows?.pop().ok_or(sqlx::Error::RowNotFound)?)
    }

    pub(super) async fn call<T>(
        &self,
        limit: Duration,
        work: impl FnOnce(&mut PgConnection) -> BoxFuture<'_, Result<T>>,
    ) -> Result<T> {
        let mut connection = self.connections.acquire().await?;
        let result = within(limit, work(&mut connection)).await;
        // The pool would wait for ever on a dead connection, and would keep one to a demoted server.
        if result.as_ref().is_err_and(|error| !is_refusal(error)) {
            drop(connection.detach());
        }
        result
    }
}
