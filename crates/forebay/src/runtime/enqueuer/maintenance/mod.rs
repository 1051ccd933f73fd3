//! Maintenance: the leader's work beside delivery, none of which can stop it.

mod chores;
mod counts;
mod cron;
mod gauges;
mod minutes;
mod obstacles;
mod scheduler;
mod suspects;
#[cfg(test)]
mod tests;
mod workflow_review;

pub(super) use chores::Maintenance;
