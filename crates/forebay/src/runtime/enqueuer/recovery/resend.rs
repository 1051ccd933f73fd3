//! Starts a new epoch for a queue whose outlet is broken or is being switched, and sends its jobs
//! again. No attempt is charged.
//!
//! One statement commits the epoch, and then the rows in flight get new entry ids. A crash between
//! any two steps leaves an outlet that fails its check or rows of an old epoch, and the next leader
//! carries on from either.

use std::collections::HashMap;
use std::time::Duration;

use sqlx::Row;
use tokio::time::Instant;

use super::claim::Claim;
use crate::error::Result;
use crate::runtime::delivery::outlet::Broken;
use crate::runtime::enqueuer::completion::withdraw;
use crate::runtime::enqueuer::flow::{BATCH_JOBS, LOCKED_WAIT};
use crate::runtime::enqueuer::queue::{Queue, Queues, RESTARTED, TIMELINE_CHANGED};
use crate::runtime::enqueuer::session::LeaderSession;

/// The least time between a queue's resends, should something keep breaking its stream.
const RESEND_EVERY: Duration = Duration::from_secs(1);
/// How long a queue waits for the claim's first answer, and for a better one.
const CLAIM_WAIT: (Duration, Duration) = (Duration::from_millis(2), Duration::from_millis(100));
/// A stream that another server fed stays empty for this long. Its workers may go on reading for
/// most of that time, before they see that it has changed hands.
const HAND_OVER: Duration = Duration::from_secs(2);
const RENUMBER_JOBS: usize = 10_000;

pub(crate) struct Resender {
    claim: Claim,
    /// By queue: the earliest time for its next epoch, and for its stale rows to be tried again.
    epoch_after: HashMap<usize, Instant>,
    stale_after: HashMap<usize, Instant>,
    began: Instant,
}

impl Resender {
    pub(crate) fn new(claim: Claim) -> Self {
        Self {
            claim,
            epoch_after: HashMap::new(),
            stale_after: HashMap::new(),
            began: Instant::now(),
        }
    }

    pub(crate) fn due_at(&self, queues: &Queues) -> Option<Instant> {
        let times = |index| {
            let queue = &queues[index];
            [self.epoch_at(index, queue), self.stale_at(index, queue), switch_at(queue)]
        };
        queues.indexes().flat_map(times).flatten().min()
    }

    /// What the last look found is settled first, or it would run again.
    fn epoch_at(&self, index: usize, queue: &Queue) -> Option<Instant> {
        let is_due =
            queue.outlet_state.broken().is_some() && queue.in_flight.acknowledged.is_empty();
        is_due.then(|| self.epoch_after.get(&index).copied().unwrap_or(self.began))
    }

    fn stale_at(&self, index: usize, queue: &Queue) -> Option<Instant> {
        let is_due = queue.outlet_state.is_sound() && !queue.in_flight.stale.is_empty();
        is_due.then(|| self.stale_after.get(&index).copied().unwrap_or(self.began))
    }

    pub(crate) async fn run(&mut self, db: &mut LeaderSession, queues: &mut Queues) -> Result<()> {
        for index in queues.due(|_, queue| switch_at(queue)) {
            queues[index].found_broken(Broken { cause: "switch".into(), ..Broken::default() });
            self.epoch_after.remove(&index);
        }
        if queues.active().any(|queue| queue.next_route().needs_redis()) {
            self.claim.want();
        }
        let mut broken = queues.due(|index, queue| self.epoch_at(index, queue));
        broken.retain(|&index| self.may_replace(index, &queues[index]));
        if !broken.is_empty() {
            self.start_epochs(db, queues, &broken).await?;
        }
        // It does one queue in a turn, so that healthy queues are served in between.
        if let Some(&index) = queues.due(|index, queue| self.stale_at(index, queue)).first()
            && !resend_stale(db, &mut queues[index]).await?
        {
            self.stale_after.insert(index, Instant::now() + LOCKED_WAIT);
        }
        Ok(())
    }

    /// Whether a queue's keys in Redis are this installation's to replace. If not, it is put off.
    fn may_replace(&mut self, index: usize, queue: &Queue) -> bool {
        let is_missing = !queue.is_switching()
            && queue.outlet_state.broken().is_some_and(|it| it.seen.is_empty());
        let touches_redis = queue.next_route().needs_redis() && self.claim.prefix().is_some();
        let may =
            !touches_redis || self.claim.is_held() || (is_missing && self.claim.is_out_of_reach());
        if !may {
            let wait = if self.claim.was_asked_for() { CLAIM_WAIT.1 } else { CLAIM_WAIT.0 };
            self.epoch_after.insert(index, Instant::now() + wait);
        }
        may
    }

    async fn start_epochs(
        &mut self,
        db: &mut LeaderSession,
        queues: &mut Queues,
        indexes: &[usize],
    ) -> Result<()> {
        let broken = || indexes.iter().map(|&index| &queues[index]);
        // After Postgres lost commits, Redis may know a later epoch. Anything absurd is not ours.
        let last_epoch = |queue: &Queue| {
            let seen =
                queue.outlet_state.broken().and_then(|broken| broken.seen.parse::<i64>().ok());
            seen.filter(|&epoch| epoch < 1 << 40).unwrap_or(0).max(queue.epoch.number)
        };
        let query = db
            .query(include_str!("sql/new_epoch.sql"))
            .bind(Vec::from_iter(broken().map(|queue| &*queue.name)))
            .bind(Vec::from_iter(broken().map(last_epoch)))
            .bind(&db.identity.origin)
            .bind(Vec::from_iter(broken().map(|queue| queue.next_route().delivery.name())))
            .bind(Vec::from_iter(broken().map(|queue| queue.next_route().list_key.as_deref())))
            .bind(&db.identity.boot)
            .bind(self.claim.prefix());
        let rows = db.rows(query).await?;
        tracing::trace!(target: "forebay::step", step = "new_epoch");

        for row in rows {
            let index = queues.index_of(row.try_get("queue")?).expect("it was asked for by name");
            let queue = &queues[index];
            if announce(queue) {
                self.epoch_after.insert(index, Instant::now() + RESEND_EVERY);
            }
            let changes_hands =
                queue.outlet_state.broken().is_some_and(|Broken { cause, seen, .. }| {
                    !seen.is_empty()
                        && (queue.epoch.number == 0
                            || cause == RESTARTED
                            || cause == TIMELINE_CHANGED)
                });
            queues.begin_epoch(index, row.try_get("epoch")?);
            if changes_hands {
                queues[index].outlet_state.hold_back(0, HAND_OVER);
            }
        }
        Ok(())
    }
}

/// When a queue gives up its old delivery. What the last look found is settled first.
fn switch_at(queue: &Queue) -> Option<Instant> {
    queue
        .switch_at()
        .filter(|_| !queue.outlet_state.is_running() && queue.in_flight.acknowledged.is_empty())
}

/// Logs why a queue starts a new epoch. Returns whether that is a resend.
fn announce(queue: &Queue) -> bool {
    let (name, jobs) = (&queue.name, queue.load().in_flight);
    let cause = queue.outlet_state.broken().map(|broken| broken.cause.clone()).unwrap_or_default();
    if queue.is_switching() {
        let (from, to, restarted) = (
            queue.epoch.route.delivery,
            queue.next_route().delivery,
            queue.in_flight.current.len(),
        );
        tracing::info!(queue = &**name, %from, %to, restarted, "switched the delivery");
        return false;
    } else if queue.epoch.number == 0 || (cause == RESTARTED && jobs == 0) {
        // A queue's first stream is not worth a warning, and nor is an empty one's after a restart.
        return false;
    }
    let hint = match queue.capabilities().is_hand_off {
        true => Some("this queue is handed off, so jobs already pushed may be lost"),
        false => (cause == "trimmed").then_some("workers must never XDEL or XTRIM"),
    };
    tracing::warn!(queue = &**name, cause, jobs, hint, "rebuilding the stream from Postgres");
    metrics::counter!("forebay_resends_total", "queue" => name.clone(), "cause" => cause)
        .increment(1);
    true
}

/// Ends the attempts of some rows of older epochs, uncharged, so that they are sent again. Returns
/// false if any was locked.
async fn resend_stale(db: &mut LeaderSession, queue: &mut Queue) -> Result<bool> {
    // Under a limit or a pause they must be staged and admitted afresh.
    let in_place = queue.capabilities().can_renumber && !queue.flow.is_controlled();
    let most = db.batch_rows(if in_place { RENUMBER_JOBS } else { BATCH_JOBS });
    let (old, sizes): (Vec<_>, Vec<_>) = queue.in_flight.stale.iter().take(most).unzip();
    let left = if in_place { renumber(db, queue, old, &sizes).await? } else { old };
    if left.is_empty() {
        return Ok(true);
    }
    let gone = withdraw(db, queue, &left, false).await?;
    queue.in_flight.stale.remove(&gone);
    queue.flow.release(&gone);
    Ok(gone.len() == left.len())
}

/// Gives rows entry ids in this epoch. Returns those that are locked, cancelled or gone.
async fn renumber(
    db: &mut LeaderSession,
    queue: &mut Queue,
    mut old: Vec<i64>,
    sizes: &[u32],
) -> Result<Vec<i64>> {
    let start = db.spend_seqs(old.len()) - old.len() as i64;
    let query = db.query(include_str!("sql/renumber.sql")).bind(&old).bind(queue.epoch.number);
    let mut moved: Vec<i64> = db.row(query.bind(start)).await?.try_get(0)?;
    tracing::trace!(target: "forebay::step", step = "renumbered");

    moved.sort_unstable();
    for seq in &mut moved {
        let index = (*seq - start - 1) as usize;
        queue.in_flight.current.push(*seq, sizes[index]);
        queue.flow.usage.renumber(old[index], *seq);
        *seq = old[index];
    }
    queue.in_flight.stale.remove(&moved);
    old.retain(|seq| moved.binary_search(seq).is_err());
    Ok(old)
}
