//! Groups of flags that several commands take.

mod policy;
mod template;

pub(crate) use policy::Policy;
pub(crate) use template::Template;
