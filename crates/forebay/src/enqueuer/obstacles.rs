//! Records what keeps each queue's jobs from being sent, for `status` and `why_waiting`.

use super::outlet::Outlet;
use super::queue::Queue;
use super::term::Term;
use crate::error::Result;

impl Term {
    /// Follows a refresh.
    pub(super) async fn record_obstacles(&mut self) -> Result<()> {
        let changed = |queue: &&Queue| queue.recorded_obstacle.as_deref() != obstacle(queue);
        let (names, obstacles): (Vec<_>, Vec<_>) =
            self.queues.iter().filter(changed).map(|queue| (&*queue.name, obstacle(queue))).unzip();
        if !names.is_empty() {
            let session = &mut self.lock.session;
            let record = session.query(include_str!("sql/obstacles.sql"));
            session.execute(record.bind(names).bind(obstacles)).await?;
        }
        Ok(())
    }
}

/// In words for an operator.
fn obstacle(queue: &Queue) -> Option<&'static str> {
    if matches!(queue.outlet, Outlet::Unreachable) {
        Some("the leader has no Redis URL")
    } else if queue.feed.is_failing() {
        Some("the leader's calls for it fail; see its log")
    } else if queue.feed.is_full() {
        Some("Redis is full")
    } else if queue.switch.is_some() {
        Some("its delivery is being switched")
    } else {
        (queue.listed as u64 >= queue.settings.window()).then_some("its list is full")
    }
}
