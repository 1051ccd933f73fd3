//! What one sample shows, in the shape that the page reads.

use std::cmp::Reverse;
use std::time::{SystemTime, UNIX_EPOCH};

use forebay::{Overview, QueueOverview, RedisNode};
use serde::Serialize;
use serde_json::{Value, json};

use super::history::{Counts, History, Series};

/// Each queue's history takes about 50 KiB.
const MOST_QUEUES: usize = 500;

#[derive(Default, Serialize)]
pub(super) struct Figures {
    leader: Option<String>,
    faults: Vec<String>,
    /// None without a Redis URL.
    redis: Option<Redis>,
    queues: Vec<Queue>,
    queues_left_out: usize,
}

#[derive(Serialize)]
struct Redis {
    error: Option<String>,
    is_full: bool,
    nodes: Vec<Value>,
}

#[derive(Serialize)]
struct Queue {
    #[serde(flatten)]
    now: QueueOverview,
    /// Whether `completed` is up to date, as far as can be told from here.
    is_counted: bool,
    silent_workers: Vec<String>,
    rate: Option<f32>,
    trend: Vec<u64>,
}

impl Figures {
    /// Adds the sample to `history` too. `nodes` is none without a Redis URL.
    pub(super) fn new(
        overview: Overview,
        nodes: Option<Vec<RedisNode>>,
        history: &mut History,
    ) -> Self {
        let Overview { leader, faults, redis_error, redis_full, mut queues, .. } = overview;
        let queues_left_out = queues.len().saturating_sub(MOST_QUEUES);
        if queues_left_out > 0 {
            queues.sort_by_key(|queue| Reverse(queue.staged + queue.in_flight + queue.dead));
            queues.truncate(MOST_QUEUES);
            queues.sort_by(|a, b| a.name.cmp(&b.name));
        }
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        // Without a Redis URL here, nothing suggests that the leader lacks one too.
        let is_counted = |queue: &QueueOverview| {
            leader.is_some() && (queue.undelivered.is_some() || nodes.is_none())
        };
        let samples = queues.iter().map(|queue| (&*queue.name, counts(queue, is_counted(queue))));
        history.record(now.as_millis() as u64, samples);

        let with_history = |now: QueueOverview| {
            let (series, is_counted) = (history.series(Some(&now.name)), is_counted(&now));
            let silent = now.workers.iter().flatten().filter(|it| it.is_silent(now.lease_seconds));
            Queue {
                is_counted,
                silent_workers: silent.map(|worker| worker.name.clone()).collect(),
                rate: series.and_then(Series::rate).filter(|_| is_counted),
                trend: series.map(Series::trend).unwrap_or_default(),
                now,
            }
        };
        let queues = queues.into_iter().map(with_history).collect();
        let redis = nodes.map(|nodes| Redis {
            error: redis_error,
            is_full: redis_full,
            nodes: nodes.into_iter().map(node).collect(),
        });
        Self { leader, faults, redis, queues, queues_left_out }
    }
}

fn counts(queue: &QueueOverview, is_counted: bool) -> Counts {
    let unfinished = queue.undelivered.zip(queue.running).map(|(waiting, held)| waiting + held);
    Counts {
        staged: queue.staged,
        waiting: queue.undelivered.or((queue.in_flight == 0).then_some(0)),
        completed: is_counted.then_some(queue.completed),
        has_uncounted: unfinished.is_none_or(|jobs| jobs < queue.in_flight),
    }
}

fn node(RedisNode { address, version, used_memory, max_memory, .. }: RedisNode) -> Value {
    json!({ "address": address, "version": version, "used_memory": used_memory, "max_memory": max_memory })
}
