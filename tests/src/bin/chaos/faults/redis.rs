//! Faults of Redis: it dies, forgets, goes back in time, fills up, or is tampered with.

use std::fmt;
use std::fs;
use std::time::Duration;

use anyhow::{Result, ensure};
use forebay_local::Redis;
use forebay_tests::proxy::Proxy;
use forebay_tests::rig;
use forebay_tests::servers::Private;
use tokio::time::{Instant, sleep};

use super::Aim;
use super::link::{Break, Server};
use crate::poll;
use crate::queues::{CHORES, PLAIN_QUEUES, QUEUES, stream_key};
use crate::stage::{Stage, start_redis};

/// How long to wait for a moment at which a fault would bite.
const CHANCE_LIMIT: Duration = Duration::from_secs(8);

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub(crate) enum RedisFault {
    Kill,
    KillEmpty,
    Flush,
    Rewind,
    Fill,
    Failover,
    Trim,
    Evict,
    Unreachable(Break),
}

pub(super) async fn strike(stage: &Stage, fault: RedisFault, aim: Aim) -> Result<bool> {
    let mut redis = stage.redis.lock().await;
    // Only a plain queue has enough unread entries to trim, and the chores may have no stream.
    let choice = if fault == RedisFault::Trim { PLAIN_QUEUES } else { CHORES };
    let stream = stream_key(QUEUES[aim.pick % choice]);
    match fault {
        RedisFault::Kill | RedisFault::KillEmpty => {
            redis.kill()?;
            if fault == RedisFault::KillEmpty {
                fs::remove_dir_all(redis.data_dir())?;
            }
            sleep(aim.hold).await;
            redis.restart()?;
        }
        RedisFault::Flush => flush(&redis).await?,
        RedisFault::Rewind => rewind(stage, &mut redis, aim.hold).await?,
        RedisFault::Fill => return fill(&redis, aim.hold).await,
        RedisFault::Failover => return fail_over(stage, &mut redis, aim.hold).await,
        RedisFault::Trim => return trim(&redis, &stream).await,
        RedisFault::Evict => return until_it_bites(&redis, &["DEL", &stream]).await,
        RedisFault::Unreachable(how) => how.lasting(aim.hold, Server::Redis, &stage.links).await,
    }
    Ok(true)
}

pub(super) async fn flush(redis: &Redis) -> Result<()> {
    call(redis, &["FLUSHALL"]).await.map(drop)
}

async fn rewind(stage: &Stage, redis: &mut Redis, age: Duration) -> Result<()> {
    call(redis, &["SET", "age", "old"]).await?;
    call(redis, &["SAVE"]).await?;
    call(redis, &["SET", "age", "new"]).await?;
    sleep(age).await;
    stage.until_flowing().await?;
    redis.kill()?;
    // Redis takes a snapshot under this name for an append-only file of the old layout.
    let data = redis.data_dir();
    fs::remove_dir_all(data.join("appendonlydir"))?;
    fs::rename(data.join("dump.rdb"), data.join("appendonly.aof"))?;
    redis.restart()?;
    ensure!(call(redis, &["GET", "age"]).await? == "old", "the snapshot was not loaded");
    Ok(())
}

/// It has fired once Redis has refused a write of the enqueuer's.
async fn fill(redis: &Redis, hold: Duration) -> Result<bool> {
    const LIMIT: &str = "16000000";
    let before = info(redis, "errorstat_OOM").await?;
    call(redis, &["SETRANGE", "ballast", LIMIT, "x"]).await?;
    call(redis, &["CONFIG", "SET", "maxmemory", LIMIT]).await?;
    let (deadline, mut refused) = (Instant::now() + CHANCE_LIMIT, false);
    while !refused && poll::again(deadline).await {
        refused = info(redis, "errorstat_OOM").await? != before;
    }
    sleep(hold).await;
    call(redis, &["CONFIG", "SET", "maxmemory", "0"]).await?;
    call(redis, &["DEL", "ballast"]).await?;
    Ok(refused)
}

/// It has fired if the replica lacked writes when it was promoted.
async fn fail_over(stage: &Stage, primary: &mut Private<Redis>, lag: Duration) -> Result<bool> {
    let (replica, feed) = (start_redis(), Proxy::start(primary.port()).await);
    call(&replica, &["REPLICAOF", "127.0.0.1", &feed.port().to_string()]).await?;
    let deadline = poll::deadline();
    // A replica that is still writing its first append-only file refuses to shut down.
    while info(&replica, "master_link_status").await? != "up"
        || info(&replica, "aof_rewrite_in_progress").await? != "0"
    {
        ensure!(poll::again(deadline).await, "the replica did not catch up");
    }
    feed.stall();
    sleep(lag).await;
    stage.until_flowing().await?;
    let written: u64 = info(primary, "master_repl_offset").await?.parse()?;
    primary.kill()?;
    let copied: u64 = info(&replica, "master_repl_offset").await?.parse()?;
    // Clients arrive a little early, and are told that it is read-only.
    stage.links.iter().for_each(|links| links.redis.retarget(replica.port()));
    sleep(lag / 4).await;
    call(&replica, &["REPLICAOF", "NO", "ONE"]).await?;
    *primary = replica;
    Ok(copied < written)
}

/// Deletes entries that no worker has read yet. To the group, they then look acknowledged.
async fn trim(redis: &Redis, stream: &str) -> Result<bool> {
    const TRIM_UNREAD: &str = "
        local group = redis.pcall('XINFO', 'GROUPS', KEYS[1])[1] or {}
        for i = 1, #group, 2 do
          if group[i] == 'last-delivered-id'
            and redis.call('XRANGE', KEYS[1], '(' .. group[i + 1], '+', 'COUNT', 5)[5] then
            return redis.call('XTRIM', KEYS[1], 'MAXLEN', 1)
          end
        end
        return 0";
    until_it_bites(redis, &["EVAL", TRIM_UNREAD, "1", stream]).await
}

/// Repeats a command until it deletes something. An earlier fault may have left nothing for now.
async fn until_it_bites(redis: &Redis, words: &[&str]) -> Result<bool> {
    let deadline = Instant::now() + CHANCE_LIMIT;
    while call(redis, words).await? == "0" {
        if !poll::again(deadline).await {
            return Ok(false);
        }
    }
    Ok(true)
}

async fn call(redis: &Redis, words: &[&str]) -> Result<String> {
    Ok(rig::redis(&redis.url(), words).await?.convert()?)
}

/// One field of INFO; empty if there is none.
async fn info(redis: &Redis, field: &str) -> Result<String> {
    let all = call(redis, &["INFO"]).await?;
    let value = all.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
    Ok(value.unwrap_or_default().into())
}

impl fmt::Display for RedisFault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Kill => "killed, and back with its data",
            Self::KillEmpty => "killed, and back empty",
            Self::Flush => "flushed",
            Self::Rewind => "rewound to an older snapshot",
            Self::Fill => "filled to maxmemory",
            Self::Failover => "failed over to a lagging replica",
            Self::Trim => "trimmed of unread entries",
            Self::Evict => "robbed of one stream",
            Self::Unreachable(how) => return write!(f, "links all {how}"),
        })
    }
}
