//! Reads new entries from one source and starts their jobs. A worker has one slot for each job that
//! it may run at once, and never reads more entries than it has free slots.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::active_source::ActiveSource;
use super::meters::Meters;
use super::read_size::ReadSize;
use super::run::Runner;
use super::selector::{Choice, SelectorHandle};
use crate::error::Result;
use crate::runtime::delivery::attempts::{FailureKind, HAND_BACK};
use crate::runtime::delivery::entry::unix_millis;
use crate::runtime::delivery::source::{Read, Readiness};
use crate::runtime::outage::Backoff;

/// How long a read may wait for entries. A read is never abandoned, because the server may be
/// delivering jobs to it, so shutdown can be delayed by this long.
const BLOCK: Duration = Duration::from_millis(500);
/// How long an idle worker waits for entries: the time per queue, and the upper limit. Each wait
/// costs Redis time for every queue, so a worker with many queues waits longer. A dead connection
/// may go unnoticed for as long.
const IDLE_BLOCK: (Duration, Duration) = (Duration::from_millis(25), Duration::from_millis(2500));
/// How often empty queues are checked while others are busy.
const PEEK_EVERY: Duration = Duration::from_millis(50);
/// The longest wait between checks for a stream that does not exist yet.
const MISSING_EVERY: Duration = Duration::from_millis(250);
/// A second read is worth its call only for at least this many entries.
const READ_AHEAD: usize = 32;

pub(super) struct Fetcher<S> {
    active: Arc<ActiveSource>,
    runner: Arc<Runner<S>>,
    slots: Arc<Semaphore>,
    stop: CancellationToken,
    meters: Vec<Meters>,
    readiness: Vec<Readiness>,
    peeked: Option<Instant>,
    missing_wait: Duration,
    /// The queue that was read last.
    turn: usize,
    /// Chooses the next queue. If this is `None`, the queues are read round-robin.
    selector: Option<SelectorHandle>,
    size: ReadSize,
    /// Set when a read fails. The server may have leased entries to this worker in the lost reply,
    /// and such entries are called orphans.
    may_have_orphans: bool,
    /// Set when the last read or wait blocked for its whole time and found nothing.
    is_idle: bool,
}

/// One read, with the slots that its jobs will have.
struct Request {
    from: Vec<usize>,
    /// The most entries from each queue.
    count: usize,
    block: Duration,
    slots: OwnedSemaphorePermit,
    started: Instant,
}

type Reply = Result<Option<Vec<Read>>>;

impl<S: Send + Sync + 'static> Fetcher<S> {
    pub(super) fn new(
        active: Arc<ActiveSource>,
        runner: Arc<Runner<S>>,
        slots: Arc<Semaphore>,
        selector: Option<SelectorHandle>,
        stop: CancellationToken,
    ) -> Self {
        let queues = active.source.queues();
        Self {
            meters: queues.iter().map(Meters::new).collect(),
            readiness: vec![Readiness::Missing; queues.len()],
            active,
            runner,
            slots,
            stop,
            peeked: None,
            missing_wait: Duration::ZERO,
            turn: 0,
            selector,
            size: ReadSize::new(),
            may_have_orphans: false,
            is_idle: false,
        }
    }

    pub(super) async fn run(mut self) {
        let mut backoff = Backoff::new();
        while let Some(Ok(slot)) =
            self.stop.run_until_cancelled(self.slots.clone().acquire_owned()).await
        {
            let result = self.pass(slot).await;
            self.active.source.outage().ok_or_back_off(&mut backoff, result).await;
        }
    }

    /// Reads from the next queue that has entries, or waits for one to have some.
    async fn pass(&mut self, slot: OwnedSemaphorePermit) -> Result<()> {
        // Holding a slot during a call that may hang would starve the other fetchers, so the slot
        // is released before such calls. It is kept otherwise, or the fetchers would pass it to
        // each other for ever without reading.
        let (must_peek, alone) = (self.peek_is_due(), self.active.source.can_block());
        let slot = (alone || !(must_peek || self.may_have_orphans)).then_some(slot);
        if must_peek {
            self.peek().await?;
        }
        if self.may_have_orphans {
            self.hand_back_orphans().await?;
        }
        let queues = self.readiness.len();
        match self.choose() {
            Choice::Read { index, share } => {
                self.turn = index;
                let Some(mut slots) = self.free_slots(slot) else { return Ok(()) };
                let jobs = (slots.num_permits() as f64 * share).ceil() as usize;
                drop(slots.split(slots.num_permits() - jobs.clamp(1, slots.num_permits())));
                return self.read(vec![index], slots, Duration::ZERO).await;
            }
            Choice::Yield(moved_on) => {
                drop(slot);
                drop(tokio::time::timeout(PEEK_EVERY, moved_on).await);
                return Ok(());
            }
            Choice::Idle => {}
        }

        let slot = slot.filter(|_| alone);
        let live: Vec<_> =
            (0..queues).filter(|&i| self.readiness[i] != Readiness::Missing).collect();
        let block = if live.len() < queues { self.missing_wait } else { BLOCK };
        if live.is_empty() {
            drop(slot);
            tokio::time::sleep(block).await;
            return Ok(());
        }
        let idle_block = (IDLE_BLOCK.0 * queues as u32).min(IDLE_BLOCK.1);
        if self.is_idle && live.len() == queues && idle_block > BLOCK {
            drop(slot);
            return self.wait(idle_block).await;
        }
        // Redis applies COUNT to each stream, so one read can cover every queue only if there is a
        // free slot for each.
        let slots = slot.and_then(|slot| self.free_slots(Some(slot)));
        match slots.filter(|slots| slots.num_permits() >= live.len()) {
            Some(slots) => self.read(live, slots, block).await,
            None => self.wait(block).await,
        }
    }

    fn choose(&self) -> Choice {
        if let Some(selector) = &self.selector {
            return selector.choose(self.readiness.iter().map(|it| *it == Readiness::Ready));
        }
        let queues = self.readiness.len();
        let mut indexes = (1..=queues).map(|step| (self.turn + step) % queues);
        let ready = indexes.find(|&index| self.readiness[index] == Readiness::Ready);
        ready.map_or(Choice::Idle, |index| Choice::Read { index, share: 1.0 })
    }

    fn is_strict(&self) -> bool {
        self.selector.as_ref().is_some_and(SelectorHandle::is_strict)
    }

    fn peek_is_due(&self) -> bool {
        let Some(peeked) = self.peeked else { return true };
        let has = |readiness| self.readiness.contains(&readiness);
        if has(Readiness::Ready) && self.is_strict() {
            // In strict order, a queue must not be read while an earlier one might have a job.
            self.readiness[0] != Readiness::Ready
        } else if has(Readiness::Ready) {
            peeked.elapsed() >= PEEK_EVERY
                && self.readiness.iter().any(|it| *it != Readiness::Ready)
        } else {
            has(Readiness::Missing) && peeked.elapsed() >= self.missing_wait
        }
    }

    async fn peek(&mut self) -> Result<()> {
        self.readiness = self.active.source.peek(self.is_strict()).await?;
        self.peeked = Some(Instant::now());
        self.missing_wait = match self.readiness.contains(&Readiness::Missing) {
            true => (self.missing_wait * 2).clamp(Duration::from_millis(2), MISSING_EVERY),
            false => Duration::ZERO,
        };
        Ok(())
    }

    /// Takes as many free slots as one read may fill.
    fn free_slots(&self, first: Option<OwnedSemaphorePermit>) -> Option<OwnedSemaphorePermit> {
        let mut slots = first.or_else(|| self.slots.clone().try_acquire_owned().ok())?;
        let most = self.size.entries().max(self.readiness.len());
        let more = self.slots.available_permits().min(most.saturating_sub(slots.num_permits()));
        if let Ok(more) = self.slots.clone().try_acquire_many_owned(more as u32) {
            slots.merge(more);
        }
        Some(slots)
    }

    /// Reads, and goes on for as long as there are jobs and slots for a second read beside it. The
    /// server then prepares one reply while this worker takes the other apart.
    async fn read(
        &mut self,
        from: Vec<usize>,
        slots: OwnedSemaphorePermit,
        block: Duration,
    ) -> Result<()> {
        // A reply is taken as soon as it comes, because its leases run out even if the other is late.
        let (mut reads, mut result) = (FuturesUnordered::new(), Ok(()));
        reads.push(self.request(from, slots, block));
        while !reads.is_empty() {
            let next = self.queue_ahead().filter(|_| reads.len() == 1 && block.is_zero());
            let more_slots = self.slots.clone().acquire_many_owned(READ_AHEAD as u32);
            tokio::select! {
                biased;
                // Even after an error, or the jobs in the other reply would be left to their leases.
                Some((request, reply)) = reads.next() => result = result.and(self.start_jobs(request, reply)),
                Ok(slots) = more_slots, if next.is_some() => {
                    if let Some((index, slots)) = next.zip(self.free_slots(Some(slots))) {
                        self.turn = index;
                        reads.push(self.request(vec![index], slots, Duration::ZERO));
                    }
                }
            }
        }
        result
    }

    /// Whether a second read may start while one is under way. Waiting for its slots keeps them from
    /// other fetchers, as a blocking read does. A selector needs the last reply to choose a queue.
    fn reads_ahead(&self) -> bool {
        let source = &self.active.source;
        source.can_read_ahead() && source.can_block() && self.selector.is_none()
    }

    /// The queue for a second read, unless something else must be done first.
    fn queue_ahead(&self) -> Option<usize> {
        let is_worthwhile = self.reads_ahead() && self.size.entries() >= READ_AHEAD;
        let may = is_worthwhile && !self.peek_is_due() && !self.stop.is_cancelled();
        match may.then(|| self.choose())? {
            Choice::Read { index, .. } => Some(index),
            _ => None,
        }
    }

    fn request(
        &self,
        from: Vec<usize>,
        slots: OwnedSemaphorePermit,
        block: Duration,
    ) -> impl Future<Output = (Request, Reply)> + use<S> {
        if let Some(selector) = &self.selector {
            selector.begin_read(&from);
        }
        let count = (slots.num_permits().min(self.size.entries()) / from.len()).max(1);
        let (active, extra, started) = (self.active.clone(), self.size.allowance(), Instant::now());
        async move {
            let reply = active.source.read(&from, count, block, extra).await;
            (Request { from, count, block, slots, started }, reply)
        }
    }

    fn start_jobs(&mut self, request: Request, reply: Reply) -> Result<()> {
        let (Request { from, count, block, mut slots, started }, active) = (request, &self.active);
        let reads = reply.inspect_err(|_| {
            (self.may_have_orphans, self.peeked) = (true, None);
            self.size.failed(count, started.elapsed());
        })?;
        let Some(reads) = reads else {
            self.peeked = None;
            return Ok(());
        };

        for &i in &from {
            self.readiness[i] = Readiness::Empty;
        }
        let (now, unix_now, mut jobs, mut bytes) = (Instant::now(), unix_millis(), 0, 0);
        let has_entries = reads.iter().any(|read| !read.entries.is_empty());
        self.is_idle = !has_entries && !block.is_zero();
        if has_entries {
            tracing::trace!(target: "forebay::step", step = "read");
        }
        for read in reads {
            let queue = from[read.index];
            if read.entries.len() == count {
                self.readiness[queue] = Readiness::Ready;
            }
            if let Some(selector) = &self.selector {
                selector.record_read(queue, read.entries.len(), read.entries.len() == count);
            }
            for (entry, job) in read.entries {
                let Some(job) = job else {
                    let failure = FailureKind::Permanent("its entry is malformed".into());
                    active.leases.end_unstarted(queue, entry, failure);
                    continue;
                };
                jobs += 1;
                bytes += job.payload.len() + job.headers.len() + 1;
                let meter =
                    self.meters[queue].of(&job.kind, || self.runner.handlers.has(&job.kind));
                meter.wait.record(unix_now.saturating_sub(job.run_at_ms).max(0) as f64 / 1e3);
                self.runner.start(active, (queue, entry), job, meter, slots.split(1), now);
            }
        }
        let took = block.is_zero().then(|| now - started);
        self.size.received(jobs, bytes, took, if self.reads_ahead() { 2 } else { 1 });
        Ok(())
    }

    /// Waits until some queue has an entry, without taking the entry.
    async fn wait(&mut self, block: Duration) -> Result<()> {
        let waited = self.stop.run_until_cancelled(self.active.source.wait(block)).await;
        // The reply to a wait contains an entry, which may be too large for a slow connection to
        // carry in time. A peek's reply is small, so a failed wait is followed by a peek.
        match waited.transpose().inspect_err(|_| self.peeked = None)?.flatten() {
            Some(ready) => {
                self.is_idle = ready.is_empty();
                ready.into_iter().for_each(|queue| self.readiness[queue] = Readiness::Ready);
            }
            None => self.peeked = None,
        }
        Ok(())
    }

    /// Hands back the entries of a lost reply. Otherwise their leases would expire, and each job
    /// would use up an attempt without having run.
    async fn hand_back_orphans(&mut self) -> Result<()> {
        // This list is taken before the source is asked. An entry leaves it only once it is
        // acknowledged, so a job that finishes meanwhile cannot be mistaken for an orphan.
        let known = self.active.leases.entries();
        let is_live = |&queue: &usize| self.readiness[queue] != Readiness::Missing;
        for queue in (0..self.readiness.len()).filter(is_live) {
            let held = self.active.source.held(queue).await?;
            for entry in held.into_iter().filter(|entry| !known.contains(entry)) {
                self.active.leases.end_unstarted(queue, entry, HAND_BACK);
                self.size.lost_a_job();
            }
        }
        self.may_have_orphans = false;
        Ok(())
    }
}
