//! Admit and Move: picks the staged jobs that fit their queue's window, and makes them in-flight.
//!
//! A crash before the commit leaves them staged. After it they are in flight but not in Redis,
//! which the next leader sees from the watermark.

use sqlx::Row;
use tokio::time::Instant;

use super::cursor::Position;
use super::queue::{BATCH_BYTES, BATCH_JOBS, Backlog, LOCKED_WAIT, Queue};
use super::term::Term;
use super::tid::Tid;
use crate::error::Result;
use crate::limits::PAYLOAD_BYTES;
use crate::session::LOCK_TIMEOUT;

/// How many rows are read of a queue whose backlog is not known.
const FIRST_ASK: usize = 64;
/// The most queues that one scan checks for new jobs.
const SCAN_QUEUES: usize = 256;

/// A staged row, as a scan found it.
struct Candidate {
    tid: Tid,
    position: Position,
    bytes: u64,
    /// It is not due yet, or too large ever to be sent.
    diverted: bool,
}

/// One queue's part in a turn.
struct Share {
    place: usize,
    ask: usize,
    rows: Vec<Candidate>,
    /// How many of the rows, from the first, leave staging.
    taken: usize,
}

impl Share {
    fn taken(&self, diverted: bool) -> impl Iterator<Item = &Candidate> {
        self.rows[..self.taken].iter().filter(move |row| row.diverted == diverted)
    }

    /// Takes rows in order until one does not fit the window, or the turn's `budget` of bytes.
    fn take(&mut self, queue: &Queue, budget: &mut u64) {
        let (mut jobs, mut bytes) = queue.room();
        for row in &self.rows {
            if *budget == 0 || !(row.diverted || (jobs > 0 && row.bytes <= bytes)) {
                return;
            }
            if !row.diverted {
                (jobs, bytes) = (jobs - 1, bytes - row.bytes);
            }
            *budget = budget.saturating_sub(row.bytes);
            self.taken += 1;
        }
    }

    fn backlog(&self) -> Backlog {
        let next = self.rows.get(self.taken);
        if next.is_none() && self.rows.len() < self.ask {
            return Backlog::None;
        }
        let size = next.filter(|row| !row.diverted).map_or(0, |row| row.bytes);
        let ask = if next.is_some() { self.taken * 5 / 4 } else { self.taken * 8 };
        Backlog::Some { ask: ask.clamp(FIRST_ASK, BATCH_JOBS), size }
    }
}

impl Term {
    pub(super) async fn admit(&mut self) -> Result<()> {
        let mut shares = self.choose_queues();
        if shares.is_empty() {
            return Ok(());
        }
        let started = Instant::now();
        let xmax = self.scan(&mut shares).await?;
        let mut budget = BATCH_BYTES;
        for share in &mut shares {
            share.take(&self.queues[share.place], &mut budget);
            if share.taken > 0 && self.queues[share.place].is_hurried() {
                self.served = share.place;
            }
        }
        let all_diverted = self.divert(&shares).await?;
        let all_moved = self.move_to_flight(&shares).await?;
        if shares.iter().any(|share| share.taken > 0) {
            self.doorbell.found_jobs(started.elapsed());
        }

        for (share, all_moved) in shares.iter().zip(all_moved) {
            let queue = &mut self.queues[share.place];
            let before = queue.cursor.position();
            let skipped = !all_moved || (!all_diverted && share.taken(true).next().is_some());
            queue.backlog = share.backlog();
            let last = share.rows[..share.taken].last().map_or(before, |row| row.position);
            queue.cursor.advance((queue.backlog != Backlog::None).then_some(last), xmax, skipped);
            if skipped {
                queue.revisit_at = Some(Instant::now() + LOCKED_WAIT);
                // Locked rows beyond the cursor's limit would be read again and again.
                if queue.cursor.position() == before {
                    queue.backlog = Backlog::None;
                }
            }
        }
        Ok(())
    }

    /// The queues to scan: some with a backlog, and some that may have new jobs. Each sort has its
    /// own turn, so that neither can starve the other.
    fn choose_queues(&mut self) -> Vec<Share> {
        let (now, count) = (Instant::now(), self.queues.len());
        for queue in &mut self.queues {
            if queue.revisit_at.take_if(|at| *at <= now).is_some() {
                queue.cursor.revisit();
                queue.wake();
            }
        }
        if !self.can_batch() {
            return Vec::new();
        }
        let after = |last: usize| {
            let places = (1..=count).map(move |step| (last + step) % count);
            places.filter(|&place| self.queues[place].admit_at().is_some_and(|at| at <= now))
        };
        let share = |place, ask| Share { place, ask, rows: Vec::new(), taken: 0 };

        // Few large batches cost less than many small ones.
        let (mut shares, mut expected) = (Vec::new(), 0);
        for place in after(self.served) {
            if let Backlog::Some { ask, .. } = self.queues[place].backlog
                && expected < BATCH_JOBS
            {
                shares.push(share(place, ask));
                expected += ask;
            }
        }
        let maybe = after(self.probed).filter(|&place| !self.queues[place].is_hurried());
        let maybe: Vec<_> = maybe.take(SCAN_QUEUES).collect();
        self.probed = maybe.last().copied().unwrap_or(self.probed);
        shares.extend(maybe.into_iter().map(|place| share(place, FIRST_ASK)));
        shares
    }

    /// Fills in each share's rows, and returns the snapshot's `xmax`.
    async fn scan(&mut self, shares: &mut [Share]) -> Result<i64> {
        let queues = || shares.iter().map(|share| &self.queues[share.place]);
        let session = &mut self.lock.session;
        let scan = session
            .query(include_str!("sql/scan.sql"))
            .bind(queues().map(|queue| &*queue.stream.queue).collect::<Vec<_>>())
            .bind(queues().map(|queue| queue.cursor.position().xid).collect::<Vec<_>>())
            .bind(queues().map(|queue| queue.cursor.position().id).collect::<Vec<_>>())
            .bind(shares.iter().map(|share| share.ask as i32).collect::<Vec<_>>())
            .bind(&self.open_xids)
            .bind(PAYLOAD_BYTES as i32);
        let found = session.row(scan).await?;

        // Every cursor goes back, scanned or not, since this is the only time that it is told.
        if let Some(xid) = found.try_get("first_ended")? {
            self.queues.iter_mut().for_each(|queue| queue.cursor.rewind(xid));
        }
        self.open_xids = found.try_get("open_xids")?;
        let column =
            |name: &str| found.try_get::<Option<Vec<i64>>, _>(name).map(Option::unwrap_or_default);
        let (share_of, xids, ids, sizes) =
            (column("shares")?, column("xids")?, column("ids")?, column("sizes")?);
        let tids = found.try_get_unchecked::<Option<Vec<Tid>>, _>("tids")?.unwrap_or_default();
        for (i, tid) in tids.into_iter().enumerate() {
            let position = Position { xid: xids[i], id: ids[i] };
            let row =
                Candidate { tid, position, bytes: sizes[i].unsigned_abs(), diverted: sizes[i] < 0 };
            shares[share_of[i] as usize - 1].rows.push(row);
        }
        // They come in order, but SQL does not promise it.
        shares.iter_mut().for_each(|share| share.rows.sort_by_key(|row| row.position));
        Ok(found.try_get("xmax")?)
    }

    /// Moves future jobs to the schedule and oversized ones to the dead. Returns whether all went.
    async fn divert(&mut self, shares: &[Share]) -> Result<bool> {
        let ids: Vec<_> =
            shares.iter().flat_map(|share| share.taken(true)).map(|row| row.position.id).collect();
        if ids.is_empty() {
            return Ok(true);
        }
        let session = &mut self.lock.session;
        let divert =
            session.query(include_str!("sql/divert.sql")).bind(&ids).bind(PAYLOAD_BYTES as i32);
        let row = match session.row(divert).await {
            // Someone has locked a table that ready jobs do not need.
            Err(error) if error.sqlstate() == Some(LOCK_TIMEOUT) => return Ok(false),
            row => row?,
        };
        self.schedule.expect(row.try_get("earliest")?);
        let dead: Vec<i64> = row.try_get("dead")?;
        for id in dead {
            tracing::warn!(id, "job is dead: its payload is over the limit");
        }
        Ok(row.try_get::<i64, _>("taken")? == ids.len() as i64)
    }

    /// Commits the move, and queues the batches. Returns for each share whether all of it went.
    async fn move_to_flight(&mut self, shares: &[Share]) -> Result<Vec<bool>> {
        let (mut tids, mut ids, mut epochs, mut ends) =
            (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for share in shares {
            tids.extend(share.taken(false).map(|row| row.tid));
            ids.extend(share.taken(false).map(|row| row.position.id));
            epochs.resize(ids.len(), self.queues[share.place].epoch);
            ends.push(self.last_seq + ids.len() as i64);
        }
        if ids.is_empty() {
            return Ok(vec![true; shares.len()]);
        }
        // Spent whether or not the statement succeeds.
        let mut start = self.last_seq;
        self.last_seq += ids.len() as i64;
        let session = &mut self.lock.session;
        let query = session
            .query(include_str!("sql/move.sql"))
            .bind(tids)
            .bind(ids)
            .bind(epochs)
            .bind(start);
        let mut rows = session.rows(query).await?;
        tracing::trace!(target: "forebay::step", step = "moved");

        let seq = |row: &sqlx::postgres::PgRow| row.get_unchecked::<i64, _>(0);
        rows.sort_by_key(seq);
        let (mut rest, mut all_moved) = (&rows[..], Vec::new());
        for (share, end) in shares.iter().zip(ends) {
            let (ours, queue) =
                (rest.partition_point(|row| seq(row) <= end), &mut self.queues[share.place]);
            queue.backlog = share.backlog();
            for (seq, size) in queue.send(&rest[..ours])? {
                queue.ledger.push(seq, size);
            }
            all_moved.push(ours as i64 == end - start);
            (rest, start) = (&rest[ours..], end);
        }
        Ok(all_moved)
    }
}
