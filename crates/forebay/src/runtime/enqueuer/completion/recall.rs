//! Gets entries back before a worker reads them, when their jobs are cancelled, have expired, or
//! must wait after all.
//!
//! A deleted entry looks acknowledged, so its row is marked first, and settling leaves marked rows
//! alone. After a crash at any point the mark is still there, and the next leader asks again.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use sqlx::Row;
use tokio::time::Instant;

use super::settle::without_rows;
use crate::error::Result;
use crate::runtime::delivery::outlet::Wanted;
use crate::runtime::enqueuer::flow::{BATCH_JOBS, LaneId};
use crate::runtime::enqueuer::queue::{Queue, Queues, runs};
use crate::runtime::postgres::session::Session;

/// Neither a deadline nor a cancellation notifies, so it searches this often while jobs are in flight.
const SEARCH_EVERY: Duration = Duration::from_millis(250);
const PAGE: usize = 20_000;

pub(crate) struct Recaller {
    /// When to search for marked rows next, and after which seq.
    search_at: Instant,
    after: i64,
    /// By queue: when to mark some seqs again, since their rows may have been locked.
    retries: BTreeMap<usize, (Instant, Range<i64>)>,
}

impl Recaller {
    pub(crate) fn new() -> Self {
        Self { search_at: Instant::now(), after: 0, retries: BTreeMap::new() }
    }

    /// When there is next something to recall, or to settle.
    pub(crate) fn due_at(&self, queues: &Queues) -> Option<Instant> {
        let has_news = |Queue { recall, in_flight, .. }: &Queue| {
            !in_flight.acknowledged.is_empty()
                || !recall.answer.is_empty()
                || recall.to_mark.is_some()
        };
        let search_at = queues.has_jobs_in_flight().then_some(self.search_at);
        queues.active().any(has_news).then(Instant::now).or(search_at)
    }

    pub(crate) async fn run(&mut self, db: &mut Session, queues: &mut Queues) -> Result<()> {
        for index in Vec::from_iter(queues.indexes()) {
            let queue = &mut queues[index];
            if let Some((at, seqs)) = self.retries.get(&index)
                && *at <= Instant::now()
                && queue.recall.to_mark.is_none()
            {
                queue.recall.to_mark =
                    Some(seqs.start.max(queue.flow.usage.delivered() + 1)..seqs.end);
                self.retries.remove(&index);
            }
            if let Some(range) = queue.recall.to_mark.clone() {
                self.mark(db, index, queue, range).await?;
            }
            if !queue.recall.answer.is_empty() {
                conclude(db, queue).await?;
            }
        }
        if self.search_at <= Instant::now() && queues.has_jobs_in_flight() {
            self.search(db, queues).await?;
        }
        Ok(())
    }

    /// Marks a page of the rows in this range as wanted back.
    async fn mark(
        &mut self,
        db: &mut Session,
        index: usize,
        queue: &mut Queue,
        range: Range<i64>,
    ) -> Result<()> {
        let seqs =
            queue.in_flight.current.iter().map(|(seq, _)| seq).filter(|seq| range.contains(seq));
        let seqs: Vec<_> = seqs.take(PAGE).collect();
        if !seqs.is_empty() {
            let (firsts, lasts) = runs(&seqs);
            let mark = db.query(include_str!("sql/take_back.sql")).bind(firsts).bind(lasts);
            if db.execute(mark).await? < seqs.len() as u64 {
                let retry = (Instant::now() + SEARCH_EVERY, range.clone());
                let (_, missed) = self.retries.entry(index).or_insert(retry);
                *missed = missed.start.min(range.start)..missed.end.max(range.end);
            }
            self.search_at = Instant::now();
        }
        queue.recall.to_mark = seqs.get(PAGE - 1).map(|last| last + 1..range.end);
        Ok(())
    }

    /// Asks the outlets for the entries of a page of marked rows.
    async fn search(&mut self, db: &mut Session, queues: &mut Queues) -> Result<()> {
        // It starts past the deleted rows that a long transaction keeps in the index.
        let first =
            queues.active().filter_map(|queue| queue.in_flight.current.first()).min().unwrap_or(0);
        let query = db.query(include_str!("sql/recalls.sql")).bind(self.after.max(first - 1));
        let (mut rows, mut last) = (0, 0);
        for group in db.rows(query.bind(PAGE as i64)).await? {
            let (seqs, cancelled): (Vec<i64>, Vec<bool>) =
                (group.try_get("seqs")?, group.try_get("cancelled")?);
            (rows, last) = (rows + seqs.len(), seqs.iter().copied().fold(last, i64::max));
            let Some(index) = queues.index_of(group.try_get("queue")?) else { continue };
            let queue = &mut queues[index];
            // Earlier seqs are those of an older epoch, which recovery deals with.
            let first = queue.in_flight.current.first().unwrap_or(i64::MAX);
            let wanted =
                seqs.into_iter().zip(cancelled).map(|(seq, cancelled)| Wanted { seq, cancelled });
            let mut wanted: Vec<_> = wanted.filter(|entry| entry.seq >= first).collect();
            wanted.sort_by_key(|entry| entry.seq);
            // It asks one question at a time, so that no stale answer clears a mark.
            if queue.recall.answer.is_empty() {
                queue.outlet_state.recall(wanted);
            }
        }
        (self.search_at, self.after) = match rows {
            PAGE => (Instant::now(), last),
            _ => (Instant::now() + SEARCH_EVERY, 0),
        };
        Ok(())
    }
}

/// Tells Postgres what a queue's outlet has answered.
async fn conclude(db: &mut Session, queue: &mut Queue) -> Result<()> {
    tracing::trace!(target: "forebay::step", step = "withdrawn");
    let answer = &mut queue.recall.answer;
    let late = [(&answer.running, false), (&answer.finished, true)];
    let late = late.into_iter().flat_map(|(seqs, ended)| seqs.iter().map(move |&seq| (seq, ended)));
    let (seqs, ended): (Vec<_>, Vec<_>) = late.unzip();
    if !seqs.is_empty() {
        db.execute(db.query(include_str!("sql/too_late.sql")).bind(seqs).bind(ended)).await?;
        (answer.running, answer.finished) = Default::default();
        queue.outlet_state.keep_looking();
    }

    let seqs: Vec<_> = answer.withdrawn.iter().copied().take(BATCH_JOBS).collect();
    if !seqs.is_empty() {
        let gone = withdraw(db, queue, &seqs, true).await?;
        if let Some(forget) = queue.epoch.outlet.as_ref().and_then(|outlet| outlet.forget(&gone)) {
            forget(db).await?;
        }
        queue.flow.usage.refund(&gone);
        queue.forget(&gone);
        queue.recall.answer.withdrawn.drain(..seqs.len());
    }
    Ok(())
}

/// Takes rows out of flight whose entries are gone, uncharged. Returns the seqs that are no longer
/// in flight, which leaves out any row that was locked.
pub(crate) async fn withdraw(
    db: &mut Session,
    queue: &mut Queue,
    seqs: &[i64],
    unread: bool,
) -> Result<Vec<i64>> {
    for row in db.rows(db.query(include_str!("sql/withdraw.sql")).bind(seqs).bind(unread)).await? {
        if row.try_get("is_back")? {
            queue.flow.lanes.reopen(&LaneId::from_row(&row)?);
        }
    }
    without_rows(db, seqs).await
}
