//! Renews leases from a dedicated thread, so that a handler that blocks its thread cannot make them
//! expire.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use futures_util::future::join_all;
use tokio_util::sync::{CancellationToken, DropGuard};
use tracing::Instrument;

use super::active_source::ActiveSource;
use super::finish;
use crate::error::{Error, ErrorKind, Result};

/// How often leases are checked. This is a quarter of the shortest lease that a queue can have.
const TICK: Duration = Duration::from_millis(250);
/// The largest number of leases that one call renews.
const BATCH: usize = 1000;

/// Starts the heartbeat thread, which runs until the returned guard is dropped.
pub(super) fn start(sources: Vec<Arc<ActiveSource>>) -> Result<DropGuard> {
    let failed =
        |error| Error::new(ErrorKind::Setup, format!("cannot start the heartbeat thread: {error}"));
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(failed)?;
    let stop = CancellationToken::new();
    let guard = stop.clone().drop_guard();
    let beat = beat(sources).in_current_span();
    let beat = move || runtime.block_on(stop.run_until_cancelled(beat));
    std::thread::Builder::new().name("forebay-heartbeat".into()).spawn(beat).map_err(failed)?;
    Ok(guard)
}

pub(super) async fn beat(sources: Vec<Arc<ActiveSource>>) {
    join_all(sources.iter().map(|active| beat_for(active))).await;
}

async fn beat_for(active: &ActiveSource) {
    // This holds each queue's renewal interval. It becomes a third of the queue's lease once the
    // source has reported the lease.
    let mut every = vec![Duration::ZERO; active.source.queues().len()];
    loop {
        active.leases.until_held().await;
        tokio::time::sleep(TICK).await;
        if let Err(error) = renew(active, &mut every).await {
            active.source.outage().failed(&error);
        }
    }
}

async fn renew(active: &ActiveSource, every: &mut [Duration]) -> Result<()> {
    for (queue, due) in active.leases.due(every).into_iter().enumerate() {
        let Some(due) = due else { continue };
        // The source is called even if no lease is due, so that the worker learns promptly of a
        // shorter lease, a cancellation or a new epoch.
        for keys in due.chunks(BATCH).chain(due.is_empty().then_some(&[][..])) {
            let (entries, asked): (Vec<_>, _) =
                (keys.iter().map(|key| key.entry).collect(), Instant::now());
            let renewal = active.source.renew(queue, &entries).await?;
            every[queue] = (renewal.lease / 3).saturating_sub(TICK);
            active.leases.renewed(keys, asked);
            if !renewal.cancelled.is_empty() {
                active.leases.cancel(queue, &renewal.cancelled);
            }
            let lost = renewal.lost.into_iter().filter_map(|index| keys.get(index).copied());
            for key in lost.chain(active.leases.older_than_epoch(queue, renewal.epoch)) {
                if let Some(attempt) = active.leases.lose(key) {
                    finish::lease_lost(&attempt);
                }
            }
        }
    }
    Ok(())
}
