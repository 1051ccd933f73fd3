//! The Redis commands that a worker sends. On a sharded Redis, `read` and `wait` can take only one
//! stream.

use std::time::Duration;

use bytes::Bytes;
use futures_util::future::try_join_all;

use super::keys::{GROUP, Stream, script};
use crate::error::{Error, ErrorKind, RedisCode, Result};
use crate::runtime::delivery::attempts::FailureRecorder;
use crate::runtime::delivery::entry::{EntryId, Received};
use crate::runtime::delivery::source::{Read, Renewal};
use crate::runtime::postgres::identity::Identity;
use crate::runtime::redis::{Redis, Reply, Script, number, refused_with};

static FEEDER: Script = script!(" flags=allow-oom", "feeder.lua");
static PEEK: Script = script!(" flags=allow-oom", "peek.lua");
static RENEW: Script = script!(" flags=allow-oom", "renew.lua");
static STALE: Script = script!(" flags=allow-oom", "stale.lua");

/// The consumer that owns reclaimed entries until their failures are recorded.
const RECLAIMER: &str = "forebay-reclaimer";

/// Takes up to `count` new entries from each stream, waiting up to `block` for the first. The reply
/// may take `extra` longer than usual.
pub(super) async fn read(
    redis: &Redis,
    consumer: &Bytes,
    streams: &[&Stream],
    count: usize,
    block: Duration,
    extra: Duration,
) -> Result<Vec<Read>> {
    let args = vec!["GROUP".into(), GROUP.into(), consumer.clone()];
    let new = std::iter::repeat_n(Bytes::from(">"), streams.len());
    let parse = |entry: Reply| {
        let [id, fields] = entry.first()?;
        Ok((EntryId::parse(id)?, Received::parse(fields)))
    };
    let found =
        read_streams(redis, "XREADGROUP", args, streams, new, count, (block, extra)).await?;
    let read = |(index, entries): (usize, Reply)| {
        Ok(Read { index, entries: entries.list()?.into_iter().map(parse).collect::<Result<_>>()? })
    };
    found.into_iter().map(read).collect()
}

/// Shows operators that a consumer is alive. On Redis 7.0, a read that finds no new entry does not
/// reset the consumer's idle time.
pub(super) async fn check_in(redis: &Redis, consumer: &Bytes, streams: &[&Stream]) -> Result<()> {
    let check_in = |streams| {
        let args = vec!["GROUP".into(), GROUP.into(), consumer.clone()];
        // This reads the consumer's own pending entries after an impossibly high id, so it takes
        // nothing.
        let beyond = std::iter::repeat_n(number(i64::MAX), <[_]>::len(streams));
        read_streams(redis, "XREADGROUP", args, streams, beyond, 1, Default::default())
    };
    by_shard(redis, streams, check_in).await.map(drop)
}

/// Makes one call for all the streams, or one for each if Redis is sharded, and joins the answers.
async fn by_shard<'a, T, F: Future<Output = Result<Vec<T>>>>(
    redis: &Redis,
    streams: &'a [&'a Stream],
    call: impl Fn(&'a [&'a Stream]) -> F,
) -> Result<Vec<T>> {
    if streams.len() == 1 || !redis.deployment().is_sharded() {
        match call(streams).await {
            Err(error) if refused_with(&error, RedisCode::CrossSlot) => {}
            answers => return answers,
        }
    }
    let calls: Vec<_> = streams.chunks(1).map(call).collect();
    Ok(try_join_all(calls).await?.into_iter().flatten().collect())
}

/// Waits up to `block` for an entry after the given ids, without taking it. Returns the indexes of
/// the streams that have one.
pub(super) async fn wait(
    redis: &Redis,
    streams: &[&Stream],
    after: &[EntryId],
    block: Duration,
) -> Result<Vec<usize>> {
    let after = EntryId::arguments(after.iter().copied());
    let waits = (block, Duration::ZERO);
    let found = read_streams(redis, "XREAD", Vec::new(), streams, after, 1, waits).await?;
    Ok(found.into_iter().map(|(index, _)| index).collect())
}

async fn read_streams(
    redis: &Redis,
    command: &'static str,
    mut args: Vec<Bytes>,
    streams: &[&Stream],
    ids: impl Iterator<Item = Bytes>,
    count: usize,
    (block, extra): (Duration, Duration),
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
        let index = streams.iter().position(|stream| *stream.key() == key);
        Ok((
            index
                .ok_or_else(|| Error::new(ErrorKind::Redis, "Redis answered for another stream"))?,
            entries,
        ))
    };
    redis
        .call_blocking(streams[0].key(), command, args, block + extra)
        .await?
        .list()?
        .into_iter()
        .map(locate)
        .collect()
}

/// How far a stream has been read.
pub(super) struct Peek {
    pub(super) delivered: EntryId,
    /// Whether there seem to be entries after `delivered`.
    pub(super) more: bool,
    pub(super) epoch: i64,
}

/// Returns how far each stream has been read, or `None` for one that the enqueuer has not created
/// yet.
pub(super) async fn peek(redis: &Redis, streams: &[Stream]) -> Result<Vec<Option<Peek>>> {
    for_each_stream(redis, &PEEK, streams, |[delivered, more, epoch]| {
        let (more, epoch) = (more.integer().is_ok(), epoch.integer()?);
        Ok(Peek { delivered: EntryId::parse(delivered)?, more, epoch })
    })
    .await
}

/// Returns each stream's epoch and the database that feeds it. Both come from the watermark, which
/// is the hash that the leader keeps beside the stream. A stream without one gets `None`.
pub(super) async fn feeders(
    redis: &Redis,
    streams: &[&Stream],
) -> Result<Vec<Option<(i64, Identity)>>> {
    for_each_stream(redis, &FEEDER, streams.iter().copied(), |[epoch, origin, boot]| {
        Ok((epoch.integer()?, Identity { origin: origin.text()?, boot: boot.text()? }))
    })
    .await
}

/// Returns each stream's lease, and also its epoch if any entry's lease has expired. The lease is
/// zero if no entry is pending. A missing stream gets `None`.
pub(super) async fn stale(
    redis: &Redis,
    streams: &[&Stream],
) -> Result<Vec<Option<(Duration, Option<i64>)>>> {
    for_each_stream(redis, &STALE, streams.iter().copied(), |[lease, stale]| {
        Ok((millis(lease)?, stale.integer().ok()))
    })
    .await
}

async fn for_each_stream<T, const N: usize>(
    redis: &Redis,
    script: &Script,
    streams: impl IntoIterator<Item = &Stream>,
    parse: impl Fn([Reply; N]) -> Result<T>,
) -> Result<Vec<Option<T>>> {
    let streams: Vec<_> = streams.into_iter().collect();
    let run = |streams: &[&Stream]| {
        let keys: Vec<_> = streams.iter().flat_map(|stream| stream.keys.clone()).collect();
        async move { redis.run(script, &keys, Vec::new()).await?.list() }
    };
    let answers = by_shard(redis, &streams, run).await?;
    let parse = |answer: Reply| match answer {
        answer if answer.is_nil() => Ok(None),
        answer => parse(answer.first()?).map(Some),
    };
    answers.into_iter().map(parse).collect()
}

fn millis(reply: Reply) -> Result<Duration> {
    Ok(Duration::from_millis(reply.integer()?.unsigned_abs()))
}

impl Stream {
    /// Returns the stream's epoch and the database that feeds it, or `None` if it has no watermark.
    pub(crate) async fn feeder(&self, redis: &Redis) -> Result<Option<(i64, Identity)>> {
        Ok(feeders(redis, &[self]).await?.pop().flatten())
    }

    /// Fails if another database feeds this stream. A stream without a watermark passes, because
    /// acknowledging its entries cannot lose a job.
    pub(super) async fn confirm_fed_by(
        &self,
        redis: &Redis,
        recorder: &FailureRecorder,
    ) -> Result<()> {
        match self.feeder(redis).await? {
            Some((_, feeder)) => recorder.confirm_feeds(&self.queue, &feeder.origin).await,
            None => Ok(()),
        }
    }

    /// Acknowledges entries, and returns how many of them were still pending.
    pub(super) async fn acknowledge(&self, redis: &Redis, entries: &[EntryId]) -> Result<usize> {
        if entries.is_empty() {
            return Ok(0);
        }
        let mut args = vec![self.key().clone(), GROUP.into()];
        args.extend(EntryId::arguments(entries.iter().copied()));
        Ok(redis.call(self.key(), "XACK", args).await?.integer()? as usize)
    }

    /// Renews the entries that `consumer` still owns.
    pub(super) async fn renew(
        &self,
        redis: &Redis,
        consumer: &Bytes,
        entries: &[EntryId],
    ) -> Result<Renewal> {
        let mut args = vec![consumer.clone()];
        args.extend(EntryId::arguments(entries.iter().copied()));
        let [lease, lost, cancelled, epoch] = redis.run(&RENEW, &self.keys, args).await?.first()?;
        Ok(Renewal {
            lease: millis(lease)?,
            epoch: epoch.integer()?,
            lost: lost.integers()?.into_iter().map(|index| index as usize).collect(),
            cancelled: cancelled.text()?.split(' ').filter_map(|seq| seq.parse().ok()).collect(),
        })
    }

    /// Lists up to `count` of the entries that are pending for `consumer`, starting at the id
    /// `from`.
    pub(super) async fn owned_by(
        &self,
        redis: &Redis,
        consumer: &Bytes,
        from: EntryId,
        count: usize,
    ) -> Result<Vec<EntryId>> {
        let mut args = vec![self.key().clone(), GROUP.into()];
        args.extend([from.text().into(), "+".into(), number(count), consumer.clone()]);
        let rows = redis.call(self.key(), "XPENDING", args).await?.list()?;
        rows.into_iter().map(|row| row.first().and_then(|[id]| EntryId::parse(id))).collect()
    }

    /// Takes entries that have been idle for `idle` away from their consumers. Returns the cursor
    /// for the next call, and the entries taken.
    pub(super) async fn claim(
        &self,
        redis: &Redis,
        idle: Duration,
        from: EntryId,
        count: usize,
    ) -> Result<(EntryId, Vec<EntryId>)> {
        let mut args =
            vec![self.key().clone(), GROUP.into(), RECLAIMER.into(), number(idle.as_millis())];
        args.extend([from.text().into(), "COUNT".into(), number(count), "JUSTID".into()]);
        let [next, claimed] = redis.call(self.key(), "XAUTOCLAIM", args).await?.first()?;
        Ok((
            EntryId::parse(next)?,
            claimed.list()?.into_iter().map(EntryId::parse).collect::<Result<_>>()?,
        ))
    }
}
