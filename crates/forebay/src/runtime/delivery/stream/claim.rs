//! The key in which one installation claims a prefix, and so all the keys under it.

use bytes::Bytes;

use super::keys::script;
use crate::error::Result;
use crate::runtime::redis::{Redis, Script};

static CLAIM: Script = script!(" flags=allow-oom", "claim.lua");

#[derive(Clone)]
pub(crate) struct ClaimKey(Bytes);

impl ClaimKey {
    pub(crate) fn new(prefix: &str) -> Self {
        Self(format!("{prefix}:owner").into())
    }

    pub(super) fn key(&self) -> &Bytes {
        &self.0
    }

    /// Writes the first of these values, if the claim's owner is that of any of them. If not, it
    /// returns the value that stays.
    pub(crate) async fn write(&self, redis: &Redis, values: Vec<String>) -> Result<Option<String>> {
        let args = values.into_iter().map(Bytes::from).collect();
        match redis.run(&CLAIM, std::slice::from_ref(&self.0), args).await? {
            value if value.is_nil() => Ok(None),
            value => value.text().map(Some),
        }
    }

    /// It changes every second for as long as a leader holds it.
    pub(crate) async fn read(&self, redis: &Redis) -> Result<Option<String>> {
        Ok(redis.call(&self.0, "HGET", vec![self.0.clone(), "claim".into()]).await?.text().ok())
    }

    /// Returns how many keys went.
    pub(crate) async fn delete(&self, redis: &Redis) -> Result<i64> {
        redis.call(&self.0, "UNLINK", vec![self.0.clone()]).await?.integer()
    }
}
