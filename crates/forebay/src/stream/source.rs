//! Streams that one command can name together, as a consumer's source.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{Stream, consume, reclaim};
use crate::attempts::Attempts;
use crate::entry::EntryId;
use crate::error::Result;
use crate::outage::Outage;
use crate::reclaim::Grace;
use crate::redis::{Redis, refused_with};
use crate::source::{Doubt, Read, Renewal, Seen, Source};

/// For how many waits streams in which nothing arrives are taken to end where they did.
const QUIET_WAITS: u32 = 8;
const RECLAIM_EVERY: Duration = Duration::from_secs(1);
/// In rounds of reclaiming.
const CHECK_IN_EVERY: u64 = 10;
/// Each this many streams put one more round between the looks at those with nothing pending.
const QUIET_STREAMS: usize = 20;
const PAGE: usize = 1000;

/// The places of the streams that exist, with each one's last entry read.
type Ends = Vec<(usize, EntryId)>;

pub(crate) struct Streams {
    names: Vec<Arc<str>>,
    streams: Vec<Stream>,
    link: Arc<Link>,
    /// Its own, because blocking reads hold up a connection.
    reader: Redis,
    is_alone: bool,
    /// As found for a wait in which nothing came, and when.
    quiet: Mutex<Option<(Instant, Ends)>>,
}

/// What reclaiming knows of a stream.
#[derive(Default)]
struct Watch {
    grace: Grace,
    is_quiet: bool,
}

/// What all of a consumer's streams share.
struct Link {
    consumer: Bytes,
    redis: Redis,
    renewer: Redis,
    attempts: Arc<Attempts>,
    doubt: Arc<Doubt>,
    outage: Outage,
}

impl Streams {
    /// One source for each of these groups of streams.
    pub(crate) fn open(
        groups: Vec<Vec<Stream>>,
        (redis, outage): (Redis, Outage),
        consumer: &str,
        attempts: Arc<Attempts>,
        doubt: Arc<Doubt>,
    ) -> impl Iterator<Item = Self> + use<> {
        let (consumer, renewer) = (consumer.to_owned().into(), redis.apart());
        let link = Arc::new(Link { consumer, redis, renewer, attempts, doubt, outage });
        let is_alone = groups.len() == 1;
        groups.into_iter().map(move |streams| Self {
            names: streams.iter().map(|stream| stream.queue.clone()).collect(),
            streams,
            reader: link.redis.apart(),
            link: link.clone(),
            is_alone,
            quiet: Mutex::default(),
        })
    }

    /// `None` if a stream was wiped, replaced or removed.
    fn unless_gone<T>(&self, result: Result<T>) -> Result<Option<T>> {
        let Err(error) = result else { return result.map(Some) };
        self.link.doubt.raise();
        let is_gone =
            ["NOGROUP", "UNBLOCKED", "WRONGTYPE"].iter().any(|code| refused_with(&error, code));
        if is_gone { Ok(None) } else { Err(error) }
    }

    async fn peeks(&self) -> Result<Vec<Option<consume::Peek>>> {
        let peeks = consume::peek(&self.reader, &self.streams).await;
        if !peeks.as_ref().is_ok_and(|peeks| peeks.iter().all(Option::is_some)) {
            self.link.doubt.raise();
        }
        let live = |(peek, name): (Option<_>, &Arc<str>)| {
            peek.filter(|_| !self.link.doubt.has_left_redis(name))
        };
        Ok(peeks?.into_iter().zip(&self.names).map(live).collect())
    }

    async fn tend(&self, watches: &mut [Watch], round: u64) -> Result<()> {
        let Link { consumer, redis, attempts, doubt, .. } = &*self.link;
        // Often at first, when its streams may be only just being made.
        let checks_in = round < 3 || round.is_multiple_of(CHECK_IN_EVERY);
        let quiet_every = self.streams.len().div_ceil(QUIET_STREAMS) as u64;
        let asks_all = checks_in || round.is_multiple_of(quiet_every.min(CHECK_IN_EVERY));
        // Always one, since any answer shows that Redis was there for workers to renew.
        let is_asked = |&place: &usize| asks_all || place == 0 || !watches[place].is_quiet;
        let asked: Vec<_> = (0..self.streams.len()).filter(is_asked).collect();
        let streams: Vec<_> = asked.iter().map(|&place| &self.streams[place]).collect();
        let answers = consume::stale(redis, &streams).await?;
        watches.iter_mut().filter(|watch| watch.is_quiet).for_each(|watch| watch.grace.go_on());
        let mut live = Vec::new();
        for (place, found) in asked.into_iter().zip(answers) {
            let (stream, watch) = (&self.streams[place], &mut watches[place]);
            watch.is_quiet = found.is_some_and(|(lease, _)| lease.is_zero());
            let Some((lease, stale)) = found else {
                doubt.raise();
                continue;
            };
            live.push(stream);
            if watch.grace.is_over(lease) && stale {
                reclaim(redis, attempts, stream, lease).await?;
            }
        }
        if checks_in && !live.is_empty() {
            self.unless_gone(consume::check_in(redis, consumer, &live).await)?;
        }
        Ok(())
    }
}

#[async_trait]
impl Source for Streams {
    fn queues(&self) -> &[Arc<str>] {
        &self.names
    }

    fn outage(&self) -> &Outage {
        &self.link.outage
    }

    fn can_block(&self) -> bool {
        self.is_alone && !self.link.doubt.is_confirmed()
    }

    async fn peek(&self, _fresh: bool) -> Result<Vec<Seen>> {
        let seen = |peek: Option<consume::Peek>| match peek {
            None => Seen::Missing,
            Some(peek) if peek.more => Seen::Ready,
            Some(_) => Seen::Quiet,
        };
        Ok(self.peeks().await?.into_iter().map(seen).collect())
    }

    async fn wait(&self, block: Duration) -> Result<Option<Vec<usize>>> {
        let quiet = self.quiet.lock().take();
        let (peeked, ends): (_, Ends) = match quiet
            .filter(|(at, _)| at.elapsed() < block * QUIET_WAITS)
        {
            Some(quiet) => quiet,
            None => {
                let peeks = self.peeks().await?.into_iter().enumerate();
                (Instant::now(), peeks.filter_map(|(i, peek)| Some((i, peek?.delivered))).collect())
            }
        };
        if ends.is_empty() {
            return Ok(None);
        }
        let (streams, after): (Vec<_>, Vec<_>) =
            ends.iter().map(|&(i, end)| (&self.streams[i], end)).unzip();
        let Some(found) =
            self.unless_gone(consume::wait(&self.reader, &streams, &after, block).await)?
        else {
            return Ok(None);
        };
        let ready: Vec<_> = found.into_iter().map(|place| ends[place].0).collect();
        *self.quiet.lock() =
            (ready.is_empty() && ends.len() == self.streams.len()).then_some((peeked, ends));
        Ok(Some(ready))
    }

    async fn read(
        &self,
        from: &[usize],
        count: usize,
        block: Duration,
    ) -> Result<Option<Vec<Read>>> {
        if from.iter().any(|&i| self.link.doubt.has_left_redis(&self.names[i])) {
            return Ok(None);
        }
        let streams: Vec<_> = from.iter().map(|&i| &self.streams[i]).collect();
        self.unless_gone(
            consume::read(&self.reader, &self.link.consumer, &streams, count, block).await,
        )
    }

    async fn held(&self, queue: usize) -> Result<Vec<EntryId>> {
        let (mut held, mut from) = (Vec::new(), Some(EntryId::ZERO));
        while let Some(start) = from {
            let page =
                self.streams[queue].owned_by(&self.reader, &self.link.consumer, start, PAGE).await;
            let page = self.unless_gone(page)?.unwrap_or_default();
            from =
                page.get(PAGE - 1).map(|last| EntryId { seq: last.seq.wrapping_add(1), ..*last });
            held.extend(page);
        }
        Ok(held)
    }

    async fn renew(&self, queue: usize, entries: &[EntryId]) -> Result<Renewal> {
        self.streams[queue].renew(&self.link.renewer, &self.link.consumer, entries).await
    }

    async fn acknowledge(&self, queue: usize, entries: &[EntryId]) -> Result<usize> {
        self.streams[queue].acknowledge(&self.link.redis, entries).await
    }

    async fn confirm_keeper(&self, queue: usize) -> Result<()> {
        self.streams[queue].confirm_fed_by(&self.link.redis, &self.link.attempts).await
    }

    async fn upkeep(&self) {
        let mut watches: Vec<_> = self.streams.iter().map(|_| Watch::default()).collect();
        for round in 0.. {
            if let Err(error) = self.tend(&mut watches, round).await {
                self.link.outage.failed(&error);
                watches.fill_with(Watch::default);
            }
            tokio::time::sleep(RECLAIM_EVERY).await;
        }
    }
}
