//! Delivery through a Redis Stream. `outlet` is the leader's side, and `source` the workers'.

mod claim;
mod consume;
mod entry;
mod feed;
mod keys;
mod last_read;
pub(crate) mod observe;
pub(super) mod outlet;
mod ownership;
mod reclaim;
pub(crate) mod requirements;
mod source;
mod waits;

pub(crate) use claim::ClaimKey;
pub(crate) use feed::{checked, retire};
pub(crate) use keys::Stream;
pub(super) use last_read::last_read;
pub(crate) use source::StreamSource;
