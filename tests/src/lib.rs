//! The harness for testing Forebay against real servers and processes.
//!
//! Its functions panic rather than return errors, since their callers are tests.

pub mod cleanup;
pub mod cluster;
pub mod logs;
pub mod manual;
pub mod node;
pub mod pgbouncer;
pub mod plain;
pub mod process;
pub mod proxy;
pub mod puppet;
pub mod rig;
pub mod sentinel;
pub mod servers;
pub mod standby;
pub mod tls;
pub mod wait;

/// Compiles the Rust in the manual.
#[cfg(doctest)]
#[doc = include_str!("../../README.md")]
#[doc = include_str!("../../docs/delivery.md")]
#[doc = include_str!("../../docs/deployment.md")]
#[doc = include_str!("../../docs/flow.md")]
#[doc = include_str!("../../docs/jobs.md")]
#[doc = include_str!("../../docs/lifecycle.md")]
#[doc = include_str!("../../docs/testing.md")]
#[doc = include_str!("../../docs/topics.md")]
#[doc = include_str!("../../docs/workflows.md")]
#[doc = include_str!("../../docs/metrics.md")]
struct Manual;
