//! A transactional outbox and job queue. Jobs commit with your data in Postgres, and reach workers
//! through Redis Streams. No committed job is lost, even if Redis loses everything.
//!
//! - A [`Client`] enqueues a [`Job`] in your transaction.
//! - An [`Enqueuer`] moves committed jobs to Redis. Run `forebay enqueuer`, or embed one.
//! - A [`Worker`] runs them, at least once each.
//!
//! An application that only enqueues can turn the default `redis` feature off.

mod admin;
mod client;
mod database;
mod error;
mod job;
mod limits;
mod migrate;
mod producer;
mod schema;

#[cfg(feature = "redis")]
mod attempts;
#[cfg(feature = "redis")]
mod backend;
#[cfg(feature = "redis")]
mod cron;
#[cfg(feature = "redis")]
mod enqueuer;
#[cfg(feature = "redis")]
mod outage;
#[cfg(feature = "redis")]
mod process;
#[cfg(feature = "redis")]
mod reclaim;
#[cfg(feature = "redis")]
mod redis;
#[cfg(feature = "redis")]
mod session;
#[cfg(feature = "redis")]
mod stream;
#[cfg(feature = "redis")]
mod worker;

pub use admin::{
    AttemptError, Cancellation, DeadFilter, DeadJob, FlowRule, JobState, JobStatus, KindPolicy,
    Limits, QueueChange, QueueSettings, QueueStatus, Scope, Status,
};
pub use client::Client;
pub use database::Database;
pub use error::{Error, ErrorKind};
pub use job::{Backoff, Job, NewJob};
pub use producer::{Enqueue, Enqueued};

#[cfg(feature = "redis")]
pub use {
    backend::Backend,
    cron::{Missed, Schedule, ScheduleStatus},
    enqueuer::{Enqueuer, Health},
    worker::{Context, Failure, Next, Worker},
};
