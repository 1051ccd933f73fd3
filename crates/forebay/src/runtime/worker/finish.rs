//! Reports finished attempts in batches. `record` writes failures to the store, and then
//! `acknowledge` acknowledges both successes and recorded failures to the source.
//!
//! Both loops keep trying through an outage, while the heartbeat renews the leases. If the worker
//! crashes here, the leases expire. An entry whose failure was already recorded then matches no
//! row, so the failure is not counted twice.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;

use super::active_source::ActiveSource;
use super::attempt::Attempt;
use super::leases::LeaseKey;
use crate::runtime::delivery::attempts::{self, FailureKind, HAND_BACK, Outcome};
use crate::runtime::outage::Backoff;

const ACK_BATCH: usize = 5000;
/// After a batch of at least this size, the loop pauses for this long so that the next batch can
/// fill. The jobs' slots are already free, so the pause delays no handler.
const LINGER: (usize, Duration) = (16, Duration::from_millis(3));
const LOCKED_WAIT: Duration = Duration::from_millis(100);

pub(super) async fn record(active: Arc<ActiveSource>) {
    let (store, mut backoff) = (&active.store, Backoff::new());
    loop {
        let batch = active.leases.next_to_record(attempts::BATCH).await;
        let failures: Vec<_> = batch.iter().map(|(key, failure)| (key.entry, failure)).collect();
        tracing::trace!(target: "forebay::step", step = "failed");
        let outcomes = loop {
            if let Some(outcomes) =
                store.outage().ok_or_back_off(&mut backoff, store.end(&failures).await).await
            {
                break outcomes;
            }
            active.leases.extend_unreported();
        };
        tracing::trace!(target: "forebay::step", step = "recorded");
        let unmatched =
            batch.iter().zip(&outcomes).filter(|(_, outcome)| **outcome == Outcome::LeaseLost);
        for queue in unmatched.map(|((key, _), _)| key.queue).collect::<BTreeSet<_>>() {
            let confirm = || active.source.confirm_store(queue);
            while store.outage().ok_or_back_off(&mut backoff, confirm().await).await.is_none() {}
        }
        let (mut ended, mut locked) = (Vec::new(), Vec::new());
        for ((key, failure), outcome) in batch.into_iter().zip(outcomes) {
            if outcome == Outcome::Locked {
                locked.push((key, failure));
            } else {
                active
                    .leases
                    .attempt(key)
                    .inspect(|attempt| log_and_count(attempt, &failure, outcome));
                ended.push(key);
            }
        }
        let stuck = ended.is_empty();
        active.leases.recorded(ended, locked);
        if stuck {
            tokio::time::sleep(LOCKED_WAIT).await;
        }
    }
}

/// Logs and counts a failed attempt. The error's text is not logged, since it may quote the
/// payload.
fn log_and_count(attempt: &Attempt, failure: &FailureKind, outcome: Outcome) {
    let (job, queue, traceparent) = (&attempt.job, &*attempt.meter.queue, attempt.traceparent());
    macro_rules! log {
        ($level:ident, $outcome:literal, $message:literal) => {{
            tracing::$level!(
                id = job.id,
                kind = job.kind,
                queue,
                attempt = job.attempt,
                traceparent,
                $message
            );
            $outcome
        }};
    }
    attempt.meter.count(match (outcome, failure) {
        (Outcome::Dead, _) => log!(warn, "dead", "job is dead; `forebay job ID` shows why"),
        (Outcome::Cancelled, _) => "cancelled",
        (Outcome::LeaseLost, FailureKind::Unconfirmed) => "completed",
        // This is logged at debug level, because a wipe of Redis causes it for every running job at
        // once.
        (Outcome::LeaseLost | Outcome::Locked, _) => {
            log!(
                debug,
                "lease_lost",
                "LeaseLost: the attempt was taken back, and its result is ignored"
            )
        }
        (Outcome::Scheduled, _) if failure.is_snooze() => "snoozed",
        (Outcome::Scheduled, FailureKind::UnknownKind) => {
            log!(
                info,
                "unknown_kind",
                "no handler for this job's kind; it waits for another worker"
            )
        }
        (Outcome::Scheduled, _) => log!(info, "retried", "job failed, and will be retried"),
    });
}

pub(super) fn lease_lost(attempt: &Attempt) {
    log_and_count(attempt, &HAND_BACK, Outcome::LeaseLost);
}

pub(super) async fn acknowledge(active: Arc<ActiveSource>) {
    let mut backoff = Backoff::new();
    loop {
        let mut batch = active.leases.next_to_acknowledge(ACK_BATCH).await;
        tracing::trace!(target: "forebay::step", step = "finished");
        let group = |(key, succeeded): &(LeaseKey, bool)| (key.queue, *succeeded);
        batch.sort_by_key(group);
        let groups: Vec<_> = batch.chunk_by(|a, b| group(a) == group(b)).collect();
        let entries: Vec<Vec<_>> =
            groups.iter().map(|list| list.iter().map(|(key, _)| key.entry).collect()).collect();
        let mut first_try = true;
        let pending = loop {
            let calls = groups.iter().zip(&entries);
            let calls =
                calls.map(|(list, entries)| active.source.acknowledge(list[0].0.queue, entries));
            match active
                .source
                .outage()
                .ok_or_back_off(&mut backoff, try_join_all(calls).await)
                .await
            {
                Some(pending) => break pending,
                None => first_try = false,
            }
        };
        tracing::trace!(target: "forebay::step", step = "acknowledged");
        for (list, pending) in groups.iter().zip(pending) {
            let attempts = active.leases.release(list.iter().map(|(key, _)| *key));
            // The source says how many entries were still held, but not which ones. After a retry
            // even that number is too low, because the first try may have acknowledged some, so all
            // of them count as completed.
            let completed = if first_try { pending } else { list.len() };
            for (index, attempt) in attempts.into_iter().flatten().enumerate().filter(|_| list[0].1)
            {
                match index < completed {
                    true => attempt.meter.completed.increment(1),
                    false => attempt.meter.count("lease_lost"),
                }
            }
        }
        if batch.len() >= LINGER.0 {
            tokio::time::sleep(LINGER.1).await;
        }
    }
}
