//! One queue as the leader sees it, and when each step has work to do for it.

use std::time::Duration;

use sqlx::Row;
use sqlx::postgres::PgRow;
use tokio::time::Instant;

use super::cursor::Cursor;
use super::feed::Feed;
use super::ledger::Ledger;
use crate::admin::QueueSettings;
use crate::error::Result;
use crate::reclaim::Grace;
use crate::stream::{Batch, EntryId, Fields, Look, Stream};

/// The most jobs in one batch for one queue.
pub(super) const BATCH_JOBS: usize = 2000;
/// The most bytes of jobs in one statement, unless a single job is larger.
pub(super) const BATCH_BYTES: u64 = 2 << 20;
/// The most rows that one look passes on to be settled.
const SETTLE_JOBS: usize = 20_000;
/// How soon rows that another transaction had locked are tried again.
pub(super) const LOCKED_WAIT: Duration = Duration::from_millis(500);

pub(super) struct Queue {
    pub(super) stream: Stream,
    pub(super) settings: QueueSettings,
    /// As committed in Postgres; 0 before the first.
    pub(super) epoch: i64,
    pub(super) feed: Feed,

    pub(super) cursor: Cursor,
    pub(super) backlog: Backlog,
    pub(super) revisit_at: Option<Instant>,

    /// The in-flight rows of this epoch.
    pub(super) ledger: Ledger,
    /// Those of them that workers have acknowledged, ascending.
    pub(super) done: Vec<i64>,
    /// In-flight rows of older epochs. They are sent again, and never settled.
    pub(super) strays: Ledger,
    pub(super) strays_at: Instant,
    pub(super) resend_at: Instant,

    pub(super) grace: Grace,
    pub(super) reclaiming: bool,
}

/// What is known of a queue's staged jobs.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Backlog {
    None,
    Maybe,
    /// The last scan left some. The next one reads `ask` rows, and its first job has `size` bytes.
    Some {
        ask: usize,
        size: u64,
    },
}

impl Queue {
    pub(super) fn new(stream: Stream, settings: QueueSettings, epoch: i64) -> Self {
        let now = Instant::now();
        Self {
            stream,
            settings,
            epoch,
            feed: Feed::new(),
            cursor: Cursor::new(),
            backlog: Backlog::Maybe,
            revisit_at: None,
            ledger: Ledger::default(),
            done: Vec::new(),
            strays: Ledger::default(),
            strays_at: now,
            resend_at: now,
            grace: Grace::default(),
            reclaiming: false,
        }
    }

    /// It may have new jobs.
    pub(super) fn wake(&mut self) {
        if self.backlog == Backlog::None {
            self.backlog = Backlog::Maybe;
        }
    }

    pub(super) fn is_hurried(&self) -> bool {
        matches!(self.backlog, Backlog::Some { .. })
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
        let fits = match self.backlog {
            Backlog::None => false,
            Backlog::Maybe => jobs > 0,
            Backlog::Some { size, .. } => jobs > 0 && size <= bytes,
        };
        self.feed.accepts_at().filter(|_| fits && !self.has_unsent_rows())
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
        let settle = (!self.done.is_empty()).then(Instant::now);
        let others =
            [self.feed.due_at(), self.new_epoch_at(), self.renumber_at(), self.revisit_at, settle];
        batches.into_iter().chain(others).flatten().min()
    }

    /// Queues rows for Redis. They are ascending, with the columns of `move.sql`.
    /// Returns each one's seq and size.
    pub(super) fn send(&mut self, rows: &[PgRow]) -> Result<Vec<(i64, u32)>> {
        let (mut batch, mut sent) = (Batch::new(self.feed.tail()), Vec::with_capacity(rows.len()));
        for row in rows {
            let seq = row.try_get_unchecked(0)?;
            let job = Fields {
                id: row.try_get_unchecked(1)?,
                kind: row.try_get_unchecked(2)?,
                attempt: row.try_get_unchecked(3)?,
                max_attempts: row.try_get_unchecked(4)?,
                payload: row.try_get_unchecked(5)?,
                headers: row.try_get_unchecked(6)?,
            };
            batch.push(EntryId { epoch: self.epoch, seq }, &job);
            sent.push((seq, (job.payload.len() + job.headers.map_or(0, str::len)) as u32));
        }
        if !sent.is_empty() {
            self.feed.send(batch, self.is_hurried());
        }
        Ok(sent)
    }

    /// Takes in what workers have done.
    pub(super) fn saw(&mut self, look: &Look) {
        let seqs = self.ledger.iter().map(|(seq, _)| seq).take_while(|&seq| seq <= look.through);
        self.done = seqs.filter(|&seq| look.is_acknowledged(seq)).take(SETTLE_JOBS).collect();
        self.feed.pace(
            look,
            self.done.len(),
            self.ledger.len() - self.done.len(),
            self.is_hurried(),
        );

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
