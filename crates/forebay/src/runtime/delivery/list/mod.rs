//! A Redis list that a queue's jobs are handed off to.

mod envelope;
pub(super) mod outlet;

use std::sync::Arc;

use bytes::Bytes;

use crate::client::admin::Delivery;
use crate::error::Result;
use crate::runtime::delivery::batch::Batch;
use crate::runtime::delivery::outlet::Checked;
use crate::runtime::delivery::stream::checked;
use crate::runtime::redis::{Redis, Script, number};

macro_rules! script {
    ($flags:literal, $file:literal) => {
        Script::new(concat!(
            "#!lua",
            $flags,
            "\n",
            include_str!("../stream/lua/group.lua"),
            include_str!($file)
        ))
    };
}
static PUSH: Script = script!("", "push.lua");
/// With no batch it must run on a full server too.
static LOOK: Script = script!(" flags=allow-oom", "push.lua");
static FORGET: Script = script!(" flags=allow-oom", "forget.lua");

/// Where a list stands.
pub(crate) struct Pushed {
    /// The seq of the last job that it was given.
    pub(crate) last: i64,
    pub(crate) length: usize,
}

#[derive(Clone)]
pub(crate) struct List {
    /// The list and its watermark.
    keys: [Bytes; 2],
    /// The queue's name, as the list's consumers know it.
    queue: Arc<str>,
    /// For Sidekiq: the set in which it lists its queues.
    directory: Option<Bytes>,
}

impl List {
    pub(crate) fn new(prefix: &str, queue: &str, delivery: Delivery, key: Option<&str>) -> Self {
        let key = match (key, delivery) {
            (Some(key), _) => key.to_owned(),
            (None, Delivery::Sidekiq) => format!("queue:{queue}"),
            (None, _) => format!("{prefix}:{{{queue}}}:list"),
        };
        // The watermark must be in the list's cluster slot, which the first braces in a key choose.
        let tag = key.split(['{', '}']).nth(1).unwrap_or(&key);
        let prefix = match key.starts_with(prefix) {
            true => prefix.to_owned(),
            false => prefix.replace('{', "(").replace('}', ")"),
        };
        let mark = format!("{prefix}:{{{tag}}}:pushed:{queue}");
        let (queue, directory) = if delivery == Delivery::Sidekiq {
            // Sidekiq retries a job on the queue that the job names, so that must be the key's.
            let (namespace, queue) = split_sidekiq_key(&key).unwrap_or(("", queue));
            (queue.into(), Some(format!("{namespace}queues").into()))
        } else {
            (queue.into(), None)
        };
        Self { keys: [key.into(), mark.into()], queue, directory }
    }

    /// Pushes what fits in the window, if the last job pushed is the one before the batch.
    pub(crate) async fn push(
        &self,
        redis: &Redis,
        epoch: i64,
        window: u64,
        batch: Batch,
    ) -> Result<Checked<Pushed>> {
        if let Some(directory) = &self.directory {
            // Sidekiq's own client does so at every push. Its pages list these queues.
            redis
                .call(directory, "SADD", vec![directory.clone(), self.queue.to_string().into()])
                .await?;
        }
        let (after, times) = (number(batch.after), number(u8::from(self.directory.is_some())));
        let args =
            vec![number(epoch), "-".into(), number(window), after, times, batch.into_argument()];
        self.run(redis, &PUSH, args).await
    }

    /// With `seen`, it first starts the watermark anew, unless that has changed since.
    pub(crate) async fn look(
        &self,
        redis: &Redis,
        epoch: i64,
        seen: Option<String>,
    ) -> Result<Checked<Pushed>> {
        let seen = seen.map_or("-".into(), Bytes::from);
        let args = vec![number(epoch), seen, number(0), number(0), number(0), Bytes::new()];
        self.run(redis, &LOOK, args).await
    }

    async fn run(
        &self,
        redis: &Redis,
        script: &Script,
        args: Vec<Bytes>,
    ) -> Result<Checked<Pushed>> {
        checked(redis.run(script, &self.keys, args).await?, |reply| {
            let [last, length] = reply.first()?;
            Ok(Pushed { last: last.integer()?, length: length.integer()? as usize })
        })
    }

    /// Deletes its watermark, unless that is of this epoch or a later one. The list stays.
    /// Returns how many keys went.
    pub(crate) async fn delete_watermark(&self, redis: &Redis, epoch: i64) -> Result<i64> {
        redis.run(&FORGET, &self.keys[1..], vec![number(epoch)]).await?.integer()
    }

    pub(crate) async fn len(&self, redis: &Redis) -> Result<u64> {
        let reply = redis.call(&self.keys[0], "LLEN", vec![self.keys[0].clone()]).await?;
        Ok(reply.integer()?.unsigned_abs())
    }
}

/// The namespace, with its colon, and the name in a key of the form `[NAMESPACE:]queue:NAME`.
fn split_sidekiq_key(key: &str) -> Option<(&str, &str)> {
    let at = if key.starts_with("queue:") { 0 } else { key.find(":queue:")? + 1 };
    Some((&key[..at], &key[at + "queue:".len()..]))
}
