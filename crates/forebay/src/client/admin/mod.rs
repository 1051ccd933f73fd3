//! Reading and changing queues, kinds and single jobs. All of it is SQL, so it works while Redis is down.

mod cancel;
mod dead;
mod delivery;
mod flow;
pub(crate) mod history;
pub(crate) mod job;
mod kind;
mod queue;
pub(crate) mod status;

pub use cancel::Cancellation;
pub use dead::DeadJob;
pub use delivery::Delivery;
pub use flow::{FlowRule, Limits, Scope};
pub use history::AttemptError;
pub use job::{JobState, JobStatus};
pub use kind::{KindPolicy, KindStatus};
pub use queue::{QueueChange, QueueSettings};
pub use status::{QueueStatus, Status};
