//! What an operator does: run jobs now, move them and cancel them, by id or by filter, and delete queues.

mod cursor;
mod jobs;
mod queues;

pub use cursor::{JobBatch, JobChange, JobCursor, JobGroup, JobSummary};
pub use jobs::{MoveOutcome, RunOutcome};
pub use queues::{QueueDeletion, QueueUsage};
