//! The leader's queues, of which a turn visits only the active ones.
//!
//! Among many queues, one with nothing to do becomes dormant. Changing it in any way makes it active
//! again and tells it what it has missed, so no part of the leader need know which is which.

use std::collections::BTreeSet;
use std::ops::{Index, IndexMut};

use tokio::time::Instant;

use super::state::Queue;

/// Up to this many queues cost a turn next to nothing, so they all stay active.
const FEW: usize = 32;

/// None is ever removed, so each queue can be named by its index.
#[derive(Default)]
pub(crate) struct QueueList {
    all: Vec<Queue>,
    active: BTreeSet<usize>,
    /// By index: what a queue has missed, if it is dormant.
    missed: Vec<Option<Missed>>,
}

#[derive(Clone, Copy)]
struct Missed {
    wake: bool,
    /// The first of the transactions that have ended.
    xid: i64,
}

impl QueueList {
    pub(super) fn push(&mut self, queue: Queue) {
        self.active.insert(self.all.len());
        self.all.push(queue);
        self.missed.push(None);
    }

    pub(crate) fn all(&self) -> &[Queue] {
        &self.all
    }

    pub(crate) fn active(&self) -> impl Iterator<Item = &Queue> {
        self.indexes().map(|index| &self.all[index])
    }

    /// The indexes of the active queues, ascending.
    pub(crate) fn indexes(&self) -> impl Iterator<Item = usize> {
        self.active.iter().copied()
    }

    /// The same, but starting after `last` and going round.
    pub(crate) fn indexes_after(&self, last: usize) -> impl Iterator<Item = usize> {
        self.active.range(last + 1..).chain(self.active.range(..=last)).copied()
    }

    /// The indexes of the queues for which this time has come.
    pub(crate) fn due(&self, at: impl Fn(usize, &Queue) -> Option<Instant>) -> Vec<usize> {
        let now = Instant::now();
        self.indexes()
            .filter(|&index| at(index, &self[index]).is_some_and(|at| at <= now))
            .collect()
    }

    pub(crate) fn has_dormant(&self) -> bool {
        self.active.len() < self.all.len()
    }

    /// Makes idle queues dormant, if many queues are active.
    pub(crate) fn put_idle_aside(&mut self) {
        if self.active.len() > FEW {
            let now = Instant::now();
            for index in self.active.extract_if(.., |&index| self.all[index].is_idle(now)) {
                self.missed[index] = Some(Missed { wake: false, xid: i64::MAX });
            }
        }
    }

    pub(super) fn activate(&mut self, index: usize) {
        if let Some(Missed { wake, xid }) = self.missed[index].take() {
            self.active.insert(index);
            let flow = &mut self.all[index].flow;
            flow.lanes.rewind_plain(xid);
            if wake {
                flow.wake(Instant::now());
            }
        }
    }

    /// Any plain lane may have new jobs.
    pub(super) fn wake(&mut self) {
        let now = Instant::now();
        self.active.iter().for_each(|&index| self.all[index].flow.wake(now));
        self.missed.iter_mut().flatten().for_each(|missed| missed.wake = true);
    }

    /// A transaction has ended that any plain lane's cursor may have passed.
    pub(crate) fn rewind_plain(&mut self, xid: i64) {
        self.active.iter().for_each(|&index| self.all[index].flow.lanes.rewind_plain(xid));
        self.missed.iter_mut().flatten().for_each(|missed| missed.xid = missed.xid.min(xid));
    }
}

impl Index<usize> for QueueList {
    type Output = Queue;

    fn index(&self, index: usize) -> &Queue {
        &self.all[index]
    }
}

impl IndexMut<usize> for QueueList {
    fn index_mut(&mut self, index: usize) -> &mut Queue {
        self.activate(index);
        &mut self.all[index]
    }
}
