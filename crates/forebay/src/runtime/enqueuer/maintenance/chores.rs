//! Runs each chore when it is due. One that Postgres refuses is named and put off, and jobs go on
//! flowing.

use std::time::Duration;

use sqlx::Row;
use tokio::time::Instant;

use super::counts::{Counts, JobCounter};
use super::gauges::Gauges;
use super::minutes::Backlogs;
use super::obstacles::Obstacles;
use super::scheduler::Scheduler;
use super::suspects::Suspects;
use super::workflow_review::{WorkflowReview, prune_workflows};
use crate::error::Result;
use crate::runtime::enqueuer::admission::{Arrivals, KeySweep};
use crate::runtime::enqueuer::completion::Workflows;
use crate::runtime::enqueuer::dispatch::Mover;
use crate::runtime::enqueuer::faults::Faults;
use crate::runtime::enqueuer::queue::Queues;
use crate::runtime::enqueuer::recovery::{COUNT_EVERY, Claim};
use crate::runtime::enqueuer::session::{LeaderSession, STATEMENT_LIMIT};
use crate::runtime::postgres::session::STATEMENT_TIMEOUT;
use crate::runtime::servers::Servers;

/// A chore that keeps failing rests for twice as long each time, within these bounds.
const REST: (Duration, Duration) = (Duration::from_millis(250), Duration::from_secs(5));
/// Whether it fails or has more to do, it rests at least this many times as long as it took.
const LEAST_REST: u32 = 4;
const PRUNE_EVERY: Duration = Duration::from_secs(5);
/// The most rows of each table in one statement.
const PRUNE_ROWS: i32 = 1000;
const POLICIES_EVERY: Duration = Duration::from_secs(10);

#[derive(Clone, Copy)]
enum Chore {
    AdvanceCounter,
    AdvanceWorkflows,
    Survey,
    Promote,
    ReleaseSuspects,
    Tick,
    SweepKeys,
    Expire,
    RecordObstacles,
    RecordBacklogs,
    CheckPolicies,
    Prune,
    ReviewWorkflows,
    PruneWorkflows,
    CorrectTimes,
}

/// In the order in which they run, each with its name for operators.
const CHORES: [(Chore, &str); 15] = [
    (Chore::AdvanceCounter, "advancing the counter"),
    (Chore::AdvanceWorkflows, "advancing workflows"),
    (Chore::Survey, "looking for new queues and due jobs"),
    (Chore::Promote, "staging scheduled jobs"),
    (Chore::ReleaseSuspects, "retrying jobs that were lost"),
    (Chore::Tick, "running schedules"),
    (Chore::SweepKeys, "looking for free order keys"),
    (Chore::Expire, "burying expired jobs"),
    (Chore::RecordObstacles, "recording obstacles"),
    (Chore::RecordBacklogs, "recording counts by minute"),
    (Chore::CheckPolicies, "reading every job"),
    (Chore::Prune, "pruning"),
    (Chore::ReviewWorkflows, "looking for deleted members of workflows"),
    (Chore::PruneWorkflows, "pruning workflows"),
    (Chore::CorrectTimes, "correcting times from the future"),
];

pub(crate) struct Maintenance {
    faults: Faults,
    claim: Claim,
    scheduler: Scheduler,
    suspects: Suspects,
    pub(crate) sweep: KeySweep,
    pub(crate) workflows: Workflows,
    workflow_review: WorkflowReview,
    obstacles: Obstacles,
    backlogs: Backlogs,
    counter: JobCounter,
    gauges: Gauges,
    /// Staged jobs that were found past their deadline.
    expired: Vec<i64>,
    /// The last seq that was committed only to advance the counter, and whether jobs were in flight
    /// then, so that one more must follow.
    advanced: (i64, bool),
    timers: [Timer; CHORES.len()],
}

#[derive(Clone, Copy)]
struct Timer {
    /// The chore does not run before this time.
    not_before: Instant,
    /// How long it rested after its last failure, and how long its statements may take since.
    rest: Duration,
    limit: Duration,
}

impl Maintenance {
    pub(crate) fn new(servers: &Servers, faults: &Faults, claim: Claim) -> Self {
        let (suspects, sweep, obstacles, expired, advanced) = Default::default();
        let (faults, counter) = (faults.clone(), JobCounter::new(servers, faults.clone()));
        let timers =
            [Timer { not_before: Instant::now(), rest: Duration::ZERO, limit: STATEMENT_LIMIT }; _];
        let (scheduler, gauges) = (Scheduler::new(), Gauges::default());
        Self {
            faults,
            claim,
            scheduler,
            suspects,
            sweep,
            workflows: Workflows::new(),
            workflow_review: WorkflowReview::default(),
            obstacles,
            backlogs: Backlogs::default(),
            counter,
            gauges,
            expired,
            advanced,
            timers,
        }
    }

    /// There may be new scheduled jobs or queues. One job is for this time, in Unix microseconds.
    pub(crate) fn expect(&mut self, time: Option<i64>) {
        self.scheduler.expect(time);
    }

    /// The last value of the counter that this leader has committed.
    pub(crate) fn counter(&self) -> i64 {
        self.advanced.0
    }

    /// Does what visits every queue, while the leader is awake to read their settings anyway.
    pub(crate) fn after_refresh(&mut self, queues: &Queues, arrivals: &Arrivals) {
        let timer = &mut self.timers[Chore::RecordObstacles as usize];
        if timer.rest.is_zero() {
            timer.not_before = Instant::now();
        }
        // It is not notified of the events that its own statements append.
        self.workflows.wake();
        self.counter.start(queues.all(), &self.scheduler, arrivals);
    }

    /// Waits for the jobs to have been counted. Cancel safe.
    pub(crate) async fn counted(&mut self) -> Option<Counts> {
        self.counter.finished().await
    }

    /// Takes in new counts, if there are any, and keeps the gauges up to date.
    pub(crate) fn publish(
        &mut self,
        mut counts: Option<Counts>,
        queues: &mut Queues,
        arrivals: &mut Arrivals,
    ) {
        if let Some(counts) = &mut counts {
            self.counter.rewind(counts, queues, &mut self.scheduler, arrivals, &mut self.sweep);
            self.expired = std::mem::take(&mut counts.expired);
            self.backlogs.sample(queues.all(), counts);
        }
        self.gauges.publish(queues.all(), counts);
    }

    pub(crate) fn due_at(&self, queues: &Queues) -> Option<Instant> {
        CHORES.into_iter().filter_map(|(chore, _)| self.chore_at(chore, queues)).min()
    }

    fn chore_at(&self, chore: Chore, queues: &Queues) -> Option<Instant> {
        let not_before = self.timers[chore as usize].not_before;
        let at = match chore {
            Chore::AdvanceCounter => {
                (self.advanced.1 || queues.has_jobs_in_flight()).then_some(not_before)
            }
            Chore::AdvanceWorkflows => self.workflows.due_at(),
            Chore::Survey => self.scheduler.survey.due_at(),
            Chore::Promote => self.scheduler.promote.due_at(),
            Chore::ReleaseSuspects => self.suspects.due_at,
            Chore::Tick => self.scheduler.tick.due_at(),
            Chore::SweepKeys => self.sweep.due_at(),
            Chore::Expire => self.expired.first().map(|_| not_before),
            Chore::RecordBacklogs => self.backlogs.has_sample().then_some(not_before),
            // The others run as often as their timers allow.
            _ => Some(not_before),
        };
        at.map(|at| at.max(not_before))
    }

    /// Runs the chores that are due. An error means that the session is lost.
    pub(crate) async fn run(
        &mut self,
        db: &mut LeaderSession,
        queues: &mut Queues,
        mover: &mut Mover,
    ) -> Result<()> {
        for (chore, name) in CHORES {
            if self.chore_at(chore, queues).is_none_or(|at| at > Instant::now()) {
                continue;
            }
            let (last, started) = (self.timers[chore as usize], Instant::now());
            db.allow(last.limit).await?;
            self.timers[chore as usize] = match self.run_chore(chore, db, queues, mover).await {
                Ok(wait) => {
                    self.faults.clear(name);
                    Timer {
                        not_before: Instant::now() + wait,
                        rest: Duration::ZERO,
                        limit: STATEMENT_LIMIT,
                    }
                }
                Err(error) => {
                    let error = db.survive(error).await?;
                    self.faults.note(name, format!("{name} fails: {error}"));
                    let is_slow = error.sqlstate() == Some(STATEMENT_TIMEOUT);
                    let limit = if is_slow { db.doubled_limit() } else { last.limit };
                    let rest = (last.rest * 2).clamp(REST.0, REST.1);
                    Timer {
                        not_before: Instant::now() + rest.max(started.elapsed() * LEAST_REST),
                        rest,
                        limit,
                    }
                }
            };
        }
        Ok(())
    }

    /// Returns how long the chore need not run again.
    async fn run_chore(
        &mut self,
        chore: Chore,
        db: &mut LeaderSession,
        queues: &mut Queues,
        mover: &mut Mover,
    ) -> Result<Duration> {
        match chore {
            // It spends a seq, so that no older snapshot of Postgres can pass for the present.
            Chore::AdvanceCounter => {
                let advance =
                    db.query("SELECT setval('forebay.entry_seq', $1)").bind(db.spend_seqs(1));
                self.advanced = (db.row(advance).await?.try_get(0)?, queues.has_jobs_in_flight());
                return Ok(COUNT_EVERY);
            }
            Chore::AdvanceWorkflows => return self.workflows.advance(db, queues).await,
            Chore::ReviewWorkflows => return self.workflow_review.walk(db).await,
            Chore::PruneWorkflows => return prune_workflows(db).await,
            Chore::Survey => self.suspects.expect(self.scheduler.survey(db, queues).await?),
            Chore::Promote => self.scheduler.promote(db, queues).await?,
            Chore::ReleaseSuspects => self.suspects.release(db, queues).await?,
            Chore::Tick => self.scheduler.tick(db, queues).await?,
            Chore::CorrectTimes => return self.scheduler.correct_times(db).await,
            Chore::SweepKeys => self.sweep.run(db, queues).await?,
            Chore::Expire => _ = mover.divert(db, &std::mem::take(&mut self.expired)).await?,
            Chore::RecordObstacles => {
                self.obstacles.record(db, queues.all(), self.claim.has_live_neighbour()).await?;
                return Ok(queues.refresh_every() * 2);
            }
            Chore::RecordBacklogs => return self.backlogs.record(db).await,
            Chore::CheckPolicies => {
                let check = db.query("SELECT forebay.check_row_security()");
                return db.execute(check).await.map(|_| POLICIES_EVERY);
            }
            // It removes the unique keys, records, history and dead jobs that are past their time.
            Chore::Prune => {
                let (prune, started) =
                    (db.query("SELECT forebay.prune($1)").bind(PRUNE_ROWS), Instant::now());
                let has_more: bool = db.row(prune).await?.try_get(0)?;
                return Ok(if has_more { started.elapsed() * LEAST_REST } else { PRUNE_EVERY });
            }
        }
        Ok(Duration::ZERO)
    }
}
