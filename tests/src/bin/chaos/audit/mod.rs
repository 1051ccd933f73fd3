//! The audit: compares what committed with what ran, and with what the servers still hold.

mod blame;
mod drain;
mod evidence;
mod flow;
mod job;
mod life;
mod rules;
mod workflows;

use std::collections::BTreeMap;

pub(crate) use evidence::Evidence;
pub(crate) use rules::Repeats;

use crate::journal::Event;
use crate::producers::End;
use crate::queues::{LIMITED, METERED, ORDERED};
use evidence::Answer;
use job::{Fate, Job};

/// How many violations of one rule are shown in full.
const EXAMPLES: usize = 3;

/// A rule answers with what is wrong, if anything is.
type JobRule = fn(&Job, Repeats) -> Option<String>;
type RunRule = fn(&Case) -> Vec<String>;

struct Case<'a> {
    evidence: &'a Evidence,
    /// By serial.
    jobs: &'a [Job<'a>],
    repeats: Repeats,
}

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
    pub(crate) taken_back: u64,
    pub(crate) uncertain_commits: u64,
    pub(crate) completed: u64,
    pub(crate) dead: u64,
    pub(crate) expired: u64,
    pub(crate) cancelled: u64,
    pub(crate) withdrawn_unread: u64,
    pub(crate) stopped: u64,
    pub(crate) duplicates: u64,
    pub(crate) controlled: u64,
    pub(crate) effects: u64,
    pub(crate) ticks: u64,
    pub(crate) notices: u64,
    pub(crate) batched: u64,
    pub(crate) workflows: u64,
    pub(crate) runs: u64,
    pub(crate) succeeded_twice: u64,
}

pub(crate) fn audit(evidence: &Evidence, repeats: Repeats) -> Findings {
    let mut findings = Findings::default();
    let jobs = Job::all(evidence);
    for job in &jobs {
        for (name, rule) in [rules::EACH_JOB, life::EACH_JOB, blame::EACH_JOB].into_iter().flatten()
        {
            if let Some(what) = rule(job, repeats) {
                findings.add(name, || format!("{what}: {job}"));
            }
        }
        findings.totals.add(job);
    }
    let case = Case { evidence, jobs: &jobs, repeats };
    for (name, rule) in
        [rules::WHOLE_RUN, life::WHOLE_RUN, flow::WHOLE_RUN, workflows::WHOLE_RUN].concat()
    {
        for what in rule(&case) {
            findings.add(name, || what);
        }
    }
    findings.totals.effects = evidence.effects.len() as u64;
    findings.totals.ticks = evidence.ticks.len() as u64;
    findings.totals.notices = evidence.notices().count() as u64;
    findings.totals.workflows = evidence.workflows.len() as u64;
    let uncertain = evidence.orders.iter().filter(|order| order.end == End::Uncertain);
    findings.totals.uncertain_commits = uncertain.count() as u64;
    findings
}

impl Totals {
    fn add(&mut self, job: &Job) {
        let (fate, answers) = (job.fate(), || job.cancels.iter().map(|cancel| cancel.answer));
        self.committed += u64::from(job.committed);
        self.rolled_back += u64::from(!job.committed && job.id.is_some() && !job.is_taken_back);
        self.taken_back += u64::from(job.is_taken_back);
        self.completed += u64::from(matches!(fate, Fate::Completed | Fate::CompletedOrCancelled));
        self.dead += u64::from(fate == Fate::Dead);
        self.expired += u64::from(job.dead_row().is_some_and(|row| row.has_expired()));
        self.cancelled += u64::from(fate == Fate::Cancelled);
        self.withdrawn_unread += u64::from(answers().skip(1).any(|it| it == Answer::Withdrawn));
        self.stopped += u64::from(!job.cancels.is_empty() && job.count(Event::Stopped) > 0);
        self.duplicates += u64::from(matches!(fate, Fate::Refused | Fate::Replaced));
        let is_controlled = matches!(job.spec.queue, ORDERED | LIMITED | METERED);
        self.controlled += u64::from(job.committed && is_controlled);
        self.batched += u64::from(job.committed && job.spec.is_batched());
        self.runs += job.count(Event::Started) as u64;
        self.succeeded_twice += u64::from(job.count(Event::Succeeded) > 1);
    }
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
