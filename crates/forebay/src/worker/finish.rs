//! Reports ended attempts in batches: failures to Postgres first, and then all to Redis.
//!
//! Both loops keep trying through an outage, while the heartbeat keeps the entries alive. After a
//! crash here the entries expire. One whose ending was recorded matches no row, and is not charged
//! twice.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;

use super::crew::Shard;
use super::leases::Ticket;
use crate::attempts::{self, Ending, Fate};
use crate::outage::Backoff;

const ACK_BATCH: usize = 5000;
/// After a batch of this many, the next gathers for this long. It holds up no slot.
const GATHER: (usize, Duration) = (16, Duration::from_millis(3));
const LOCKED_WAIT: Duration = Duration::from_millis(100);

pub(super) async fn record(shard: Arc<Shard>) {
    let (shared, mut backoff) = (&shard.shared, Backoff::new());
    loop {
        let batch = shard.leases.next_to_record(attempts::BATCH).await;
        let endings: Vec<_> = batch.iter().map(|(ticket, ending)| (ticket.entry, ending)).collect();
        tracing::trace!(target: "forebay::step", step = "failed");
        let fates = loop {
            if let Some(fates) =
                shared.postgres_outage.pace(&mut backoff, shared.attempts.end(&endings).await).await
            {
                break fates;
            }
        };
        tracing::trace!(target: "forebay::step", step = "recorded");
        let unmatched = batch.iter().zip(&fates).filter(|(_, fate)| **fate == Fate::LeaseLost);
        for stream in unmatched.map(|((ticket, _), _)| ticket.stream).collect::<BTreeSet<_>>() {
            let confirm = || shared.attempts.confirm_feeds(&shared.redis, &shard.streams[stream]);
            while shared.postgres_outage.pace(&mut backoff, confirm().await).await.is_none() {}
        }
        let (mut ended, mut locked) = (Vec::new(), Vec::new());
        for ((ticket, ending), fate) in batch.into_iter().zip(fates) {
            if fate == Fate::Locked {
                locked.push((ticket, ending));
            } else {
                announce(&shard, ticket, &ending, fate);
                ended.push(ticket);
            }
        }
        let stuck = ended.is_empty();
        shard.leases.recorded(ended, locked);
        if stuck {
            tokio::time::sleep(LOCKED_WAIT).await;
        }
    }
}

/// The error's text stays out of the log, since it may quote the payload.
fn announce(shard: &Shard, ticket: Ticket, ending: &Ending, fate: Fate) {
    let (id, queue) = (ticket.job, &*shard.streams[ticket.stream].queue);
    let outcome = match (fate, ending) {
        (Fate::Dead, _) => {
            tracing::warn!(id, queue, "job is dead; `forebay dead list` shows why");
            "dead"
        }
        (Fate::Cancelled, _) => "cancelled",
        (Fate::LeaseLost, Ending::Unconfirmed) => "completed",
        (Fate::LeaseLost | Fate::Locked, _) => return lease_lost(shard, ticket),
        (Fate::Scheduled, Ending::Snooze(_)) => "snoozed",
        (Fate::Scheduled, Ending::UnknownKind) => {
            tracing::info!(
                id,
                queue,
                "no handler for this job's kind; it waits for another worker"
            );
            "unknown_kind"
        }
        (Fate::Scheduled, _) => {
            tracing::info!(id, queue, "job failed, and will be retried");
            "retried"
        }
    };
    count(shard, ticket.stream, outcome, 1);
}

pub(super) fn lease_lost(shard: &Shard, ticket: Ticket) {
    let queue = &*shard.streams[ticket.stream].queue;
    // Debug, because a wipe of Redis does this to every running job at once.
    tracing::debug!(
        id = ticket.job,
        queue,
        "LeaseLost: the attempt was taken back, and its result is ignored"
    );
    count(shard, ticket.stream, "lease_lost", 1);
}

pub(super) async fn acknowledge(shard: Arc<Shard>) {
    let (shared, mut backoff) = (&shard.shared, Backoff::new());
    loop {
        let mut batch = shard.leases.next_to_acknowledge(ACK_BATCH).await;
        tracing::trace!(target: "forebay::step", step = "finished");
        let group = |(ticket, succeeded): &(Ticket, bool)| (ticket.stream, *succeeded);
        batch.sort_by_key(group);
        let groups: Vec<_> = batch.chunk_by(|a, b| group(a) == group(b)).collect();
        let entries: Vec<Vec<_>> = groups
            .iter()
            .map(|list| list.iter().map(|(ticket, _)| ticket.entry).collect())
            .collect();
        let mut first_try = true;
        let pending = loop {
            let calls = groups.iter().zip(&entries);
            let calls = calls.map(|(list, entries)| {
                shard.streams[list[0].0.stream].acknowledge(&shared.redis, entries)
            });
            match shared.redis_outage.pace(&mut backoff, try_join_all(calls).await).await {
                Some(pending) => break pending,
                None => first_try = false,
            }
        };
        tracing::trace!(target: "forebay::step", step = "acknowledged");
        for (list, pending) in groups.iter().zip(pending).filter(|(list, _)| list[0].1) {
            // A repeat finds entries gone that the first try did acknowledge.
            let completed = if first_try { pending } else { list.len() };
            count(&shard, list[0].0.stream, "completed", completed);
            count(&shard, list[0].0.stream, "lease_lost", list.len().saturating_sub(completed));
        }
        shard.leases.release(batch.iter().map(|(ticket, _)| *ticket));
        if batch.len() >= GATHER.0 {
            tokio::time::sleep(GATHER.1).await;
        }
    }
}

fn count(shard: &Shard, stream: usize, outcome: &'static str, attempts: usize) {
    if attempts > 0 {
        let queue = shard.streams[stream].queue.clone();
        metrics::counter!("forebay_attempts_total", "queue" => queue, "outcome" => outcome)
            .increment(attempts as u64);
    }
}
