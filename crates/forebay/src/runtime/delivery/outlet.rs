//! The leader's side of a delivery, as `Source` is the workers'.
//!
//! An outlet takes a queue's jobs in the order of their seqs, which are the numbers that they get
//! as they move into flight. It can say which of them workers have read, and which acknowledged.

use std::time::Duration;

use futures_util::future::BoxFuture;

use super::batch::Batch;
use super::entry::{EntryId, Fields};
use crate::error::{Error, Result};
use crate::runtime::postgres::identity::Identity;
use crate::runtime::postgres::session::Session;

/// Where one queue's jobs go once they are in flight.
pub(crate) trait Outlet: Send + Sync {
    fn capabilities(&self) -> Capabilities;

    /// Adds a job to a batch, in the form in which [`exchange`](Self::exchange) sends it.
    fn pack(&self, _batch: &mut Batch, _entry: EntryId, _job: &Fields<'_>) {}

    /// Does all that the leader has asked for since the last exchange.
    fn exchange(&self, exchange: Exchange) -> Call<Checked<Report>>;

    /// Fails the attempts whose lease has expired. The call returns how many of them the leader's
    /// own session has failed, since the leader is not notified of those.
    fn reclaim(&self, _expired: Expired) -> Option<Call<usize>> {
        None
    }

    /// Forgets these withdrawn entries, now that their rows have left flight.
    fn forget(&self, _seqs: &[i64]) -> Option<SessionCall<()>> {
        None
    }
}

/// Work that an outlet has for the leader.
pub(crate) enum Call<T> {
    /// It runs beside the leader's turns, so that a slow server holds up no other queue.
    Background(BoxFuture<'static, Result<T>>),
    /// It runs on the session that holds the leader's lock, so that a deposed leader changes nothing.
    OnSession(SessionCall<T>),
}

pub(crate) type SessionCall<T> =
    Box<dyn for<'a> FnOnce(&'a mut Session) -> BoxFuture<'a, Result<T>> + Send>;

/// What the leader must do differently for an outlet.
#[derive(Clone, Copy, Default)]
pub(crate) struct Capabilities {
    /// The statement that moves a job into flight also offers it to workers, so nothing is packed.
    pub(crate) is_offered_by_move: bool,
    /// Jobs can be sent again where they are, under new entry ids, without being staged anew.
    pub(crate) can_renumber: bool,
    /// A job counts as completed once it is sent, and cannot be taken back.
    pub(crate) is_hand_off: bool,
    /// A job is sent with Sidekiq's keys in place of its headers.
    pub(crate) wants_sidekiq_keys: bool,
}

/// What the leader asks of an outlet, in this order.
pub(crate) struct Exchange {
    pub(crate) epoch: i64,
    /// The epoch must end, whatever the outlet holds. The answer must be [`Broken`].
    pub(crate) is_distrusted: bool,
    /// Nothing is known of the outlet yet, or the last exchange failed.
    pub(crate) is_first: bool,
    pub(crate) feeder: Identity,
    pub(crate) lease: Duration,
    pub(crate) window: u64,
    /// Start it anew in this epoch, unless its watermark has left the epoch given here.
    pub(crate) replace: Option<String>,
    /// This comes before the append, which may be counting on the room.
    pub(crate) free: Option<Free>,
    pub(crate) append: Option<Batch>,
    pub(crate) wanted: Option<Vec<Wanted>>,
    /// Whether to report what workers have done.
    pub(crate) look: bool,
    /// How far workers had read at the last look.
    pub(crate) horizon: i64,
    /// The first and the last seq of each unbroken run of jobs in flight.
    pub(crate) in_flight: (Vec<i64>, Vec<i64>),
    /// The seq of the last job that the leader has sent.
    pub(crate) last: i64,
}

impl Exchange {
    /// The epoch that a watermark in Redis must have. None has -1, so its check then fails.
    pub(super) fn expected_epoch(&self) -> i64 {
        if self.is_distrusted { -1 } else { self.epoch }
    }
}

/// Entries whose rows are gone: all before `keep_from`, and those listed after it.
pub(crate) struct Free {
    pub(crate) keep_from: i64,
    pub(crate) above: Vec<i64>,
}

/// Where to look for expired leases.
pub(crate) struct Expired {
    pub(crate) epoch: i64,
    pub(crate) lease: Duration,
    /// The first seq in flight, and the last that a worker has read.
    pub(crate) seqs: (i64, i64),
}

/// What came of an exchange.
#[derive(Default)]
pub(crate) struct Report {
    /// The seq of the last job that the outlet has.
    pub(crate) last: i64,
    pub(crate) look: Option<Look>,
    pub(crate) recalled: Option<Recalled>,
    /// Redis is out of memory, and refused the append.
    pub(crate) full: Option<Error>,
}

/// A call's result, unless the outlet failed its check and nothing was done.
pub(crate) type Checked<T> = Result<T, Broken>;

/// The outlet is not as the leader left it, so its jobs must be sent again in a new epoch.
#[derive(Default)]
pub(crate) struct Broken {
    /// One of the few causes that the runbook lists.
    pub(crate) cause: String,
    /// The epoch in its watermark. Empty if there was none.
    pub(crate) seen: String,
    /// What workers had done, from an outlet that a restore of Postgres cannot have misled.
    pub(crate) last_look: Option<Box<Look>>,
}

/// Unwraps a checked call, or ends the exchange because the outlet is broken.
macro_rules! intact {
    ($checked:expr) => {
        match $checked {
            Ok(value) => value,
            Err(broken) => return Ok(Err(broken)),
        }
    };
}
pub(super) use intact;

/// What workers have done with a queue's entries, which are named by their seq.
#[derive(Default)]
pub(crate) struct Look {
    /// The last entry appended.
    pub(crate) last: i64,
    /// The first entry still there.
    pub(crate) first: Option<i64>,
    /// The last entry delivered.
    pub(crate) delivered: i64,
    /// Every entry up to this one is acknowledged, except those in `pending`.
    pub(crate) through: i64,
    /// The entries that workers still hold, ascending.
    pub(crate) pending: Vec<i64>,
    /// Whether any entry is for the leader to reclaim.
    pub(crate) stale: bool,
    pub(crate) workers: usize,
    /// The length of the list, for a queue that is handed off.
    pub(crate) listed: usize,
}

impl Look {
    pub(crate) fn is_acknowledged(&self, seq: i64) -> bool {
        seq <= self.through && self.pending.binary_search(&seq).is_err()
    }

    /// Whether no entry is waiting for a worker or held by one.
    pub(crate) fn is_drained(&self) -> bool {
        self.first.is_none() || (self.through >= self.last && self.pending.is_empty())
    }
}

/// An entry that the leader wants back before a worker reads it.
#[derive(Clone, Copy)]
pub(crate) struct Wanted {
    pub(crate) seq: i64,
    pub(crate) cancelled: bool,
}

/// What became of such entries, by seq.
#[derive(Default)]
pub(crate) struct Recalled {
    /// Deleted unread. Ascending.
    pub(crate) withdrawn: Vec<i64>,
    /// Held by a worker.
    pub(crate) running: Vec<i64>,
    /// Read and acknowledged.
    pub(crate) finished: Vec<i64>,
}

impl Recalled {
    pub(crate) fn is_empty(&self) -> bool {
        self.withdrawn.is_empty() && self.running.is_empty() && self.finished.is_empty()
    }
}
