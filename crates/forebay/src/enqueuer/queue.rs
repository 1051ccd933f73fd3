//! One queue as the leader sees it, and when each step has work to do for it.

use std::collections::HashMap;
use std::ops::Range;
use std::time::Duration;

use sqlx::Row;
use sqlx::postgres::PgRow;
use tokio::time::Instant;

use super::feed::{Feed, Haste};
use super::flow::{Flow, Load};
use super::ledger::Ledger;
use super::order::Sweep;
use super::recall::TAKE_BACK_EVERY;
use crate::admin::QueueSettings;
use crate::error::Result;
use crate::reclaim::Grace;
use crate::stream::{Batch, EntryId, Fields, Look, Recalled, Stream, Terms};

/// The most jobs in one batch for one queue.
pub(super) const BATCH_JOBS: usize = 2000;
/// The most bytes of jobs in one statement, unless a single job is larger.
pub(super) const BATCH_BYTES: u64 = 2 << 20;
/// The most rows that one look passes on to be settled.
const SETTLE_JOBS: usize = 20_000;
/// How soon rows that another transaction had locked are tried again.
pub(super) const LOCKED_WAIT: Duration = Duration::from_millis(500);

/// In seconds, for the kinds that have one.
pub(super) type Timeouts = HashMap<String, f64>;

pub(super) struct Queue {
    pub(super) stream: Stream,
    pub(super) settings: QueueSettings,
    /// As committed in Postgres; 0 before the first.
    pub(super) epoch: i64,
    pub(super) feed: Feed,

    pub(super) flow: Flow,
    /// Of the rules in `flow`.
    pub(super) revision: i64,
    /// The size of a job that waits for room in the window.
    pub(super) needs_bytes: u64,
    pub(super) sweep: Sweep,
    pub(super) revisit_at: Option<Instant>,

    /// The in-flight rows of this epoch.
    pub(super) ledger: Ledger,
    /// Those of them that workers have acknowledged, ascending.
    pub(super) done: Vec<i64>,
    /// In-flight rows of older epochs. They are sent again, and never settled.
    pub(super) strays: Ledger,
    pub(super) strays_at: Instant,
    pub(super) resend_at: Instant,

    /// The seqs that are still to be marked as wanted back.
    pub(super) take_back: Option<Range<i64>>,
    surplus_at: Instant,
    pub(super) recalled: Recalled,

    pub(super) grace: Grace,
    pub(super) reclaiming: bool,
}

impl Queue {
    pub(super) fn new(stream: Stream, settings: QueueSettings, epoch: i64) -> Self {
        let now = Instant::now();
        Self {
            stream,
            settings,
            epoch,
            feed: Feed::new(),
            flow: Flow::new(now),
            revision: 0,
            needs_bytes: 0,
            sweep: Sweep::default(),
            revisit_at: None,
            ledger: Ledger::default(),
            done: Vec::new(),
            strays: Ledger::default(),
            strays_at: now,
            resend_at: now,
            take_back: None,
            surplus_at: now,
            recalled: Recalled::default(),
            grace: Grace::default(),
            reclaiming: false,
        }
    }

    /// It may have new jobs.
    pub(super) fn wake(&mut self) {
        self.flow.wake(Instant::now());
    }

    pub(super) fn is_hurried(&self) -> bool {
        self.flow.lanes.has_backlog()
    }

    pub(super) fn load(&self) -> Load {
        self.load_after(self.flow.flight.delivered())
    }

    fn load_after(&self, delivered: i64) -> Load {
        let in_flight = self.ledger.len() + self.strays.len();
        Load { in_flight, undelivered: self.ledger.count_after(delivered) }
    }

    /// These ascending rows have left flight.
    pub(super) fn forget(&mut self, seqs: &[i64]) {
        self.ledger.remove(seqs);
        self.flow.release(seqs);
    }

    /// Wants back every entry that is unread, so that it is admitted afresh.
    pub(super) fn take_all_back(&mut self) {
        self.take_back = self.ledger.last().map(|last| self.flow.flight.delivered() + 1..last + 1);
        self.surplus_at = Instant::now() + TAKE_BACK_EVERY;
    }

    /// The jobs and bytes that its window still has room for.
    pub(super) fn room(&self) -> (usize, u64) {
        let (jobs, bytes) =
            (self.ledger.len() + self.strays.len(), self.ledger.bytes() + self.strays.bytes());
        // An empty window takes the largest job, whatever its setting.
        let most_bytes = self.settings.window_bytes().max(if jobs == 0 { LARGEST_JOB } else { 0 });
        ((self.settings.window() as usize).saturating_sub(jobs), most_bytes.saturating_sub(bytes))
    }

    fn has_unsent_rows(&self) -> bool {
        self.ledger.last().is_some_and(|last| last > self.feed.tail())
    }

    pub(super) fn admit_at(&self) -> Option<Instant> {
        let (jobs, bytes) = self.room();
        let fits = jobs > 0 && self.needs_bytes <= bytes && !self.has_unsent_rows();
        // Jobs on their way back go before any that are newer.
        let is_ready = fits && self.take_back.is_none() && self.recalled.withdrawn.is_empty();
        Some(self.feed.accepts_at().filter(|_| is_ready)?.max(self.flow.plan_at()?))
    }

    pub(super) fn reload_at(&self) -> Option<Instant> {
        self.feed.accepts_at().filter(|_| self.has_unsent_rows())
    }

    pub(super) fn new_epoch_at(&self) -> Option<Instant> {
        self.feed.broken().map(|_| self.resend_at)
    }

    pub(super) fn renumber_at(&self) -> Option<Instant> {
        (self.feed.is_sound() && !self.strays.is_empty()).then_some(self.strays_at)
    }

    /// When any step next has work for it. `can_batch` is whether there is memory for a batch.
    pub(super) fn due_at(&self, can_batch: bool) -> Option<Instant> {
        let batches = [self.admit_at(), self.reload_at()].map(|at| at.filter(|_| can_batch));
        let has_news =
            !self.done.is_empty() || !self.recalled.is_empty() || self.take_back.is_some();
        let others = [
            self.feed.due_at(),
            self.new_epoch_at(),
            self.renumber_at(),
            self.revisit_at,
            self.sweep.due_at,
            has_news.then(Instant::now),
        ];
        batches.into_iter().chain(others).flatten().min()
    }

    /// Queues rows for Redis. They are ascending, with the columns of `move.sql`.
    /// Returns each one's seq and size.
    pub(super) fn send(&mut self, rows: &[PgRow], timeouts: &Timeouts) -> Result<Vec<(i64, u32)>> {
        let (mut batch, mut sent) = (Batch::new(self.feed.tail()), Vec::with_capacity(rows.len()));
        for row in rows {
            let seq = row.try_get_unchecked(0)?;
            let (kind, options): (&str, Option<&str>) =
                (row.try_get_unchecked(2)?, row.try_get_unchecked(7)?);
            let mut terms: Terms =
                options.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default();
            terms.timeout = terms.timeout.or_else(|| timeouts.get(kind).copied());
            let job = Fields {
                id: row.try_get_unchecked(1)?,
                kind,
                attempt: row.try_get_unchecked(3)?,
                max_attempts: row.try_get_unchecked(4)?,
                payload: row.try_get_unchecked(5)?,
                headers: row.try_get_unchecked(6)?,
                terms,
            };
            batch.push(EntryId { epoch: self.epoch, seq }, &job);
            sent.push((seq, (job.payload.len() + job.headers.map_or(0, str::len)) as u32));
        }
        if !sent.is_empty() {
            self.feed.send(batch);
        }
        Ok(sent)
    }

    /// Takes in what workers have done.
    pub(super) fn saw(&mut self, look: &Look) {
        let seqs = self.ledger.iter().map(|(seq, _)| seq).take_while(|&seq| seq <= look.through);
        self.done = seqs.filter(|&seq| look.is_acknowledged(seq)).take(SETTLE_JOBS).collect();
        let (load, now) = (self.load_after(look.delivered), Instant::now());
        let read = self.flow.saw(look.delivered, self.load(), load, now);
        if now >= self.surplus_at && self.flow.take_surplus(load, now) {
            self.take_all_back();
        }
        let haste = match (self.flow.is_waiting(), self.is_hurried()) {
            (true, _) if read > 0 && load.undelivered == 0 => Haste::Starving,
            (true, _) => Haste::Gated,
            (false, true) => Haste::Backlog,
            (false, false) => Haste::None,
        };
        self.feed.pace(look, self.done.len(), self.ledger.len() - self.done.len(), haste);

        // Entries that have no row: a leader stopped before freeing them, or Redis was rewound.
        let keep_from = self.keep_from();
        if look.first.is_some_and(|first| first < keep_from && look.is_acknowledged(first)) {
            self.feed.free(keep_from, &[]);
        }
    }

    /// The first seq that still has a row.
    pub(super) fn keep_from(&self) -> i64 {
        self.ledger.first().unwrap_or(self.feed.tail() + 1)
    }
}

const LARGEST_JOB: u64 = (crate::limits::PAYLOAD_BYTES + crate::limits::HEADER_BYTES) as u64;
