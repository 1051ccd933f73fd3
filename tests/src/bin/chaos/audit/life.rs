//! The promises of `complete_in`, unique keys, cancelling, tracking, deadlines and schedules.

use std::collections::BTreeMap;

use super::evidence::Answer;
use super::job::{Fate, Job};
use super::rules::is_history_of;
use super::{Case, JobRule, Repeats, RunRule};
use crate::clock::{Micros, SECOND};
use crate::effects::{effect_of, follow_up_of};
use crate::job::{DELAY, Hold};
use crate::journal::Event;
use crate::queues::{CHORES, QUEUES, TASKS};

/// How long a busy machine may take from checking a deadline to starting the handler.
const GRACE: Micros = SECOND;

pub(super) const EACH_JOB: &[(&str, JobRule)] = &[
    ("twin ran", twin_ran),
    ("cancel missed", cancel_missed),
    ("ran after cancel", ran_after_cancel),
    ("wrong record", wrong_record),
    ("late start", late_start),
    ("early expiry", early_expiry),
];

pub(super) const WHOLE_RUN: &[(&str, RunRule)] = &[
    ("not exactly once", not_exactly_once),
    ("key held twice", key_held_twice),
    ("wrong count", wrong_counts),
    ("private payload in Redis", |case| case.evidence.leaks.clone()),
];

fn twin_ran(job: &Job, repeats: Repeats) -> Option<String> {
    match job.fate() {
        Fate::Refused if job.left_a_trace() => Some("it was refused as a duplicate".into()),
        // A resend can return a job that has run to staging, where it is replaced.
        Fate::Replaced if job.left_a_trace() && repeats != Repeats::Any => {
            Some("a twin replaced it".into())
        }
        _ => None,
    }
}

fn cancel_missed(job: &Job, _: Repeats) -> Option<String> {
    let first = job.cancels.first()?;
    let succeeded = job.records.iter().any(|it| it.event == Event::Succeeded && it.at <= first.at);
    if !job.rows.is_empty() {
        Some("it still has a row".into())
    } else {
        (first.answer == Answer::NotFound && !succeeded)
            .then(|| "it was not found, but had not ended".into())
    }
}

fn ran_after_cancel(job: &Job, repeats: Repeats) -> Option<String> {
    let Some(first) = job.cancels.first() else {
        let was_told = repeats == Repeats::None && job.count(Event::Stopped) > 0;
        return was_told.then(|| "nobody cancelled it, but its handler was told so".into());
    };
    if job.tracked.is_some_and(|record| record.allowed_at > Some(first.at)) {
        return Some("Postgres let it start".into());
    }
    let withdrawn = job.cancels.iter().find(|cancel| cancel.answer == Answer::Withdrawn);
    let mut late = job.starts().filter(|start| start.at > first.at);
    let start = match (repeats, withdrawn) {
        (Repeats::None, Some(_)) => late.next(),
        // The attempt in flight may start, and no retry.
        (Repeats::None, None) => late.nth(1),
        // A worker may wake with an attempt that it has lost.
        (Repeats::Attempts, Some(_)) => late.find(|start| start.attempt > first.attempt),
        // A resend takes attempts back uncharged, and a rewind brings back deleted entries.
        _ => late.find(|start| start.attempt > first.attempt + 1),
    }?;
    Some(format!("attempt {} started", start.attempt))
}

fn wrong_record(job: &Job, repeats: Repeats) -> Option<String> {
    let state = match job.fate() {
        Fate::Dead => "dead",
        Fate::Cancelled => "cancelled",
        Fate::Completed | Fate::CompletedOrCancelled => "completed",
        _ => return None,
    };
    let Some(record) = job.tracked else {
        return job.spec.features.tracked.then(|| "it has no record".into());
    };
    let (attempt, is_complete) = (record.attempt, state == "completed");
    let what = if record.state != state {
        "state"
    } else if record.allowed_at.is_none() && job.has_lasting_start() {
        "start"
    } else if record.progress.is_some_and(|it| job.count_in(it, Event::Started) == 0)
        || (is_complete && repeats == Repeats::None && record.progress != Some(attempt))
    {
        "progress"
    } else if record.output != is_complete.then_some((job.spec.serial, attempt)) {
        "output"
    } else if is_complete && job.count_in(attempt, Event::Succeeded) == 0 {
        "attempt"
    } else if is_complete && !is_history_of(job, &record.errors, attempt - 1) {
        "history"
    } else {
        return None;
    };
    Some(format!("its {what} is wrong"))
}

/// A worker can freeze just after Postgres lets it start, so where any do only Postgres is judged.
fn late_start(job: &Job, repeats: Repeats) -> Option<String> {
    let deadline = job.spec.deadline()?;
    let starts = job.starts().map(|start| start.at).filter(|_| repeats == Repeats::None);
    let last = starts.chain(job.tracked.and_then(|record| record.allowed_at)).max()?;
    (last > deadline + GRACE).then(|| format!("its deadline was {deadline}"))
}

/// A job expires as soon as its next attempt would be too late, and none waits longer than `DELAY`.
fn early_expiry(job: &Job, _: Repeats) -> Option<String> {
    let at = job.dead_row().filter(|row| row.has_expired())?.failed_at?;
    let is_due = job.spec.deadline().is_some_and(|it| it <= at + DELAY.as_micros() as Micros);
    (!is_due).then(|| format!("it expired at {at}"))
}

/// One effect for each tick, for each subscriber to a committed event, for each completed job that
/// transacts, and for its follow-up. No other.
fn not_exactly_once(Case { evidence, jobs, .. }: &Case) -> Vec<String> {
    let serials = || transacted(jobs).map(|job| job.spec.serial);
    let due = serials().map(effect_of).chain(serials().map(follow_up_of)).chain(evidence.notices());
    let mut tally: BTreeMap<_, _> =
        due.chain(evidence.ticks.clone()).map(|cause| (cause, (1, 0))).collect();
    for cause in &evidence.effects {
        tally.entry(cause.clone()).or_insert((0, 0)).1 += 1;
    }
    let wrong = tally.into_iter().filter(|(_, (due, had))| due != had);
    wrong.map(|(cause, (due, had))| format!("{cause} had {had} effects, not {due}")).collect()
}

fn transacted<'a>(jobs: &'a [Job<'a>]) -> impl Iterator<Item = &'a Job<'a>> {
    jobs.iter().filter(|job| job.spec.behaviour.transacts() && job.fate() == Fate::Completed)
}

/// A key goes to a new job only once the last has let it go, and a duplicate is told who holds it.
fn key_held_twice(Case { jobs, repeats, .. }: &Case) -> Vec<String> {
    let mut by_key = BTreeMap::<_, Vec<_>>::new();
    for job in jobs.iter().filter(|job| job.committed) {
        if let Some(key) = job.spec.features.unique {
            by_key.entry(key).or_default().push(job);
        }
    }
    let mut found = Vec::new();
    for ((hold, _), twins) in by_key {
        let (duplicates, mut holders): (Vec<&Job>, Vec<_>) =
            twins.into_iter().partition(|job| job.is_duplicate);
        let strays = duplicates.iter().filter(|job| holders.iter().all(|it| it.id != job.id));
        found.extend(strays.map(|job| format!("no holder of its key has the id of {job}")));
        holders.sort_by_key(|job| job.order.enqueued_at);
        for (first, next) in holders.iter().zip(holders.iter().skip(1)) {
            let is_held = match hold {
                Hold::WholeRun => true,
                // A cancel frees the key at its commit, though a worker may yet read the job.
                Hold::Unfinished => {
                    first.unfinished_at(*repeats) > Some(next.order.enqueued_at)
                        && first.cancels.iter().all(|cancel| cancel.at > next.order.enqueued_at)
                }
                // The first cannot leave staging before its commit.
                Hold::Debounce => std::ptr::eq(first.order, next.order),
            };
            if is_held {
                found.push(format!("{next} was let in beside {first}"));
            }
        }
    }
    found
}

fn wrong_counts(Case { evidence, jobs, .. }: &Case) -> Vec<String> {
    let (mut least, mut doubtful) = ([0; QUEUES.len()], [0; QUEUES.len()]);
    least[CHORES] =
        (evidence.ticks.len() + evidence.notices().count() + transacted(jobs).count()) as i64;
    least[TASKS] = super::workflows::completed_tasks(&evidence.workflows);
    for job in *jobs {
        least[job.spec.queue] += i64::from(job.fate() == Fate::Completed);
        doubtful[job.spec.queue] += i64::from(job.fate() == Fate::CompletedOrCancelled);
    }
    let wrong = QUEUES.iter().enumerate().filter_map(|(place, &queue)| {
        let counted = evidence.completed_counts.get(queue).copied().unwrap_or(0);
        let range = least[place]..=least[place] + doubtful[place];
        (!range.contains(&counted)).then(|| format!("{queue} counts {counted}, not {range:?}"))
    });
    wrong.collect()
}
