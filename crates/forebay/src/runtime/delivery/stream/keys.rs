//! The names that a queue has in Redis, and how the scripts that use them are put together.

use std::sync::Arc;

use bytes::Bytes;

use crate::runtime::servers::Servers;

pub(super) const GROUP: &str = "workers";

#[derive(Clone)]
pub(crate) struct Stream {
    pub(crate) queue: Arc<str>,
    /// The stream and its watermark. The braces keep them in one cluster slot.
    pub(super) keys: [Bytes; 2],
}

impl Stream {
    pub(crate) fn new(servers: &Servers, queue: &str) -> Self {
        let prefix = &servers.prefix;
        Self {
            queue: queue.into(),
            keys: ["jobs", "mark"].map(|name| format!("{prefix}:{{{queue}}}:{name}").into()),
        }
    }

    pub(super) fn key(&self) -> &Bytes {
        &self.keys[0]
    }
}

/// A script of these files, after a first line of flags and the helpers that all scripts share.
macro_rules! script {
    ($flags:literal, $($file:literal),+) => {
        crate::runtime::redis::Script::new(concat!(
            "#!lua", $flags, "\n", include_str!("lua/group.lua"), $(include_str!(concat!("lua/", $file))),+
        ))
    };
}
pub(super) use script;
