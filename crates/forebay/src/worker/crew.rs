//! Starts a worker's tasks, and stops them in order.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout, timeout_at};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::fetch::Fetcher;
use super::leases::Leases;
use super::records::Records;
use super::run::{HAND_BACK, Runner};
use super::turns::Turns;
use super::{Worker, finish, heartbeat};
use crate::attempts::Attempts;
use crate::error::Result;
use crate::outage::Outage;
use crate::reclaim::{Grace, reclaim};
use crate::redis::Redis;
use crate::stream::{self, Stream};

const RECLAIM_EVERY: Duration = Duration::from_secs(1);
/// How long interrupted handlers get to be dropped, and then their reports to be made.
const DROP_LIMIT: Duration = Duration::from_secs(1);
const REPORT_LIMIT: Duration = Duration::from_secs(4);

/// Streams that one command can name together: all of them, or in a cluster just one. Each shard
/// has its own tasks, so an unreachable node holds up no other.
pub(super) struct Shard {
    pub(super) streams: Vec<Stream>,
    pub(super) leases: Leases,
    pub(super) shared: Arc<Shared>,
}

pub(super) struct Shared {
    pub(super) consumer: Bytes,
    pub(super) redis: Redis,
    pub(super) attempts: Attempts,
    pub(super) records: Records,
    pub(super) redis_outage: Outage,
    pub(super) postgres_outage: Outage,
}

/// Dropping it stops everything at once, as a crash would.
pub(super) struct Crew {
    shards: Vec<Arc<Shard>>,
    slots: Arc<Semaphore>,
    concurrency: u32,
    stop_fetching: CancellationToken,
    fetchers: JoinSet<()>,
    _services: JoinSet<()>,
    _heartbeat: DropGuard,
}

impl Crew {
    pub(super) fn start<S: Send + Sync + 'static>(
        worker: Worker<S>,
        queues: &[(String, u32)],
    ) -> Result<Self> {
        let Worker { backend, state, handlers, hooks, order, concurrency, timeout, .. } = worker;
        let turns = Turns::new(order, queues.iter().map(|(_, weight)| *weight));
        let queues: Vec<_> = queues.iter().map(|(name, _)| name.as_str()).collect();
        // The random part sets apart two workers in one process, and a container's reused pid.
        let consumer = format!("{}:{:08x}", crate::process::name(), fastrand::u32(..));
        tracing::info!(consumer, ?queues, concurrency, "worker started");
        let shared = Arc::new(Shared {
            consumer: consumer.into(),
            redis: backend.0.redis().expect("a Redis"),
            attempts: Attempts::new(backend.0.database.clone()),
            records: Records::new(&backend.0.database),
            redis_outage: Outage::of("redis"),
            postgres_outage: Outage::of("postgres"),
        });
        let shard = |queues: &[&str]| {
            let streams = queues.iter().map(|queue| backend.0.stream(queue)).collect();
            Arc::new(Shard { streams, leases: Leases::default(), shared: shared.clone() })
        };
        let shards: Vec<_> = queues
            .chunks(if backend.0.is_cluster() { 1 } else { queues.len() })
            .map(shard)
            .collect();
        let _heartbeat = heartbeat::start(shards.clone(), backend.0.redis().expect("a Redis"))?;

        let runner = Arc::new(Runner { state, handlers, hooks, timeout });
        let (slots, stop_fetching) =
            (Arc::new(Semaphore::new(concurrency)), CancellationToken::new());
        let (mut fetchers, mut services) = (JoinSet::new(), JoinSet::new());
        for (place, shard) in shards.iter().enumerate() {
            let fetcher = Fetcher::new(
                shard.clone(),
                runner.clone(),
                backend.0.redis().expect("a Redis"),
                slots.clone(),
                shards.len() == 1,
                turns.as_ref().map(|turns| turns.seat(place)),
            );
            fetchers.spawn(fetcher.run(stop_fetching.clone()));
            services.spawn(finish::record(shard.clone()));
            services.spawn(finish::acknowledge(shard.clone()));
            services.spawn(reclaim_stale(shard.clone()));
        }
        let concurrency = concurrency as u32;
        Ok(Self {
            shards,
            slots,
            concurrency,
            stop_fetching,
            fetchers,
            _services: services,
            _heartbeat,
        })
    }

    /// Stops reading, lets handlers finish within `grace`, hands back the rest, and reports.
    pub(super) async fn stop(mut self, grace: Duration) {
        let deadline = Instant::now() + grace;
        self.stop_fetching.cancel();
        while self.fetchers.join_next().await.is_some() {}

        let all_idle = || self.slots.acquire_many(self.concurrency);
        if timeout_at(deadline, all_idle()).await.is_err() {
            let running: Vec<_> =
                self.shards.iter().map(|shard| shard.leases.interrupt()).collect();
            tracing::info!(
                jobs = running.iter().map(Vec::len).sum::<usize>(),
                "handing back unfinished jobs"
            );
            // A handler that blocks its thread cannot be dropped. Its job goes back regardless.
            drop(timeout(DROP_LIMIT, all_idle()).await);
            for (shard, tickets) in self.shards.iter().zip(running) {
                tickets.into_iter().for_each(|ticket| shard.leases.finish(ticket, Err(HAND_BACK)));
            }
        }
        let reported = join_all(self.shards.iter().map(|shard| shard.leases.until_empty()));
        match timeout(REPORT_LIMIT, reported).await {
            Ok(_) => tracing::info!("worker stopped"),
            Err(_) => {
                tracing::warn!("worker stopped with attempts unreported; their leases will expire")
            }
        }
    }
}

impl Drop for Crew {
    fn drop(&mut self) {
        for shard in &self.shards {
            shard.leases.interrupt();
        }
    }
}

async fn reclaim_stale(shard: Arc<Shard>) {
    let mut graces: Vec<_> = shard.streams.iter().map(|_| Grace::default()).collect();
    loop {
        if let Err(error) = reclaim_once(&shard, &mut graces).await {
            shard.shared.redis_outage.failed(&error);
            graces.iter_mut().for_each(Grace::restart);
        }
        tokio::time::sleep(RECLAIM_EVERY).await;
    }
}

async fn reclaim_once(shard: &Shard, graces: &mut [Grace]) -> Result<()> {
    let Shared { redis, attempts, .. } = &*shard.shared;
    let found = stream::stale(redis, &shard.streams).await?;
    for ((stream, grace), found) in shard.streams.iter().zip(graces).zip(found) {
        if let Some((lease, stale)) = found
            && grace.is_over(lease)
            && stale
        {
            reclaim(redis, attempts, stream, lease).await?;
        }
    }
    Ok(())
}
