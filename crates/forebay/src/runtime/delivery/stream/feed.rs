//! The enqueuer's operations on a stream. Each first checks that the stream is as it was left.

use std::time::Duration;

use bytes::Bytes;

use super::keys::{Stream, script};
use crate::error::Result;
use crate::runtime::delivery::batch::Batch;
use crate::runtime::delivery::entry::EntryId;
use crate::runtime::delivery::outlet::{Broken, Checked, Look, Recalled, Wanted};
use crate::runtime::delivery::reclaim::SILENCE;
use crate::runtime::postgres::identity::Identity;
use crate::runtime::redis::{Redis, Reply, Script, number};

// Only Append is refused by a full server. The rest must run, since they are how it empties.
static APPEND: Script = script!("", "check.lua", "append.lua");
static LOOK: Script = script!(" flags=allow-oom", "check.lua", "progress.lua", "look.lua");
static FREE: Script = script!(" flags=allow-oom", "check.lua", "progress.lua", "free.lua");
static WITHDRAW: Script = script!(" flags=allow-oom", "check.lua", "progress.lua", "withdraw.lua");
static REPLACE: Script = script!(" flags=allow-oom", "replace.lua");
static RETIRE: Script = script!(" flags=allow-oom", "retire.lua");

/// A stream in the epoch that the leader expects it to have.
pub(super) struct Feed {
    pub(super) redis: Redis,
    pub(super) stream: Stream,
    pub(super) epoch: i64,
}

impl Feed {
    /// Appends the batch if the stream ends where it starts. Returns where the stream ends now.
    pub(super) async fn append(&self, batch: Batch) -> Result<Checked<i64>> {
        let mut end = batch.after;
        for (after, last, entries) in batch.into_pieces() {
            let args = vec![number(self.epoch), number(after), number(last), entries];
            match self.checked(&APPEND, args, Reply::integer).await? {
                Ok(found) if found == last => end = found,
                other => return Ok(other),
            }
        }
        Ok(Ok(end))
    }

    /// Finds acknowledged entries: all before the first pending one, and all up to `horizon`.
    pub(super) async fn look(
        &self,
        lease: Duration,
        horizon: i64,
        feeder: &Identity,
    ) -> Result<Checked<Look>> {
        let args = vec![
            number(self.epoch),
            number(lease.as_millis()),
            number(horizon),
            number(SILENCE.as_millis()),
            feeder.boot.clone().into(),
        ];
        self.checked(&LOOK, args, |reply| {
            let [last, first, delivered, through, pending, stale, workers] = reply.first()?;
            Ok(Look {
                last: last.integer()?,
                first: first.integer().ok(),
                delivered: delivered.integer()?,
                through: through.integer()?,
                pending: pending.integers()?,
                stale: stale.integer().is_ok(),
                workers: workers.integer()? as usize,
                listed: 0,
            })
        })
        .await
    }

    /// Deletes the acknowledged entries below `keep_from`, and these ones above it. Returns where
    /// the stream ends.
    pub(super) async fn free(&self, keep_from: i64, above: &[i64]) -> Result<Checked<i64>> {
        let mut args = vec![number(self.epoch), number(keep_from)];
        args.extend(EntryId::arguments(
            above.iter().map(|&seq| EntryId { epoch: self.epoch, seq }),
        ));
        self.checked(&FREE, args, Reply::integer).await
    }

    /// Deletes those of these ascending entries that are unread, and tells the workers that hold
    /// cancelled ones. Their rows must be marked first: a deleted entry looks acknowledged.
    pub(super) async fn withdraw(&self, wanted: &[Wanted]) -> Result<Checked<Recalled>> {
        let seqs = wanted.iter().map(|entry| if entry.cancelled { -entry.seq } else { entry.seq });
        let args = [self.epoch].into_iter().chain(seqs).map(number).collect();
        self.checked(&WITHDRAW, args, |reply| {
            let [withdrawn, running, finished] = reply.first()?.map(Reply::integers);
            Ok(Recalled { withdrawn: withdrawn?, running: running?, finished: finished? })
        })
        .await
    }

    /// Starts the stream anew in this epoch, unless its watermark has changed from the one `seen`.
    pub(super) async fn replace(
        &self,
        lease: Duration,
        seen: String,
        feeder: &Identity,
    ) -> Result<()> {
        let mut args = vec![number(self.epoch), number(lease.as_millis()), seen.into()];
        args.extend(arguments(feeder));
        self.redis.run(&REPLACE, &self.stream.keys, args).await.map(drop)
    }

    async fn checked<T>(
        &self,
        script: &Script,
        args: Vec<Bytes>,
        parse: impl FnOnce(Reply) -> Result<T>,
    ) -> Result<Checked<T>> {
        checked(self.redis.run(script, &self.stream.keys, args).await?, parse)
    }
}

/// Removes a stream, unless it is of this epoch or a later one, or is not that of the `feeder` given.
/// Returns how many keys went.
pub(crate) async fn retire(
    redis: &Redis,
    stream: &Stream,
    epoch: i64,
    feeder: Option<&Identity>,
) -> Result<i64> {
    let args = [number(epoch)].into_iter().chain(feeder.into_iter().flat_map(arguments));
    redis.run(&RETIRE, &stream.keys, args.collect()).await?.integer()
}

fn arguments(feeder: &Identity) -> [Bytes; 2] {
    [feeder.origin.clone().into(), feeder.boot.clone().into()]
}

/// Reads the answer of a script that starts with a check.
pub(crate) fn checked<T>(
    reply: Reply,
    parse: impl FnOnce(Reply) -> Result<T>,
) -> Result<Checked<T>> {
    let [verdict, result] = reply.first()?;
    Ok(match verdict.text()? {
        verdict if verdict == "ok" => Ok(parse(result)?),
        cause => Err(Broken { cause, seen: result.text()?, last_look: None }),
    })
}
