//! Reclaims a stream's jobs from workers that have stopped renewing their leases. Both workers and
//! the enqueuer do this.

use std::time::Duration;

use super::keys::Stream;
use crate::error::Result;
use crate::runtime::delivery::attempts::{self, FailureRecorder, LEASE_EXPIRED, Outcome};
use crate::runtime::delivery::entry::EntryId;
use crate::runtime::delivery::reclaim::announce;
use crate::runtime::redis::Redis;

/// Records a failed attempt for every entry of `epoch` that has not been renewed for `idle`, and
/// then acknowledges the entry.
///
/// After a crash at any point the entries are still pending, so they expire and are reclaimed
/// again.
pub(crate) async fn reclaim(
    redis: &Redis,
    recorder: &FailureRecorder,
    stream: &Stream,
    epoch: i64,
    idle: Duration,
) -> Result<()> {
    stream.confirm_fed_by(redis, recorder).await?;
    let mut from = EntryId::ZERO;
    loop {
        let (next, mut claimed) = stream.claim(redis, idle, from, attempts::BATCH).await?;
        // The stream may have been replaced just now, by another installation's.
        claimed.retain(|entry| entry.epoch == epoch);
        if !claimed.is_empty() {
            tracing::trace!(target: "forebay::step", step = "claimed");
            let outcomes = recorder
                .end(&claimed.iter().map(|&entry| (entry, &LEASE_EXPIRED)).collect::<Vec<_>>())
                .await?;
            tracing::trace!(target: "forebay::step", step = "reclaimed");
            let ended =
                claimed.iter().zip(&outcomes).filter(|(_, outcome)| **outcome != Outcome::Locked);
            stream.acknowledge(redis, &ended.map(|(entry, _)| *entry).collect::<Vec<_>>()).await?;
            let is_reclaimed = |it: &&Outcome| matches!(it, Outcome::Scheduled | Outcome::Dead);
            announce(&stream.queue, outcomes.iter().filter(is_reclaimed).count());
        }
        // An empty batch does not mean the end: Redis inspects only ten entries for each one asked.
        if next == EntryId::ZERO {
            return Ok(());
        }
        from = next;
    }
}
