//! The subcommands, one to a file.

mod bench;
mod bulk;
mod completions;
mod cron;
mod dashboard;
mod dead;
mod dev;
mod doctor;
mod enqueue;
mod enqueuer;
mod job;
mod kind;
mod migrate;
mod publish;
mod queue;
mod queue_names;
mod status;
mod subscription;
mod uninstall;
mod work;
mod workflow;

use anyhow::{Result, anyhow};
use forebay::{Client, ErrorKind};
use sqlx::{Connection, PgConnection};

use crate::settings::Settings;
use crate::signals::stoppable;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Create or upgrade Forebay's schema in Postgres
    Migrate(migrate::Args),
    /// Send committed jobs on to their workers; run several, and one leads
    Enqueuer(enqueuer::Args),
    /// Run a program for each job
    Work(work::Args),
    /// Enqueue one job and print its id, or a file of jobs
    Enqueue(Box<enqueue::Args>),
    /// Publish an event, and print how many jobs its subscriptions made
    Publish(Box<publish::Args>),
    /// Show each queue's jobs by state, and what holds them up
    Status(status::Args),
    /// Show one job and why it waits, or find, run, move or cancel jobs
    Job(job::Args),
    /// Show, set, limit, pause, resume or delete a queue
    #[command(subcommand)]
    Queue(queue::Command),
    /// List or set the attempts, timeout and backoff of each kind's jobs
    #[command(subcommand)]
    Kind(kind::Command),
    /// Enqueue jobs on a schedule
    #[command(subcommand)]
    Cron(cron::Command),
    /// Make a job of each event that is published to a topic
    #[command(subcommand)]
    Subscription(subscription::Command),
    /// List, show, close, cancel or retry workflows
    #[command(subcommand)]
    Workflow(workflow::Command),
    /// Group, list, retry, delete or export jobs that failed for good
    #[command(subcommand)]
    Dead(dead::Command),
    /// Look for what keeps jobs from running, and say how to mend it
    Doctor(doctor::Args),
    /// Serve a web page that shows the queues, and finds and mends jobs
    Dashboard(dashboard::Args),
    /// Run a private Postgres, Redis and enqueuer, for development
    Dev(dev::Args),
    /// Measure your servers, in a scratch schema that is removed afterwards
    #[command(subcommand)]
    Bench(bench::Command),
    /// Remove Forebay, with every job, from Postgres and Redis
    Uninstall(uninstall::Args),
    /// Print a script that completes this command in a shell
    Completions(completions::Args),
}

impl Command {
    pub(crate) fn runs_jobs(&self) -> bool {
        matches!(
            self,
            Self::Work(_) | Self::Bench(bench::Command::Role(bench::Role::Worker { .. }))
        )
    }

    pub(crate) async fn run(self, settings: &Settings) -> Result<()> {
        match self {
            Self::Migrate(args) => migrate::run(args, settings).await,
            Self::Enqueue(args) => enqueue::run(*args, settings).await,
            Self::Publish(args) => publish::run(*args, settings).await,
            Self::Status(args) => status::run(args, settings).await,
            Self::Job(args) => job::run(args, settings).await,
            Self::Queue(command) => queue::run(command, settings).await,
            Self::Kind(command) => kind::run(command, settings).await,
            Self::Cron(command) => cron::run(command, settings).await,
            Self::Subscription(command) => subscription::run(command, settings).await,
            Self::Workflow(command) => workflow::run(command, settings).await,
            Self::Dead(command) => dead::run(command, settings).await,
            Self::Doctor(args) => doctor::run(args, settings).await,
            Self::Uninstall(args) => uninstall::run(args, settings).await,
            Self::Completions(args) => completions::run(&args),
            Self::Enqueuer(args) => stoppable(|stop| enqueuer::run(args, settings, stop)).await,
            Self::Work(args) => stoppable(|stop| work::run(args, settings, stop)).await,
            Self::Dashboard(args) => stoppable(|stop| dashboard::run(args, settings, stop)).await,
            Self::Dev(args) => stoppable(|stop| dev::run(args, settings, stop)).await,
            Self::Bench(command) => stoppable(|stop| bench::run(command, settings, stop)).await,
        }
    }
}

/// Makes one call to the library, on a connection to a migrated database.
async fn with_postgres<T>(
    settings: &Settings,
    call: impl AsyncFnOnce(&Client, &mut PgConnection) -> Result<T, forebay::Error>,
) -> Result<T> {
    with_connection(settings, async |client, db| Ok(call(client, db).await?)).await
}

/// Like [`with_postgres`], for work that can also fail outside the library.
async fn with_connection<T>(
    settings: &Settings,
    call: impl AsyncFnOnce(&Client, &mut PgConnection) -> Result<T>,
) -> Result<T> {
    let database = settings.database()?;
    let mut connection = database.open_session().await?;
    database.client().check_schema(&mut connection).await?;
    let result = call(database.client(), &mut connection).await;
    // The work is done. The connection is closed properly only so that Postgres logs no complaint.
    let _ = connection.close().await;
    result
}

/// Adds to the error of a search that timed out the flag that would let it finish.
fn suggest_on_timeout(flag: &str) -> impl Fn(anyhow::Error) -> anyhow::Error {
    move |error| match error.downcast_ref().map(forebay::Error::kind) {
        Some(ErrorKind::TimedOut) => anyhow!("{error}, or add {flag}"),
        _ => error,
    }
}
