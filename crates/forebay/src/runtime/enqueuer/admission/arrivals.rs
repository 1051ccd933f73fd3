//! Finds the lanes that have new jobs, by one cursor over all that have a priority or a tenant.
//!
//! Every such row is seen here at least once after its commit, and its lane is put before it. So a
//! lane can be forgotten when it runs dry, and idle tenants cost nothing.

use std::time::Duration;

use sqlx::Row;
use tokio::time::Instant;

use crate::error::Result;
use crate::runtime::enqueuer::flow::{Cursor, LaneId, Position, Snapshot};
use crate::runtime::enqueuer::queue::Queues;
use crate::runtime::enqueuer::session::LeaderSession;
use crate::runtime::postgres::session::Session;

const PAGE: i64 = 20_000;
/// The least time between calls while no job has had a lane of its own.
const UNUSED_EVERY: Duration = Duration::from_millis(20);
/// How soon lanes that found no place are looked for again.
const OVERFLOW_WAIT: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(crate) struct Arrivals {
    cursor: Cursor,
    snapshot: Snapshot,
    is_wanted: bool,
    is_paging: bool,
    /// When it last ran, as long as it has never found a job.
    unused_at: Option<Instant>,
    is_used: bool,
    /// When to go back for the lanes that found no place, and where to.
    overflow: Option<(Instant, Position)>,
}

impl Arrivals {
    pub(crate) fn new() -> Self {
        Self { is_wanted: true, ..Self::default() }
    }

    pub(crate) fn wake(&mut self) {
        self.is_wanted = true;
    }

    /// The xid before which it has seen every row.
    pub(crate) fn floor(&self) -> i64 {
        let overflow = self.overflow.map_or(i64::MAX, |(_, from)| from.xid);
        self.cursor.position().xid.min(overflow)
    }

    pub(crate) fn rewind(&mut self, to: Position) {
        self.cursor.rewind(to);
        self.wake();
    }

    /// Whether it goes before the scan. Until it is needed, plain jobs do not wait for it.
    pub(crate) fn goes_first(&self) -> bool {
        self.unused_at.is_none()
    }

    pub(crate) fn due_at(&self) -> Option<Instant> {
        let next = self
            .is_wanted
            .then(|| self.unused_at.map_or_else(Instant::now, |at| at + UNUSED_EVERY));
        next.or(self.overflow.map(|(at, _)| at))
    }

    /// Tells the lanes of the next page of new rows, if that is due.
    pub(crate) async fn run(&mut self, db: &mut LeaderSession, queues: &mut Queues) -> Result<()> {
        if self.due_at().is_none_or(|at| at > Instant::now()) {
            return Ok(());
        }
        if !self.is_paging
            && let Some((_, from)) = self.overflow.take_if(|(at, _)| *at <= Instant::now())
        {
            self.rewind(from);
        }
        let (from, query) = (self.cursor.position(), db.query(include_str!("sql/arrivals.sql")));
        let rows = db
            .rows(query.bind(from.xid).bind(from.id).bind(&self.snapshot.open).bind(PAGE))
            .await?;
        let first = rows.first().ok_or(sqlx::Error::RowNotFound)?;
        let snapshot = Snapshot::parse(first.try_get("snapshot")?)?;
        let xmax = snapshot.xmax;
        let names = rows.iter().filter_map(|row| row.try_get("queue").transpose());
        let names: Vec<String> = names.collect::<Result<_, _>>()?;
        let indexes = queues.register(db, &names).await?;

        let (mut jobs, mut last, now) = (0, None, Instant::now());
        for from in indexes.iter().filter_map(|&index| queues[index].flow.make_room(now)) {
            self.come_back_to(from, now);
        }
        for (row, index) in rows.iter().zip(indexes) {
            let lane = LaneId::from_row(row)?;
            let from = Position { xid: row.try_get("xid")?, id: row.try_get("id")? }.just_before();
            let flow = &mut queues[index].flow;
            if flow.has_place_for(&lane, now) {
                flow.arrive(&lane, from);
            } else {
                self.come_back_to(from, now);
            }
            let [xid, id] = row.try_get("last")?;
            last = last.max(Some(Position { xid, id }));
            jobs += row.try_get::<i64, _>("jobs")?;
        }
        let restored = match last.is_some_and(|last| last.xid >= xmax) {
            true => Some(restamp(db, &[], xmax).await?),
            false => None,
        };
        self.cursor.advance(last.filter(|_| jobs == PAGE), xmax, false);
        self.snapshot = snapshot;
        self.is_paging = restored.map_or(jobs == PAGE, |rows| rows > 0);
        self.is_wanted = self.is_paging;
        self.is_used |= jobs > 0;
        self.unused_at = (!self.is_used).then_some(now);
        Ok(())
    }

    /// A lane that has jobs after this position is without a place.
    fn come_back_to(&mut self, from: Position, now: Instant) {
        let overflow = self.overflow.get_or_insert((now + OVERFLOW_WAIT, from));
        overflow.1 = from.min(overflow.1);
    }
}

/// See `restamp.sql`. Returns how many rows it changed.
pub(super) async fn restamp(db: &mut Session, ids: &[i64], from_xid: i64) -> Result<u64> {
    db.execute(db.query(include_str!("sql/restamp.sql")).bind(ids).bind(from_xid)).await
}
