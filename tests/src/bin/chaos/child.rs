//! This program as an enqueuer or a worker, built on the library as any application would be.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use forebay::{Backend, Database, Enqueuer, Health, Worker};
use serde::{Deserialize, Serialize};
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::effects::{Chore, Connections};
use crate::handler::{self, Tools};
use crate::job;
use crate::journal::Pen;
use crate::queues::{CHORES, LIMITED, METERED, ORDERED, QUEUES, SHARED, SLOW, TASKS, own_queue};
use crate::step::{self, Trap};
use crate::topics::Notice;
use crate::workflows::Task;

/// The size and the wait of a batch.
const BATCH: (usize, Duration) = (8, Duration::from_millis(10));

/// What to be. It is passed as JSON, in one argument.
#[derive(Deserialize, Serialize)]
pub(crate) struct Part {
    pub(crate) role: Role,
    pub(crate) postgres_url: String,
    /// Without one, jobs are delivered from Postgres.
    pub(crate) redis_url: Option<String>,
}

#[derive(Clone, Deserialize, Serialize)]
pub(crate) enum Role {
    Enqueuer,
    Worker {
        fleet: usize,
        journal: PathBuf,
        defaults: bool,
    },
    /// A worker that one fault starts, for a queue that no fleet serves.
    Guest {
        queue: usize,
        journal: PathBuf,
    },
}

/// One line on standard input. The answer is a byte: whether this process leads.
#[derive(Deserialize, Serialize)]
pub(crate) enum Request {
    Report,
    Arm { step: String, signal: i32 },
    Disarm,
}

pub(crate) async fn run(part: Part) -> Result<()> {
    // The library contains some panics. None may pass unseen here.
    std::panic::set_hook(Box::new(|panic| {
        eprintln!("{panic}");
        std::process::abort();
    }));
    let trap = Trap::default();
    // Thousands of jobs fail on purpose, and each would be a line.
    let logged = Targets::new()
        .with_target("forebay", Level::INFO)
        .with_target("forebay::runtime::worker", Level::ERROR);
    let log = tracing_subscriber::fmt::layer().with_ansi(false).with_writer(std::io::stderr);
    tracing_subscriber::registry()
        .with(trap.clone().with_filter(Targets::new().with_target(step::TARGET, Level::TRACE)))
        .with(log.with_filter(logged))
        .init();

    let database = Database::new(&part.postgres_url)?;
    let backend = match &part.redis_url {
        Some(url) => Backend::redis(database, url)?,
        None => Backend::postgres(database),
    };
    let worker = |journal: &Path, queues: &[usize]| -> Result<_> {
        let connections = Connections::new(&part.postgres_url);
        let tools = Tools { pen: Pen::open(journal)?, connections };
        let queues = queues.iter().map(|&queue| QUEUES[queue]);
        Ok(Worker::builder(backend.clone(), tools).queues(queues).fallback(handler::handle))
    };
    let never = std::future::pending::<()>();
    match part.role {
        Role::Enqueuer => {
            let enqueuer = Enqueuer::new(backend);
            obey(trap, Some(enqueuer.health()));
            Ok(enqueuer.run(never).await?)
        }
        Role::Guest { queue, journal } => {
            obey(trap, None);
            Ok(worker(&journal, &[queue])?.concurrency(32).run(never).await?)
        }
        Role::Worker { fleet, journal, defaults } => {
            let worker = |queues: &[usize]| worker(&journal, queues);
            obey(trap, None);
            if defaults {
                return Ok(worker(&[SHARED, own_queue(fleet)])?.run(never).await?);
            }
            let main =
                worker(&[SHARED, own_queue(fleet), ORDERED, LIMITED, METERED, CHORES, TASKS])?;
            let main = main
                .handle(Chore::handle)
                .handle(Task::handle)
                .handle_batch(BATCH.0, BATCH.1, handler::handle_batch)
                .handle_batch(BATCH.0, BATCH.1, Notice::handle)
                .concurrency(64)
                .timeout(job::TIMEOUT);
            let slow = worker(&[SLOW])?.concurrency(1).timeout(job::LONG_TIMEOUT);
            tokio::try_join!(main.run(never.clone()), slow.run(never))?;
            Ok(())
        }
    }
}

/// Answers requests until the suite has gone, and then ends this process.
fn obey(trap: Trap, health: Option<Health>) {
    let serve = move || -> Result<()> {
        for line in std::io::stdin().lines() {
            match serde_json::from_str(&line?)? {
                Request::Report => {}
                Request::Arm { step, signal } => trap.set(Some((step, signal.try_into()?))),
                Request::Disarm => trap.set(None),
            }
            std::io::stdout()
                .write_all(&[health.as_ref().is_some_and(Health::is_leader).into()])?;
            std::io::stdout().flush()?;
        }
        Ok(())
    };
    std::thread::spawn(move || std::process::exit(serve().is_err().into()));
}
