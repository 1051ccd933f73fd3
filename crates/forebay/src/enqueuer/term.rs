//! One leader's time in office: a turn of every step that has work, and then a rest.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use sqlx::Row;
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::arrivals::Arrivals;
use super::background::Finished;
use super::census::Census;
use super::doorbell::Doorbell;
use super::gauges::Gauges;
use super::health::Health;
use super::lead::Lock;
use super::queue::{Queue, Timeouts};
use super::recall::Recalls;
use super::schedule::Schedule;
use super::snapshot::Snapshot;
use crate::admin::Delivery;
use crate::attempts::Attempts;
use crate::error::Result;
use crate::outage::Outage;
use crate::redis::Redis;
use crate::servers::Servers;
use crate::session::UNIQUE_VIOLATION;

/// Chores that visit every queue come this far apart for each queue, within these bounds.
const CHORES_EVERY: (Duration, Duration, Duration) =
    (Duration::from_millis(25), Duration::from_secs(1), Duration::from_secs(5));
const PRUNE_EVERY: Duration = Duration::from_secs(5);
/// The most rows of each table in one statement.
const PRUNE_ROWS: i32 = 1000;
/// The most bytes of batches in memory, over all queues, before no more are made.
const BATCH_MEMORY: usize = 8 << 20;

pub(super) struct Term {
    pub(super) servers: Servers,
    /// That of a queue that has none yet.
    pub(super) delivery: Delivery,
    pub(super) lock: Lock,
    health: Health,
    pub(super) doorbell: Doorbell,
    pub(super) schedule: Schedule,
    pub(super) arrivals: Arrivals,
    pub(super) recalls: Recalls,
    pub(super) census: Census,
    gauges: Gauges,
    pub(super) timeouts: Timeouts,

    /// Only ever added to, so that background tasks can name a queue by its place.
    pub(super) queues: Vec<Queue>,
    pub(super) places: BTreeMap<Arc<str>, usize>,
    /// The queue whose backlog was served last, and the one that was last checked for new jobs.
    pub(super) served: usize,
    pub(super) probed: usize,
    /// The last scan's.
    pub(super) snapshot: Snapshot,
    /// The last seq given out, and which server and timeline this is. Set by the takeover.
    pub(super) last_seq: i64,
    pub(super) origin: String,
    has_taken_over: bool,
    has_twins: bool,
    refresh_at: Instant,
    prune_at: Instant,

    pub(super) redis: Option<Redis>,
    pub(super) redis_outage: Outage,
    pub(super) attempts: Arc<Attempts>,
    pub(super) tasks: JoinSet<Finished>,
}

impl Term {
    pub(super) fn new(servers: &Servers, delivery: Delivery, lock: Lock, health: Health) -> Self {
        Self {
            servers: servers.clone(),
            delivery,
            lock,
            health,
            doorbell: Doorbell::new(servers),
            schedule: Schedule::new(),
            arrivals: Arrivals::new(),
            recalls: Recalls::new(),
            timeouts: Timeouts::new(),
            census: Census::new(servers),
            gauges: Gauges::new(),
            queues: Vec::new(),
            places: BTreeMap::new(),
            served: 0,
            probed: 0,
            snapshot: Snapshot::default(),
            last_seq: 0,
            origin: String::new(),
            has_taken_over: false,
            has_twins: false,
            refresh_at: Instant::now(),
            prune_at: Instant::now(),
            redis: servers.redis(),
            redis_outage: servers.redis_outage.clone(),
            attempts: Arc::new(Attempts::new(servers.database.clone())),
            tasks: JoinSet::new(),
        }
    }

    /// An error ends the term. The next leader starts from what Postgres and Redis then hold.
    pub(super) async fn turn(&mut self) -> Result<()> {
        let result = self.steps().await;
        self.gauges.publish(&self.queues, &mut self.census);
        if result.is_ok() {
            self.health.progressed();
        }
        if let Err(error) = &result {
            self.has_twins |= error.sqlstate() == Some(UNIQUE_VIOLATION);
            // A ring may have been taken and not yet acted on.
            self.wake();
        }
        self.lock.recover(result).await
    }

    /// Each step changes the leader's memory only after its statement has committed.
    async fn steps(&mut self) -> Result<()> {
        if !self.has_taken_over {
            self.take_over().await?;
            self.has_taken_over = true;
        }
        if self.has_twins {
            self.lock.session.separate_twins().await?;
            self.has_twins = false;
        }
        if self.doorbell.check(&mut self.lock.session).await? {
            self.wake();
        }
        if self.doorbell.take_settings() {
            self.refresh().await?;
        }
        self.exchange();
        self.switch();
        self.resend().await?;
        self.tend_offers().await?;
        self.recall().await?;
        let arrivals_go_first = self.arrivals.goes_first();
        if arrivals_go_first {
            self.find_arrivals().await?;
        }
        self.admit().await?;
        // Redis takes the batch while Postgres goes on.
        self.exchange();
        self.tend_offers().await?;
        self.settle().await?;
        self.exchange();
        if !arrivals_go_first {
            self.find_arrivals().await?;
        }
        self.survey().await?;
        self.promote().await?;
        self.tick().await?;
        self.sweep().await?;
        let expired = std::mem::take(&mut self.census.expired);
        self.divert(&expired).await?;
        self.do_chores().await?;
        self.prune().await
    }

    /// What visits every queue, now and then.
    async fn do_chores(&mut self) -> Result<()> {
        if Instant::now() < self.refresh_at {
            return Ok(());
        }
        self.refresh().await?;
        self.record_obstacles().await?;
        let (each, least, most) = CHORES_EVERY;
        let every = (each * self.queues.len() as u32).clamp(least, most);
        (self.refresh_at, self.doorbell.slow_poll) = (Instant::now() + every, every);
        self.queues.iter_mut().for_each(|queue| queue.feed.look_early(self.refresh_at));
        if let Some(count) = self.census.start(&self.queues, &self.schedule, &self.arrivals) {
            self.tasks.spawn(async { Finished::Census(Box::new(count.await)) });
        }
        Ok(())
    }

    /// Removes the keys and records that are past their time. It takes at most a fifth of the time.
    async fn prune(&mut self) -> Result<()> {
        let started = Instant::now();
        if started >= self.prune_at {
            self.prune_at = started + PRUNE_EVERY;
            let session = &mut self.lock.session;
            let prune = session.query("SELECT forebay.prune($1)").bind(PRUNE_ROWS);
            if session.row(prune).await?.try_get(0)? {
                self.prune_at = Instant::now() + started.elapsed() * 4;
            }
        }
        Ok(())
    }

    pub(super) fn wake(&mut self) {
        self.arrivals.wake();
        self.queues.iter_mut().for_each(Queue::wake);
        self.schedule.wake();
    }

    pub(super) fn can_batch(&self) -> bool {
        self.queues.iter().map(|queue| queue.feed.bytes()).sum::<usize>() < BATCH_MEMORY
    }

    /// Waits until some step has work.
    pub(super) async fn rest(&mut self) {
        let can_batch = self.can_batch();
        let queues = self.queues.iter().filter_map(|queue| queue.due_at(can_batch));
        let due = queues
            .chain(
                [self.schedule.due_at(), self.arrivals.due_at(), self.recall_at()]
                    .into_iter()
                    .flatten(),
            )
            .chain([self.prune_at, self.lock.confirm_at()])
            .fold(self.refresh_at.min(self.doorbell.next_poll()), Instant::min);
        // A timer that is already due would still wait for the next millisecond.
        if due <= Instant::now() {
            return;
        }
        tokio::select! {
            () = tokio::time::sleep_until(due) => {}
            () = self.doorbell.rung() => {}
            Some(finished) = self.tasks.join_next() => self.collect(finished),
        }
    }
}
