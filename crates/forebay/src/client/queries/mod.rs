//! Searching for jobs and changing them in bulk, as the command and the dashboard do.
//!
//! Unless it says otherwise, each call makes its own transaction, so it needs a connection that is
//! in none. The text in an answer comes from users, and must be escaped before it is shown.

mod cancel;
mod cursor;
mod error_line;
mod filter;
mod import;
mod minutes;
mod pattern;
mod precision;
mod search;
mod statement;
mod summary;
mod workflows;

pub use cursor::{DeadBatch, DeadCursor};
pub use filter::{DeadFilter, JobFilter};
pub use import::ImportedJob;
pub use minutes::MinuteCounts;
pub use precision::Precision;
pub use search::{DeadJobPreview, JobPage, JobPreview, Paging};
pub(crate) use statement::{SEARCH_TIMEOUT, bind, explain, rows, snapshot, sql};
pub use summary::{DeadGroup, DeadSummary};
pub use workflows::{WorkflowFilter, WorkflowGraph, WorkflowHoldup, WorkflowPage, WorkflowStep};
