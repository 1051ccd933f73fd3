//! A schema and key prefix that exist for one benchmark.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use forebay::{Backend, Benchmark, Client, Database};
use sqlx::postgres::PgPoolOptions;
use sqlx::{AssertSqlSafe, PgConnection, PgPool};

use crate::settings::Settings;

/// How long the last rows may take to be settled once every handler has run.
pub(super) const SETTLE_LIMIT: Duration = Duration::from_secs(60);

pub(super) struct Scratch {
    backend: Backend,
    pub(super) database: Database,
    pub(super) pool: PgPool,
    pub(super) benchmark: Benchmark,
    /// The settings of the child processes.
    pub(super) variables: Vec<(&'static str, String)>,
}

impl Scratch {
    pub(super) async fn create(settings: &Settings) -> Result<Self> {
        let name = format!("forebay_bench_{:08x}", fastrand::u32(..));
        // The name is logged so that someone can clean up if this process is killed outright.
        tracing::info!("the scratch schema and key prefix are {name}");
        let settings = settings.in_installation(&name);
        let backend = settings.backend()?;
        let database = settings.database()?;
        database.client().migrate(&mut database.connect().await?).await?;
        let pool = PgPoolOptions::new().max_connections(10).test_before_acquire(false);
        let pool = pool.connect_lazy_with(database.connect_options().clone());
        let benchmark = Benchmark::new(database.client().clone());
        let scratch = Self { backend, database, pool, benchmark, variables: settings.variables() };
        if let Err(error) = scratch.backend.check().await {
            scratch.remove().await?;
            return Err(error.into());
        }
        Ok(scratch)
    }

    pub(super) fn client(&self) -> &Client {
        self.database.client()
    }

    pub(super) fn sql(&self, text: &str) -> AssertSqlSafe<String> {
        AssertSqlSafe(text.replace("forebay.", &format!("{}.", self.client().schema())))
    }

    /// Counts the jobs that pass an SQL condition.
    pub(super) async fn count_jobs(&self, condition: &str) -> Result<u64> {
        let count = self.sql(&format!("SELECT count(*) FROM forebay.jobs WHERE {condition}"));
        Ok(sqlx::query_scalar(count).fetch_one(&self.pool).await.map(i64::unsigned_abs)?)
    }

    /// Makes Postgres do now the background work that enqueuing has left it, and not mid-run.
    pub(super) async fn quiesce(&self) -> Result<()> {
        self.vacuum().await?;
        self.checkpoint().await;
        Ok(())
    }

    pub(super) async fn vacuum(&self) -> Result<()> {
        Ok(self.benchmark.vacuum(&mut *self.pool.acquire().await?).await?)
    }

    /// Most roles may not ask for a checkpoint, and the benchmark then goes on without one.
    pub(super) async fn checkpoint(&self) {
        let _ = sqlx::raw_sql("CHECKPOINT").execute(&self.pool).await;
    }

    /// While this connection lives, Postgres keeps every deleted row.
    pub(super) async fn hold_snapshot(&self) -> Result<PgConnection> {
        let mut connection = self.database.connect().await?;
        let hold = "SET idle_in_transaction_session_timeout = 0; BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT FROM pg_class LIMIT 1";
        sqlx::raw_sql(hold).execute(&mut connection).await?;
        Ok(connection)
    }

    pub(super) async fn wal_bytes(&self) -> Result<i64> {
        Ok(sqlx::query_scalar("SELECT (pg_current_wal_insert_lsn() - '0/0')::bigint")
            .fetch_one(&self.pool)
            .await?)
    }

    /// Once every handler has run: waits until no job is left, and returns when that was seen.
    pub(super) async fn until_settled(&self) -> Result<Instant> {
        let (mut connection, deadline) =
            (self.pool.acquire().await?, Instant::now() + SETTLE_LIMIT);
        sqlx::raw_sql("SET enable_seqscan = off; SET jit = off").execute(&mut *connection).await?;
        let settled = loop {
            // The query sees the table as it is now, however long it takes to skip deleted rows.
            let asked = Instant::now();
            if !self.benchmark.has_jobs_in_flight(&mut connection).await? {
                break asked;
            }
            ensure!(asked < deadline, "jobs ran but were not settled within {SETTLE_LIMIT:?}");
            tokio::time::sleep(Duration::from_millis(3)).await;
        };
        sqlx::raw_sql("RESET enable_seqscan").execute(&mut *connection).await?;
        let left = self.count_jobs("kind <> 'waiting' AND state <> 'completed'").await?;
        ensure!(left == 0, "{left} jobs are still in Postgres");
        Ok(settled)
    }

    pub(super) async fn remove(self) -> Result<()> {
        let schema = self.client().schema().to_owned();
        self.pool.close().await;
        let remove = async {
            self.backend.uninstall().await?;
            // Uninstalling leaves a schema in which a benchmark has made tables of its own.
            let drop = AssertSqlSafe(format!("DROP SCHEMA IF EXISTS {schema} CASCADE"));
            sqlx::raw_sql(drop).execute(&mut self.database.connect().await?).await?;
            anyhow::Ok(())
        };
        remove.await.with_context(|| format!("schema {schema} and its keys may be left behind"))
    }
}
