//! The queues as the leader remembers them. Every part of the leader works on these.

mod list;
mod outlet_state;
mod registry;
mod seq_list;
mod state;

pub(super) use registry::Queues;
pub(super) use seq_list::runs;
pub(super) use state::{InFlight, Queue, RESTARTED, TIMELINE_CHANGED};
