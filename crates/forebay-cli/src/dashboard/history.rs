//! The last half hour of each queue's figures, sample by sample. Postgres keeps a day of them, but
//! only by the minute.

use std::collections::{HashMap, VecDeque};

use forebay::MinuteCounts;
use serde::Serialize;

const SPAN_MILLIS: u64 = 30 * 60 * 1000;
/// Samples that come sooner, as they do after a change, would only make the rates jump.
const LEAST_STEP_MILLIS: u64 = 1500;
const TREND_POINTS: usize = 45;
/// A leader that has come back gets up to this many samples to count what was completed without it.
const CATCH_UP_SAMPLES: u8 = 5;

/// What one sample says of a queue. `None` stands for unknown, here and in a [`Point`].
#[derive(Clone, Copy, Default)]
pub(super) struct Counts {
    pub(super) staged: u64,
    pub(super) waiting: Option<u64>,
    /// All the jobs that the queue has ever completed.
    pub(super) completed: Option<u64>,
    /// Whether workers have finished jobs that the leader has yet to count.
    pub(super) has_uncounted: bool,
}

#[derive(Clone, Copy, Serialize)]
pub(super) struct Point {
    /// In Unix milliseconds.
    at: u64,
    staged: Option<u64>,
    waiting: Option<u64>,
    /// Completions a second, since the point before.
    rate: Option<f32>,
}

/// Turns stored minutes into points. The last minute is not over, and is left out. One that follows
/// a minute with no leader also holds what was completed then, so its rate is unknown.
pub(super) fn from_minutes(minutes: &[MinuteCounts]) -> Vec<Point> {
    let point = |(before, minute): (&MinuteCounts, &MinuteCounts)| Point {
        at: minute.at,
        staged: minute.staged,
        waiting: minute.waiting,
        rate: before.staged.and(minute.staged).map(|_| minute.completed as f32 / 60.0),
    };
    let whole = minutes.split_last().map_or(minutes, |(_, whole)| whole);
    whole.iter().zip(whole.iter().skip(1)).map(point).collect()
}

#[derive(Default)]
pub(super) struct History {
    all: Series,
    queues: HashMap<String, Series>,
}

#[derive(Default)]
pub(super) struct Series {
    points: VecDeque<Point>,
    /// The time of the latest sample.
    sampled_at: Option<u64>,
    /// The completions in that sample, if they were all counted.
    completed: Option<u64>,
    /// For how many more samples the leader may be catching up.
    catching_up: u8,
}

impl History {
    /// A queue that is left out is forgotten.
    pub(super) fn record<'a>(&mut self, at: u64, queues: impl Iterator<Item = (&'a str, Counts)>) {
        if self.all.sampled_at.is_some_and(|then| at.abs_diff(then) < LEAST_STEP_MILLIS) {
            return;
        }
        let mut old = std::mem::take(&mut self.queues);
        let mut sum = Point { at, staged: Some(0), waiting: Some(0), rate: Some(0.0) };
        for (name, counts) in queues {
            let mut series = old.remove(name).unwrap_or_default();
            let Counts { staged, waiting, .. } = counts;
            let rate = series.advance(at, counts);
            // A new queue has no rate yet, which is no reason to doubt the sum.
            if series.sampled_at.is_some() {
                sum.rate = sum.rate.zip(rate).map(|(sum, rate)| sum + rate);
            }
            sum.staged = sum.staged.map(|sum| sum + staged);
            sum.waiting = sum.waiting.zip(waiting).map(|(sum, waiting)| sum + waiting);
            series.push(Point { at, staged: Some(staged), waiting, rate });
            self.queues.insert(name.into(), series);
        }
        self.all.push(sum);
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

    pub(super) fn rate(&self) -> Option<f32> {
        self.points.back()?.rate
    }

    /// The latest backlogs.
    pub(super) fn trend(&self) -> Vec<u64> {
        let recent = self.points.iter().skip(self.points.len().saturating_sub(TREND_POINTS));
        recent.map(|point| point.staged.unwrap_or(0) + point.waiting.unwrap_or(0)).collect()
    }

    /// Takes in a sample's completions, and returns their rate if both it and the one before are whole.
    fn advance(&mut self, at: u64, counts: Counts) -> Option<f32> {
        self.catching_up = match counts.completed {
            None => CATCH_UP_SAMPLES,
            Some(_) if counts.has_uncounted => self.catching_up.saturating_sub(1),
            Some(_) => 0,
        };
        let now = counts.completed.filter(|_| self.catching_up == 0);
        let before = std::mem::replace(&mut self.completed, now)?;
        Some(now?.saturating_sub(before) as f32 * 1000.0 / at.abs_diff(self.sampled_at?) as f32)
    }

    /// The first sample has no rate, so it makes no point.
    fn push(&mut self, point: Point) {
        // A clock that was set back leaves points in the future.
        self.points.retain(|old| old.at < point.at && point.at - old.at <= SPAN_MILLIS);
        if self.sampled_at.replace(point.at).is_some() {
            self.points.push_back(point);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn completed(completed: u64) -> Counts {
        Counts { completed: Some(completed), ..Counts::default() }
    }

    fn rates(history: &History) -> Vec<Option<f32>> {
        history.all.points.iter().map(|point| point.rate).collect()
    }

    #[test]
    fn a_new_queue_or_a_restored_database_makes_no_spike() {
        let mut history = History::default();
        history.record(0, [("a", completed(1000))].into_iter());
        history.record(2000, [("a", completed(1010)), ("b", completed(9999))].into_iter());
        history.record(4000, [("a", completed(3)), ("b", completed(10_001))].into_iter());
        assert_eq!(rates(&history), [Some(5.0), Some(1.0)]);
    }

    #[test]
    fn a_leader_that_comes_back_makes_no_spike() {
        let mut history = History::default();
        let (away, behind) = (Counts::default(), Counts { has_uncounted: true, ..completed(10) });
        let samples = [completed(0), completed(10), away, behind, completed(900), completed(904)];
        for (at, counts) in (0..).step_by(2000).zip(samples) {
            history.record(at, [("a", counts)].into_iter());
        }
        assert_eq!(rates(&history), [Some(5.0), None, None, None, Some(2.0)]);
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
