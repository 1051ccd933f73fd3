//! What an operator needs to see in Postgres and Redis together: why jobs wait, and who holds them.
//!
//! `Inspector` is the public face. The modules under it share a `Probe`, which asks each delivery.

mod bottleneck;
mod counts;
mod doctor;
mod inspector;
mod job;
mod overview;
mod search;
mod streams;
mod views;

pub use doctor::{Finding, Severity};
pub use inspector::Inspector;
pub use job::{FailedAttempt, JobDetail};
pub use views::{Bottleneck, Overview, QueueOverview, WorkflowCounts};

pub use super::delivery::transit::WorkerStatus;
