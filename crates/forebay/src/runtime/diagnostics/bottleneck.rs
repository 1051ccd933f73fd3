//! Works out what keeps a queue's jobs from running.

use sqlx::PgConnection;

use super::views::{Bottleneck, Overview, QueueOverview};
use crate::client::Client;
use crate::client::queries::{SEARCH_TIMEOUT, explain, snapshot};
use crate::error::Result;

/// A job that has been due for fewer seconds than this is merely on its way.
const LATE: f64 = 5.0;
/// Postgres is asked why a job waits for at most this many queues, as each answer reads the jobs
/// in flight.
const MOST_ASKED: usize = 20;

fn bottleneck(cause: &str, text: &str) -> Option<Bottleneck> {
    Some(Bottleneck { cause: cause.into(), text: text.into() })
}

/// Fills in each queue's bottleneck.
pub(super) async fn find(
    client: &Client,
    db: &mut PgConnection,
    has_redis: bool,
    overview: &mut Overview,
) -> Result<()> {
    let redis_fault = match (&overview.redis_error, overview.redis_full) {
        // With no URL here, nothing is known of the enqueuer's Redis.
        (Some(_), _) if has_redis => Some("Redis cannot be reached"),
        (_, true) => Some("Redis is full"),
        _ => None,
    };
    let mut asked = 0;
    for queue in &mut overview.queues {
        queue.bottleneck = from_counts(queue, overview.leader.is_some(), redis_fault);
        if queue.bottleneck.is_none() && queue.staged > 0 && is_late(queue) && asked < MOST_ASKED {
            asked += 1;
            queue.bottleneck = from_first_job(client, db, &queue.name).await?;
        }
        if queue.bottleneck.is_none() && queue.retrying > 0 {
            queue.bottleneck = bottleneck("failures", "jobs have failed, and wait to retry");
        }
    }
    Ok(())
}

fn is_late(queue: &QueueOverview) -> bool {
    queue.oldest_age_seconds.is_some_and(|age| age >= LATE)
}

/// Finds the most serious cause that shows in the counts alone.
fn from_counts(
    queue: &QueueOverview,
    has_leader: bool,
    redis_fault: Option<&str>,
) -> Option<Bottleneck> {
    let undelivered = queue.undelivered.unwrap_or(0);
    let workers = queue.workers.as_deref().unwrap_or_default();
    let are_silent = workers.iter().all(|worker| worker.is_silent(queue.lease_seconds));
    // Only the leader takes back the jobs that it has already sent.
    if queue.paused && !has_leader && queue.undelivered.unwrap_or(queue.in_flight) > 0 {
        bottleneck("pause", "paused, but jobs in flight can start until an enqueuer leads")
    } else if queue.paused {
        bottleneck("pause", "paused")
    } else if queue.oldest_age_seconds.is_none() {
        None
    } else if !has_leader {
        bottleneck("leader", "no enqueuer leads")
    } else if let Some(fault) = redis_fault.filter(|_| queue.needs_redis()) {
        bottleneck("redis", fault)
    } else if queue.is_hand_off() && undelivered >= queue.window {
        bottleneck("delivery", "its list is full")
    } else if let Some(obstacle) = &queue.obstacle {
        bottleneck("delivery", obstacle)
    } else if queue.is_hand_off() {
        None
    } else if undelivered > 0 && queue.workers.as_ref().is_some_and(Vec::is_empty) {
        bottleneck("workers", "no workers")
    } else if !workers.is_empty() && are_silent {
        bottleneck("workers", "its workers are silent")
    } else if undelivered > 0 && is_late(queue) {
        bottleneck("busy", "its workers are busy")
    } else {
        None
    }
}

async fn from_first_job(
    client: &Client,
    db: &mut PgConnection,
    queue: &str,
) -> Result<Option<Bottleneck>> {
    let mut tx = snapshot(db, SEARCH_TIMEOUT).await?;
    let ask =
        sqlx::query_scalar(client.schema.sql(include_str!("sql/first_reason.sql"))).bind(queue);
    let reason: Option<String> = ask.fetch_one(&mut *tx).await.map_err(explain)?;
    tx.commit().await?;
    // `why_waiting` promises that its answer starts with the cause and a colon.
    Ok(match reason.as_deref().and_then(|reason| reason.split_once(": ")) {
        None | Some(("turn" | "time", _)) => None,
        Some((cause, text)) => bottleneck(cause, &of_queue(text)),
    })
}

/// Rewords the reason why a job waits, so that its subject is the queue.
fn of_queue(reason: &str) -> String {
    let swaps = [
        ("its queue's", "its"),
        ("its queue", "it"),
        ("its tenant", "a tenant"),
        ("of its order key", "of an order key"),
    ];
    swaps.into_iter().fold(reason.into(), |text, (job, queue)| text.replace(job, queue))
}
