//! The promises of order keys and limits, as handlers see them.
//!
//! A run that has lost its lease or its stream goes on until its worker hears, and a job that Redis
//! has forgotten runs again. Neither holds a key or a place any more. So where faults cause those,
//! the rules judge only [`Job::held_runs`] and [`Job::unfinished_at`]; elsewhere that is every run.

use std::collections::BTreeMap;

use super::job::Job;
use super::{Case, Repeats, RunRule};
use crate::clock::SECOND;
use crate::queues::{CONCURRENCY, LIMITED, METERED, RATE, TENANTS};
use crate::stage::{FLEET_SIZE, FLEETS};

/// The size of the rate's bucket: one job, and a tenth of a second's worth.
const BURST: u32 = 1 + RATE / 10;

pub(super) const WHOLE_RUN: &[(&str, RunRule)] = &[
    ("out of order", out_of_order),
    ("key overlap", key_overlap),
    ("over the limit", over_the_limit),
    ("over the rate", over_the_rate),
];

/// Each list by serial.
fn by_key<'a>(case: &Case<'a>) -> Vec<Vec<&'a Job<'a>>> {
    let mut lists = BTreeMap::<_, Vec<_>>::new();
    for job in case.jobs.iter().filter(|job| job.committed) {
        if let Some(key) = job.spec.features.order_key {
            lists.entry((job.spec.queue, key)).or_default().push(job);
        }
    }
    lists.into_values().collect()
}

/// No run of a job, held or not, starts before the end of one that was committed before it.
fn out_of_order(case: &Case) -> Vec<String> {
    let mut found = Vec::new();
    for jobs in by_key(case) {
        let ends: Vec<_> = jobs.iter().map(|job| job.unfinished_at(case.repeats)).collect();
        for (place, later) in jobs.iter().enumerate() {
            let Some(start) = later.starts().map(|start| start.at).min() else { continue };
            let precedes = |job: &Job| {
                std::ptr::eq(job.order, later.order)
                    || job.order.committed_at.is_some_and(|at| at < later.order.placed_at)
            };
            let mut earlier = jobs[..place].iter().zip(&ends);
            if let Some((job, _)) = earlier.find(|(job, end)| **end > Some(start) && precedes(job))
            {
                found.push(format!("{later} overtook {job}"));
            }
        }
    }
    found
}

fn key_overlap(case: &Case) -> Vec<String> {
    by_key(case).into_iter().flat_map(|jobs| crowding(jobs, 1, case.repeats)).collect()
}

fn over_the_limit(case: &Case) -> Vec<String> {
    let limited = || case.jobs.iter().filter(|job| job.spec.queue == LIMITED);
    let mut found = crowding(limited(), CONCURRENCY, case.repeats);
    for (tenant, (_, limit)) in TENANTS.into_iter().enumerate() {
        let own = limited().filter(|job| job.spec.features.tenant == Some(tenant));
        found.extend(crowding(own, limit, case.repeats));
    }
    found
}

/// The runs that started while `limit` others were running.
fn crowding<'a>(
    jobs: impl IntoIterator<Item = &'a Job<'a>>,
    limit: u32,
    repeats: Repeats,
) -> Vec<String> {
    let held = |job: &'a Job| job.held_runs(repeats).into_iter().map(move |run| (run, job));
    let mut runs: Vec<_> = jobs.into_iter().flat_map(held).collect();
    runs.sort_by_key(|(run, _)| (run.start, run.end));
    let (mut running, mut found) = (Vec::new(), Vec::new());
    for (run, job) in runs {
        running.retain(|&(end, _)| end > run.start);
        if running.len() >= limit as usize {
            let others: Vec<u64> = running.iter().map(|&(_, serial)| serial).collect();
            found.push(format!("the limit is {limit}, but jobs {others:?} ran beside {job}"));
        }
        running.push((run.end, job.spec.serial));
    }
    found
}

/// The rate bounds what workers read, and each may be slow to start its last read. An attempt that
/// runs again after Redis lost data is not counted again.
fn over_the_rate(case: &Case) -> Vec<String> {
    let mut starts = BTreeMap::new();
    for job in case.jobs.iter().filter(|job| job.spec.queue == METERED) {
        for start in job.starts() {
            starts.entry((start.serial, start.attempt)).or_insert(start.at);
        }
    }
    let mut times: Vec<_> = starts.into_values().collect();
    times.sort_unstable();
    let most = f64::from(BURST) * (1 + FLEETS * FLEET_SIZE) as f64;
    let (mut ahead, mut before, mut found) = (0.0_f64, 0, Vec::new());
    for at in times {
        let earned = (at - before) as f64 / SECOND as f64 * f64::from(RATE);
        (ahead, before) = ((ahead - earned).max(0.0) + 1.0, at);
        if ahead > most {
            found.push(format!("at {at}, starts were {ahead:.0} ahead of {RATE} a second"));
        }
    }
    found
}
