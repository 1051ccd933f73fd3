//! All that is known of one job, and what follows from that: how it ended, and by which run.

use std::collections::HashMap;
use std::fmt;

use super::Repeats;
use super::evidence::{Answer, Cancel, Evidence, Row, Tracked};
use crate::clock::Micros;
use crate::faults::restore::Undone;
use crate::job::{Hold, Spec, error_of};
use crate::journal::{Event, Record};
use crate::producers::Order;
use crate::queues::QUEUES;

pub(super) struct Job<'a> {
    pub(super) spec: Spec,
    pub(super) order: &'a Order,
    /// These two as its producer was told.
    pub(super) id: Option<i64>,
    pub(super) is_duplicate: bool,
    pub(super) committed: bool,
    /// A restore took its commit back. It may have run, but nothing of it may be left in Postgres.
    pub(super) is_taken_back: bool,
    is_replaced: bool,
    undone: &'a [Undone],
    pub(super) records: &'a [Record],
    pub(super) rows: &'a [Row],
    pub(super) cancels: &'a [Cancel],
    pub(super) tracked: Option<&'a Tracked>,
}

/// How a job ended, going by Postgres and the answers that it gave.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Fate {
    /// Or taken back by a restore.
    RolledBack,
    /// Another job held its unique key.
    Refused,
    /// A debounced twin took its place.
    Replaced,
    Unfinished,
    Dead,
    Cancelled,
    /// It succeeded while it was being cancelled, and has no record to say which counted.
    CompletedOrCancelled,
    /// Or lost, if it never succeeded.
    Completed,
}

/// From a handler's start to its end.
#[derive(Clone, Copy)]
pub(super) struct Span {
    pub(super) start: Micros,
    pub(super) end: Micros,
}

impl<'a> Job<'a> {
    /// By serial.
    pub(super) fn all(evidence: &'a Evidence) -> Vec<Self> {
        let mut jobs = Vec::new();
        for order in &evidence.orders {
            let committed = evidence.stored_orders.contains(&order.serials.start);
            for (place, spec) in order.jobs(evidence.workload).enumerate() {
                let answer = order.answers.get(place);
                // Otherwise the id may be another job's.
                let own = answer.filter(|answer| committed && !answer.is_duplicate());
                jobs.push(Self {
                    spec,
                    order,
                    id: answer.map(|answer| answer.id()),
                    is_duplicate: answer.is_some_and(|answer| answer.is_duplicate()),
                    committed,
                    is_taken_back: evidence.took_back(order),
                    is_replaced: false,
                    undone: &evidence.undone,
                    records: of_job(&evidence.records, spec.serial, |record| record.serial),
                    rows: of_job(&evidence.rows, spec.serial, |row| row.payload.serial),
                    cancels: of_job(&evidence.cancels, spec.serial, |cancel| cancel.serial),
                    tracked: own.and_then(|answer| evidence.tracked.get(&answer.id())),
                });
            }
        }
        mark_replaced(&mut jobs);
        jobs
    }

    pub(super) fn fate(&self) -> Fate {
        let is_withdrawn = self.cancels.iter().any(|cancel| cancel.answer == Answer::Withdrawn);
        match self.cancels.first().map(|cancel| cancel.answer) {
            _ if !self.committed => Fate::RolledBack,
            _ if self.is_duplicate && !self.debounces() => Fate::Refused,
            _ if self.is_replaced => Fate::Replaced,
            _ if self.dead_row().is_some() => Fate::Dead,
            _ if !self.rows.is_empty() => Fate::Unfinished,
            None | Some(Answer::NotFound) => Fate::Completed,
            _ if is_withdrawn || self.count(Event::Succeeded) == 0 => Fate::Cancelled,
            // `complete_in` refuses a cancelled job.
            _ if self.spec.behaviour.transacts() => Fate::Cancelled,
            _ => match self.tracked {
                Some(record) if record.state == "completed" => Fate::Completed,
                Some(_) => Fate::Cancelled,
                None => Fate::CompletedOrCancelled,
            },
        }
    }

    fn debounces(&self) -> bool {
        matches!(self.spec.features.unique, Some((Hold::Debounce, _)))
    }

    pub(super) fn left_a_trace(&self) -> bool {
        !self.records.is_empty() || !self.rows.is_empty()
    }

    pub(super) fn count(&self, event: Event) -> usize {
        self.records.iter().filter(|record| record.event == event).count()
    }

    pub(super) fn count_in(&self, attempt: u32, event: Event) -> usize {
        let wanted = |record: &&Record| record.attempt == attempt && record.event == event;
        self.records.iter().filter(wanted).count()
    }

    pub(super) fn starts(&self) -> impl Iterator<Item = &Record> {
        self.records.iter().filter(|record| record.event == Event::Started)
    }

    /// Whether it had a run that Postgres must know of, since no restore took that time back.
    pub(super) fn has_lasting_start(&self) -> bool {
        self.starts().any(|start| !self.is_undone(start))
    }

    fn is_undone(&self, record: &Record) -> bool {
        self.undone.iter().any(|undone| (undone.from..=undone.to).contains(&record.at))
    }

    pub(super) fn dead_row(&self) -> Option<&Row> {
        self.rows.iter().find(|row| row.state == "dead")
    }

    /// The runs that are known to have held the job from start to end. Where a lease can be lost,
    /// that is only the run that ended the job, and only if no other might have.
    pub(super) fn held_runs(&self, repeats: Repeats) -> Vec<Span> {
        if repeats == Repeats::None {
            return self.runs(|_| true);
        }
        Some(self.deciding_runs()).filter(|runs| runs.len() == 1).unwrap_or_default()
    }

    /// A time at which the job had certainly not ended yet.
    pub(super) fn unfinished_at(&self, repeats: Repeats) -> Option<Micros> {
        match repeats {
            Repeats::None => self.records.iter().map(|record| record.at).max(),
            _ => {
                let end = self.deciding_runs().iter().map(|run| run.end).min()?;
                self.undone_endings().chain([end]).min()
            }
        }
    }

    /// When it ended, before a restore took that back. Its key rightly went to the next job then.
    fn undone_endings(&self) -> impl Iterator<Item = Micros> {
        let ends_it = |record: &Record| match record.event {
            Event::Succeeded | Event::Refused => true,
            Event::Failed => record.attempt == self.spec.behaviour.max_attempts(),
            _ => false,
        };
        let starts = || self.starts().map(|start| start.at);
        let endings = self.records.iter().filter(move |it| ends_it(it)).map(|it| it.at);
        endings.filter(move |&at| self.undone.iter().any(|it| it.may_lack_ending(at, starts())))
    }

    /// The runs of which one ended the job. There are none if a lease, a deadline or a cancellation did.
    fn deciding_runs(&self) -> Vec<Span> {
        let last = self.records.iter().map(|record| record.attempt).max().unwrap_or(0);
        let error = self.dead_row().and_then(|row| row.errors.last());
        let endings: &[Event] = match (self.fate(), error) {
            (Fate::Completed, _) => &[Event::Succeeded],
            (Fate::Dead, Some(stored)) if stored.error == error_of(self.spec.serial, last) => {
                &[Event::Failed, Event::Refused, Event::Stopped]
            }
            _ => &[],
        };
        self.runs(|end| end.attempt == last && endings.contains(&end.event))
    }

    fn runs(&self, is_wanted: impl Fn(&Record) -> bool) -> Vec<Span> {
        let ends = self.records.iter().filter(|end| end.event != Event::Started && is_wanted(end));
        let span = |end: &Record| {
            let start = self.starts().find(|it| (it.worker, it.run) == (end.worker, end.run))?;
            Some(Span { start: start.at, end: end.at })
        };
        ends.filter_map(span).collect()
    }
}

fn of_job<T>(sorted: &[T], serial: u64, key: fn(&T) -> u64) -> &[T] {
    let rest = &sorted[sorted.partition_point(|item| key(item) < serial)..];
    &rest[..rest.iter().take_while(|item| key(item) == serial).count()]
}

/// Debounced twins share an id, and take turns at its row. Only the last one's payload is kept.
fn mark_replaced(jobs: &mut [Job]) {
    let turn = |job: &Job| (job.order.enqueued_at, job.spec.serial);
    let mut twins: Vec<_> = jobs.iter_mut().filter(|it| it.committed && it.debounces()).collect();
    twins.sort_by_key(|job| turn(job));
    let last: HashMap<_, _> = twins.iter().map(|job| (job.id, job.spec.serial)).collect();
    twins.into_iter().for_each(|job| job.is_replaced = last[&job.id] != job.spec.serial);
}

impl fmt::Display for Job<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Spec { serial, behaviour, queue, placed_at, features } = self.spec;
        write!(f, "job {serial} ({behaviour:?} on {}, id {:?}", QUEUES[queue], self.id)?;
        if !self.spec.is_plain() {
            write!(f, ", {features:?}")?;
        }
        write!(f, ", placed at {placed_at})")?;
        for Record { attempt, event, worker, at, .. } in self.records {
            write!(f, "; attempt {attempt} {event:?} in process {worker} at {at}")?;
        }
        self.cancels.iter().try_for_each(|cancel| write!(f, "; {cancel:?}"))?;
        self.tracked.iter().try_for_each(|record| write!(f, "; {record:?}"))?;
        self.rows.iter().try_for_each(|row| write!(f, "; {} with {:?}", row.state, row.errors))
    }
}
