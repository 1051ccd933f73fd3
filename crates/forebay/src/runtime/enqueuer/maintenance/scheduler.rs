//! Stages scheduled jobs and retries when they are due, and finds new queues and wakes dormant ones.

use std::sync::Arc;
use std::time::Duration;

use sqlx::Row;
use tokio::time::Instant;

use super::cron;
use crate::error::Result;
use crate::runtime::enqueuer::flow::BATCH_JOBS;
use crate::runtime::enqueuer::queue::Queues;
use crate::runtime::enqueuer::session::{BATCH_BYTES, LeaderSession};

/// The least time between surveys, however fast producers notify.
const SURVEY_EVERY: Duration = Duration::from_millis(20);
/// How long to wait when the only due rows are locked.
const LOCKED_WAIT: Duration = Duration::from_millis(100);
const CORRECT_EVERY: Duration = Duration::from_secs(5);
/// The most jobs of each sort whose times one statement corrects.
const CORRECT_JOBS: i32 = 1000;
/// The most new queues that one survey finds.
const NEW_QUEUES: usize = 1000;
/// The most known queues that one survey covers. The next one goes on from there.
const SURVEY_QUEUES: usize = 256;

pub(super) struct Scheduler {
    /// Scans start here, in Unix microseconds, to stay clear of deleted rows. It trails the clock
    /// by a second, and counting the jobs finds any row that was committed later than that.
    floor: i64,
    /// The name after which the next survey starts, which is empty at the start of a round.
    surveyed: Arc<str>,
    /// Whether there has been news since this round of surveys began.
    needs_round: bool,
    pub(super) survey: Timer,
    pub(super) promote: Timer,
    pub(super) tick: Timer,
}

/// When some work is due, if there is any, and the time before which it must not be repeated.
pub(super) struct Timer {
    due_at: Option<Instant>,
    not_before: Instant,
}

impl Timer {
    pub(super) fn due_at(&self) -> Option<Instant> {
        self.due_at.map(|at| at.max(self.not_before))
    }

    fn ran(&mut self, has_more: bool, rest: Duration) {
        (self.due_at, self.not_before) = (has_more.then(Instant::now), Instant::now() + rest);
    }
}

impl Scheduler {
    pub(super) fn new() -> Self {
        let timer = |due_at| Timer { due_at, not_before: Instant::now() };
        Self {
            floor: 0,
            surveyed: "".into(),
            needs_round: true,
            survey: timer(Some(Instant::now())),
            promote: timer(None),
            tick: timer(None),
        }
    }

    pub(super) fn floor(&self) -> i64 {
        self.floor
    }

    /// There may be new rows, of which one is for this time in Unix microseconds.
    pub(super) fn expect(&mut self, time: Option<i64>) {
        self.floor = self.floor.min(time.unwrap_or(i64::MAX));
        (self.survey.due_at, self.needs_round) = (Some(Instant::now()), true);
    }

    /// Learns when the next job and the next tick are due, and which queues are new. Returns
    /// whether any suspect is waiting.
    pub(super) async fn survey(
        &mut self,
        db: &mut LeaderSession,
        queues: &mut Queues,
    ) -> Result<bool> {
        self.needs_round &= !self.surveyed.is_empty();
        let page = Vec::from_iter(queues.names_after(&self.surveyed).take(SURVEY_QUEUES).cloned());
        queues.activate_named(&page);
        let is_last_page = page.len() < SURVEY_QUEUES;
        let bounds = [&self.surveyed].into_iter().chain(&page).map(|name| &**name);
        // A tilde sorts after every queue's name.
        let bounds = Vec::from_iter(bounds.chain(is_last_page.then_some("~")));
        let survey = db.query(include_str!("sql/survey.sql")).bind(bounds).bind(self.floor);
        let (row, now) = (db.row(survey.bind(NEW_QUEUES as i64)).await?, Instant::now());
        // Far ahead, the two clocks may drift apart, and a later survey will be nearer.
        let after = |seconds: f64| now + Duration::from_secs_f64(seconds.clamp(0.0, 3600.0));
        self.promote.due_at = row.try_get::<Option<f64>, _>("next_due")?.map(after);
        self.tick.due_at = row.try_get::<Option<f64>, _>("next_tick")?.map(after);
        let new: Vec<String> = row.try_get("new_queues")?;
        queues.register(db, &new).await?;
        // If the clock has been set back, jobs that are due lie behind the floor.
        let is_floor_ahead = row.try_get("is_floor_ahead")?;
        if is_floor_ahead {
            self.floor = 0;
        }
        self.surveyed = page.get(SURVEY_QUEUES - 1).cloned().unwrap_or_default();
        self.needs_round |= new.len() == NEW_QUEUES;
        self.survey.ran(!is_last_page || self.needs_round || is_floor_ahead, SURVEY_EVERY);
        Ok(row.try_get("has_suspects")?)
    }

    /// One statement moves the rows, so a crash leaves each in one table or the other.
    pub(super) async fn promote(
        &mut self,
        db: &mut LeaderSession,
        queues: &mut Queues,
    ) -> Result<()> {
        let promote = db.query(include_str!("sql/promote.sql")).bind(self.floor);
        let row = db.row(promote.bind(BATCH_JOBS as i64).bind(BATCH_BYTES as i64)).await?;
        tracing::trace!(target: "forebay::step", step = "promoted");
        self.floor = row.try_get("floor")?;
        let rest =
            if row.try_get::<i64, _>("promoted")? == 0 { LOCKED_WAIT } else { Duration::ZERO };
        self.promote.ran(row.try_get("more")?, rest);
        queues.wake();
        queues.activate_named(&row.try_get::<Vec<String>, _>("queues")?);
        Ok(())
    }

    /// Brings back the schedules and jobs that a clock which ran ahead has left in the future.
    /// Returns how long to wait before the next call.
    pub(super) async fn correct_times(&mut self, db: &mut LeaderSession) -> Result<Duration> {
        let correct = db.query("SELECT forebay.correct_times($1)").bind(CORRECT_JOBS);
        let rows: i64 = db.row(correct).await?.try_get(0)?;
        if rows == 0 {
            return Ok(CORRECT_EVERY);
        }
        tracing::warn!(rows, "Postgres's clock has gone back; schedules and jobs now follow it");
        self.expect(Some(0));
        Ok(LOCKED_WAIT)
    }

    pub(super) async fn tick(&mut self, db: &mut LeaderSession, queues: &mut Queues) -> Result<()> {
        self.tick.ran(false, cron::tick(db).await?);
        queues.wake();
        Ok(())
    }
}
