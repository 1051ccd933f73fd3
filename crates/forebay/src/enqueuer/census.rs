//! Counts every queue's jobs now and then, on a connection of its own.
//!
//! The counts feed the gauges. They are also the full sweep: they show any row that lies behind a
//! cursor, as rows restored from a dump can.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::queue::Queue;
use super::schedule::Schedule;
use crate::admin::QueueStatus;
use crate::database::Database;
use crate::error::Result;
use crate::outage::Outage;
use crate::session::{Session, within};

/// It rests this many times as long as it took, so that a huge backlog costs the drain little.
const REST: u32 = 50;
const LONGEST_REST: Duration = Duration::from_secs(300);
const SHORTEST_LIMIT: Duration = Duration::from_secs(10);
/// Often enough for an exporter that drops idle gauges.
const PUBLISH_EVERY: Duration = Duration::from_secs(5);

pub(super) struct Census {
    database: Database,
    outage: Outage,
    session: Option<Session>,
    /// `None` while one is running.
    next_at: Option<Instant>,
    limit: Duration,
    latest: Vec<QueueStatus>,
    published: Instant,
}

/// One finished census, with where the cursors were when it began.
pub(super) struct Count {
    result: Result<(Session, Vec<QueueStatus>)>,
    took: Duration,
    cursors: Vec<(Arc<str>, i64)>,
    schedule_floor: i64,
}

impl Census {
    pub(super) fn new(database: Database) -> Self {
        let (now, outage) = (Instant::now(), Outage::of("postgres"));
        Self {
            database,
            outage,
            session: None,
            next_at: Some(now),
            limit: SHORTEST_LIMIT,
            latest: Vec::new(),
            published: now,
        }
    }

    /// The next census, if it is due.
    pub(super) fn start(
        &mut self,
        queues: &[Queue],
        schedule: &Schedule,
    ) -> Option<impl Future<Output = Count> + use<>> {
        if self.published.elapsed() >= PUBLISH_EVERY {
            self.publish(1.0);
        }
        self.next_at.take_if(|at| *at <= Instant::now())?;
        let cursors = queues
            .iter()
            .map(|queue| (queue.stream.queue.clone(), queue.cursor.position().xid))
            .collect();
        let (database, session, limit) = (self.database.clone(), self.session.take(), self.limit);
        let schedule_floor = schedule.floor();
        Some(async move {
            let started = Instant::now();
            let result = count(&database, session, limit).await;
            Count { result, took: started.elapsed(), cursors, schedule_floor }
        })
    }

    pub(super) fn finish(&mut self, count: Count, queues: &mut [Queue], schedule: &mut Schedule) {
        self.limit = (count.took * 4).clamp(SHORTEST_LIMIT, LONGEST_REST);
        let (session, counts) = match count.result {
            Ok(result) => result,
            Err(error) => {
                self.next_at = Some(Instant::now() + count.took);
                return self.outage.failed(&error);
            }
        };
        self.outage.over();
        self.next_at = Some(Instant::now() + (count.took * REST).min(LONGEST_REST));
        (self.session, self.latest) = (Some(session), counts);
        self.publish(1.0);

        for (queue, (name, cursor)) in queues.iter_mut().zip(count.cursors) {
            let found = self.latest.binary_search_by(|status| status.name().cmp(&name));
            if let Some(xid) =
                found.ok().and_then(|i| self.latest[i].first_waiting.0).filter(|&xid| xid < cursor)
            {
                queue.cursor.rewind(xid);
                queue.wake();
            }
        }
        let earliest = self.latest.iter().filter_map(|status| status.first_waiting.1).min();
        if earliest.is_some_and(|time| time < count.schedule_floor) {
            schedule.expect(earliest);
        }
    }

    fn publish(&mut self, scale: f64) {
        self.published = Instant::now();
        for status in &self.latest {
            let queue: Arc<str> = status.name().into();
            let states = [
                ("staged", status.staged()),
                ("scheduled", status.scheduled()),
                ("in_flight", status.in_flight()),
                ("dead", status.dead()),
            ];
            for (state, jobs) in states {
                metrics::gauge!("forebay_jobs", "queue" => queue.clone(), "state" => state)
                    .set(jobs as f64 * scale);
            }
            let age = status.oldest_age().unwrap_or_default().as_secs_f64();
            metrics::gauge!("forebay_oldest_job_age_seconds", "queue" => queue).set(age * scale);
        }
    }
}

/// A gauge keeps its last value, so an ex-leader's would be added to its successor's.
impl Drop for Census {
    fn drop(&mut self) {
        self.publish(0.0);
    }
}

async fn count(
    database: &Database,
    session: Option<Session>,
    limit: Duration,
) -> Result<(Session, Vec<QueueStatus>)> {
    let mut session = match session {
        Some(session) => session,
        None => {
            let mut session = Session::open(database, SHORTEST_LIMIT).await?;
            session.execute(session.query(include_str!("sql/configure_census.sql"))).await?;
            session
        }
    };
    let mut counts = within(limit, database.client().count_jobs(&mut session.connection)).await?;
    counts.sort_by(|a, b| a.name().cmp(b.name()));
    Ok((session, counts))
}
