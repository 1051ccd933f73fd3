//! What the leader shows of every queue. It comes from the counts and from memory, so it costs no
//! call of its own, and stays true while Redis is down.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use metrics::{Counter, Gauge, counter, gauge};
use tokio::time::Instant;

use super::counts::{Counts, QueueCounts};
use crate::runtime::enqueuer::queue::{InFlight, Queue};

/// Often enough for an exporter that drops idle gauges.
const PUBLISH_EVERY: Duration = Duration::from_secs(5);
/// After a turn this late such an exporter may have dropped them, so they are looked up again.
const STALLED: Duration = Duration::from_secs(15);
const COMPLAIN_EVERY: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct Gauges {
    publish_at: Option<Instant>,
    complain_at: Option<Instant>,
    snapshot_age: Option<LeaderGauge>,
    workflows: Option<[LeaderGauge; 4]>,
    counts: HashMap<Box<str>, JobGauges>,
    /// In the order of the leader's queues.
    flights: Vec<FlightGauges>,
    /// By queue, the completed jobs as this leader last counted them.
    completed: HashMap<Box<str>, u64>,
    latest: Option<Counts>,
}

impl Gauges {
    /// Sets the gauges, if there are `new` counts or it is time to.
    pub(super) fn publish(&mut self, queues: &[Queue], new: Option<Counts>) {
        let now = Instant::now();
        if new.is_none() && self.publish_at.is_some_and(|at| now < at) {
            return;
        }
        if self.publish_at.is_some_and(|at| now > at + STALLED) {
            (self.snapshot_age, self.workflows, self.counts, self.flights) = Default::default();
        }
        self.publish_at = Some(now + PUBLISH_EVERY);
        self.flights.extend(queues[self.flights.len()..].iter().map(FlightGauges::new));
        self.flights.iter_mut().zip(queues).for_each(|(flight, queue)| flight.show(queue));
        let has_counted = self.latest.is_some();
        let Some(counts) = new.or(self.latest.take()) else { return };
        self.show_counts(&counts, has_counted);
        if self.complain_at.is_none_or(|at| now >= at) && complain(queues, &counts) {
            self.complain_at = Some(now + COMPLAIN_EVERY);
        }
        self.latest = Some(counts);
    }

    fn show_counts(&mut self, counts: &Counts, has_counted: bool) {
        let shown = || LeaderGauge(gauge!("forebay_oldest_snapshot_age_seconds"));
        self.snapshot_age.get_or_insert_with(shown).0.set(counts.snapshot_seconds);
        let shown = self.workflows.get_or_insert_with(|| {
            [
                gauge!("forebay_running_workflows"),
                gauge!("forebay_open_workflows"),
                gauge!("forebay_failed_workflows"),
                gauge!("forebay_oldest_running_workflow_age_seconds"),
            ]
            .map(LeaderGauge)
        });
        shown.iter().zip(counts.workflows).for_each(|(shown, value)| shown.0.set(value));
        for queue in &counts.queues {
            let (name, completed) = (queue.status.name(), queue.status.completed());
            if !self.counts.contains_key(name) {
                self.counts.insert(name.into(), JobGauges::new(name.into()));
                // What the first count finds was done under earlier leaders.
                let earlier = if has_counted { 0 } else { completed };
                self.completed.entry(name.into()).or_insert(earlier);
            }
            let before = self.completed.get_mut(name).map(|it| std::mem::replace(it, completed));
            self.counts[name].show(queue, completed.saturating_sub(before.unwrap_or(completed)));
        }
        if self.counts.len() > counts.queues.len() {
            self.counts.retain(|name, _| counts.of(name).is_some());
        }
    }
}

/// A gauge that turns NaN when it is dropped. The facade cannot remove one, and any number would be
/// taken for the truth.
struct LeaderGauge(Gauge);

impl LeaderGauge {
    fn of(name: &'static str, queue: &Arc<str>) -> Self {
        Self(gauge!(name, "queue" => queue.clone()))
    }
}

impl Drop for LeaderGauge {
    fn drop(&mut self) {
        self.0.set(f64::NAN);
    }
}

/// What Postgres says of a queue.
struct JobGauges {
    jobs: [LeaderGauge; 5],
    oldest_age: LeaderGauge,
    completed: Counter,
}

impl JobGauges {
    fn new(queue: Arc<str>) -> Self {
        let jobs =
            |state| LeaderGauge(gauge!("forebay_jobs", "queue" => queue.clone(), "state" => state));
        Self {
            jobs: ["staged", "scheduled", "blocked", "in_flight", "dead"].map(jobs),
            oldest_age: LeaderGauge::of("forebay_oldest_ready_job_age_seconds", &queue),
            completed: counter!("forebay_completed_jobs_total", "queue" => queue),
        }
    }

    fn show(&self, QueueCounts { status, ready_age, .. }: &QueueCounts, newly_completed: u64) {
        let jobs = [
            status.staged(),
            status.scheduled(),
            status.blocked(),
            status.in_flight(),
            status.dead(),
        ];
        self.jobs.iter().zip(jobs).for_each(|(shown, jobs)| shown.0.set(jobs as f64));
        self.oldest_age.0.set(ready_age.unwrap_or(0.0).max(0.0));
        self.completed.increment(newly_completed);
    }
}

/// What the leader remembers of a queue.
struct FlightGauges {
    undelivered: LeaderGauge,
    running: LeaderGauge,
    window: LeaderGauge,
    paused: LeaderGauge,
    paused_tenants: LeaderGauge,
    blocked: [LeaderGauge; 3],
    consumers: Option<LeaderGauge>,
}

impl FlightGauges {
    fn new(Queue { name, .. }: &Queue) -> Self {
        crate::runtime::telemetry::start_counting(name);
        let blocked = |cause| {
            LeaderGauge(gauge!("forebay_queue_blocked", "queue" => name.clone(), "cause" => cause))
        };
        Self {
            undelivered: LeaderGauge::of("forebay_undelivered_jobs", name),
            running: LeaderGauge::of("forebay_running_jobs", name),
            window: LeaderGauge::of("forebay_window_used_ratio", name),
            paused: LeaderGauge::of("forebay_queue_paused", name),
            paused_tenants: LeaderGauge::of("forebay_paused_tenants", name),
            blocked: ["no_redis", "failing", "redis_full"].map(blocked),
            consumers: None,
        }
    }

    fn show(&mut self, queue: &Queue) {
        let (unread, (jobs, bytes)) = (queue.load().undelivered, queue.window_use());
        self.undelivered.0.set((unread + queue.in_flight.stale.len() + queue.listed()) as f64);
        let InFlight { current, acknowledged, .. } = &queue.in_flight;
        self.running.0.set(current.len().saturating_sub(unread + acknowledged.len()) as f64);
        let by_jobs = jobs as f64 / queue.settings.window() as f64;
        self.window.0.set(by_jobs.max(bytes as f64 / queue.settings.window_bytes() as f64));
        self.paused.0.set(u8::from(queue.flow.usage.rules.queue.paused));
        self.paused_tenants.0.set(queue.flow.usage.rules.paused_tenants() as f64);

        let (no_redis, failing) = (queue.epoch.outlet.is_none(), queue.outlet_state.is_failing());
        for (shown, is_so) in
            self.blocked.iter().zip([no_redis, failing, queue.outlet_state.is_full()])
        {
            shown.0.set(u8::from(is_so));
        }
        // Unknown is not the same as none.
        if no_redis || failing || queue.capabilities().is_hand_off {
            self.consumers = None;
        } else {
            let shown = || LeaderGauge::of("forebay_workers", &queue.name);
            self.consumers.get_or_insert_with(shown).0.set(queue.workers() as f64);
        }
    }
}

/// Returns whether there are jobs that cannot be delivered for want of a Redis.
fn complain(queues: &[Queue], counts: &Counts) -> bool {
    let waiting = |queue: &Queue| {
        let status = &counts.of(&queue.name)?.status;
        Some(status.staged() + status.in_flight()).filter(|&jobs| jobs > 0)
    };
    let stuck = queues.iter().filter(|queue| queue.epoch.outlet.is_none());
    let stuck: Vec<_> = stuck.filter_map(|queue| Some((queue, waiting(queue)?))).collect();
    let Some((first, jobs)) = stuck.first() else { return false };
    tracing::error!(
        queue = &*first.name,
        delivery = %first.epoch.route.delivery,
        jobs,
        other_queues = stuck.len() - 1,
        "jobs cannot be delivered, because this enqueuer has no Redis; give it REDIS_URL, or run \
         `forebay queue set {} --delivery postgres` once no worker is reading its stream",
        first.name
    );
    true
}
