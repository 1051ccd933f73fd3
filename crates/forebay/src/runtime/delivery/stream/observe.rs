//! Looks at a stream for an operator, and changes nothing.

use super::keys::{GROUP, Stream, script};
use crate::error::{RedisCode, Result};
use crate::runtime::delivery::entry::EntryId;
use crate::runtime::delivery::transit::{Transit, WorkerStatus};
use crate::runtime::redis::{Redis, Reply, Script, number, refused_with};

static TRANSIT: Script = script!(" flags=allow-oom", "transit.lua");

pub(crate) async fn transit(stream: &Stream, redis: &Redis) -> Result<Transit> {
    let [undelivered, pending, workers, read_to] =
        redis.run(&TRANSIT, &stream.keys, Vec::new()).await?.first()?;
    let worker = |reply: Reply| {
        let [name, jobs, idle] = reply.first()?;
        Ok(WorkerStatus::in_redis(name.bytes()?, jobs.integer()?, idle.integer()?))
    };
    Ok(Transit {
        undelivered: undelivered.integer()?.unsigned_abs(),
        pending: pending.integer()?.unsigned_abs(),
        workers: workers.list()?.into_iter().map(worker).collect::<Result<_>>()?,
        read_to: Some(EntryId::parse(read_to)?),
    })
}

pub(crate) async fn holder(
    stream: &Stream,
    redis: &Redis,
    entry: EntryId,
) -> Result<Option<WorkerStatus>> {
    let mut args = vec![stream.key().clone(), GROUP.into()];
    args.extend([entry.text().into(), entry.text().into(), number(1)]);
    let rows = match redis.call(stream.key(), "XPENDING", args).await {
        Err(error) if refused_with(&error, RedisCode::NoGroup) => return Ok(None),
        reply => reply?.list()?,
    };
    let holder = |row: Reply| {
        let [_, name, idle] = row.first()?;
        Ok(WorkerStatus::in_redis(name.bytes()?, 1, idle.integer()?))
    };
    rows.into_iter().next().map(holder).transpose()
}
