//! Checks that a Redis would let jobs flow, before any job depends on it.

use bytes::Bytes;

use super::claim::ClaimKey;
use super::keys::{Stream, script};
use crate::error::{Error, ErrorKind, RedisCode, Result};
use crate::runtime::redis::{Redis, Script, refused_with};

static COMMANDS: Script = script!(" flags=allow-oom", "commands.lua");

/// The commands that each side sends, by itself or in a script, in the form that the script takes.
const BOTH: &[&str] = &[
    "TYPE: KEY",
    "HGET: KEY f",
    "XINFO GROUPS: KEY",
    "XRANGE: KEY - +",
    "XACK: KEY g 0",
    "XPENDING: KEY g",
    "XAUTOCLAIM: KEY g c 0 0",
];
const WORKER: &[&str] =
    &["XREADGROUP: GROUP g c STREAMS KEY >", "XREAD: STREAMS KEY 0", "XCLAIM: KEY g c 0 0"];
const ENQUEUER: &[&str] = &[
    "HMGET: KEY f",
    "HSET: KEY f v",
    "UNLINK: KEY",
    "XINFO STREAM: KEY",
    "XINFO CONSUMERS: KEY g",
    "XLEN: KEY",
    "XADD: KEY * f v",
    "XTRIM: KEY MINID 0",
    "XDEL: KEY 0",
    "XGROUP CREATE: KEY g 0",
    "XGROUP SETID: KEY g 0",
    "XGROUP CREATECONSUMER: KEY g c",
    "XGROUP DELCONSUMER: KEY g c",
];

/// Fails if the server is a replica, or cannot run Forebay's scripts. Any user may ask.
pub(crate) async fn check_server(redis: &Redis, prefix: &str) -> Result<()> {
    match check(redis, ClaimKey::new(prefix).key(), &[]).await {
        // A worker's user may be held to the keys of its own queues.
        Err(error) if refused_with(&error, RedisCode::NoPermission) => Ok(()),
        result => result,
    }
}

/// Also fails if the user cannot run one of an enqueuer's commands.
pub(crate) async fn check_enqueuer(redis: &Redis, prefix: &str) -> Result<()> {
    check(redis, ClaimKey::new(prefix).key(), &[BOTH, ENQUEUER].concat()).await
}

/// Also fails if the user cannot run one of a worker's commands on this stream.
pub(crate) async fn check_worker(redis: &Redis, stream: &Stream) -> Result<()> {
    check(redis, stream.key(), &[BOTH, WORKER].concat()).await
}

async fn check(redis: &Redis, key: &Bytes, commands: &[&'static str]) -> Result<()> {
    let args = commands.iter().copied().map(Bytes::from).collect();
    let [command, is_missing] = match redis.run(&COMMANDS, std::slice::from_ref(key), args).await {
        Ok(found) if found.is_nil() => return Ok(()),
        Ok(found) => found.first()?,
        // One node of a cluster may be down while the other queues work.
        Err(error) if redis.deployment().is_cluster() && error.kind() != ErrorKind::Setup => {
            return Ok(());
        }
        Err(error) => return Err(error),
    };
    let command = command.text()?;
    let (cause, remedy, code) = match is_missing.is_nil() {
        true => (
            format!("this Redis user may not run {command}"),
            "give it the ACL in the manual",
            RedisCode::NoPermission,
        ),
        false => (
            format!("this Redis does not have the command {command}"),
            "use one that has it, or the delivery postgres",
            RedisCode::UnknownCommand,
        ),
    };
    Err(Error::new(ErrorKind::Setup, cause).with_remedy(remedy).with_redis_code(code))
}
