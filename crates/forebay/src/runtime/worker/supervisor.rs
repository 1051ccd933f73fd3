//! Starts a worker's tasks, and stops them in order.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout, timeout_at};
use tokio_util::sync::{CancellationToken, DropGuard};
use tracing::Instrument;

use super::active_source::ActiveSource;
use super::fetch::Fetcher;
use super::leases::Leases;
use super::run::{Runner, TASKS_LIMIT};
use super::selector::{Order, QueueSelector};
use super::{finish, heartbeat, leader_watch, meters};
use crate::error::Result;
use crate::runtime::delivery::attempts::HAND_BACK;
use crate::runtime::delivery::source_set::SourceSet;

/// How long shutdown waits for aborted handlers to be dropped, and then for their attempts to be
/// reported.
const DROP_LIMIT: Duration = Duration::from_secs(1);
const REPORT_LIMIT: Duration = Duration::from_secs(4);

/// Owns all tasks of a running worker. Dropping it stops them at once, as a crash would.
pub(super) struct Supervisor {
    sources: Vec<Arc<ActiveSource>>,
    slots: Arc<Semaphore>,
    concurrency: u32,
    stop_fetching: CancellationToken,
    fetchers: JoinSet<()>,
    _services: JoinSet<()>,
    _heartbeat: Option<DropGuard>,
}

impl Supervisor {
    /// Starts the heartbeat, and for each source the tasks that fetch, record, acknowledge and
    /// maintain. `queues` holds each queue's name and weight.
    ///
    /// The tasks keep the caller's span, by which the logs tell apart the workers of one process.
    pub(super) fn start<S: Send + Sync + 'static>(
        SourceSet { consumer, store, sources }: SourceSet,
        runner: Runner<S>,
        order: Order,
        queues: &[(String, u32)],
        concurrency: usize,
    ) -> Result<Self> {
        let (names, weights): (Vec<_>, Vec<_>) = queues.iter().cloned().unzip();
        tracing::info!(consumer, queues = ?names, concurrency, "worker started");
        let total_queues = sources.iter().map(|source| source.queues().len()).sum();
        let selector = QueueSelector::new(order, &weights, total_queues);
        let active = |source| {
            Arc::new(ActiveSource { source, leases: Leases::default(), store: store.clone() })
        };
        let sources: Vec<_> = sources.into_iter().map(active).collect();
        let (mut fetchers, mut services) = (JoinSet::new(), JoinSet::new());
        let _heartbeat = if store.uses_tokio_clock() {
            // A test may have paused this runtime's clock, which another thread would not follow.
            services.spawn(heartbeat::beat(sources.clone()).in_current_span());
            None
        } else {
            Some(heartbeat::start(sources.clone())?)
        };

        let runner = Arc::new(runner);
        let (slots, stop_fetching) =
            (Arc::new(Semaphore::new(concurrency)), CancellationToken::new());
        let mut first = 0;
        for active in sources.iter().cloned() {
            let selector = selector.as_ref().map(|selector| selector.handle(first));
            first += active.source.queues().len();
            let (runner, stop) = (runner.clone(), stop_fetching.clone());
            let fetcher = Fetcher::new(active.clone(), runner, slots.clone(), selector, stop);
            fetchers.spawn(fetcher.run().in_current_span());
            services.spawn(finish::record(active.clone()).in_current_span());
            services.spawn(finish::acknowledge(active.clone()).in_current_span());
            services.spawn(async move { active.source.maintain().await }.in_current_span());
        }
        let all = sources.clone();
        services.spawn(meters::show_slots(concurrency, move || {
            all.iter().map(|active| active.leases.running()).sum()
        }));
        let all = sources.clone();
        let watch = async move {
            let jobs_read = || all.iter().map(|active| active.leases.ever_held()).sum();
            leader_watch::watch(jobs_read, || store.has_leader()).await;
        };
        services.spawn(watch.in_current_span());
        let (concurrency, _services) = (concurrency as u32, services);
        Ok(Self { sources, slots, concurrency, stop_fetching, fetchers, _services, _heartbeat })
    }

    /// Stops reading, and gives handlers `grace` to finish. It then hands back the unfinished jobs,
    /// and waits for every attempt to be reported.
    pub(super) async fn stop(mut self, grace: Duration) {
        let deadline = Instant::now() + grace;
        self.stop_fetching.cancel();
        while self.fetchers.join_next().await.is_some() {}

        let all_idle = || self.slots.acquire_many(self.concurrency);
        if timeout_at(deadline, all_idle()).await.is_err() {
            let running: Vec<_> =
                self.sources.iter().map(|active| active.leases.interrupt()).collect();
            tracing::info!(
                jobs = running.iter().map(Vec::len).sum::<usize>(),
                "handing back unfinished jobs"
            );
            let has_tasks = self.sources.iter().any(|active| active.leases.has_tasks());
            // A handler that blocks its thread cannot be dropped. Its job is handed back
            // regardless.
            drop(timeout(if has_tasks { TASKS_LIMIT } else { DROP_LIMIT }, all_idle()).await);
            for (active, keys) in self.sources.iter().zip(running) {
                keys.into_iter().for_each(|key| active.leases.finish(key, Err(HAND_BACK)));
            }
        }
        let reported = join_all(self.sources.iter().map(|active| active.leases.until_empty()));
        match timeout(REPORT_LIMIT, reported).await {
            Ok(_) => tracing::info!("worker stopped"),
            Err(_) => {
                tracing::warn!("worker stopped with attempts unreported; their leases will expire")
            }
        }
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        for active in &self.sources {
            active.leases.interrupt();
        }
    }
}
