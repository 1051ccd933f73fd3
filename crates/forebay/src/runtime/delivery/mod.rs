//! The ways in which jobs get from Postgres to workers.

mod attempt_calls;
pub(crate) mod attempts;
pub(crate) mod batch;
mod batcher;
pub(crate) mod entry;
pub(crate) mod list;
pub(crate) mod memory;
pub(crate) mod outlet;
pub(crate) mod outlets;
pub(crate) mod postgres;
mod postgres_pool;
mod postgres_store;
mod probe;
pub(crate) mod reclaim;
pub(crate) mod removal;
pub(crate) mod source;
pub(crate) mod source_set;
pub(crate) mod store;
pub(crate) mod stream;
pub(crate) mod test_store;
pub(crate) mod transit;
pub(crate) mod transit_probe;
pub(crate) mod unread;
