//! Reads new entries, and never more than there are free slots.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;

use super::crew::Shard;
use super::run::{HAND_BACK, Runner};
use super::turns::{Pick, Seat};
use crate::attempts::Ending;
use crate::error::Result;
use crate::outage::Backoff;
use crate::redis::{Redis, refused_with};
use crate::stream::{self, EntryId};

/// A read is never abandoned, since it may be delivering. So this also bounds shutdown.
const BLOCK: Duration = Duration::from_millis(500);
/// How often quiet queues are checked while others are busy.
const PEEK_EVERY: Duration = Duration::from_millis(50);
/// The longest wait between checks for a stream that does not exist yet.
const MISSING_EVERY: Duration = Duration::from_millis(250);
/// How long streams in which nothing arrives are taken to end where they did.
const QUIET_FOR: Duration = Duration::from_secs(4);
const MOST_ENTRIES: usize = 1000;
/// The size that one reply is aimed at.
const REPLY_BYTES: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq)]
enum Seen {
    /// It has no group. Naming it would fail a whole read.
    Missing,
    Quiet,
    Ready,
}

pub(super) struct Fetcher<S> {
    shard: Arc<Shard>,
    runner: Arc<Runner<S>>,
    /// Its own, because blocking reads hold up a connection.
    redis: Redis,
    slots: Arc<Semaphore>,
    /// With no other fetcher, slots may be held through a blocking read.
    alone: bool,
    seen: Vec<Seen>,
    peeked: Option<Instant>,
    /// When the streams were peeked at for a wait that found nothing, and each one's last entry read.
    quiet: Option<(Instant, Vec<(usize, EntryId)>)>,
    missing_wait: Duration,
    turn: usize,
    /// Without one, the queues simply take turns.
    seat: Option<Seat>,
    most: usize,
    /// A read failed, and may have delivered entries that never arrived.
    in_doubt: bool,
}

impl<S: Send + Sync + 'static> Fetcher<S> {
    pub(super) fn new(
        shard: Arc<Shard>,
        runner: Arc<Runner<S>>,
        redis: Redis,
        slots: Arc<Semaphore>,
        alone: bool,
        seat: Option<Seat>,
    ) -> Self {
        let seen = vec![Seen::Missing; shard.streams.len()];
        let missing_wait = Duration::ZERO;
        Self {
            shard,
            runner,
            redis,
            slots,
            alone,
            seen,
            peeked: None,
            quiet: None,
            missing_wait,
            turn: 0,
            seat,
            most: 16,
            in_doubt: false,
        }
    }

    pub(super) async fn run(mut self, stop: CancellationToken) {
        let (mut backoff, shared) = (Backoff::new(), self.shard.shared.clone());
        while let Some(Ok(slot)) =
            stop.run_until_cancelled(self.slots.clone().acquire_owned()).await
        {
            let result = match self.pass(slot).await {
                // The stream was wiped or replaced, and the enqueuer is making it again.
                Err(error)
                    if ["NOGROUP", "UNBLOCKED", "WRONGTYPE"]
                        .iter()
                        .any(|code| refused_with(&error, code)) =>
                {
                    self.peeked = None;
                    Ok(())
                }
                result => result,
            };
            shared.redis_outage.pace(&mut backoff, result).await;
        }
    }

    async fn pass(&mut self, slot: OwnedSemaphorePermit) -> Result<()> {
        // Holding a slot through a call that may hang would starve the other fetchers. Letting it
        // go every time would only pass it from one to the next, for ever.
        let must_peek = self.peek_is_due();
        let slot = (self.alone || !(must_peek || self.in_doubt)).then_some(slot);
        if must_peek {
            self.peek().await?;
        }
        if self.in_doubt {
            self.hand_back_orphans().await?;
        }
        let streams = self.seen.len();
        match self.pick() {
            Pick::Ours { place, part } => {
                self.turn = place;
                let Some(mut slots) = self.free_slots(slot) else { return Ok(()) };
                let jobs = (slots.num_permits() as f64 * part).ceil() as usize;
                drop(slots.split(slots.num_permits() - jobs.clamp(1, slots.num_permits())));
                return self.read(&[place], slots, Duration::ZERO).await;
            }
            Pick::Theirs(moved_on) => {
                drop(slot);
                drop(tokio::time::timeout(PEEK_EVERY, moved_on).await);
                return Ok(());
            }
            Pick::Nobody => {}
        }

        let slot = slot.filter(|_| self.alone);
        let live: Vec<_> = (0..streams).filter(|&i| self.seen[i] != Seen::Missing).collect();
        let block = if live.len() < streams { self.missing_wait } else { BLOCK };
        if live.is_empty() {
            drop(slot);
            tokio::time::sleep(block).await;
            return Ok(());
        }
        // COUNT applies to each stream, so one read can cover them all only with a slot for each.
        match slot
            .and_then(|slot| self.free_slots(Some(slot)))
            .filter(|slots| slots.num_permits() >= live.len())
        {
            Some(slots) => self.read(&live, slots, block).await,
            None => self.wait(block).await,
        }
    }

    fn pick(&self) -> Pick {
        if let Some(seat) = &self.seat {
            return seat.pick(self.seen.iter().map(|seen| *seen == Seen::Ready));
        }
        let streams = self.seen.len();
        let mut places = (1..=streams).map(|step| (self.turn + step) % streams);
        let ready = places.find(|&place| self.seen[place] == Seen::Ready);
        ready.map_or(Pick::Nobody, |place| Pick::Ours { place, part: 1.0 })
    }

    fn peek_is_due(&self) -> bool {
        let Some(peeked) = self.peeked else { return true };
        let has = |seen| self.seen.contains(&seen);
        if has(Seen::Ready) && self.seat.as_ref().is_some_and(Seat::is_strict) {
            // Nothing is read while a queue before it might have a job.
            self.seen[0] != Seen::Ready
        } else if has(Seen::Ready) {
            peeked.elapsed() >= PEEK_EVERY && self.seen.iter().any(|seen| *seen != Seen::Ready)
        } else {
            has(Seen::Missing) && peeked.elapsed() >= self.missing_wait
        }
    }

    async fn peek(&mut self) -> Result<()> {
        for (seen, peek) in
            self.seen.iter_mut().zip(stream::peek(&self.redis, &self.shard.streams).await?)
        {
            *seen = match peek {
                None => Seen::Missing,
                Some(peek) if peek.more => Seen::Ready,
                Some(_) => Seen::Quiet,
            };
        }
        self.peeked = Some(Instant::now());
        self.missing_wait = match self.seen.contains(&Seen::Missing) {
            true => (self.missing_wait * 2).clamp(Duration::from_millis(2), MISSING_EVERY),
            false => Duration::ZERO,
        };
        Ok(())
    }

    /// As many free slots as one read may fill.
    fn free_slots(&self, first: Option<OwnedSemaphorePermit>) -> Option<OwnedSemaphorePermit> {
        let mut slots = first.or_else(|| self.slots.clone().try_acquire_owned().ok())?;
        let more = self.slots.available_permits().min(self.most.max(self.seen.len()) - 1);
        if let Ok(more) = self.slots.clone().try_acquire_many_owned(more as u32) {
            slots.merge(more);
        }
        Some(slots)
    }

    async fn read(
        &mut self,
        from: &[usize],
        mut slots: OwnedSemaphorePermit,
        block: Duration,
    ) -> Result<()> {
        let shard = self.shard.clone();
        let streams: Vec<_> = from.iter().map(|&i| &shard.streams[i]).collect();
        let count = (slots.num_permits().min(self.most) / from.len()).max(1);
        let reading = stream::read(&self.redis, &shard.shared.consumer, &streams, count, block);
        let reads = match &self.seat {
            Some(seat) => seat.during(from, reading).await,
            None => reading.await,
        };
        // The reply may have been too big to arrive in time, so the next one is small.
        let reads =
            reads.inspect_err(|_| (self.in_doubt, self.peeked, self.most) = (true, None, 1))?;

        for &i in from {
            self.seen[i] = Seen::Quiet;
        }
        let (now, mut jobs, mut bytes) = (Instant::now(), 0, 0);
        if !reads.is_empty() {
            tracing::trace!(target: "forebay::step", step = "read");
        }
        for read in reads {
            let stream = from[read.place];
            if read.entries.len() == count {
                self.seen[stream] = Seen::Ready;
            }
            if let Some(seat) = &self.seat {
                seat.charge(stream, read.entries.len(), read.entries.len() == count);
            }
            for (entry, job) in read.entries {
                let Some(job) = job else {
                    shard.leases.end_unstarted(
                        stream,
                        entry,
                        Ending::Permanent("its stream entry is malformed".into()),
                    );
                    continue;
                };
                jobs += 1;
                bytes += job.payload.len() + job.headers.len() + 1;
                self.runner.start(&shard, (stream, entry), job, slots.split(1), now);
            }
        }
        if let Some(fits) = (REPLY_BYTES * jobs).checked_div(bytes) {
            self.most = fits.clamp(1, MOST_ENTRIES.min(self.most * 4));
        }
        Ok(())
    }

    /// Blocks until some stream has an entry, without taking it.
    async fn wait(&mut self, block: Duration) -> Result<()> {
        let (peeked, ends) = match self.quiet.take().filter(|(at, _)| at.elapsed() < QUIET_FOR) {
            Some(quiet) => quiet,
            None => {
                let peeks = stream::peek(&self.redis, &self.shard.streams).await?;
                let end = |(i, peek): (usize, Option<stream::Peek>)| Some((i, peek?.delivered));
                (Instant::now(), peeks.into_iter().enumerate().filter_map(end).collect())
            }
        };
        if ends.is_empty() {
            self.peeked = None;
            return Ok(());
        }
        let (streams, after): (Vec<_>, Vec<_>) =
            ends.iter().map(|&(i, end)| (&self.shard.streams[i], end)).unzip();
        let found = stream::wait(&self.redis, &streams, &after, block).await?;
        for &place in &found {
            self.seen[ends[place].0] = Seen::Ready;
        }
        self.quiet = (found.is_empty() && ends.len() == self.seen.len()).then_some((peeked, ends));
        Ok(())
    }

    /// Entries of a reply that was lost would otherwise expire, and be charged without running.
    async fn hand_back_orphans(&mut self) -> Result<()> {
        // Taken first: an entry leaves it only after its acknowledgement.
        let held = self.shard.leases.entries();
        for (i, stream) in
            self.shard.streams.iter().enumerate().filter(|(i, _)| self.seen[*i] != Seen::Missing)
        {
            let mut from = Some(EntryId::ZERO);
            while let Some(start) = from {
                let owned = stream
                    .owned_by(&self.redis, &self.shard.shared.consumer, start, MOST_ENTRIES)
                    .await?;
                from = owned
                    .get(MOST_ENTRIES - 1)
                    .map(|last| EntryId { seq: last.seq.wrapping_add(1), ..*last });
                for entry in owned.into_iter().filter(|entry| !held.contains(entry)) {
                    self.shard.leases.end_unstarted(i, entry, HAND_BACK);
                }
            }
        }
        self.in_doubt = false;
        Ok(())
    }
}
