//! One installation to break: private servers, and the enqueuers and workers that use them.

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use forebay::{Client, Delivery};
use forebay_local::{Postgres, Redis};
use forebay_tests::proxy::Proxy;
use forebay_tests::servers::{Private, private_postgres, private_redis};
use forebay_tests::standby::{Replication, Standby};
use sqlx::{AssertSqlSafe, Connection, PgConnection};
use tokio::sync::Mutex;

use crate::actor::{Actor, Cast, Links};
use crate::child::Role;
use crate::effects::CREATE_EFFECTS;
use crate::faults::restore::Undone;
use crate::job::Behaviour;
use crate::journal::{Event, Journal, Record};
use crate::operator::{CREATE_NOTES, Operator};
use crate::planted::{Planted, Planter};
use crate::poll;
use crate::producers::{CREATE_ORDERS, Producers};
use crate::queues::{self, QUEUES, own_queue};
use crate::workflows::CREATE_CALLBACKS;
use crate::workload::Workload;

pub(crate) const ENQUEUERS: usize = 3;
pub(crate) const FLEETS: usize = 2;
/// One to strike, and one to take over its jobs.
pub(crate) const FLEET_SIZE: usize = 2;
/// How many runs must start to show that jobs flow.
const FLOW: usize = 20;
/// A database that was cloned from the installation's before any job ran.
pub(crate) const CLONE: &str = "neighbour";

pub(crate) struct Setup {
    pub(crate) delivery: Delivery,
    /// `None` leaves every setting of the queues and the workers at its default.
    pub(crate) lease: Option<Duration>,
    pub(crate) standby: bool,
    pub(crate) workload: Workload,
}

/// A fault locks the parts that it needs, always in the order of these fields.
pub(crate) struct Stage {
    pub(crate) enqueuers: Mutex<Vec<Actor>>,
    /// Fleet `n` has [`own_queue(n)`](own_queue) to itself.
    pub(crate) fleets: Vec<Mutex<Vec<Actor>>>,
    pub(crate) redis: Mutex<Private<Redis>>,
    pub(crate) postgres: Mutex<Pair>,
    pub(crate) undone: Mutex<Vec<Undone>>,

    pub(crate) cast: Cast,
    /// Those of the enqueuers and the fleets.
    pub(crate) links: Vec<Links>,
    pub(crate) producers_link: Proxy,
    pub(crate) journal: Journal,
    /// The journal of a neighbour's workers, which must stay empty.
    pub(crate) neighbours: Journal,
    pub(crate) planter: Planter,
    pub(crate) workload: Workload,
}

pub(crate) struct Pair {
    pub(crate) standby: Option<Standby>,
    pub(crate) primary: Private<Postgres>,
}

/// It keeps an append-only file, and serves a new replica at once.
pub(crate) fn start_redis() -> Private<Redis> {
    private_redis(&[("repl-diskless-sync-delay", "0")])
}

impl Stage {
    /// The journal and the actors' logs go in `dir`.
    pub(crate) async fn start(setup: Setup, dir: &Path) -> Result<Self> {
        std::fs::create_dir_all(dir)?;
        // The server never learns that a silenced link's client has gone, so it needs many
        // connections. Where jobs are delivered from Postgres, a fault must be able to take them all.
        let most = if setup.delivery == Delivery::Postgres { "200" } else { "600" };
        let (primary, redis) = (private_postgres(&[("max_connections", most)]), start_redis());
        let cast = Cast { database: "postgres", delivery: setup.delivery, logs: dir.into() };
        prepare(&primary, setup.lease).await?;
        clone_database(&primary, &cast).await?;
        let standby = match setup.standby {
            true => Some(Standby::of(&primary, Replication::Synchronous).await),
            false => None,
        };
        let journal = Journal::create(dir.join("journal"))?;

        let mut all_links = Vec::new();
        let mut start = async |role: Role, name: &str, count: usize| -> Result<_> {
            let mut actors = Vec::new();
            for number in 0..count {
                let links = Links::to(primary.port(), redis.port()).await;
                all_links.push(links.clone());
                actors.push(cast.start(role.clone(), links, &format!("{name}-{number}"))?);
            }
            Ok(Mutex::new(actors))
        };
        let enqueuers = start(Role::Enqueuer, "enqueuer", ENQUEUERS).await?;
        let mut fleets = Vec::new();
        for fleet in 0..FLEETS {
            let own = QUEUES[own_queue(fleet)];
            let role =
                Role::Worker { fleet, journal: journal.path(), defaults: setup.lease.is_none() };
            fleets.push(start(role, &format!("worker-{own}"), FLEET_SIZE).await?);
        }
        Ok(Self {
            enqueuers,
            fleets,
            links: all_links,
            producers_link: Proxy::start(primary.port()).await,
            redis: Mutex::new(redis),
            postgres: Mutex::new(Pair { standby, primary }),
            undone: Mutex::default(),
            cast,
            journal,
            neighbours: Journal::create(dir.join("neighbours-journal"))?,
            planter: Planter::default(),
            workload: setup.workload,
        })
    }

    pub(crate) fn producers(&self, rate: u64) -> Producers {
        Producers::start(&self.producers_url(), self.workload, rate)
    }

    pub(crate) fn producers_url(&self) -> String {
        self.cast.postgres_url(self.producers_link.port())
    }

    pub(crate) fn operator(&self) -> Operator {
        Operator::new(&self.producers_url())
    }

    /// Starts a worker for one queue. The caller holds the locks on both servers while it lives,
    /// since a failover would not redirect its links.
    pub(crate) async fn guest(
        &self,
        queue: usize,
        postgres: &Postgres,
        redis: &Redis,
    ) -> Result<Actor> {
        let (role, name) = (Role::Guest { queue, journal: self.journal.path() }, QUEUES[queue]);
        let links = Links::to(postgres.port(), redis.port()).await;
        self.cast.start(role, links, &format!("worker-{name}"))
    }

    /// Commits one job for each behaviour, beside those of the producers.
    pub(crate) async fn plant(
        &self,
        postgres: &mut PgConnection,
        queue: usize,
        behaviours: &[Behaviour],
    ) -> Result<Planted> {
        self.planter.plant(postgres, &self.journal, queue, behaviours).await
    }

    /// Waits until more jobs have started. A fault that strikes an idle system proves little.
    pub(crate) async fn until_flowing(&self) -> Result<()> {
        let mut starts = 0;
        let enough = |record: &Record| {
            starts += usize::from(record.event == Event::Started);
            starts == FLOW
        };
        let found = self.journal.find(&mut self.journal.end()?, poll::LIMIT, enough).await?;
        ensure!(found.is_some(), "jobs stopped flowing for {:?}", poll::LIMIT);
        Ok(())
    }

    /// Fails if any actor has ended by itself.
    pub(crate) async fn call_the_roll(&self) -> Result<()> {
        for actors in self.fleets.iter().chain([&self.enqueuers]) {
            for actor in actors.lock().await.iter_mut() {
                actor.leads().await?;
            }
        }
        Ok(())
    }
}

async fn prepare(postgres: &Postgres, lease: Option<Duration>) -> Result<()> {
    let (client, mut connection) = (Client::new(), PgConnection::connect(&postgres.url()).await?);
    client.migrate(&mut connection).await?;
    for create in [CREATE_ORDERS, CREATE_EFFECTS, CREATE_NOTES, CREATE_CALLBACKS] {
        sqlx::raw_sql(create).execute(&mut connection).await?;
    }
    if let Some(lease) = lease {
        queues::configure(&mut connection, lease).await?;
        crate::topics::subscribe(&mut connection).await?;
    }
    Ok(connection.close().await?)
}

/// Postgres clones only a database that nobody is connected to, so this cannot wait for the fault.
async fn clone_database(postgres: &Postgres, cast: &Cast) -> Result<()> {
    let url = cast.in_database("template1").postgres_url(postgres.port());
    let create = AssertSqlSafe(format!("CREATE DATABASE {CLONE} TEMPLATE {}", cast.database));
    sqlx::raw_sql(create).execute(&mut PgConnection::connect(&url).await?).await?;
    Ok(())
}
