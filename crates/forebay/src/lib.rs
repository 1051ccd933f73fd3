//! A transactional outbox and job queue. You enqueue a job in your own Postgres transaction, and it
//! reaches a worker through a Redis Stream, or straight from Postgres. A job that commits is never
//! lost, even if Redis loses everything, and a job that rolls back never runs.
//!
//! # The main types
//!
//! | Type | What it does |
//! |---|---|
//! | [`Job`] | You implement it for the type that holds a job's payload |
//! | [`Client`] | Enqueues jobs in your transaction, and administers them |
//! | [`Enqueuer`] | Sends committed jobs to workers. No job runs without one |
//! | [`Worker`] | Calls your handler for each job |
//! | [`Backend`] | Tells an enqueuer or a worker which servers to use |
//!
//! # A tour
//!
//! ## 1. Define a job, and enqueue it
//!
//! A job's [`KIND`](Job::KIND) is the name by which a worker finds its handler.
//! [`Client::enqueue`] takes your transaction, so the job commits with your other writes or not at
//! all. It returns an [`Enqueue`], on which you can set a delay, a priority or a unique key.
//!
//! ```no_run
//! use forebay::{Client, Job};
//!
//! #[derive(serde::Serialize, serde::Deserialize)]
//! struct Welcome { user_id: i64 }
//! impl Job for Welcome { const KIND: &'static str = "email.welcome"; }
//!
//! async fn sign_up(pool: &sqlx::PgPool) -> Result<(), Box<dyn std::error::Error>> {
//!     let mut tx = pool.begin().await?;
//!     let create = sqlx::query_scalar("INSERT INTO users DEFAULT VALUES RETURNING id");
//!     let user_id = create.fetch_one(&mut *tx).await?;
//!     Client::new().enqueue(&mut tx, Welcome { user_id }).await?;
//!     Ok(tx.commit().await?) // The user and the job, or neither.
//! }
//! ```
//!
//! ## 2. Write a handler
//!
//! A handler is an async function of the job and a [`Context`], which holds your application's
//! state and the details of this attempt. `Ok` completes the job. An error retries it, until its
//! attempts run out and it is kept as a [`DeadJob`]. A [`Failure`] can also end the job at once, or
//! put it off. A job may run more than once, so a handler must tolerate a repeat, or commit its
//! writes with [`Context::complete_in`].
//!
//! ```no_run
//! # #[derive(serde::Deserialize)]
//! # struct Welcome { user_id: i64 }
//! use forebay::{Context, Failure};
//!
//! async fn welcome(job: Welcome, cx: Context<()>) -> Result<(), Failure> {
//!     if job.user_id <= 0 {
//!         return Err(Failure::permanent("no such user"));
//!     }
//!     println!("welcome, user {} (attempt {})", job.user_id, cx.attempt());
//!     Ok(())
//! }
//! ```
//!
//! ## 3. Run an enqueuer and a worker
//!
//! [`Client::migrate`] creates Forebay's tables. The enqueuer and the worker can then share a
//! process, as here, or run apart: the command `forebay enqueuer` is the same enqueuer. If you run
//! several enqueuers, one leads and the others stand by.
//!
//! ```no_run
//! # use forebay::{Context, Failure, Job};
//! # #[derive(serde::Deserialize)]
//! # struct Welcome;
//! # impl Job for Welcome { const KIND: &'static str = "email.welcome"; }
//! # async fn welcome(_: Welcome, _: Context<()>) -> Result<(), Failure> { Ok(()) }
//! use forebay::{Backend, Client, Enqueuer, Worker};
//!
//! async fn run(pool: sqlx::PgPool, stop: impl Future + Clone) -> Result<(), forebay::Error> {
//!     Client::new().migrate(&mut *pool.acquire().await?).await?;
//!     let backend = Backend::redis(&pool, "redis://127.0.0.1")?; // Or Backend::postgres(&pool).
//!     let enqueuer = Enqueuer::new(backend.clone());
//!     let worker = Worker::builder(backend, ()).handle(welcome);
//!     tokio::try_join!(enqueuer.run(stop.clone()), worker.run(stop)).map(drop)
//! }
//! ```
//!
//! # Where to go next
//!
//! | To | See |
//! |---|---|
//! | Test without servers | [`Memory`], [`Outbox`], [`run_handler`] |
//! | Test a handler that calls `complete_in` | [`run_handler_on`] |
//! | Publish an event to many subscribers | [`Event`], [`Subscription`], [`Client::publish`] |
//! | Handle many jobs at once | [`Worker::handle_batch`], [`Batch`] |
//! | Enqueue in bulk | [`Client::enqueue_many`], [`NewJob`] |
//! | Run a batch with a callback, or jobs that wait for others | [`NewWorkflow`], [`Client::wait_for_workflow`] |
//! | Run a job on a cron schedule | [`Client::set_schedule`], [`Schedule`] |
//! | Cancel a job, or wait for its result | [`Client::cancel`], [`Client::wait_for`] |
//! | Set a kind's attempts, timeout and backoff | [`KindPolicy`], [`Backoff`] |
//! | Limit or pause a queue | [`Client::set_limits`], [`Client::pause`] |
//! | Choose how a queue's jobs reach workers | [`Client::set_queue`], [`Delivery`] |
//! | See the backlog, and retry dead jobs | [`Client::status`], [`Client::retry_dead`] |
//! | Find what holds jobs up, as `forebay doctor` does | [`Inspector`] |
//! | Pull jobs in a loop of your own | [`Consumer`], [`Lease`] |
//! | Connect by URL, or use another schema | [`Database`] |
//! | Tell errors apart | [`Error`], [`ErrorKind`] |
//!
//! # Features
//!
//! The default feature `runtime` holds the enqueuer, the worker and [`Memory`]. An application that
//! only enqueues can turn it off, and keeps all of [`Client`] except [`Client::schedules`]. Its
//! tests need the feature if they use a `Memory`.
//!
//! The features `tokio-postgres`, `diesel`, `diesel-async` and `sea-orm` let those drivers'
//! transactions enqueue, publish and complete jobs. For any other driver, implement [`Outbox`].

mod client;
mod error;
mod job;
mod postgres;
#[cfg(feature = "runtime")]
mod runtime;

pub use client::Client;
pub use client::admin::{
    AttemptError, Cancellation, DeadJob, Delivery, FlowRule, JobState, JobStatus, KindPolicy,
    KindStatus, Limits, QueueChange, QueueSettings, QueueStatus, Scope, Status,
};
pub use client::benchmark::{Benchmark, WaitReason};
pub use client::cron::{Missed, Schedule};
pub use client::driver::{AsTransaction, Statement, Transaction, blocking};
pub use client::enqueue::{Enqueue, Enqueued, Outbox};
pub use client::operations::{
    JobBatch, JobChange, JobCursor, JobGroup, JobSummary, MoveOutcome, QueueDeletion, QueueUsage,
    RunOutcome,
};
pub use client::queries::{
    DeadBatch, DeadCursor, DeadFilter, DeadGroup, DeadJobPreview, DeadSummary, ImportedJob,
    JobFilter, JobPage, JobPreview, MinuteCounts, Paging, Precision, WorkflowFilter, WorkflowGraph,
    WorkflowHoldup, WorkflowPage, WorkflowStep,
};
pub use client::topics::{Event, NewEvent, Publish, Subscription, SubscriptionStatus};
pub use client::workflow::{
    CreatedWorkflow, Member, NewWorkflow, WorkflowJob, WorkflowState, WorkflowStatus,
};
pub use error::{Error, ErrorKind};
pub use job::{Backoff, Callback, Job, NewJob};
pub use postgres::database::Database;

#[cfg(feature = "runtime")]
pub use {
    runtime::backend::Backend,
    runtime::consumer::{Consumer, Lease},
    runtime::cron::ScheduleStatus,
    runtime::delivery::memory::Memory,
    runtime::diagnostics::{
        Bottleneck, FailedAttempt, Finding, Inspector, JobDetail, Overview, QueueOverview,
        Severity, WorkerStatus, WorkflowCounts,
    },
    runtime::enqueuer::{Enqueuer, Health},
    runtime::failure::Failure,
    runtime::redis::RedisNode,
    runtime::worker::{
        Batch, CancelReason, Context, HandlerRun, Next, SlotGuard, Worker, run_batch_handler_on,
        run_handler, run_handler_on,
    },
};
