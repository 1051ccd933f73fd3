//! Looking at queues and mending them. All of it is SQL, so it works while Redis is down.

mod dead;
mod queue;
mod status;

pub use dead::{AttemptError, DeadFilter, DeadJob};
pub use queue::{QueueChange, QueueSettings};
pub use status::{QueueStatus, Status};
