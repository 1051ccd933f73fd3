//! Asks a backend's servers where a queue's jobs in flight are. It changes nothing.

use std::collections::HashMap;
use std::time::Duration;

use sqlx::{PgConnection, Row};

use crate::client::Client;
use crate::client::admin::Delivery;
use crate::error::{Error, ErrorKind, Result};
use crate::runtime::delivery::entry::EntryId;
use crate::runtime::delivery::list::List;
use crate::runtime::delivery::reclaim::SILENCE;
use crate::runtime::delivery::stream::{Stream, observe};
use crate::runtime::delivery::transit::{Transit, WorkerStatus};
use crate::runtime::postgres::session::Query;
use crate::runtime::redis::{Redis, RedisNode};
use crate::runtime::servers::Servers;

/// How long Redis gets to answer. After that, what only it knows is left out.
const REDIS_TIMEOUT: Duration = Duration::from_secs(1);
const MOST_WORKERS: usize = 1000;

#[derive(Clone)]
pub(crate) struct Probe {
    pub(crate) servers: Servers,
    pub(crate) redis: Option<Redis>,
}

impl Probe {
    pub(crate) fn new(servers: &Servers) -> Self {
        Self { servers: servers.clone(), redis: servers.redis() }
    }

    pub(crate) fn client(&self) -> &Client {
        self.servers.database.client()
    }

    pub(crate) fn query(&self, sql: &'static str) -> Query {
        sqlx::query(self.client().schema.sql(sql))
    }

    /// Whether any Redis primary is out of memory. It fails within a second if Redis cannot be asked.
    pub(crate) async fn is_redis_full(&self) -> Result<bool> {
        // A full server's use of memory hovers about its limit, as buffers come and go.
        let is_full = |node: &RedisNode| {
            node.max_memory > 0 && node.used_memory >= node.max_memory / 100 * 95
        };
        match tokio::time::timeout(REDIS_TIMEOUT, self.redis()?.nodes()).await {
            Ok(nodes) => Ok(nodes?.iter().any(is_full)),
            Err(_) => Err(Error::new(ErrorKind::Redis, "Redis gave no answer within a second")),
        }
    }

    /// Counts a queue's jobs in flight. It fails if their delivery needs a Redis that is not there.
    pub(crate) async fn transit(
        &self,
        connection: &mut PgConnection,
        queue: &str,
    ) -> Result<Transit> {
        let route = "SELECT delivery, list_key FROM forebay.streams WHERE queue = $1 AND delivery IS NOT NULL";
        let route = self.query(route).bind(queue).fetch_optional(&mut *connection).await?;
        let Some(route) = route else { return Ok(Transit::default()) };
        match route.try_get::<&str, _>(0)?.parse()? {
            Delivery::Stream => {
                observe::transit(&Stream::new(&self.servers, queue), self.redis()?).await
            }
            Delivery::Postgres => self.leases(connection, queue).await,
            delivery @ (Delivery::List | Delivery::Sidekiq) => {
                let list = List::new(&self.servers.prefix, queue, delivery, route.try_get(1)?);
                Ok(Transit { undelivered: list.len(self.redis()?).await?, ..Transit::default() })
            }
        }
    }

    /// Counts, by queue, the rows in flight that come after the last entry read from its stream.
    /// Unlike a stream's length, this agrees with the other counts of the same snapshot, even while
    /// the leader moves jobs into or out of flight.
    pub(crate) async fn unread(
        &self,
        connection: &mut PgConnection,
        read_to: &[(String, EntryId)],
    ) -> Result<HashMap<String, i64>> {
        let (queues, (epochs, seqs)): (Vec<_>, (Vec<_>, Vec<_>)) =
            read_to.iter().map(|(queue, last)| (queue.as_str(), (last.epoch, last.seq))).unzip();
        let count = sqlx::query_as(self.client().schema.sql(include_str!("stream/unread.sql")));
        let counts = count.bind(queues).bind(epochs).bind(seqs).fetch_all(connection).await?;
        Ok(counts.into_iter().collect())
    }

    async fn leases(&self, connection: &mut PgConnection, queue: &str) -> Result<Transit> {
        let mut transit = Transit::default();
        let leases = self.query(include_str!("postgres/sql/leases.sql")).bind(queue).bind(SILENCE);
        for row in leases.fetch_all(connection).await? {
            let jobs = row.try_get::<i64, _>("jobs")?.unsigned_abs();
            let idle_seconds = seconds(row.try_get("idle")?);
            match row.try_get("name")? {
                None => transit.undelivered = jobs,
                Some(name) => {
                    transit.pending += jobs;
                    transit.workers.push(WorkerStatus { name, jobs, idle_seconds });
                }
            }
        }
        transit.workers.truncate(MOST_WORKERS);
        Ok(transit)
    }

    /// Finds the worker that holds a job, and how long ago it renewed the lease. Its `jobs` is 1.
    pub(crate) async fn holder(
        &self,
        connection: &mut PgConnection,
        id: i64,
    ) -> Result<Option<WorkerStatus>> {
        let find = self.query(include_str!("postgres/sql/holder.sql")).bind(id);
        let Some(job) = find.fetch_optional(connection).await? else { return Ok(None) };
        if job.try_get("is_stream")? {
            // This is asked only because it fails quickly when Redis is down.
            self.is_redis_full().await?;
            let entry = EntryId { epoch: job.try_get("epoch")?, seq: job.try_get("seq")? };
            let stream = Stream::new(&self.servers, job.try_get("queue")?);
            return observe::holder(&stream, self.redis()?, entry).await;
        }
        let idle_seconds = seconds(job.try_get("idle")?);
        let name: Option<String> = job.try_get("holder")?;
        Ok(name.map(|name| WorkerStatus { name, jobs: 1, idle_seconds }))
    }

    fn redis(&self) -> Result<&Redis> {
        let missing =
            || Error::new(ErrorKind::Setup, "no Redis URL is set").with_remedy("set REDIS_URL");
        self.redis.as_ref().ok_or_else(missing)
    }
}

fn seconds(seconds: Option<f64>) -> f64 {
    seconds.unwrap_or(0.0).max(0.0)
}
