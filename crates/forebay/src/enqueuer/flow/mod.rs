//! Flow control for one queue: which of its waiting jobs may go next, and how many.
//!
//! Staged jobs wait in `lanes`, one for each priority and tenant. `plan` shares the room among
//! them, within the `rules` that each `gate` applies to what is in `flight`. It talks to no server,
//! and a new leader builds it again from Postgres.

mod flight;
mod gate;
mod lane;
mod lanes;
mod plan;
mod rules;

use std::time::Duration;

use tokio::time::Instant;

pub(super) use flight::Flight;
pub(super) use gate::Load;
pub(super) use lane::{Backlog, Key, LaneId, Progress, Span};
pub(super) use lanes::Lanes;
pub(super) use rules::{Rule, Rules};

/// Priorities and fairness cannot reorder a stream, so it is given only this much of its demand.
const LEAD: Duration = Duration::from_millis(500);
/// Demand has fallen, and unread entries are taken back, at this many times the lead.
const SURPLUS: usize = 3;

pub(super) struct Flow {
    pub(super) lanes: Lanes,
    pub(super) flight: Flight,
    /// Entries read, each fading over [`LEAD`], as of that time.
    demand: (f64, Instant),
    /// When a plan might next admit something. `None` waits for news.
    plan_at: Option<Instant>,
    /// Counts picks, to give every tenth to a lower priority.
    picks: usize,
}

impl Flow {
    pub(super) fn new(now: Instant) -> Self {
        Self {
            lanes: Lanes::new(),
            flight: Flight::new(now),
            demand: (0.0, now),
            plan_at: Some(now),
            picks: 0,
        }
    }

    /// Something has changed that may let a job go.
    pub(super) fn stir(&mut self) {
        self.plan_at = Some(Instant::now());
    }

    pub(super) fn plan_at(&self) -> Option<Instant> {
        self.plan_at.filter(|_| self.lanes.has_work())
    }

    /// Whether anything but the window decides when its jobs go.
    pub(super) fn is_gated(&self) -> bool {
        self.lanes.has_branched() || self.flight.has_rules()
    }

    /// Whether jobs in Postgres wait for news of those in Redis.
    pub(super) fn is_waiting(&self) -> bool {
        (self.is_gated() && self.lanes.has_work())
            || (self.lanes.has_passed && self.flight.has_keys())
    }

    /// Takes in a look: workers have read up to `delivered`, which leaves this load.
    /// Returns how many entries they have read since the last.
    pub(super) fn saw(&mut self, delivered: i64, before: Load, load: Load, now: Instant) -> usize {
        let read = before.undelivered.saturating_sub(load.undelivered);
        self.demand = (self.demand_at(now) + read as f64, now);
        self.flight.deliver(delivered, load, now);
        if read > 0 {
            self.stir();
        }
        read
    }

    /// These rows have left flight.
    pub(super) fn release(&mut self, seqs: &[i64]) {
        self.flight.release(seqs, |lane, key| self.lanes.free(lane, key));
        self.stir();
    }

    fn demand_at(&self, now: Instant) -> f64 {
        self.demand.0 * (-(now - self.demand.1).div_duration_f64(LEAD)).exp()
    }

    /// The most unread entries that its stream should have.
    fn lead(&self, now: Instant) -> usize {
        if self.lanes.has_branched() {
            1 + self.demand_at(now).round() as usize
        } else {
            usize::MAX
        }
    }

    pub(super) fn has_surplus(&self, load: Load, now: Instant) -> bool {
        load.undelivered > self.lead(now).saturating_mul(SURPLUS)
    }
}
