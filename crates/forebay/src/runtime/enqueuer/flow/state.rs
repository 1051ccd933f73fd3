//! All that the leader remembers of one queue's waiting jobs.

use std::time::Duration;

use tokio::time::Instant;

use super::cursor::Position;
use super::demand::Demand;
use super::lane::LaneId;
use super::lanes::Lanes;
use super::limiter::Load;
use super::usage::Usage;

/// How soon rows that another transaction had locked are tried again.
pub(crate) const LOCKED_WAIT: Duration = Duration::from_millis(500);
/// Rows that stay locked for this long are worth telling an operator about.
const LONG_LOCKED: Duration = Duration::from_secs(2);
/// The least time between two searches for lanes to evict, since each may visit every lane.
const EVICT_EVERY: Duration = Duration::from_secs(1);

pub(crate) struct Flow {
    pub(crate) lanes: Lanes,
    pub(crate) usage: Usage,
    pub(super) demand: Demand,
    /// When a plan might next admit something. `None` waits for news.
    pub(super) plan_at: Option<Instant>,
    /// When a producer last notified, which is reason to look at the plain lane alone.
    pub(super) woken_at: Option<Instant>,
    /// Counts picks, to give every tenth to a lower priority.
    pub(super) picks: usize,
    /// The size of a job that waits for room in the window.
    pub(crate) needs_bytes: u64,
    /// When staged jobs were first and last found locked, with hardly a gap between.
    locked: Option<(Instant, Instant)>,
    /// When to try the locked jobs again.
    revisit_at: Option<Instant>,
    evict_at: Instant,
}

impl Flow {
    pub(crate) fn new(now: Instant) -> Self {
        Self {
            lanes: Lanes::new(),
            usage: Usage::new(now),
            demand: Demand::new(now),
            woken_at: None,
            plan_at: Some(now),
            picks: 0,
            needs_bytes: 0,
            locked: None,
            revisit_at: None,
            evict_at: now,
        }
    }

    /// Something has changed that may let a job go.
    pub(crate) fn replan(&mut self) {
        self.plan_at = Some(Instant::now());
    }

    pub(crate) fn plan_at(&self) -> Option<Instant> {
        self.plan_at.into_iter().chain(self.woken_at).min().filter(|_| self.lanes.has_work())
    }

    /// The plain lane may have new jobs.
    pub(crate) fn wake(&mut self, now: Instant) {
        self.lanes.wake();
        self.woken_at = Some(now);
    }

    /// Some staged jobs could not be moved, and are tried again shortly.
    pub(crate) fn met_locks(&mut self, now: Instant) {
        let earlier = self.locked.filter(|(_, last)| now - *last < LONG_LOCKED);
        self.locked = Some((earlier.map_or(now, |(first, _)| first), now));
        self.revisit_at = Some(now + LOCKED_WAIT);
    }

    pub(crate) fn has_long_been_locked(&self) -> bool {
        self.locked.is_some_and(|(first, last)| {
            last - first >= LONG_LOCKED && last.elapsed() < LONG_LOCKED
        })
    }

    pub(crate) fn revisit_at(&self) -> Option<Instant> {
        self.revisit_at
    }

    /// Goes back for the jobs that were locked.
    pub(crate) fn revisit(&mut self) {
        self.revisit_at = None;
        self.lanes.revisit();
        self.replan();
    }

    /// Whether this lane may be tracked. Tenants that cannot send a job now must not take the last
    /// places from those that can.
    pub(crate) fn has_place_for(&mut self, lane: &LaneId, now: Instant) -> bool {
        !self.lanes.is_crowded()
            || self.lanes.has(lane)
            || (!self.lanes.is_full() && !self.usage.is_held(&lane.tenant, now))
    }

    /// If every place is taken, forgets some lanes whose tenants cannot send a job now. Returns the
    /// position from which they must be found anew.
    pub(crate) fn make_room(&mut self, now: Instant) -> Option<Position> {
        if !self.lanes.is_full() || now < self.evict_at {
            return None;
        }
        self.evict_at = now + EVICT_EVERY;
        self.lanes.evict(|tenant| self.usage.is_held(tenant, now))
    }

    /// The lane has new jobs after this position.
    pub(crate) fn arrive(&mut self, lane: &LaneId, from: Position) {
        if !self.lanes.has(lane) {
            self.demand.note_newcomer();
        }
        self.lanes.rewind(lane, from);
        self.replan();
    }

    /// Whether anything but the window decides when its jobs go.
    pub(crate) fn is_controlled(&self) -> bool {
        self.lanes.is_prioritized() || self.usage.has_rules()
    }

    /// Whether jobs in Postgres wait for news of those in Redis.
    pub(crate) fn is_waiting(&self) -> bool {
        (self.is_controlled() && self.lanes.has_work())
            || (self.lanes.has_passed && self.usage.has_keys())
    }

    /// Takes in a look: workers have read up to `delivered`, which leaves this load.
    /// Returns how many entries they have read since the last.
    pub(crate) fn saw(&mut self, delivered: i64, before: Load, load: Load, now: Instant) -> usize {
        let read = before.undelivered.saturating_sub(load.undelivered);
        self.demand.saw(read, load.undelivered, now);
        self.usage.deliver(delivered, load, now);
        if read > 0 {
            self.replan();
        }
        read
    }

    /// These rows have left flight.
    pub(crate) fn release(&mut self, seqs: &[i64]) {
        self.usage.release(seqs, |lane, key| self.lanes.free(lane, key));
        self.replan();
    }

    /// The most unread entries that its stream should have.
    pub(super) fn prefetch(&self, now: Instant) -> usize {
        if self.lanes.is_prioritized() { self.demand.prefetch(now) } else { usize::MAX }
    }

    /// Whether its unread entries should be taken back.
    pub(crate) fn take_surplus(&mut self, load: Load, now: Instant) -> bool {
        self.lanes.is_prioritized() && self.demand.take_surplus(load.undelivered, now)
    }
}
