//! Prints what was done and what was found.

use crate::audit::Totals;
use crate::recovery::Measured;
use crate::scenario::Outcome;
use crate::schedule::Tally;

type Line = (&'static str, fn(&Totals) -> u64);

const LINES: [Line; 19] = [
    ("jobs committed", |totals| totals.committed),
    ("  completed", |totals| totals.completed),
    ("  dead", |totals| totals.dead),
    ("  dead as expired", |totals| totals.expired),
    ("  cancelled", |totals| totals.cancelled),
    ("  withdrawn from Redis by a cancellation", |totals| totals.withdrawn_unread),
    ("  told of a cancellation while running", |totals| totals.stopped),
    ("  refused or replaced as duplicates", |totals| totals.duplicates),
    ("  under an order key or a limit", |totals| totals.controlled),
    ("  succeeded more than once", |totals| totals.succeeded_twice),
    ("jobs rolled back", |totals| totals.rolled_back),
    ("jobs taken back by a restore", |totals| totals.taken_back),
    ("commits with no answer", |totals| totals.uncertain_commits),
    ("effects of complete_in", |totals| totals.effects),
    ("  of ticks", |totals| totals.ticks),
    ("  of subscribers to events", |totals| totals.notices),
    ("jobs for a batch handler", |totals| totals.batched),
    ("workflows", |totals| totals.workflows),
    ("runs of a handler", |totals| totals.runs),
];

pub(crate) fn scenarios(outcomes: &[Outcome]) {
    let line = |label: &str, count: &dyn Fn(&Outcome) -> u64| {
        let counts: Vec<_> = outcomes.iter().map(count).collect();
        row(label, counts.iter().chain([&counts.iter().sum()]));
    };
    let heading = |label| {
        println!();
        row(label, outcomes.iter().map(|outcome| outcome.name).chain(["all"]));
    };
    heading("Faults that fired");
    let kinds: Tally = outcomes.iter().flat_map(|outcome| outcome.fired.clone()).collect();
    for fault in kinds.keys() {
        line(&fault.to_string(), &|outcome| outcome.fired.get(fault).map_or(0, |&n| n as u64));
    }
    line("all faults", &|outcome| outcome.fired.values().sum::<usize>() as u64);

    heading("Audit");
    for (label, count) in LINES {
        line(label, &|outcome| count(&outcome.findings.totals));
    }
    line("violations", &|outcome| {
        outcome.findings.violations.values().map(|violations| violations.count as u64).sum()
    });
    row("seconds", outcomes.iter().map(|outcome| outcome.took.as_secs()));

    for Outcome { name, findings, .. } in outcomes {
        for (rule, violations) in &findings.violations {
            println!("\nVIOLATION {rule}: {} in the scenario \"{name}\"", violations.count);
            violations.examples.iter().for_each(|example| println!("  {example}"));
        }
    }
}

pub(crate) fn recovery(trials: &[Measured]) {
    println!();
    row("Seconds until jobs flow again", ["bound", "rounds"]);
    for trial in trials {
        let times = [&trial.bound].into_iter().chain(&trial.rounds);
        row(trial.name, times.map(|time| format!("{:.2}", time.as_secs_f64())));
    }
}

fn row(label: &str, cells: impl IntoIterator<Item: std::fmt::Display>) {
    let cells: String = cells.into_iter().map(|cell| format!("{cell:>10}")).collect();
    println!("{label:<48}{cells}");
}
