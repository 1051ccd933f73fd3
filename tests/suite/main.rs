//! Every integration test, linked into one binary.

mod bench;
mod chaos;
mod cli;
mod conformance;
mod deployments;
mod faults;
mod flow;
mod handoff;
mod harness;
mod languages;
mod leases;
mod lifecycle;
mod manual;
mod memory;
mod mending;
mod migrations;
mod mistakes;
mod outcomes;
mod producers;
mod reclaiming;
mod scale;
mod staging;
mod streams;
mod switching;
mod workers;
