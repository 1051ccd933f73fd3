//! The helpers for an application's own tests.
