//! The leader's loop: a turn in which every part does what is due, and then a rest.

use std::convert::Infallible;

use futures_util::FutureExt;
use tokio::time::Instant;

use super::admission::{Action, Admission, Arrivals, Wakeups};
use super::completion::{Recaller, settle};
use super::deletion::{delete_queues, remove_keys};
use super::dispatch::{Dispatcher, Mover, reload, reload_at};
use super::health::Health;
use super::maintenance::Maintenance;
use super::queue::Queues;
use super::recovery::{Claim, History, Resender, take_over};
use super::session::LeaderSession;
use crate::client::admin::Delivery;
use crate::error::Result;
use crate::runtime::delivery::outlets::Outlets;
use crate::runtime::postgres::session::{LOCK_TIMEOUT, is_refusal};
use crate::runtime::servers::Servers;

const DELIVERING: &str = "delivering";

/// One enqueuer's time as the leader. Each part changes what it remembers only after its statement
/// has committed, and the next leader starts from what Postgres and the outlets hold.
pub(super) struct Leader {
    servers: Servers,
    delivery: Option<Delivery>,
    db: LeaderSession,
    queues: Queues,
    health: Health,
    claim: Claim,
    wakeups: Wakeups,
    arrivals: Arrivals,
    admission: Admission,
    mover: Mover,
    dispatcher: Dispatcher,
    recaller: Recaller,
    resender: Resender,
    maintenance: Maintenance,
    refresh_at: Instant,
}

impl Leader {
    /// `delivery` is that of a new queue that has none set.
    pub(super) fn new(
        servers: &Servers,
        delivery: Option<Delivery>,
        db: LeaderSession,
        health: Health,
        claim: Claim,
    ) -> Self {
        Self {
            servers: servers.clone(),
            delivery,
            db,
            queues: Queues::new(Outlets::new(servers, delivery)),
            wakeups: Wakeups::new(servers),
            arrivals: Arrivals::new(),
            admission: Admission::default(),
            mover: Mover::new(health.faults().clone()),
            dispatcher: Dispatcher::new(servers.redis_outage.clone(), health.faults().clone()),
            recaller: Recaller::new(),
            resender: Resender::new(claim.clone()),
            maintenance: Maintenance::new(servers, health.faults(), claim.clone()),
            refresh_at: Instant::now(),
            health,
            claim,
        }
    }

    /// Leads until the session is lost. `working` is called after each turn.
    pub(super) async fn run(
        mut self,
        history: &mut History,
        mut working: impl FnMut(),
    ) -> Result<Infallible> {
        loop {
            self.lead(history, &mut working).await?;
            // The parts name queues by their places in a list, so all of them start over, as under a
            // new leader. The session keeps its locks, of which `wakeups` holds one.
            let Self { servers, delivery, db, health, claim, wakeups, .. } = self;
            self = Self { wakeups, ..Self::new(&servers, delivery, db, health, claim) };
            self.queues.wake();
        }
    }

    /// Leads until it has deleted a queue.
    async fn lead(&mut self, history: &mut History, working: &mut impl FnMut()) -> Result<()> {
        let mut _key_removal = None;
        loop {
            let started = Instant::now();
            let result = async {
                take_over(&mut self.db, &mut self.queues, history, self.claim.prefix()).await?;
                _key_removal = remove_keys(&mut self.db, &self.servers).await?;
                Ok(())
            };
            let result = result.await;
            if self.end_turn(result, started).await? {
                break;
            }
        }
        loop {
            let started = Instant::now();
            let result = self.deliver().await;
            let took = started.elapsed();
            if result.as_ref().err().is_none_or(is_refusal) {
                self.maintenance.run(&mut self.db, &mut self.queues, &mut self.mover).await?;
                history.saw(self.maintenance.counter());
            }
            self.end_turn(result, Instant::now() - took).await?;
            working();
            if delete_queues(&mut self.db, &mut self.queues, self.health.faults()).await? {
                return Ok(());
            }
            self.rest().await;
        }
    }

    async fn deliver(&mut self) -> Result<()> {
        if self.wakeups.check(&mut self.db).await? {
            self.queues.wake();
        }
        self.pass_on_news();
        if self.wakeups.take_workflows() {
            self.maintenance.workflows.wake();
        }
        if self.wakeups.take_settings()
            || self.queues.pause_ends_at().is_some_and(|at| at <= Instant::now())
        {
            self.queues.refresh(&mut self.db).await?;
        }
        let (db, queues) = (&mut self.db, &mut self.queues);
        self.dispatcher.run(db, queues).await?;
        self.resender.run(db, queues).await?;
        self.dispatcher.retire(db, queues, self.claim.is_held());
        reload(db, queues).await?;
        self.recaller.run(db, queues).await?;
        let arrivals_go_first = self.arrivals.goes_first();
        if arrivals_go_first {
            self.arrivals.run(db, queues).await?;
        }
        self.admit().await?;
        // Redis takes each batch while Postgres goes on.
        let (db, queues) = (&mut self.db, &mut self.queues);
        self.dispatcher.run(db, queues).await?;
        settle(db, queues).await?;
        self.dispatcher.run(db, queues).await?;
        if !arrivals_go_first {
            self.arrivals.run(db, queues).await?;
        }
        queues.put_idle_aside();
        self.refresh_if_due().await
    }

    /// Moves the staged jobs that may go into flight.
    async fn admit(&mut self) -> Result<()> {
        let (db, queues, started) = (&mut self.db, &mut self.queues, Instant::now());
        let selections = self.admission.select(db, queues).await?;
        let have_left = self.mover.run(db, queues, &selections).await?;
        if selections.iter().any(|selection| selection.has_taken()) {
            self.wakeups.found_jobs(started.elapsed());
            let jobs =
                selections.iter().flat_map(|selection| selection.taken(Action::Send)).count();
            metrics::histogram!("forebay_enqueuer_batch_jobs").record(jobs as f64);
            metrics::histogram!("forebay_enqueuer_batch_duration_seconds")
                .record(started.elapsed());
        }
        let results = selections.into_iter().zip(have_left);
        self.admission.advance(db, queues, &mut self.maintenance.sweep, results).await
    }

    /// Does all that visits every queue in one turn, so that an idle leader seldom wakes.
    async fn refresh_if_due(&mut self) -> Result<()> {
        if Instant::now() >= self.refresh_at {
            self.queues.refresh(&mut self.db).await?;
            self.wakeups.slow_poll = self.queues.refresh_every();
            self.refresh_at = Instant::now() + self.wakeups.slow_poll;
            for index in 0..self.queues.all().len() {
                self.queues[index].outlet_state.look_early(self.refresh_at);
            }
            self.maintenance.after_refresh(&self.queues, &self.arrivals);
        }
        Ok(())
    }

    /// Tells the parts that search for jobs that there may be new ones.
    fn pass_on_news(&mut self) {
        let (is_woken, scheduled_for) = (self.queues.take_woken(), self.mover.take_scheduled());
        if is_woken {
            self.arrivals.wake();
            self.admission.wake();
        }
        if is_woken || scheduled_for.is_some() {
            self.maintenance.expect(scheduled_for);
        }
    }

    /// Returns whether the turn succeeded. An error means that the session is lost.
    async fn end_turn(&mut self, result: Result<()>, started: Instant) -> Result<bool> {
        let (faults, has_succeeded) = (self.health.faults(), result.is_ok());
        if let Err(error) = &result {
            let is_locked = error.sqlstate() == Some(LOCK_TIMEOUT);
            let hint =
                if is_locked { "; look for a session that locks Forebay's tables" } else { "" };
            faults.note(DELIVERING, format!("delivering jobs fails: {error}{hint}"));
            // A notification may have been taken and not yet acted on.
            self.queues.wake();
        } else {
            faults.clear(DELIVERING);
            self.health.progressed();
        }
        self.db.end_turn(result, started.elapsed()).await?;
        self.db.confirm().await?;
        faults.report(&mut self.db).await?;
        Ok(has_succeeded)
    }

    /// Waits until some part has work.
    async fn rest(&mut self) {
        self.pass_on_news();
        let (db, queues) = (&mut self.db, &mut self.queues);
        let reload_at = queues.active().filter_map(reload_at).min().filter(|_| queues.can_batch());
        let due = [
            self.arrivals.due_at(),
            Admission::due_at(queues),
            reload_at,
            queues.pause_ends_at(),
            self.dispatcher.due_at(queues),
            self.recaller.due_at(queues),
            self.resender.due_at(queues),
            self.maintenance.due_at(queues),
        ];
        let latest = self.refresh_at.min(self.wakeups.next_poll()).min(db.confirm_at());
        let due = due.into_iter().flatten().fold(latest, Instant::min);
        // A timer that is already due would still wait for the next millisecond.
        let counts = if due <= Instant::now() {
            // A turn need not wait for anything, and its background tasks may share its thread.
            tokio::task::coop::consume_budget().await;
            self.maintenance.counted().now_or_never().flatten()
        } else {
            tokio::select! {
                () = tokio::time::sleep_until(due) => None,
                () = self.wakeups.notified() => None,
                () = self.dispatcher.until_finished(db, queues) => None,
                counts = self.maintenance.counted() => counts,
            }
        };
        self.maintenance.publish(counts, queues, &mut self.arrivals);
    }
}
