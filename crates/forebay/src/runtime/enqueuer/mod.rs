//! The enqueuer: one leader moves committed jobs into flight, and settles them.
//!
//! `election` wins the lock, and `leader` is the loop that runs while it is held. In each turn,
//! `admission` picks staged jobs, `dispatch` moves and sends them, and `completion` deletes those
//! that have succeeded. `recovery` mends the outlets, and `maintenance` does the rest. They all
//! commit on the leader's `session`, and share what it remembers of each `queue` and its `flow`.

mod admission;
mod completion;
mod deletion;
mod dispatch;
mod election;
mod faults;
#[cfg(test)]
mod fixture;
mod flow;
mod health;
mod leader;
mod maintenance;
mod queue;
mod recovery;
mod session;

use crate::client::admin::Delivery;
use crate::error::{ErrorKind, Result};
use crate::runtime::backend::{Backend, Store};
use crate::runtime::link_speed::LinkSpeed;
use crate::runtime::outage::Backoff;
use crate::runtime::servers::Servers;
use election::Elector;
pub use health::Health;
use leader::Leader;
use recovery::{Claim, History};
use session::LeaderSession;

/// Sends committed jobs on their way to workers, and moves due retries back to their queues.
///
/// Run any number, in your application or as `forebay enqueuer`: one leads, and the others stand
/// by. It needs direct connections to Postgres, or a pooler in session mode.
///
/// ```
/// # async fn example(backend: forebay::Backend) -> Result<(), forebay::Error> {
/// # let shutdown = async {};
/// forebay::Enqueuer::new(backend).run(shutdown).await
/// # }
/// ```
#[derive(Debug)]
#[must_use = "an enqueuer does nothing until it is run"]
pub struct Enqueuer {
    backend: Backend,
    delivery: Option<Delivery>,
    health: Health,
}

impl Enqueuer {
    /// An enqueuer for every queue in the backend's schema.
    pub fn new(backend: Backend) -> Self {
        Self { backend, delivery: None, health: Health::new() }
    }

    /// The delivery that it gives a new queue that has none set, and which the queue then keeps.
    /// By default that is [`Delivery::Stream`] if the backend has a Redis, and else [`Delivery::Postgres`].
    pub fn delivery(self, delivery: Delivery) -> Self {
        Self { delivery: Some(delivery), ..self }
    }

    /// A live view of this enqueuer, for probes.
    pub fn health(&self) -> Health {
        self.health.clone()
    }

    /// Leads or stands by until `shutdown` completes, waiting out any outage.
    ///
    /// It fails only at the start, if the database is not set up for it. Stopping is safe at any
    /// moment, so dropping this future is as good as `shutdown`.
    pub async fn run(self, shutdown: impl Future) -> Result<()> {
        crate::runtime::telemetry::metrics();
        let _stopped = self.health.until_dropped();
        let Store::Servers(servers) = &self.backend.0 else {
            // Memory needs none, but an application need not know that.
            self.health.assume_well();
            shutdown.await;
            return Ok(());
        };
        // This client is not the leader's own, on which a call may wait behind large batches.
        let (redis, claim) = (servers.redis(), Claim::new(servers));
        tokio::select! {
            result = self.serve(servers, &claim) => result,
            never = claim.keep(redis.clone(), self.health.faults()) => match never {},
            never = self.health.watch_redis(servers, redis) => match never {},
            never = self.health.keep_publishing() => match never {},
            _ = shutdown => Ok(()),
        }
    }

    /// Stands for election and leads, over one connection after another.
    async fn serve(&self, servers: &Servers, claim: &Claim) -> Result<()> {
        let (outage, mut backoff) = (&servers.postgres_outage, Backoff::new());
        let mut elector = Elector::new(servers, self.health.faults());
        let (mut history, speed, mut has_worked) =
            (History::default(), LinkSpeed::default(), false);
        loop {
            let mut working = || {
                has_worked = true;
                self.health.postgres(None);
                outage.over();
                backoff.reset();
            };
            let lead = async {
                let mut standing_by = || {
                    claim.stand_by();
                    working();
                };
                let session = elector.stand(&mut history, &mut standing_by).await?;
                let db = LeaderSession::new(session, speed.clone()).await?;
                claim.lead(&db.identity, history.predecessor());
                self.health.set_leader(true);
                let leader =
                    Leader::new(servers, self.delivery, db, self.health.clone(), claim.clone());
                leader.run(&mut history, working).await
            };
            let Err(error) = lead.await;
            history.failed(&error);
            claim.lost_postgres();
            self.health.set_leader(false);
            self.health.postgres(Some(&error));
            if error.kind() == ErrorKind::Setup && !has_worked {
                return Err(error);
            }
            outage.failed(&error);
            tokio::time::sleep(backoff.next()).await;
        }
    }
}
