//! What the leader knows of one queue's outlet, and which calls it owes.
//!
//! Only one exchange runs at a time, and one more batch may wait behind it.

use std::time::Duration;

use tokio::time::Instant;

use crate::client::admin::QueueSettings;
use crate::runtime::delivery::batch::Batch;
use crate::runtime::delivery::outlet::{Broken, Exchange, Free, Look, Report, Wanted};
use crate::runtime::enqueuer::session::BATCH_BYTES;
use crate::runtime::outage::Backoff;
use crate::runtime::postgres::identity::Identity;

/// Redis does not announce an `XACK`, so a stream with entries is polled. The time between two looks
/// stays within these bounds.
const FASTEST_LOOK: Duration = Duration::from_millis(2);
const SLOWEST_LOOK: Duration = Duration::from_millis(250);
/// The shortest time between two looks while no job waits for room in the window.
const UNHURRIED_LOOK: Duration = Duration::from_millis(20);
/// The slowest when other jobs of a workflow may be waiting.
const AWAITED_LOOK: Duration = Duration::from_millis(8);
const EMPTY_LOOK: Duration = Duration::from_secs(30);
/// Jobs that took less than this from being sent to being found done were quick.
const QUICK: Duration = Duration::from_millis(5);
/// An outlet that was sent a job within this time is likely to get more.
const IDLE_AFTER: Duration = Duration::from_secs(5);
const FULL_WAIT: Duration = Duration::from_millis(250);

/// How soon the leader needs to learn what workers have done.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Urgency {
    None,
    /// Jobs wait for room in the window.
    Backlog,
    /// Jobs wait for others to be read or to end, of which there may be very few.
    Controlled,
    /// The same, and workers have just read all that there was.
    Starving,
    /// The jobs in flight belong to workflows, whose next steps wait for them to end.
    Awaited,
}

enum State {
    /// It has not been checked yet, or a call failed and may or may not have run.
    Unknown,
    Sound,
    /// Waits for a new epoch to be committed.
    Broken(Broken),
    /// Has its new epoch, and must be replaced. Holds the watermark's epoch as it was seen.
    Replacing(String),
}

pub(crate) struct OutletState {
    state: State,
    /// A reason to resend, whatever the stream looks like.
    distrust: Option<&'static str>,
    /// The seq at which the stream will end once the batches in hand are appended.
    tail: i64,
    next_batch: Option<Batch>,
    free: Option<Free>,
    wanted: Vec<Wanted>,
    /// The running exchange asks for entries back.
    is_recalling: bool,
    /// The size of the running exchange's batch, if an exchange is running.
    running: Option<usize>,
    /// The most bytes in a batch that is sent again. Redis counts a batch as used memory before it
    /// runs it, so one that is larger than the room left would be refused for ever.
    reload_bytes: u64,
    backoff: Backoff,
    is_failing: bool,
    full_at: Option<Instant>,
    retry_at: Instant,
    append_at: Instant,
    look_at: Instant,
    looked: Instant,
    look_every: Duration,
    /// When the last batch was queued.
    sent: Option<Instant>,
    /// Whether the jobs were quick that last left the stream empty.
    is_quick: bool,
    /// How far workers had read at the last look.
    horizon: i64,
}

impl OutletState {
    pub(crate) fn new() -> Self {
        let now = Instant::now();
        Self {
            state: State::Unknown,
            distrust: None,
            tail: 0,
            next_batch: None,
            free: None,
            wanted: Vec::new(),
            is_recalling: false,
            running: None,
            reload_bytes: BATCH_BYTES,
            backoff: Backoff::new(),
            is_failing: false,
            full_at: None,
            retry_at: now,
            append_at: now,
            look_at: now,
            looked: now,
            look_every: FASTEST_LOOK,
            sent: None,
            is_quick: false,
            horizon: 0,
        }
    }

    pub(crate) fn tail(&self) -> i64 {
        self.tail
    }

    pub(crate) fn reload_bytes(&self) -> u64 {
        self.reload_bytes
    }

    /// The bytes of its batches that are in the leader's memory.
    pub(crate) fn bytes(&self) -> usize {
        self.next_batch.as_ref().map_or(0, Batch::bytes) + self.running.unwrap_or(0)
    }

    pub(crate) fn is_sound(&self) -> bool {
        matches!(self.state, State::Sound) && self.distrust.is_none()
    }

    pub(crate) fn is_distrusted(&self) -> bool {
        self.distrust.is_some()
    }

    pub(crate) fn is_running(&self) -> bool {
        self.running.is_some()
    }

    /// Whether it has long been sent nothing, and is owed only its routine look.
    pub(super) fn is_idle(&self, now: Instant) -> bool {
        self.is_sound()
            && self.due_at() == Some(self.looked + EMPTY_LOOK)
            && self.sent.is_none_or(|at| now - at > IDLE_AFTER)
    }

    /// Whether the last call failed.
    pub(crate) fn is_failing(&self) -> bool {
        self.is_failing
    }

    /// Whether Redis has just refused a batch for want of memory.
    pub(crate) fn is_full(&self) -> bool {
        self.full_at.is_some_and(|at| at.elapsed() < FULL_WAIT * 8)
    }

    /// From when it can take another batch, if at all.
    pub(crate) fn accepts_at(&self) -> Option<Instant> {
        (self.is_sound() && self.next_batch.is_none()).then_some(self.append_at)
    }

    /// Queues a batch that starts at [`tail`](Self::tail).
    pub(crate) fn send(&mut self, batch: Batch) {
        if self.look_every == EMPTY_LOOK {
            (self.look_every, self.looked) = (UNHURRIED_LOOK, Instant::now());
            self.look_at = self.look_at.min(self.looked + UNHURRIED_LOOK);
        }
        (self.tail, self.sent) = (batch.last, Some(Instant::now()));
        self.next_batch = Some(batch);
    }

    /// Brings the next look forward, because staged jobs wait for those that were sent. `closely`
    /// means that they wait for a limit or an order key, and not just for room in the window.
    pub(crate) fn hurry(&mut self, closely: bool) {
        let is_first_batch =
            self.horizon == self.next_batch.as_ref().map_or(-1, |batch| batch.after);
        if is_first_batch {
            self.look_every = FASTEST_LOOK;
        }
        if closely && is_first_batch && self.is_quick {
            self.look_now();
        } else if is_first_batch || (closely && self.look_every != EMPTY_LOOK) {
            self.look_at = self.look_at.min(Instant::now() + self.look_every.min(UNHURRIED_LOOK));
        }
    }

    /// Asks for these entries back, unless it is asking already.
    pub(crate) fn recall(&mut self, wanted: Vec<Wanted>) {
        if self.is_sound() && !self.is_recalling && self.wanted.is_empty() {
            self.wanted = wanted;
        }
    }

    /// Frees the entries before `keep_from`, and the `settled` ones after it.
    pub(crate) fn free(&mut self, keep_from: i64, settled: &[i64]) {
        let mut above = self.free.take().map(|free| free.above).unwrap_or_default();
        above.extend(settled.iter().filter(|&&seq| seq > keep_from));
        self.free = Some(Free { keep_from, above });
    }

    pub(crate) fn look_now(&mut self) {
        self.look_at = Instant::now();
    }

    /// Brings an empty stream's look forward if it is due by then, so that idle queues share a turn.
    /// A dormant queue gets its looks in no other way.
    pub(crate) fn look_early(&mut self, by: Instant) {
        if self.look_every == EMPTY_LOOK && self.look_at <= by {
            self.look_now();
        }
    }

    /// Keeps the next look near, because some rows that the last one found done are still in flight.
    pub(crate) fn keep_looking(&mut self) {
        self.look_at = self.look_at.min(Instant::now() + SLOWEST_LOOK);
    }

    pub(crate) fn distrust(&mut self, cause: &'static str) {
        if !matches!(self.state, State::Broken(_)) {
            self.distrust = Some(cause);
        }
    }

    pub(crate) fn broken(&self) -> Option<&Broken> {
        match &self.state {
            State::Broken(broken) => Some(broken),
            _ => None,
        }
    }

    /// Starts over, now that a new epoch is committed. For a new outlet, whose watermark has not been
    /// seen, any older one may be replaced.
    pub(crate) fn replace(&mut self, is_new_outlet: bool) {
        if let State::Broken(broken) = std::mem::replace(self, Self::new()).state {
            self.state = State::Replacing(if is_new_outlet { "*".into() } else { broken.seen });
        }
    }

    /// When its next exchange is due.
    pub(crate) fn due_at(&self) -> Option<Instant> {
        match self.state {
            _ if self.running.is_some() => None,
            State::Broken(_) => None,
            State::Sound
                if self.is_sound()
                    && self.next_batch.is_none()
                    && self.free.is_none()
                    && self.wanted.is_empty() =>
            {
                Some(self.look_at)
            }
            _ => Some(self.retry_at),
        }
    }

    pub(crate) fn start(
        &mut self,
        epoch: i64,
        settings: &QueueSettings,
        feeder: &Identity,
        in_flight: (Vec<i64>, Vec<i64>),
    ) -> Exchange {
        let sound = self.is_sound();
        let append = self.next_batch.take().filter(|_| sound);
        let wanted =
            Some(std::mem::take(&mut self.wanted)).filter(|list| sound && !list.is_empty());
        self.is_recalling = wanted.is_some();
        self.running = Some(append.as_ref().map_or(0, Batch::bytes));
        Exchange {
            epoch,
            is_distrusted: self.distrust.is_some() && !matches!(self.state, State::Replacing(_)),
            is_first: !sound,
            last: in_flight.1.last().map_or(self.tail, |last| self.tail.max(*last)),
            in_flight,
            lease: settings.lease(),
            window: settings.window(),
            replace: match &self.state {
                State::Replacing(seen) => Some(seen.clone()),
                _ => None,
            },
            feeder: feeder.clone(),
            // If this call fails, entries behind a slow job stay until that job has ended too.
            free: self.free.take(),
            append,
            wanted,
            look: !sound || Instant::now() >= self.look_at,
            horizon: self.horizon,
        }
    }

    pub(crate) fn succeeded(&mut self, report: &Report) {
        let sent = self.running.take().unwrap_or(0) as u64;
        self.reload_bytes = match report.full {
            Some(_) => (sent / 2).clamp(1, BATCH_BYTES),
            None => (self.reload_bytes + sent / 4).min(BATCH_BYTES),
        };
        (self.state, self.is_recalling, self.is_failing) = (State::Sound, false, false);
        self.backoff.reset();
        // Otherwise Redis was rewound, or is full, or already had them. Postgres fills the gap.
        if self.next_batch.as_ref().is_none_or(|batch| batch.after != report.last) {
            (self.next_batch, self.tail) = (None, report.last);
        }
        if report.full.is_some() {
            (self.full_at, self.append_at) = (Some(Instant::now()), Instant::now() + FULL_WAIT);
        }
    }

    /// Forgets the batch in hand, which follows the seq `last`, and takes none for a while.
    pub(crate) fn hold_back(&mut self, last: i64, wait: Duration) {
        (self.next_batch, self.tail, self.append_at) = (None, last, Instant::now() + wait);
    }

    pub(crate) fn failed(&mut self) {
        (self.next_batch, self.running, self.is_failing) = (None, None, true);
        self.retry_at = Instant::now() + self.backoff.next();
        if !matches!(self.state, State::Replacing(_)) {
            self.state = State::Unknown;
        }
    }

    pub(crate) fn found_broken(&mut self, mut broken: Broken) {
        if let Some(cause) = self.distrust.take() {
            broken.cause = cause.to_owned();
        }
        (self.state, self.next_batch, self.running) = (State::Broken(broken), None, None);
    }

    /// Times the next look for when a quarter of the `left` entries should be done, going by the
    /// `done` since the last one.
    pub(crate) fn pace(&mut self, look: &Look, done: usize, left: usize, urgency: Urgency) {
        let now = Instant::now();
        let slowest = match urgency {
            Urgency::Awaited => AWAITED_LOOK,
            Urgency::Controlled => UNHURRIED_LOOK,
            _ => SLOWEST_LOOK,
        };
        let slower = (self.look_every * 2).min(slowest);
        let every = match done {
            _ if urgency == Urgency::Starving => FASTEST_LOOK,
            0 => slower,
            _ => (now - self.looked).mul_f64((left / 4).max(1) as f64 / done as f64).min(slower),
        };
        self.look_every = match left == 0 && look.is_drained() {
            true => EMPTY_LOOK,
            false => {
                every.max(if urgency == Urgency::None { UNHURRIED_LOOK } else { FASTEST_LOOK })
            }
        };
        (self.looked, self.look_at, self.horizon) = (now, now + self.look_every, look.delivered);

        // A timer takes a millisecond or more, in which a whole job that others wait for can run.
        let since_sent = self.sent.map_or(Duration::MAX, |at| now - at);
        let is_waited_for = !matches!(urgency, Urgency::None | Urgency::Backlog);
        if left == 0 && done > 0 {
            self.is_quick = since_sent < QUICK;
        } else if left > 0 && is_waited_for && self.is_quick && since_sent < FASTEST_LOOK {
            self.look_now();
        }
    }
}
