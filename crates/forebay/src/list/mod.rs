//! A Redis list that a queue's jobs are handed off to.

use bytes::Bytes;

use crate::admin::Delivery;
use crate::error::Result;
use crate::redis::Redis;

#[derive(Clone)]
pub(crate) struct List {
    /// The list and its watermark.
    keys: [Bytes; 2],
}

impl List {
    pub(crate) fn new(prefix: &str, queue: &str, delivery: Delivery, key: Option<&str>) -> Self {
        let key = match (key, delivery) {
            (Some(key), _) => key.to_owned(),
            (None, Delivery::Sidekiq) => format!("queue:{queue}"),
            (None, _) => format!("{prefix}:{{{queue}}}:list"),
        };
        // The watermark must be in the list's cluster slot.
        let tag = key.split(['{', '}']).nth(1).unwrap_or(&key);
        let mark = format!("{prefix}:{{{tag}}}:pushed:{queue}");
        Self { keys: [key.into(), mark.into()] }
    }

    pub(crate) async fn len(&self, redis: &Redis) -> Result<u64> {
        let reply = redis.call(&self.keys[0], "LLEN", vec![self.keys[0].clone()]).await?;
        Ok(reply.integer()?.unsigned_abs())
    }
}
