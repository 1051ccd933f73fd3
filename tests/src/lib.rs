//! The harness for testing Forebay against real servers and processes.
//!
//! Its functions panic rather than return errors, since their callers are tests.

pub mod process;
pub mod proxy;
pub mod puppet;
pub mod rig;
pub mod servers;
pub mod standby;
pub mod wait;
