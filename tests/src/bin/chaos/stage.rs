//! One installation to break: private servers, and the enqueuers and workers that use them.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use forebay::Client;
use forebay_local::{Postgres, Redis};
use forebay_tests::proxy::Proxy;
use forebay_tests::servers::{Private, private_postgres, private_redis};
use forebay_tests::standby::{Replication, Standby};
use sqlx::{Connection, PgConnection};
use tokio::sync::Mutex;

use crate::actor::{self, Actor, Links};
use crate::child::Role;
use crate::effects::CREATE_EFFECTS;
use crate::journal::{Event, Journal, Record};
use crate::operator::{CREATE_NOTES, Operator};
use crate::poll;
use crate::producers::{CREATE_ORDERS, Producers};
use crate::queues::{self, QUEUES, own_queue};
use crate::workload::Workload;

const ENQUEUERS: usize = 3;
pub(crate) const FLEETS: usize = 2;
/// One to strike, and one to take over its jobs.
pub(crate) const FLEET_SIZE: usize = 2;
/// How many runs must start to show that jobs flow.
const FLOW: usize = 20;

pub(crate) struct Setup {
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

    /// Every actor's.
    pub(crate) links: Vec<Links>,
    pub(crate) producers_link: Proxy,
    pub(crate) journal: Journal,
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
        // The server never learns that a silenced link's client has gone.
        let (primary, redis) = (private_postgres(&[("max_connections", "600")]), start_redis());
        prepare(&primary, setup.lease).await?;
        let standby = match setup.standby {
            true => Some(Standby::of(&primary, Replication::Synchronous).await),
            false => None,
        };
        let journal_file = dir.join("journal");
        let journal = Journal::create(&journal_file)?;

        let mut all_links = Vec::new();
        let mut cast = async |role: Role, name: &str, count: usize| -> Result<_> {
            let mut actors = Vec::new();
            for number in 0..count {
                let links = Links {
                    postgres: Arc::new(Proxy::start(primary.port()).await),
                    redis: Arc::new(Proxy::start(redis.port()).await),
                };
                all_links.push(links.clone());
                let log = dir.join(format!("{name}-{number}.log"));
                actors.push(Actor::start(role.clone(), links, log)?);
            }
            Ok(Mutex::new(actors))
        };
        let enqueuers = cast(Role::Enqueuer, "enqueuer", ENQUEUERS).await?;
        let mut fleets = Vec::new();
        for fleet in 0..FLEETS {
            let own = QUEUES[own_queue(fleet)];
            let role = Role::Worker {
                fleet,
                journal: journal_file.clone(),
                defaults: setup.lease.is_none(),
            };
            fleets.push(cast(role, &format!("worker-{own}"), FLEET_SIZE).await?);
        }
        Ok(Self {
            enqueuers,
            fleets,
            links: all_links,
            producers_link: Proxy::start(primary.port()).await,
            redis: Mutex::new(redis),
            postgres: Mutex::new(Pair { standby, primary }),
            journal,
            workload: setup.workload,
        })
    }

    pub(crate) fn producers(&self, rate: u64) -> Producers {
        Producers::start(&actor::postgres_url(self.producers_link.port()), self.workload, rate)
    }

    pub(crate) fn operator(&self) -> Operator {
        Operator::new(&actor::postgres_url(self.producers_link.port()))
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
    for create in [CREATE_ORDERS, CREATE_EFFECTS, CREATE_NOTES] {
        sqlx::raw_sql(create).execute(&mut connection).await?;
    }
    if let Some(lease) = lease {
        queues::configure(&mut connection, lease).await?;
    }
    Ok(())
}
