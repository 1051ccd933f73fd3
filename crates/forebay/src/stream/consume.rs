//! A worker's operations on streams. Those that take several need them on one server.

use std::collections::HashSet;
use std::time::Duration;

use bytes::Bytes;

use super::{Delivery, EntryId, GROUP, Stream, script};
use crate::error::{Error, ErrorKind, Result};
use crate::redis::{Redis, Reply, Script, number};

static PEEK: Script = script!(" flags=allow-oom", "peek.lua");
static RENEW: Script = script!(" flags=allow-oom", "renew.lua");
static STALE: Script = script!(" flags=allow-oom", "stale.lua");

/// Holds reclaimed entries for the moment until they are failed.
const RECLAIMER: &str = "forebay-reclaimer";

/// One stream's share of a read. An entry that is not Forebay's has no delivery.
pub(crate) struct Read {
    /// The stream's place among those asked.
    pub(crate) place: usize,
    pub(crate) entries: Vec<(EntryId, Option<Delivery>)>,
}

/// Takes up to `count` new entries from each stream, waiting up to `block` for the first.
pub(crate) async fn read(
    redis: &Redis,
    consumer: &Bytes,
    streams: &[&Stream],
    count: usize,
    block: Duration,
) -> Result<Vec<Read>> {
    let args = vec!["GROUP".into(), GROUP.into(), consumer.clone()];
    let new = std::iter::repeat_n(Bytes::from(">"), streams.len());
    let parse = |entry: Reply| {
        let [id, fields] = entry.first()?;
        Ok((EntryId::parse(id)?, Delivery::parse(fields)))
    };
    let found = read_streams(redis, "XREADGROUP", args, streams, new, count, block).await?;
    let read = |(place, entries): (usize, Reply)| {
        Ok(Read { place, entries: entries.list()?.into_iter().map(parse).collect::<Result<_>>()? })
    };
    found.into_iter().map(read).collect()
}

/// Waits up to `block` for an entry after the given ids, and takes none. Returns the places of
/// the streams that have one.
pub(crate) async fn wait(
    redis: &Redis,
    streams: &[&Stream],
    after: &[EntryId],
    block: Duration,
) -> Result<Vec<usize>> {
    let after = EntryId::arguments(after.iter().copied());
    let found = read_streams(redis, "XREAD", Vec::new(), streams, after, 1, block).await?;
    Ok(found.into_iter().map(|(place, _)| place).collect())
}

async fn read_streams(
    redis: &Redis,
    command: &'static str,
    mut args: Vec<Bytes>,
    streams: &[&Stream],
    ids: impl Iterator<Item = Bytes>,
    count: usize,
    block: Duration,
) -> Result<Vec<(usize, Reply)>> {
    args.extend(["COUNT".into(), number(count)]);
    // To Redis, BLOCK 0 means for ever.
    if !block.is_zero() {
        args.extend(["BLOCK".into(), number(block.as_millis().max(1))]);
    }
    args.push("STREAMS".into());
    args.extend(streams.iter().map(|stream| stream.key().clone()).chain(ids));
    let locate = |found: Reply| {
        let [key, entries] = found.first()?;
        let key = key.bytes()?;
        let place = streams.iter().position(|stream| *stream.key() == key);
        Ok((
            place
                .ok_or_else(|| Error::new(ErrorKind::Redis, "Redis answered for another stream"))?,
            entries,
        ))
    };
    redis
        .call_blocking(streams[0].key(), command, args, block)
        .await?
        .list()?
        .into_iter()
        .map(locate)
        .collect()
}

/// How far a stream has been read.
pub(crate) struct Peek {
    pub(crate) delivered: EntryId,
    /// A hint that there are entries after that.
    pub(crate) more: bool,
}

/// One answer for each stream: `None` until the enqueuer has made it.
pub(crate) async fn peek(redis: &Redis, streams: &[Stream]) -> Result<Vec<Option<Peek>>> {
    for_each_stream(redis, &PEEK, streams, |[delivered, more]| {
        Ok(Peek { delivered: EntryId::parse(delivered)?, more: more.integer().is_ok() })
    })
    .await
}

/// For each stream that exists: its lease, and whether any entry has been idle for longer.
/// The lease is zero if no entry is pending.
pub(crate) async fn stale(
    redis: &Redis,
    streams: &[Stream],
) -> Result<Vec<Option<(Duration, bool)>>> {
    for_each_stream(redis, &STALE, streams, |[lease, stale]| {
        Ok((millis(lease)?, stale.integer().is_ok()))
    })
    .await
}

async fn for_each_stream<T>(
    redis: &Redis,
    script: &Script,
    streams: &[Stream],
    parse: impl Fn([Reply; 2]) -> Result<T>,
) -> Result<Vec<Option<T>>> {
    let keys: Vec<_> = streams.iter().flat_map(|stream| stream.keys.clone()).collect();
    let answers = redis.run(script, &keys, Vec::new()).await?.list()?;
    let parse = |answer: Reply| match answer {
        Reply::Nil => Ok(None),
        answer => parse(answer.first()?).map(Some),
    };
    answers.into_iter().map(parse).collect()
}

fn millis(reply: Reply) -> Result<Duration> {
    Ok(Duration::from_millis(reply.integer()?.unsigned_abs()))
}

pub(crate) struct Renewal {
    pub(crate) lease: Duration,
    /// The places, among the entries asked, of those that the consumer has lost.
    pub(crate) lost: Vec<usize>,
    /// The seqs of the queue's running jobs that are cancelled, whoever runs them.
    pub(crate) cancelled: HashSet<i64>,
}

impl Stream {
    /// The database that feeds it, unless its watermark is gone.
    pub(crate) async fn origin(&self, redis: &Redis) -> Result<Option<String>> {
        let reply =
            redis.call(self.key(), "HGET", vec![self.keys[1].clone(), "origin".into()]).await?;
        Ok(reply.text().ok())
    }

    /// Returns how many of the entries were still pending.
    pub(crate) async fn acknowledge(&self, redis: &Redis, entries: &[EntryId]) -> Result<usize> {
        if entries.is_empty() {
            return Ok(0);
        }
        let mut args = vec![self.key().clone(), GROUP.into()];
        args.extend(EntryId::arguments(entries.iter().copied()));
        Ok(redis.call(self.key(), "XACK", args).await?.integer()? as usize)
    }

    /// Renews the entries that `consumer` still owns.
    pub(crate) async fn renew(
        &self,
        redis: &Redis,
        consumer: &Bytes,
        entries: &[EntryId],
    ) -> Result<Renewal> {
        let mut args = vec![consumer.clone()];
        args.extend(EntryId::arguments(entries.iter().copied()));
        let [lease, lost, cancelled] = redis.run(&RENEW, &self.keys, args).await?.first()?;
        Ok(Renewal {
            lease: millis(lease)?,
            lost: lost.integers()?.into_iter().map(|place| place as usize).collect(),
            cancelled: cancelled.text()?.split(' ').filter_map(|seq| seq.parse().ok()).collect(),
        })
    }

    /// Up to `count` of the entries that Redis has given to `consumer`, from `from` on.
    pub(crate) async fn owned_by(
        &self,
        redis: &Redis,
        consumer: &Bytes,
        from: EntryId,
        count: usize,
    ) -> Result<Vec<EntryId>> {
        let mut args = vec![self.key().clone(), GROUP.into()];
        args.extend(EntryId::arguments([from].into_iter()).chain([
            "+".into(),
            number(count),
            consumer.clone(),
        ]));
        let rows = redis.call(self.key(), "XPENDING", args).await?.list()?;
        rows.into_iter().map(|row| row.first().and_then(|[id]| EntryId::parse(id))).collect()
    }

    /// Takes idle entries from their owners. Returns where to go on from, and those taken.
    pub(crate) async fn claim(
        &self,
        redis: &Redis,
        idle: Duration,
        from: EntryId,
        count: usize,
    ) -> Result<(EntryId, Vec<EntryId>)> {
        let mut args =
            vec![self.key().clone(), GROUP.into(), RECLAIMER.into(), number(idle.as_millis())];
        args.extend(EntryId::arguments([from].into_iter()).chain([
            "COUNT".into(),
            number(count),
            "JUSTID".into(),
        ]));
        let [next, claimed] = redis.call(self.key(), "XAUTOCLAIM", args).await?.first()?;
        Ok((
            EntryId::parse(next)?,
            claimed.list()?.into_iter().map(EntryId::parse).collect::<Result<_>>()?,
        ))
    }
}
