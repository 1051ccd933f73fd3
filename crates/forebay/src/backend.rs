//! What an enqueuer, a worker or a consumer runs against.

use crate::database::Database;
use crate::error::Result;
use crate::limits;
use crate::redis::Deployment;
use crate::servers::Servers;

/// Where jobs are kept and how they can be delivered. It connects to nothing until it is run.
#[derive(Clone, Debug)]
pub struct Backend(pub(crate) Servers);

impl Backend {
    /// Keeps jobs in `database`, and delivers them from there. No Redis is contacted.
    pub fn postgres(database: impl Into<Database>) -> Self {
        Self(Servers::new(database.into(), None))
    }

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
        Ok(Self(Servers::new(database.into(), Some(Deployment::parse(url)?))))
    }

    /// Starts Redis keys with this, not with the schema's name. Installations that share a Redis
    /// each need their own.
    pub fn prefix(mut self, prefix: &str) -> Result<Self> {
        limits::check_name("prefix", prefix, 64, "_ . : -")?;
        self.0.prefix = prefix.to_owned();
        Ok(self)
    }

    /// Checks that its servers answer and that the schema is migrated.
    ///
    /// An enqueuer or worker waits for a server that is down. Call this first to fail instead.
    pub async fn check(&self) -> Result<()> {
        self.0.check().await
    }
}
