//! The last half hour of each queue's figures, so that a fresh tab has charts.

use std::collections::{HashMap, VecDeque};

use serde::Serialize;

const SPAN_MILLIS: u64 = 30 * 60 * 1000;
/// Samples that come sooner, as they do after a change, would only make the rates jump.
const LEAST_STEP_MILLIS: u64 = 1500;
const TREND_POINTS: usize = 45;

/// What one sample says of a queue.
#[derive(Clone, Copy, Default)]
pub(super) struct Counts {
    pub(super) staged: u64,
    pub(super) waiting: u64,
    /// Ever.
    pub(super) completed: u64,
}

#[derive(Clone, Copy, Default, Serialize)]
pub(super) struct Point {
    /// In Unix milliseconds.
    at: u64,
    staged: u64,
    waiting: u64,
    /// Completions a second, since the point before.
    rate: f32,
}

#[derive(Default)]
pub(super) struct History {
    all: Series,
    queues: HashMap<String, Series>,
}

#[derive(Default)]
pub(super) struct Series {
    points: VecDeque<Point>,
    /// The time and the completions of the latest sample.
    last: Option<(u64, u64)>,
}

impl History {
    /// A queue that is left out is forgotten.
    pub(super) fn record<'a>(&mut self, at: u64, queues: impl Iterator<Item = (&'a str, Counts)>) {
        let since = self.all.last.map(|(then, _)| then);
        if since.is_some_and(|then| at.abs_diff(then) < LEAST_STEP_MILLIS) {
            return;
        }
        let mut old = std::mem::take(&mut self.queues);
        let mut sum = Point { at, ..Point::default() };
        for (name, counts) in queues {
            let mut series = old.remove(name).unwrap_or_default();
            let Counts { staged, waiting, completed } = counts;
            let point = Point { at, staged, waiting, rate: series.rate_to(at, completed) };
            sum.staged += staged;
            sum.waiting += waiting;
            sum.rate += point.rate;
            series.push(point, completed);
            self.queues.insert(name.into(), series);
        }
        self.all.push(sum, 0);
    }

    /// Of one queue, or of all together.
    pub(super) fn series(&self, queue: Option<&str>) -> Option<&Series> {
        queue.map_or(Some(&self.all), |name| self.queues.get(name))
    }
}

impl Series {
    pub(super) fn points(&self) -> &VecDeque<Point> {
        &self.points
    }

    pub(super) fn rate(&self) -> f32 {
        self.points.back().map_or(0.0, |point| point.rate)
    }

    /// The latest backlogs.
    pub(super) fn trend(&self) -> Vec<u64> {
        let recent = self.points.iter().skip(self.points.len().saturating_sub(TREND_POINTS));
        recent.map(|point| point.staged + point.waiting).collect()
    }

    fn rate_to(&self, at: u64, completed: u64) -> f32 {
        let Some((then, before)) = self.last else { return 0.0 };
        completed.saturating_sub(before) as f32 * 1000.0 / at.abs_diff(then) as f32
    }

    /// The first sample has no rate, so it makes no point.
    fn push(&mut self, point: Point, completed: u64) {
        // A clock that was set back leaves points in the future.
        self.points.retain(|old| old.at < point.at && point.at - old.at <= SPAN_MILLIS);
        if self.last.replace((point.at, completed)).is_some() {
            self.points.push_back(point);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn completed(completed: u64) -> Counts {
        Counts { completed, ..Counts::default() }
    }

    #[test]
    fn a_new_queue_or_a_restored_database_makes_no_spike() {
        let mut history = History::default();
        history.record(0, [("a", completed(1000))].into_iter());
        history.record(2000, [("a", completed(1010)), ("b", completed(9999))].into_iter());
        history.record(4000, [("a", completed(3)), ("b", completed(10_001))].into_iter());
        let rates: Vec<_> = history.all.points.iter().map(|point| point.rate).collect();
        assert_eq!(rates, [5.0, 1.0]);
    }

    #[test]
    fn half_an_hour_is_kept() {
        let mut history = History::default();
        for second in 0..7200 {
            history.record(second * 1000, [("a", completed(second))].into_iter());
        }
        assert_eq!(history.series(Some("a")).unwrap().points.len(), 901);
    }
}
