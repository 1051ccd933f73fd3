//! A backend is the servers, or the memory, that an enqueuer, a worker or a consumer uses.

use crate::error::Result;
use crate::job::limits;
use crate::postgres::database::Database;
use crate::runtime::delivery::memory::Memory;
use crate::runtime::delivery::source_set::SourceSet;
use crate::runtime::delivery::stream::requirements;
use crate::runtime::redis::Deployment;
use crate::runtime::servers::Servers;

/// Says where jobs are stored and how they can be delivered. Creating a backend opens no
/// connection.
///
/// [`Memory::backend`] returns a backend that needs no server.
///
/// ```
/// # fn example(pool: sqlx::PgPool) -> Result<(), forebay::Error> {
/// let small = forebay::Backend::postgres(&pool);
/// let large = forebay::Backend::redis(&pool, "redis://127.0.0.1")?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct Backend(pub(crate) Store);

#[derive(Clone, Debug)]
pub(crate) enum Store {
    Servers(Box<Servers>),
    Memory(Memory),
}

impl Backend {
    /// Keeps jobs in `database`, and delivers them from there. No Redis is contacted.
    pub fn postgres(database: impl Into<Database>) -> Self {
        Self(Store::Servers(Servers::new(database.into(), None).into()))
    }

    /// Keeps jobs in `database`, and delivers them through the Redis at `url`. It also serves
    /// queues whose delivery is [`Postgres`](crate::Delivery::Postgres).
    ///
    /// | Deployment | URL |
    /// |---|---|
    /// | One server | `redis://USER:PASSWORD@HOST:6379/0` |
    /// | A Unix socket | `unix:///run/redis.sock?db=0` |
    /// | Sentinel | `redis-sentinel://HOST:26379?sentinelServiceName=NAME&node=HOST2:26379` |
    /// | Cluster | `redis-cluster://HOST:6379?node=HOST2:6379` |
    ///
    /// `rediss` in place of `redis` requires TLS, and `sslrootcert=FILE` names a private
    /// authority. Sentinels take `sentinelUsername` and `sentinelPassword`. The URLs of
    /// ioredis, redis-py, redis-rb, Celery and go-redis work too.
    pub fn redis(database: impl Into<Database>, url: &str) -> Result<Self> {
        let servers = Servers::new(database.into(), Some(Deployment::parse(url)?));
        Ok(Self(Store::Servers(servers.into())))
    }

    /// Sets the prefix of all Redis keys, which is the schema's name by default. Installations that
    /// share a Redis each need their own prefix.
    ///
    /// A Redis Cluster chooses a queue's node by the queue's name. With a prefix in braces, such as
    /// `{eu}`, it chooses one node for all of the queues by that name instead.
    pub fn prefix(mut self, prefix: &str) -> Result<Self> {
        let tag = prefix.strip_prefix('{').and_then(|rest| rest.strip_suffix('}'));
        limits::check_name("prefix", tag.unwrap_or(prefix), 64, "_ . : -")?;
        if let Store::Servers(servers) = &mut self.0 {
            servers.prefix = prefix.to_owned();
        }
        Ok(self)
    }

    /// Checks that the backend's servers answer, that the schema is migrated, and that Redis is not
    /// a replica.
    ///
    /// An enqueuer or worker waits for a server that is down. Call this first to fail instead.
    pub async fn check(&self) -> Result<()> {
        let Store::Servers(servers) = &self.0 else { return Ok(()) };
        servers.check_schema().await?;
        let Some(redis) = servers.redis() else { return Ok(()) };
        redis.ping().await?;
        requirements::check_server(&redis, &servers.prefix).await
    }

    /// Names a new consumer, and opens its sources for these queues.
    pub(crate) fn open(&self, queues: &[&str]) -> SourceSet {
        // The random part tells apart two consumers in one process, and containers that reuse a
        // pid.
        let consumer = format!("{}:{:08x}", crate::runtime::process::name(), fastrand::u32(..));
        match &self.0 {
            Store::Servers(servers) => SourceSet::on_servers(servers, queues, consumer),
            Store::Memory(memory) => SourceSet::in_memory(memory, queues, consumer),
        }
    }
}

impl Memory {
    /// Returns a backend that serves these jobs to a [`Worker`](crate::Worker) or a
    /// [`Consumer`](crate::Consumer). It needs no enqueuer.
    pub fn backend(&self) -> Backend {
        Backend(Store::Memory(self.clone()))
    }
}
