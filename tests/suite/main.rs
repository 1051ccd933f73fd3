//! Every integration test, linked into one binary.

mod harness;
