//! Counts every queue's jobs now and then, in the background and on a connection of its own.
//!
//! The counts feed the gauges. They also show any row that lies behind a cursor, as rows restored
//! from a dump can, and any that expired while it waited.

use std::time::Duration;

use sqlx::Row;
use sqlx::postgres::PgRow;
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::scheduler::Scheduler;
use crate::client::admin::status::{COUNT_JOBS, QueueStatus};
use crate::error::Result;
use crate::postgres::database::Database;
use crate::runtime::enqueuer::admission::{Arrivals, KeySweep};
use crate::runtime::enqueuer::faults::Faults;
use crate::runtime::enqueuer::flow::{BATCH_JOBS, LaneId, Position};
use crate::runtime::enqueuer::queue::{Queue, Queues};
use crate::runtime::postgres::session::{Session, is_refusal, within};
use crate::runtime::servers::Servers;

/// It rests this many times as long as it took, so that a huge backlog costs the drain little.
const REST: u32 = 50;
const LONGEST_REST: Duration = Duration::from_secs(300);
const SHORTEST_LIMIT: Duration = Duration::from_secs(10);
const COUNTING: &str = "counting jobs";

pub(super) struct JobCounter {
    servers: Servers,
    faults: Faults,
    session: Option<Session>,
    /// It holds at most one task, which returns how long it took too.
    running: JoinSet<(Result<(Session, Counts)>, Duration)>,
    next_at: Instant,
    limit: Duration,
    /// Where the cursors were when the running count began: those of each queue's plain lane and of
    /// its others, that of the arrivals, and the scheduler's.
    floors: (Vec<(i64, i64)>, i64, i64),
}

pub(crate) struct Counts {
    /// In the order of their names.
    pub(super) queues: Vec<QueueCounts>,
    /// Staged jobs that are past their deadline.
    pub(super) expired: Vec<i64>,
    /// The age of the oldest transaction that holds back vacuum.
    pub(super) snapshot_seconds: f64,
    /// The workflows that are running, open and failed, and the age of the oldest that is running.
    pub(super) workflows: [f64; 4],
}

/// One queue's counts, and its first waiting rows of each sort, which show what a cursor has missed.
pub(super) struct QueueCounts {
    pub(super) status: QueueStatus,
    /// The seconds since the oldest job that is not running became due.
    pub(super) ready_age: Option<f64>,
    /// The lowest transaction id among jobs with neither a priority, a tenant nor an order key.
    plain_xid: Option<i64>,
    /// The lowest transaction id among jobs with a priority or a tenant, and no order key.
    laned_xid: Option<i64>,
    /// When the earliest scheduled job is due, in Unix microseconds.
    first_scheduled: Option<i64>,
    has_keys: bool,
    has_expired: bool,
}

impl QueueCounts {
    fn from_row(row: &PgRow) -> Result<Self> {
        Ok(Self {
            status: QueueStatus::from_row(row)?,
            ready_age: row.try_get("unsent_age")?,
            plain_xid: row.try_get("plain_xid")?,
            laned_xid: row.try_get("laned_xid")?,
            first_scheduled: row.try_get("first_scheduled")?,
            has_keys: row.try_get("has_keys")?,
            has_expired: row.try_get("has_expired")?,
        })
    }
}

impl Counts {
    pub(super) fn of(&self, queue: &str) -> Option<&QueueCounts> {
        let index = self.queues.binary_search_by(|it| it.status.name().cmp(queue)).ok()?;
        Some(&self.queues[index])
    }
}

impl JobCounter {
    pub(super) fn new(servers: &Servers, faults: Faults) -> Self {
        let (session, running, floors) = Default::default();
        Self {
            servers: servers.clone(),
            faults,
            session,
            running,
            next_at: Instant::now(),
            limit: SHORTEST_LIMIT,
            floors,
        }
    }

    /// Starts the next count, if it is due.
    pub(super) fn start(&mut self, queues: &[Queue], scheduler: &Scheduler, arrivals: &Arrivals) {
        if !self.running.is_empty() || Instant::now() < self.next_at {
            return;
        }
        let lanes = queues.iter().map(|queue| queue.flow.lanes.floors()).collect();
        self.floors = (lanes, arrivals.floor(), scheduler.floor());
        let first_unread = |Queue { in_flight, flow, .. }: &Queue| {
            in_flight.stale.first().or(in_flight.current.first_after(flow.usage.delivered()))
        };
        let unread = queues.iter().filter_map(first_unread).collect();
        let (database, session, limit) =
            (self.servers.database.clone(), self.session.take(), self.limit);
        self.running.spawn(async move {
            let started = Instant::now();
            (count(&database, session, limit, unread).await, started.elapsed())
        });
    }

    /// Waits for a count to end, and returns it unless it failed. Cancel safe.
    pub(super) async fn finished(&mut self) -> Option<Counts> {
        let (result, took) = match self.running.join_next().await {
            Some(Ok(ended)) => ended,
            Some(Err(error)) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
            _ => std::future::pending().await,
        };
        self.limit = (took * 4).clamp(SHORTEST_LIMIT, LONGEST_REST);
        self.next_at =
            Instant::now() + (took * if result.is_ok() { REST } else { 1 }).min(LONGEST_REST);
        let (session, counts) = result
            .inspect_err(|error| {
                if is_refusal(error) {
                    self.faults.note(COUNTING, format!("{COUNTING} fails: {error}"));
                }
                self.servers.postgres_outage.failed(error);
            })
            .ok()?;
        self.servers.postgres_outage.over();
        self.faults.clear(COUNTING);
        self.session = Some(session);
        Some(counts)
    }

    /// Sends every cursor back for the rows that a count has found behind it.
    pub(super) fn rewind(
        &self,
        counts: &Counts,
        queues: &mut Queues,
        scheduler: &mut Scheduler,
        arrivals: &mut Arrivals,
        sweep: &mut KeySweep,
    ) {
        let (lanes, arrivals_floor, scheduler_floor) = &self.floors;
        for (index, &(plain, others)) in lanes.iter().enumerate() {
            let Some(first) = counts.of(&queues[index].name) else { continue };
            if let Some(xid) = first.plain_xid.filter(|&xid| xid < plain) {
                queues[index].flow.lanes.rewind(&LaneId::default(), Position::before(xid));
                queues[index].flow.replan();
            }
            if let Some(xid) = first.laned_xid.filter(|&xid| xid < others.min(*arrivals_floor)) {
                arrivals.rewind(Position::before(xid));
            }
            if first.has_keys {
                sweep.note_waiting(index, &mut queues[index]);
            }
        }
        let earliest = counts.queues.iter().filter_map(|queue| queue.first_scheduled).min();
        if earliest.is_some_and(|time| time < *scheduler_floor) {
            scheduler.expect(earliest);
        }
    }
}

/// `unread` has the seq of each queue's oldest job that is in flight but that no worker has read.
async fn count(
    database: &Database,
    session: Option<Session>,
    limit: Duration,
    unread: Vec<i64>,
) -> Result<(Session, Counts)> {
    let mut session = match session {
        Some(session) => session,
        None => {
            let mut session = Session::open(database, SHORTEST_LIMIT).await?;
            session.execute(session.query(include_str!("sql/configure_counts.sql"))).await?;
            session
        }
    };
    let ages = "SELECT queue, extract(epoch FROM now() - run_at)::float8 FROM unnest($1) AS unread (seq), \
                LATERAL (SELECT queue, run_at FROM forebay.in_flight_jobs WHERE seq = unread.seq LIMIT 1) AS job";
    let ages = if unread.is_empty() {
        Vec::new()
    } else {
        session.rows(session.query(ages).bind(unread)).await?
    };
    let rows = within(limit, session.query(COUNT_JOBS).fetch_all(&mut session.connection)).await?;
    let mut counts = rows.iter().map(QueueCounts::from_row).collect::<Result<Vec<_>>>()?;
    counts.sort_by(|a, b| a.status.name().cmp(b.status.name()));
    for row in ages {
        let (queue, age): (&str, f64) = (row.try_get(0)?, row.try_get(1)?);
        if let Ok(index) = counts.binary_search_by(|it| it.status.name().cmp(queue)) {
            let ready_age = &mut counts[index].ready_age;
            *ready_age = Some(ready_age.map_or(age, |other| other.max(age)));
        }
    }
    let mut expired = Vec::new();
    session.limit = limit;
    if counts.iter().any(|queue| queue.has_expired) {
        let find = "SELECT ARRAY(SELECT id FROM forebay.staged_jobs WHERE forebay.deadline(options) <= now() LIMIT $1)";
        expired = session.row(session.query(find).bind(BATCH_JOBS as i64)).await?.try_get(0)?;
    }
    let workflows = "SELECT ARRAY[running, open, failed, coalesce(oldest_age_seconds, 0)] FROM forebay.workflow_counts";
    let workflows = session.row(session.query(workflows)).await?.try_get(0)?;
    // It is only for a gauge, and some servers keep these views from ordinary roles.
    let age = session.try_row(session.query(include_str!("sql/oldest_snapshot.sql"))).await?;
    let snapshot_seconds = age.map_or(Ok(f64::NAN), |row| row.try_get(0))?;
    Ok((session, Counts { queues: counts, expired, snapshot_seconds, workflows }))
}
