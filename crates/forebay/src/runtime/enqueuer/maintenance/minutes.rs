//! Stores the queues' backlogs, from which Postgres keeps one sample for each minute.

use std::time::Duration;

use serde_json::{Map, Value, json};

use super::counts::Counts;
use crate::error::Result;
use crate::runtime::enqueuer::queue::Queue;
use crate::runtime::postgres::session::Session;

/// Often enough that a slow turn leaves no minute without a sample.
const RECORD_EVERY: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Backlogs {
    /// The latest sample, if it is to be stored.
    sample: Option<Map<String, Value>>,
    /// Whether the last one that this leader stored was empty.
    was_empty: Option<bool>,
}

impl Backlogs {
    /// Takes a sample. One empty sample after another is dropped, so an idle leader makes no call.
    pub(super) fn sample(&mut self, queues: &[Queue], counts: &Counts) {
        let backlog = |queue: &Queue| {
            let status = &counts.of(&queue.name)?.status;
            // Jobs that were sent since the count are among its staged ones, and must not count twice.
            let unread = (queue.load().undelivered + queue.in_flight.stale.len()) as u64;
            let (staged, waiting) =
                (status.staged(), unread.min(status.in_flight()) + queue.listed() as u64);
            (staged > 0 || waiting > 0).then(|| (queue.name.to_string(), json!([staged, waiting])))
        };
        let sample = Map::from_iter(queues.iter().filter_map(backlog));
        self.sample = (!sample.is_empty() || self.was_empty != Some(true)).then_some(sample);
    }

    pub(super) fn has_sample(&self) -> bool {
        self.sample.is_some()
    }

    /// Stores the sample, and returns how long it need not run again.
    pub(super) async fn record(&mut self, db: &mut Session) -> Result<Duration> {
        let Some(sample) = self.sample.clone() else { return Ok(Duration::ZERO) };
        let is_empty = sample.is_empty();
        let record = db.query("SELECT forebay.record_backlogs($1, $2)").bind(Value::Object(sample));
        db.execute(record.bind(self.was_empty.is_none())).await?;
        (self.sample, self.was_empty) = (None, Some(is_empty));
        Ok(if is_empty { Duration::ZERO } else { RECORD_EVERY })
    }
}
