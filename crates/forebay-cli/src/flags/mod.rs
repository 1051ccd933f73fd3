//! Groups of flags that several commands take.

mod job_options;
mod payload;
mod policy;
mod search;
mod template;
mod time;

pub(crate) use job_options::{Routing, Timing, Uniqueness};
pub(crate) use payload::Payload;
pub(crate) use policy::Policy;
pub(crate) use search::{CommonFilter, Counting, JobFlags, Pages};
pub(crate) use template::Template;
pub(crate) use time::since_epoch;

/// Passes optional flags on to the library's builders.
pub(crate) trait IfGiven: Sized {
    /// Calls `set` with the flag's value, unless the flag was left out.
    fn if_given<T>(self, flag: Option<T>, set: impl FnMut(Self, T) -> Self) -> Self {
        flag.into_iter().fold(self, set)
    }
}

impl<Builder> IfGiven for Builder {}
