//! The worker's side of a delivery.
//!
//! A [`Source`] leases entries to a consumer, which is a `Worker` or a `Consumer`. An entry is one
//! attempt at a job. Retries, timeouts, heartbeats and metrics are built on this trait, so they are
//! written once for all deliveries.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use crate::error::Result;
use crate::runtime::delivery::entry::{EntryId, Received};
use crate::runtime::outage::Outage;

/// How much longer than usual [`Source::take`] waits for its reply. A job in an abandoned reply
/// would use up an attempt, so this is long enough for the largest job at 50 KB/s.
pub(crate) const TAKE_ALLOWANCE: Duration = Duration::from_secs(20);

/// Whether a queue has entries to read, as far as its source knows.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Readiness {
    /// The source does not have this queue at present, so it must not be read.
    Missing,
    Empty,
    Ready,
}

/// The entries that a read took from one queue. An entry that is malformed, or whose job is gone,
/// has `None` for its job.
pub(crate) struct Read {
    /// The queue's index in the list that was passed to [`Source::read`].
    pub(crate) index: usize,
    pub(crate) entries: Vec<(EntryId, Option<Received>)>,
}

pub(crate) struct Renewal {
    pub(crate) lease: Duration,
    /// The queue's current epoch. The consumer has lost every entry of an earlier epoch, including
    /// those that it did not ask to renew.
    pub(crate) epoch: i64,
    /// The indexes, in the list passed to [`Source::renew`], of the entries that the consumer no
    /// longer holds.
    pub(crate) lost: Vec<usize>,
    /// The sequence numbers of the queue's running jobs that are cancelled. Some may belong to
    /// other consumers.
    pub(crate) cancelled: HashSet<i64>,
}

/// Delivers the jobs of some queues to one consumer. Methods identify a queue by its index in
/// [`queues`](Self::queues).
#[async_trait]
pub(crate) trait Source: Send + Sync {
    fn queues(&self) -> &[Arc<str>];

    /// Returns the log for failed calls to this source.
    fn outage(&self) -> &Outage;

    /// Returns whether [`read`](Self::read) may block while it holds the worker's slots. That
    /// requires that no other source needs them.
    fn can_block(&self) -> bool {
        false
    }

    /// Returns whether a second [`read`](Self::read) may start while one is under way.
    fn can_read_ahead(&self) -> bool {
        false
    }

    /// Returns whether this source is known to deliver one of the queues, in which case an error
    /// from another source does not matter.
    fn is_in_use(&self) -> bool {
        false
    }

    /// Returns each queue's readiness, without taking entries. The answer may be slightly out of
    /// date unless `fresh` is set.
    async fn peek(&self, fresh: bool) -> Result<Vec<Readiness>>;

    /// Waits for entries without taking any, and returns the queues that have some. The list may be
    /// empty once `block` has passed. `None` means that the caller must peek again. This is cancel
    /// safe.
    async fn wait(&self, block: Duration) -> Result<Option<Vec<usize>>>;

    /// Leases up to `count` entries from each queue in `from`, and allows the reply `extra` more
    /// time than usual. `None` means that the caller must peek again. A read that fails may still
    /// have leased entries, which [`held`](Self::held) lists.
    async fn read(
        &self,
        from: &[usize],
        count: usize,
        block: Duration,
        extra: Duration,
    ) -> Result<Option<Vec<Read>>>;

    /// Leases one entry, if there is one. This works without [`maintain`](Self::maintain) running.
    async fn take(&self, queue: usize) -> Result<Option<(EntryId, Option<Received>)>> {
        let reads = self.read(&[queue], 1, Duration::ZERO, TAKE_ALLOWANCE).await?;
        Ok(reads.into_iter().flatten().flat_map(|read| read.entries).next())
    }

    /// Lists the entries that are leased to this consumer and not yet acknowledged. A source whose
    /// reads cannot fail need not implement this.
    async fn held(&self, _queue: usize) -> Result<Vec<EntryId>> {
        Ok(Vec::new())
    }

    /// Renews the leases of those `entries` that the consumer still holds. The heartbeat calls this
    /// from another runtime, so it must use its own connections.
    async fn renew(&self, queue: usize, entries: &[EntryId]) -> Result<Renewal>;

    /// Acknowledges entries, and returns how many the consumer still held. A job whose failure was
    /// not recorded first then counts as completed.
    async fn acknowledge(&self, queue: usize, entries: &[EntryId]) -> Result<usize>;

    /// Fails unless the consumer's store is the database that this queue's jobs came from.
    async fn confirm_store(&self, _queue: usize) -> Result<()> {
        Ok(())
    }

    /// Does the source's background work, such as reclaiming, for as long as a worker runs.
    async fn maintain(&self) {}
}
