//! A few words on what keeps a queue's jobs from running.

use forebay::Client;
use serde::Serialize;
use sqlx::PgConnection;

use super::{Overview, PATIENCE, Queue, Result, snapshot, sql};

/// A job that has been due for fewer seconds than this is merely on its way.
const LATE: f64 = 5.0;
/// For how many queues Postgres is asked about a job. Each answer reads the jobs in flight.
const MOST_ASKED: usize = 20;

#[derive(Debug, PartialEq, Serialize)]
pub(crate) struct Holdup {
    /// `pause`, `leader`, `redis`, `delivery`, `workers`, `busy`, `limit`, `order`, `window` or `failures`.
    pub(crate) cause: String,
    pub(crate) text: String,
}

impl Holdup {
    fn new(cause: &str, text: &str) -> Option<Self> {
        Some(Self { cause: cause.into(), text: text.into() })
    }
}

pub(super) async fn explain(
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
        queue.holdup = evident(queue, overview.leader.is_some(), redis_fault);
        if queue.holdup.is_none() && queue.staged > 0 && is_late(queue) && asked < MOST_ASKED {
            asked += 1;
            queue.holdup = of_first_job(client, db, &queue.name).await?;
        }
        if queue.holdup.is_none() && queue.retrying > 0 {
            queue.holdup = Holdup::new("failures", "jobs have failed, and wait to retry");
        }
    }
    Ok(())
}

fn is_late(queue: &Queue) -> bool {
    queue.oldest_age_seconds.is_some_and(|age| age >= LATE)
}

/// What the counts show, the gravest first.
fn evident(queue: &Queue, has_leader: bool, redis_fault: Option<&str>) -> Option<Holdup> {
    let undelivered = queue.undelivered.unwrap_or(0);
    if queue.paused {
        Holdup::new("pause", "paused")
    } else if queue.oldest_age_seconds.is_none() {
        None
    } else if !has_leader {
        Holdup::new("leader", "no enqueuer leads")
    } else if let Some(fault) = redis_fault.filter(|_| queue.needs_redis()) {
        Holdup::new("redis", fault)
    } else if queue.is_hand_off() && undelivered >= queue.window {
        Holdup::new("delivery", "its list is full")
    } else if let Some(obstacle) = &queue.obstacle {
        Holdup::new("delivery", obstacle)
    } else if queue.is_hand_off() {
        None
    } else if undelivered > 0 && queue.workers.as_ref().is_some_and(Vec::is_empty) {
        Holdup::new("workers", "no workers")
    } else if undelivered > 0 && is_late(queue) {
        Holdup::new("busy", "its workers are busy")
    } else {
        None
    }
}

async fn of_first_job(
    client: &Client,
    db: &mut PgConnection,
    queue: &str,
) -> Result<Option<Holdup>> {
    let mut tx = snapshot(db, PATIENCE).await?;
    let ask = sqlx::query_scalar(sql(client, include_str!("sql/first_reason.sql"))).bind(queue);
    let reason: Option<String> = ask.fetch_one(&mut *tx).await?;
    tx.commit().await?;
    Ok(match reason.as_deref().and_then(|reason| reason.split_once(": ")) {
        None | Some(("turn" | "time", _)) => None,
        Some((cause, text)) => Holdup::new(cause, &of_queue(text)),
    })
}

/// Turns what is said of a job into what is said of its queue.
fn of_queue(reason: &str) -> String {
    let swaps = [
        ("its queue's", "its"),
        ("its queue", "it"),
        ("its tenant", "a tenant"),
        ("of its order key", "of an order key"),
    ];
    swaps.into_iter().fold(reason.into(), |text, (job, queue)| text.replace(job, queue))
}
