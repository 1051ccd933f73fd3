//! What the leader shows of every queue. It comes from the census and from memory, so it costs no
//! call of its own, and stays true while Redis is down.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use metrics::{Gauge, gauge};
use tokio::time::Instant;

use super::census::Census;
use super::outlet::Outlet;
use super::queue::Queue;
use crate::admin::QueueStatus;

/// Often enough for an exporter that drops idle gauges.
const PUBLISH_EVERY: Duration = Duration::from_secs(5);
const COMPLAIN_EVERY: Duration = Duration::from_secs(30);

pub(super) struct Gauges {
    publish_at: Instant,
    complain_at: Instant,
    shown: Vec<Gauge>,
    /// By queue, as last counted in this term.
    completed: HashMap<Arc<str>, u64>,
}

impl Gauges {
    pub(super) fn new() -> Self {
        Self {
            publish_at: Instant::now(),
            complain_at: Instant::now(),
            shown: Vec::new(),
            completed: HashMap::new(),
        }
    }

    pub(super) fn publish(&mut self, queues: &[Queue], census: &mut Census) {
        let now = Instant::now();
        if !std::mem::take(&mut census.is_news) && now < self.publish_at {
            return;
        }
        self.publish_at = now + PUBLISH_EVERY;
        self.shown.clear();
        self.show(gauge!("forebay_oldest_snapshot_age_seconds"), census.snapshot_seconds);
        census.latest.iter().for_each(|status| self.show_counts(status));
        queues.iter().for_each(|queue| self.show_flight(queue));
        if now >= self.complain_at && complain(queues, &census.latest) {
            self.complain_at = now + COMPLAIN_EVERY;
        }
    }

    fn show_counts(&mut self, status: &QueueStatus) {
        let queue: Arc<str> = status.name().into();
        for (state, jobs) in [
            ("staged", status.staged()),
            ("scheduled", status.scheduled()),
            ("in_flight", status.in_flight()),
            ("dead", status.dead()),
        ] {
            self.show(
                gauge!("forebay_jobs", "queue" => queue.clone(), "state" => state),
                jobs as f64,
            );
        }
        let before = self.completed.insert(queue.clone(), status.completed()).unwrap_or(u64::MAX);
        metrics::counter!("forebay_completed_jobs_total", "queue" => queue.clone())
            .increment(status.completed().saturating_sub(before));
        let age = status.first.ready_age.unwrap_or(0.0).max(0.0);
        self.show(gauge!("forebay_oldest_ready_job_age_seconds", "queue" => queue), age);
    }

    fn show_flight(&mut self, queue: &Queue) {
        let (unread, (jobs, bytes)) = (queue.load().undelivered, queue.window_use());
        let window = (jobs as f64 / queue.settings.window() as f64)
            .max(bytes as f64 / queue.settings.window_bytes() as f64);
        for (name, value) in [
            ("forebay_undelivered_jobs", (unread + queue.strays.len() + queue.listed) as f64),
            (
                "forebay_pending_jobs",
                queue.ledger.len().saturating_sub(unread + queue.done.len()) as f64,
            ),
            ("forebay_window_used_ratio", window),
            ("forebay_queue_paused", f64::from(queue.flow.flight.rules.queue.paused)),
        ] {
            self.show(gauge!(name, "queue" => queue.name.clone()), value);
        }
        // A list's consumers are unknown, which is not the same as none.
        if !queue.route.delivery.is_hand_off() {
            self.show(
                gauge!("forebay_consumers", "queue" => queue.name.clone()),
                queue.workers as f64,
            );
        }
        for (cause, is_so) in [
            ("no_redis", matches!(queue.outlet, Outlet::Unreachable)),
            ("failing", queue.feed.is_failing()),
            ("redis_full", queue.feed.is_full()),
        ] {
            self.show(
                gauge!("forebay_queue_blocked", "queue" => queue.name.clone(), "cause" => cause),
                is_so.into(),
            );
        }
    }

    fn show(&mut self, gauge: Gauge, value: f64) {
        gauge.set(value);
        self.shown.push(gauge);
    }
}

/// A gauge keeps its last value, so an ex-leader's would be added to its successor's.
impl Drop for Gauges {
    fn drop(&mut self) {
        self.shown.iter().for_each(|gauge| gauge.set(0));
    }
}

/// Returns whether there are jobs that cannot be delivered for want of a Redis.
fn complain(queues: &[Queue], counts: &[QueueStatus]) -> bool {
    let waiting = |queue: &Queue| {
        let status =
            &counts[counts.binary_search_by(|status| status.name().cmp(&queue.name)).ok()?];
        Some(status.staged() + status.in_flight()).filter(|&jobs| jobs > 0)
    };
    let stuck = queues.iter().filter(|queue| matches!(queue.outlet, Outlet::Unreachable));
    let stuck: Vec<_> = stuck.filter_map(|queue| Some((queue, waiting(queue)?))).collect();
    let Some((first, jobs)) = stuck.first() else { return false };
    tracing::error!(
        queue = &*first.name,
        delivery = %first.route.delivery,
        jobs,
        other_queues = stuck.len() - 1,
        "jobs cannot be delivered, because this enqueuer has no Redis; give it REDIS_URL, or run \
         `forebay queue set {} --delivery postgres` once no worker is reading its stream",
        first.name
    );
    true
}
