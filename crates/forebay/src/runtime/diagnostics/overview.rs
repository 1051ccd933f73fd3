//! Reads an overview: the counts from Postgres first, and then whatever Redis can add.

use sqlx::{PgConnection, Row};

use super::views::{Overview, QueueOverview};
use super::{bottleneck, counts, streams};
use crate::client::queries::{Precision, explain, rows, snapshot};
use crate::error::{RedisCode, Result};
use crate::runtime::delivery::transit::Transit;
use crate::runtime::delivery::transit_probe::Probe;
use crate::runtime::redis::refused_with;

/// Reads the faults that enqueuers have reported about themselves.
pub(super) const ENQUEUER_FAULTS: &str = "SELECT format('enqueuer %s: %s', enqueuer, fault) AS fault \
                                          FROM forebay.enqueuer_faults ORDER BY 1 LIMIT 20";

pub(super) async fn read(
    probe: &Probe,
    db: &mut PgConnection,
    precision: Precision,
) -> Result<Overview> {
    let mut tx = snapshot(db, precision.timeout()).await?;
    let leader = sqlx::query_scalar(probe.client().schema.sql("SELECT name FROM forebay.leader"));
    let leader = leader.fetch_optional(&mut *tx).await.map_err(explain)?;
    let queues = counts::queues(probe.client(), &mut tx, precision).await?;
    let workflows =
        rows(probe.client(), &mut tx, "TABLE forebay.workflow_counts", Default::default());
    let workflows = workflows.await?.pop().ok_or(sqlx::Error::RowNotFound)?;
    let faults = probe.query(ENQUEUER_FAULTS).try_map(|row| row.try_get(0));
    let faults = faults.fetch_all(&mut *tx).await?;

    let needs_redis = queues.iter().any(QueueOverview::needs_redis);
    let mut overview =
        Overview { leader, faults, redis_error: None, redis_full: false, queues, workflows };
    if needs_redis {
        match probe.is_redis_full().await {
            Ok(is_full) => overview.redis_full = is_full,
            Err(error) => overview.redis_error = Some(error.to_string()),
        }
    }
    add_transits(probe, &mut tx, &mut overview).await?;
    tx.commit().await?;

    if needs_redis && overview.redis_error.is_none() {
        match streams::find_mismatch(probe, db).await {
            Ok(None) => {}
            Ok(Some(fault)) => {
                overview.faults.push(fault.to_string());
                // What this process found in Redis is not what the leader put there.
                for queue in overview.queues.iter_mut().filter(|queue| queue.needs_redis()) {
                    (queue.undelivered, queue.running, queue.workers) = (None, None, None);
                }
            }
            Err(error) if error.as_sqlx().is_some() => return Err(error),
            Err(error) => overview.redis_error = Some(error.to_string()),
        }
    }
    bottleneck::find(probe.client(), db, probe.redis.is_some(), &mut overview).await?;
    Ok(overview)
}

/// Adds where each queue's jobs in flight are. `tx` is the snapshot that the counts came from, so a
/// job that the leader moves meanwhile is counted exactly once.
async fn add_transits(probe: &Probe, tx: &mut PgConnection, overview: &mut Overview) -> Result<()> {
    let mut read_to = Vec::new();
    for queue in &mut overview.queues {
        // After one failure, each further queue might wait out a timeout of its own.
        if queue.needs_redis() && overview.redis_error.is_some() {
            continue;
        }
        match probe.transit(tx, &queue.name).await {
            Ok(transit) => {
                read_to.extend(transit.read_to.map(|last| (queue.name.clone(), last)));
                add_transit(queue, transit);
            }
            Err(error) if error.as_sqlx().is_some() => return Err(error),
            // A key of the wrong type affects only its own queue.
            Err(error) if refused_with(&error, RedisCode::WrongType) => {}
            Err(error) => overview.redis_error = Some(error.to_string()),
        }
    }
    let unread = probe.unread(tx, &read_to).await?;
    for queue in &mut overview.queues {
        if let Some(jobs) = unread.get(&queue.name) {
            queue.undelivered = Some(jobs.unsigned_abs());
        }
    }
    Ok(())
}

fn add_transit(queue: &mut QueueOverview, transit: Transit) {
    let alive = transit.workers.into_iter().filter(|worker| worker.is_alive(queue.lease_seconds));
    queue.workers = (!queue.is_hand_off()).then_some(alive.collect());
    // A stream's unread jobs are counted afterwards, for all queues at once.
    let undelivered = if transit.read_to.is_some() { 0 } else { transit.undelivered };
    (queue.undelivered, queue.running) = (Some(undelivered), Some(transit.pending));
}
