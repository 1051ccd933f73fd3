//! How far workers have read streams, for an operator.

use super::consume::peek;
use super::keys::Stream;
use crate::error::Result;
use crate::runtime::delivery::entry::EntryId;
use crate::runtime::redis::Redis;

/// The last entry that a worker has read of each stream, which is zero for a missing stream.
pub(crate) async fn last_read(redis: &Redis, streams: &[Stream]) -> Result<Vec<EntryId>> {
    let peeks = peek(redis, streams).await?.into_iter();
    Ok(peeks.map(|peek| peek.map_or(EntryId::ZERO, |peek| peek.delivered)).collect())
}
