//! The audit: compares what committed with what ran, and with what the servers still hold.

mod evidence;
mod rules;

use std::collections::BTreeMap;

pub(crate) use evidence::Evidence;
pub(crate) use rules::Repeats;

use crate::journal::Event;
use crate::producers::End;

/// How many violations of one rule are shown in full.
const EXAMPLES: usize = 3;

#[derive(Default)]
pub(crate) struct Findings {
    pub(crate) totals: Totals,
    /// By the name of the broken rule.
    pub(crate) violations: BTreeMap<&'static str, Violations>,
}

#[derive(Default)]
pub(crate) struct Violations {
    pub(crate) count: usize,
    pub(crate) examples: Vec<String>,
}

/// Counts of jobs, except where named otherwise.
#[derive(Default)]
pub(crate) struct Totals {
    pub(crate) committed: u64,
    pub(crate) rolled_back: u64,
    pub(crate) uncertain_commits: u64,
    pub(crate) completed: u64,
    pub(crate) dead: u64,
    pub(crate) runs: u64,
    pub(crate) succeeded_twice: u64,
}

pub(crate) fn audit(evidence: &Evidence, repeats: Repeats) -> Findings {
    let mut findings = Findings::default();
    for job in evidence.jobs() {
        for (name, rule) in rules::EACH_JOB {
            if let Some(what) = rule(&job, repeats) {
                findings.add(name, || format!("{what}: {job}"));
            }
        }
        let (totals, successes) = (&mut findings.totals, job.count(Event::Succeeded));
        totals.committed += u64::from(job.committed);
        totals.rolled_back += u64::from(!job.committed && job.id.is_some());
        totals.completed += u64::from(successes > 0 && job.rows.is_empty());
        totals.dead += u64::from(job.dead_rows().next().is_some());
        totals.runs += job.count(Event::Started) as u64;
        totals.succeeded_twice += u64::from(successes > 1);
    }
    for (name, rule) in rules::WHOLE_RUN {
        for what in rule(evidence) {
            findings.add(name, || what);
        }
    }
    let uncertain = evidence.orders.iter().filter(|order| order.end == End::Uncertain);
    findings.totals.uncertain_commits = uncertain.count() as u64;
    findings
}

impl Findings {
    fn add(&mut self, rule: &'static str, example: impl FnOnce() -> String) {
        let violations = self.violations.entry(rule).or_default();
        violations.count += 1;
        if violations.examples.len() < EXAMPLES {
            violations.examples.push(example());
        }
    }
}
