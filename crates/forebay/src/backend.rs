//! The two servers that an enqueuer or a worker runs against.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::database::Database;
use crate::error::Result;
use crate::limits;
use crate::redis::{Deployment, Redis};
use crate::session::within;
use crate::stream::Stream;

/// Where jobs are kept and how they are delivered. It connects to nothing until it is run.
#[derive(Clone)]
pub struct Backend {
    database: Database,
    deployment: Arc<Deployment>,
    prefix: Option<String>,
}

impl Backend {
    /// Keeps jobs in `database`, and delivers them through the Redis at `url`.
    ///
    /// | Deployment | URL |
    /// |---|---|
    /// | One server | `redis://USER:PASSWORD@HOST:6379/0` |
    /// | Sentinel | `redis-sentinel://HOST:26379?sentinelServiceName=NAME&node=HOST2:26379` |
    /// | Cluster | `redis-cluster://HOST:6379?node=HOST2:6379` |
    ///
    /// `rediss` in place of `redis` requires TLS, and `sslrootcert=FILE` names a private
    /// authority. Sentinels take `sentinelUsername` and `sentinelPassword`.
    pub fn redis(database: impl Into<Database>, url: &str) -> Result<Self> {
        Ok(Self {
            database: database.into(),
            deployment: Arc::new(Deployment::parse(url)?),
            prefix: None,
        })
    }

    /// Starts Redis keys with this, not with the schema's name. Installations that share a Redis
    /// each need their own.
    pub fn prefix(self, prefix: &str) -> Result<Self> {
        limits::check_name("prefix", prefix, 64, "_ . : -")?;
        Ok(Self { prefix: Some(prefix.to_owned()), ..self })
    }

    /// The database that keeps the jobs.
    pub fn database(&self) -> &Database {
        &self.database
    }

    /// Checks that both servers answer and that the schema is migrated.
    ///
    /// An enqueuer or worker waits for a server that is down. Call this first to fail instead.
    pub async fn check(&self) -> Result<()> {
        self.check_schema().await?;
        self.connect().ping().await
    }

    /// Removes the whole installation, jobs included. For `forebay bench`; not a stable interface.
    #[doc(hidden)]
    pub async fn destroy(&self) -> Result<()> {
        let (mut connection, client) = (self.database.connect().await?, self.database.client());
        let queues =
            sqlx::query_scalar(client.schema.sql("SELECT queue::text FROM forebay.streams"));
        let queues: Vec<String> = queues.fetch_all(&mut connection).await?;
        let drop = sqlx::AssertSqlSafe(format!("DROP SCHEMA \"{}\" CASCADE", client.schema()));
        sqlx::raw_sql(drop).execute(&mut connection).await?;
        let redis = self.connect();
        for queue in queues {
            self.stream(&queue).delete(&redis).await?;
        }
        Ok(())
    }

    pub(crate) async fn check_schema(&self) -> Result<()> {
        let mut connection = self.database.connect().await?;
        within(Duration::from_secs(4), self.database.client().check_schema(&mut connection)).await
    }

    /// A Redis client with connections of its own, opened on first use.
    pub(crate) fn connect(&self) -> Redis {
        Redis::new(self.deployment.clone())
    }

    pub(crate) fn is_cluster(&self) -> bool {
        self.deployment.is_cluster()
    }

    pub(crate) fn stream(&self, queue: &str) -> Stream {
        Stream::new(self.key_prefix(), queue)
    }

    fn key_prefix(&self) -> &str {
        self.prefix.as_deref().unwrap_or(self.database.client().schema())
    }
}

impl fmt::Debug for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Backend")
            .field("database", &self.database)
            .field("prefix", &self.key_prefix())
            .finish_non_exhaustive()
    }
}
