//! Makes the calls that each queue's outlet is owed, and takes in what they find.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::Instant;

use crate::error::Result;
use crate::runtime::delivery::outlet::{Broken, Call, Checked, Expired, Report};
use crate::runtime::delivery::reclaim::GracePeriod;
use crate::runtime::enqueuer::faults::Faults;
use crate::runtime::enqueuer::queue::{Queue, Queues};
use crate::runtime::enqueuer::session::LeaderSession;
use crate::runtime::outage::Outage;
use crate::runtime::redis::is_unavailable;

/// The most looks on the leader's session in one pass, so that new jobs are admitted in between.
const MOST_LOOKS: usize = 32;
const RETIRE_AGAIN: Duration = Duration::from_secs(2);
/// A push to a list cannot be undone, so it waits this long for cancelled jobs to be withdrawn.
const HAND_OFF_WAIT: Duration = Duration::from_millis(500);
const RECLAIMING: &str = "taking back expired leases";
const SENDING: &str = "sending jobs to Redis";

pub(crate) struct Dispatcher {
    tasks: JoinSet<(usize, Finished)>,
    /// By queue.
    reclaims: HashMap<usize, Reclaim>,
    /// The queues in which a look has found expired leases.
    expired: Vec<usize>,
    /// By queue: when to try again to remove the stream of an earlier delivery.
    retire_at: BTreeMap<usize, Instant>,
    outage: Outage,
    faults: Faults,
}

/// The result of a call that ran in the background.
enum Finished {
    Exchange(Result<Checked<Report>>),
    Reclaim(Result<usize>),
    Retire(Result<()>),
}

#[derive(Default)]
struct Reclaim {
    grace: GracePeriod,
    is_running: bool,
}

impl Dispatcher {
    /// `outage` is where the failures of background calls are logged.
    pub(crate) fn new(outage: Outage, faults: Faults) -> Self {
        let (tasks, reclaims, expired, retire_at) = Default::default();
        Self { tasks, reclaims, expired, retire_at, outage, faults }
    }

    pub(crate) fn due_at(&self, queues: &Queues) -> Option<Instant> {
        let at_once = queues.rerouted.first().or(self.expired.first()).map(|_| Instant::now());
        queues
            .active()
            .filter_map(exchange_at)
            .chain(self.retire_at.values().copied())
            .chain(at_once)
            .min()
    }

    /// Takes in the calls that have finished, and makes those that are due.
    pub(crate) async fn run(&mut self, db: &mut LeaderSession, queues: &mut Queues) -> Result<()> {
        while let Some(finished) = self.tasks.try_join_next() {
            self.collect(finished, db, queues);
        }
        let mut due = queues.due(|_, queue| exchange_at(queue));
        due.sort_by_key(|&index| exchange_at(&queues[index]));
        let mut looks = 0;
        for index in due {
            let queue = &mut queues[index];
            let Some(outlet) = &queue.epoch.outlet else { continue };
            if looks >= MOST_LOOKS && outlet.capabilities().is_offered_by_move {
                continue;
            }
            let in_flight = queue.in_flight.current.runs();
            let exchange = queue.outlet_state.start(
                queue.epoch.number,
                &queue.settings,
                &db.identity,
                in_flight,
            );
            let is_look = exchange.look;
            match outlet.exchange(exchange) {
                Call::Background(call) => {
                    drop(self.tasks.spawn(async move { (index, Finished::Exchange(call.await)) }))
                }
                Call::OnSession(call) => {
                    looks += usize::from(is_look);
                    let result = call(db).await;
                    self.exchanged(index, result, db, queue)?;
                }
            }
        }
        while let Some(index) = self.expired.pop() {
            self.reclaim(index, db, queues).await?;
        }
        Ok(())
    }

    /// Removes the streams that queues have left behind. Without the claim to the prefix, a stream
    /// of the same name may be a neighbour's.
    pub(crate) fn retire(&mut self, db: &LeaderSession, queues: &mut Queues, has_claim: bool) {
        let again =
            self.retire_at.extract_if(.., |_, at| *at <= Instant::now()).map(|(index, _)| index);
        for index in std::mem::take(&mut queues.rerouted).into_iter().chain(again) {
            let (Queue { name, epoch, .. }, feeder) =
                (&queues[index], (!has_claim).then(|| db.identity.clone()));
            if let Some(call) = queues.outlets.retire(name, (&epoch.route, epoch.number), feeder) {
                self.tasks.spawn(async move { (index, Finished::Retire(call.await)) });
            }
        }
    }

    /// Waits for a call to finish, and takes it in. Cancel safe.
    pub(crate) async fn until_finished(&mut self, db: &LeaderSession, queues: &mut Queues) {
        match self.tasks.join_next().await {
            Some(finished) => self.collect(finished, db, queues),
            None => std::future::pending().await,
        }
    }

    fn collect(
        &mut self,
        finished: Result<(usize, Finished), tokio::task::JoinError>,
        db: &LeaderSession,
        queues: &mut Queues,
    ) {
        let result = match finished {
            Ok((index, Finished::Exchange(result))) => {
                if let Ok(Ok(report)) = &result {
                    report
                        .full
                        .as_ref()
                        .map_or_else(|| self.outage.over(), |full| self.outage.failed(full));
                }
                self.exchanged(index, result, db, &mut queues[index])
            }
            Ok((index, Finished::Reclaim(result))) => {
                let reclaim = self.reclaims.entry(index).or_default();
                reclaim.is_running = false;
                result.map(drop).inspect_err(|_| reclaim.grace.restart())
            }
            Ok((index, Finished::Retire(result))) => result
                .inspect_err(|_| _ = self.retire_at.insert(index, Instant::now() + RETIRE_AGAIN)),
            Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
            // The runtime is shutting down.
            Err(_) => Ok(()),
        };
        result.unwrap_or_else(|error| self.outage.failed(&error));
    }

    /// Takes in the result of an exchange, and passes on its error.
    fn exchanged(
        &mut self,
        index: usize,
        result: Result<Checked<Report>>,
        db: &LeaderSession,
        queue: &mut Queue,
    ) -> Result<()> {
        let reclaim = self.reclaims.entry(index).or_default();
        match result {
            Ok(Ok(report)) if report.last > db.last_seq() => {
                // The outlet has entries that Postgres never gave out, so Postgres has lost commits.
                let (cause, seen) = ("ahead_of_postgres".into(), queue.epoch.number.to_string());
                queue.found_broken(Broken { cause, seen, last_look: None });
            }
            Ok(Ok(report)) => {
                let was_sound = queue.outlet_state.is_sound();
                queue.outlet_state.succeeded(&report);
                if let Some(full) = &report.full {
                    self.faults.note(SENDING, format!("{SENDING} fails, as it is full: {full}"));
                }
                let has_withdrawn =
                    report.recalled.as_ref().is_some_and(|it| !it.withdrawn.is_empty());
                if queue.capabilities().is_hand_off
                    && (has_withdrawn || (!was_sound && queue.has_unsent_rows()))
                {
                    queue.outlet_state.hold_back(report.last, HAND_OFF_WAIT);
                }
                if let Some(recalled) = report.recalled {
                    queue.recall.answer = recalled;
                }
                if let Some(look) = report.look {
                    queue.saw(&look);
                    if reclaim.grace.is_over(queue.settings.lease())
                        && look.stale
                        && !reclaim.is_running
                    {
                        self.expired.push(index);
                    }
                }
            }
            Ok(Err(broken)) => queue.found_broken(broken),
            Err(error) => {
                queue.outlet_state.failed();
                reclaim.grace.restart();
                // A queue's other calls may succeed in between, so this fault is left to lapse.
                if is_unavailable(&error) {
                    self.faults.note(SENDING, format!("{SENDING} fails: {error}"));
                }
                return Err(error);
            }
        }
        Ok(())
    }

    /// Fails a queue's attempts whose leases have expired.
    async fn reclaim(
        &mut self,
        index: usize,
        db: &mut LeaderSession,
        queues: &mut Queues,
    ) -> Result<()> {
        let (reclaim, queue) = (self.reclaims.entry(index).or_default(), &mut queues[index]);
        let Some(outlet) = &queue.epoch.outlet else { return Ok(()) };
        let seqs = (queue.keep_from(), queue.flow.usage.delivered());
        match outlet.reclaim(Expired {
            epoch: queue.epoch.number,
            lease: queue.settings.lease(),
            seqs,
        }) {
            Some(Call::Background(call)) => {
                reclaim.is_running = true;
                self.tasks.spawn(async move { (index, Finished::Reclaim(call.await)) });
            }
            Some(Call::OnSession(call)) => match call(db).await {
                Ok(0) => {}
                Ok(_) => {
                    self.faults.clear(RECLAIMING);
                    queue.outlet_state.look_now();
                    queues.wake();
                }
                Err(error) => self
                    .faults
                    .note(RECLAIMING, format!("{RECLAIMING} fails: {}", db.survive(error).await?)),
            },
            None => {}
        }
        Ok(())
    }
}

fn exchange_at(queue: &Queue) -> Option<Instant> {
    let at = queue.outlet_state.due_at().filter(|_| queue.epoch.outlet.is_some())?;
    // A Redis that never answers must not put off a switch away from it.
    queue.switch_at().is_none_or(|switch| switch > Instant::now()).then_some(at)
}
