//! The worker's side of delivery through Redis Streams. One source covers all of a consumer's
//! streams, or one stream of a cluster.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::consume::{self, Peek};
use super::keys::Stream;
use super::ownership::{OwnDatabase, Ownership};
use super::reclaim::reclaim;
use super::waits::ShardWaits;
use crate::error::{RedisCode, Result};
use crate::runtime::delivery::attempts::FailureRecorder;
use crate::runtime::delivery::entry::{EntryId, Received};
use crate::runtime::delivery::probe::DeliveryProbe;
use crate::runtime::delivery::reclaim::GracePeriod;
use crate::runtime::delivery::source::{Read, Readiness, Renewal, Source, TAKE_ALLOWANCE};
use crate::runtime::outage::Outage;
use crate::runtime::redis::Redis;
use crate::runtime::servers::Servers;

/// While no entry arrives, the result of one peek is reused for this many waits.
const QUIET_WAITS: u32 = 8;
const RECLAIM_EVERY: Duration = Duration::from_secs(1);
/// The consumer shows Redis that it is alive once in this many rounds of reclaiming.
const CHECK_IN_EVERY: u64 = 10;
/// Streams with no pending entries are checked less often when there are many. Every this many
/// streams add one round between checks.
const QUIET_STREAMS: usize = 20;
const PAGE: usize = 1000;

/// The index of each stream that exists, with the id of its last delivered entry.
type Ends = Vec<(usize, EntryId)>;

pub(crate) struct StreamSource {
    names: Vec<Arc<str>>,
    streams: Vec<Stream>,
    shared: Arc<Shared>,
    /// Each source has a connection of its own for reads, because a blocking one holds up other commands.
    reader: Redis,
    /// Held while a read uses `reader`.
    reading: tokio::sync::Mutex<()>,
    /// `redis` and `renewer` are shared with the consumer's other stream sources. If Redis refuses
    /// them a connection they borrow the reader's, so an entry that was read can always be renewed
    /// and acknowledged.
    redis: Redis,
    renewer: Redis,
    ownership: Ownership,
    is_alone: bool,
    /// The time and result of the last peek, kept while waits find nothing new.
    quiet: Mutex<Option<(Instant, Ends)>>,
    shard_waits: tokio::sync::Mutex<ShardWaits>,
}

/// What the reclaiming loop remembers about one stream.
#[derive(Default)]
struct ReclaimState {
    grace: GracePeriod,
    is_quiet: bool,
}

/// The state that all stream sources of one consumer share.
struct Shared {
    consumer: Bytes,
    own_database: Arc<OwnDatabase>,
    recorder: Arc<FailureRecorder>,
    probe: Arc<DeliveryProbe>,
    outage: Outage,
}

impl StreamSource {
    /// Opens one source for all the queues. In a cluster, it opens one for each queue, so that a
    /// node that is down holds up only its own.
    pub(crate) fn open(
        servers: &Servers,
        redis: Redis,
        queues: &[&str],
        consumer: &str,
        recorder: Arc<FailureRecorder>,
        probe: Arc<DeliveryProbe>,
    ) -> Vec<Self> {
        let (consumer, renewer) = (consumer.to_owned().into(), redis.apart());
        let own_database = Arc::new(OwnDatabase::new(servers.database.clone()));
        let outage = servers.redis_outage.clone();
        let shared = Arc::new(Shared { consumer, own_database, recorder, probe, outage });
        let groups = queues.chunks(if servers.is_cluster() { 1 } else { queues.len() });
        let is_alone = groups.len() == 1;
        let open = |group: &[&str]| {
            let streams: Vec<_> = group.iter().map(|queue| Stream::new(servers, queue)).collect();
            let reader = redis.apart();
            Self {
                names: streams.iter().map(|stream| stream.queue.clone()).collect(),
                ownership: Ownership::new(shared.own_database.clone(), streams.len()),
                streams,
                redis: redis.borrowing_from(&reader),
                renewer: renewer.borrowing_from(&reader),
                reader,
                reading: Default::default(),
                shared: shared.clone(),
                is_alone,
                quiet: Mutex::default(),
                shard_waits: Default::default(),
            }
        };
        groups.map(open).collect()
    }

    /// Whether Redis has turned out to refuse a command that names all of this source's streams.
    fn spans_shards(&self) -> bool {
        self.streams.len() > 1 && self.reader.deployment().is_sharded()
    }

    /// Waits for an entry after any of these ends, and returns the streams that have one.
    async fn wait_after(&self, ends: &Ends, block: Duration) -> Result<Vec<usize>> {
        if self.spans_shards() {
            let mut waits = self.shard_waits.lock().await;
            return waits.wait(&self.reader, &self.streams, ends, block).await;
        }
        let (streams, after): (Vec<_>, Vec<_>) =
            ends.iter().map(|&(i, end)| (&self.streams[i], end)).unzip();
        let found = consume::wait(&self.reader, &streams, &after, block).await?;
        Ok(found.into_iter().map(|index| ends[index].0).collect())
    }

    /// Returns `None` in place of an error that means that a stream was wiped, replaced or removed.
    fn unless_gone<T>(&self, result: Result<T>) -> Result<Option<T>> {
        let Err(error) = result else { return result.map(Some) };
        self.shared.probe.request();
        let is_gone = matches!(
            error.redis_code(),
            Some(RedisCode::NoGroup | RedisCode::Unblocked | RedisCode::WrongType)
        );
        if is_gone { Ok(None) } else { Err(error) }
    }

    /// Peeks at each stream. A stream that must not be read gets `None`, and a failed ownership
    /// check is logged.
    async fn peeks(&self, redis: &Redis) -> Result<Vec<Option<Peek>>> {
        let (peeks, confirmed) = self.peek_and_confirm(redis).await?;
        confirmed.unwrap_or_else(|error| self.shared.outage.failed(&error));
        Ok(peeks)
    }

    /// Peeks at each stream, and also returns the result of checking that this database owns them.
    async fn peek_and_confirm(&self, redis: &Redis) -> Result<(Vec<Option<Peek>>, Result<()>)> {
        let probe = &self.shared.probe;
        let mut peeks =
            consume::peek(redis, &self.streams).await.inspect_err(|_| probe.request())?;
        for (peek, name) in peeks.iter_mut().zip(&self.names) {
            peek.take_if(|_| probe.is_on_postgres(name));
        }
        let epochs = peeks.iter().map(|peek| Some(peek.as_ref()?.epoch)).collect();
        let confirmed = self.ownership.confirm(redis, &self.streams, epochs).await;
        for (index, peek) in peeks.iter_mut().enumerate() {
            peek.take_if(|peek| self.ownership.epoch(index) != Some(peek.epoch));
        }
        if peeks.iter().any(Option::is_none) {
            probe.request();
        }
        Ok((peeks, confirmed))
    }

    async fn reclaim_round(&self, states: &mut [ReclaimState], round: u64) -> Result<()> {
        let (redis, Shared { consumer, recorder, probe, .. }) = (&self.redis, &*self.shared);
        // The consumer checks in on each of the first rounds, when the enqueuer may still be
        // creating its streams.
        let checks_in = round < 3 || round.is_multiple_of(CHECK_IN_EVERY);
        let quiet_every = self.streams.len().div_ceil(QUIET_STREAMS) as u64;
        let asks_all = checks_in || round.is_multiple_of(quiet_every.min(CHECK_IN_EVERY));
        // The first stream is always checked, because any answer shows that workers could reach
        // Redis to renew their leases.
        let is_asked = |&index: &usize| asks_all || index == 0 || !states[index].is_quiet;
        let asked: Vec<_> = (0..self.streams.len()).filter(is_asked).collect();
        let streams: Vec<_> = asked.iter().map(|&index| &self.streams[index]).collect();
        let answers = consume::stale(redis, &streams).await?;
        states.iter_mut().filter(|state| state.is_quiet).for_each(|state| state.grace.note_reply());
        let mut live = Vec::new();
        for (index, found) in asked.into_iter().zip(answers) {
            let (stream, state) = (&self.streams[index], &mut states[index]);
            state.is_quiet = found.is_some_and(|(lease, _)| lease.is_zero());
            let Some((lease, stale)) = found else {
                probe.request();
                continue;
            };
            live.extend(self.ownership.epoch(index).map(|_| stream));
            if let (true, Some(epoch)) = (state.grace.is_over(lease), stale) {
                // A worker whose slots are all taken does not peek, so the epoch that it knows may
                // be out of date.
                if self.ownership.epoch(index) != Some(epoch) {
                    self.peeks(redis).await?;
                }
                if self.ownership.epoch(index) == Some(epoch) {
                    reclaim(redis, recorder, stream, epoch, lease).await?;
                }
            }
        }
        if checks_in && !live.is_empty() {
            self.unless_gone(consume::check_in(redis, consumer, &live).await)?;
        }
        Ok(())
    }
}

#[async_trait]
impl Source for StreamSource {
    fn queues(&self) -> &[Arc<str>] {
        &self.names
    }

    fn outage(&self) -> &Outage {
        &self.shared.outage
    }

    fn can_block(&self) -> bool {
        self.is_alone && !self.spans_shards() && !self.shared.probe.any_on_postgres()
    }

    fn can_read_ahead(&self) -> bool {
        true
    }

    async fn peek(&self, _fresh: bool) -> Result<Vec<Readiness>> {
        let readiness = |peek: Option<Peek>| match peek {
            None => Readiness::Missing,
            Some(peek) if peek.more => Readiness::Ready,
            Some(_) => Readiness::Empty,
        };
        Ok(self.peeks(&self.reader).await?.into_iter().map(readiness).collect())
    }

    async fn wait(&self, block: Duration) -> Result<Option<Vec<usize>>> {
        let quiet = self.quiet.lock().take();
        let (peeked, ends): (_, Ends) = match quiet
            .filter(|(at, _)| at.elapsed() < block * QUIET_WAITS)
        {
            Some(quiet) => quiet,
            None => {
                let peeks = self.peeks(&self.reader).await?.into_iter().enumerate();
                (Instant::now(), peeks.filter_map(|(i, peek)| Some((i, peek?.delivered))).collect())
            }
        };
        if ends.is_empty() {
            return Ok(None);
        }
        let Some(ready) = self.unless_gone(self.wait_after(&ends, block).await)? else {
            return Ok(None);
        };
        *self.quiet.lock() =
            (ready.is_empty() && ends.len() == self.streams.len()).then_some((peeked, ends));
        Ok(Some(ready))
    }

    async fn read(
        &self,
        from: &[usize],
        count: usize,
        block: Duration,
        extra: Duration,
    ) -> Result<Option<Vec<Read>>> {
        if !from.iter().all(|&queue| self.ownership.may_read(queue)) {
            self.peeks(&self.reader).await?;
        }
        let is_barred = |&queue: &usize| {
            self.ownership.epoch(queue).is_none()
                || self.shared.probe.is_on_postgres(&self.names[queue])
        };
        if from.iter().any(is_barred) {
            return Ok(None);
        }
        let streams: Vec<_> = from.iter().map(|&i| &self.streams[i]).collect();
        // A second read uses the connection that acknowledges, because fred is slow to parse two large
        // replies on one connection. A blocking read never does, or it would hold up acknowledgements.
        let reading = self.reading.try_lock();
        let redis = if reading.is_err() && block.is_zero() { &self.redis } else { &self.reader };
        let reads = consume::read(redis, &self.shared.consumer, &streams, count, block, extra);
        let Some(mut reads) = self.unless_gone(reads.await)? else { return Ok(None) };

        // A stream may have been replaced during the read. If another database now feeds it, the
        // entries are not run, and their leases are left to expire.
        let is_new = |read: &Read| {
            let epoch = self.ownership.epoch(from[read.index]);
            read.entries.iter().any(|(entry, _)| Some(entry.epoch) != epoch)
        };
        if reads.iter().any(is_new) {
            self.peeks(&self.reader).await?;
            reads.retain(|read| self.ownership.epoch(from[read.index]).is_some());
        }
        Ok(Some(reads))
    }

    async fn take(&self, queue: usize) -> Result<Option<(EntryId, Option<Received>)>> {
        if !self.ownership.may_read(queue) {
            self.peek_and_confirm(&self.reader).await?.1?;
            if !self.ownership.may_read(queue) {
                return Ok(None);
            }
        }
        let reads = self.read(&[queue], 1, Duration::ZERO, TAKE_ALLOWANCE).await?;
        Ok(reads.into_iter().flatten().flat_map(|read| read.entries).next())
    }

    async fn held(&self, queue: usize) -> Result<Vec<EntryId>> {
        let (mut held, mut from) = (Vec::new(), Some(EntryId::ZERO));
        while let Some(start) = from {
            let page = self.streams[queue]
                .owned_by(&self.reader, &self.shared.consumer, start, PAGE)
                .await;
            let page = self.unless_gone(page)?.unwrap_or_default();
            from =
                page.get(PAGE - 1).map(|last| EntryId { seq: last.seq.wrapping_add(1), ..*last });
            held.extend(page);
        }
        held.retain(|entry| Some(entry.epoch) == self.ownership.epoch(queue));
        Ok(held)
    }

    async fn renew(&self, queue: usize, entries: &[EntryId]) -> Result<Renewal> {
        self.streams[queue].renew(&self.renewer, &self.shared.consumer, entries).await
    }

    async fn acknowledge(&self, queue: usize, entries: &[EntryId]) -> Result<usize> {
        self.streams[queue].acknowledge(&self.redis, entries).await
    }

    async fn confirm_store(&self, queue: usize) -> Result<()> {
        self.streams[queue].confirm_fed_by(&self.redis, &self.shared.recorder).await
    }

    async fn maintain(&self) {
        self.shared.own_database.ask_early().await;
        let mut states: Vec<_> = self.streams.iter().map(|_| ReclaimState::default()).collect();
        for round in 0.. {
            if let Err(error) = self.reclaim_round(&mut states, round).await {
                self.shared.outage.failed(&error);
                states.fill_with(ReclaimState::default);
            }
            tokio::time::sleep(RECLAIM_EVERY).await;
        }
    }
}
