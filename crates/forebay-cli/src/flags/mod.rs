//! Groups of flags that several commands take.

mod policy;
mod search;
mod template;

pub(crate) use policy::Policy;
pub(crate) use search::{Counting, Pages, Traits};
pub(crate) use template::Template;
