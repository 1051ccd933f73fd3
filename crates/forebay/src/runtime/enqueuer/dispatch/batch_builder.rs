//! Builds one queue's batch from the rows that a statement returns.
//!
//! They are packed as they arrive, which is while Postgres waits for its disk. Nothing is sent, or
//! remembered, before the statement has committed.

use std::ops::Range;

use crate::runtime::delivery::batch::Batch;
use crate::runtime::delivery::entry::{EntryId, Fields};
use crate::runtime::enqueuer::queue::Queue;

/// The most jobs in one append to a stream, during which Redis serves nobody else.
const PIECE_JOBS: usize = 1000;

pub(super) struct BatchBuilder {
    batch: Batch,
    jobs: Vec<Packed>,
    last_in_workflow: Option<i64>,
}

pub(super) struct Packed {
    pub(super) seq: i64,
    pub(super) run_at_ms: i64,
    /// Where it is in the batch.
    bytes: Range<usize>,
}

impl BatchBuilder {
    /// For about this many jobs.
    pub(super) fn new(queue: &Queue, jobs: usize) -> Self {
        Self {
            batch: Batch::new(queue.outlet_state.tail()),
            jobs: Vec::with_capacity(jobs),
            last_in_workflow: None,
        }
    }

    /// Jobs may come in any order.
    pub(super) fn add(&mut self, queue: &Queue, seq: i64, job: &Fields<'_>) {
        let epoch = &queue.epoch;
        let start = self.batch.bytes();
        self.last_in_workflow = self.last_in_workflow.max(job.terms.workflow.map(|_| seq));
        if let Some(outlet) = &epoch.outlet {
            outlet.pack(&mut self.batch, EntryId { epoch: epoch.number, seq }, job);
        }
        self.jobs.push(Packed { seq, run_at_ms: job.run_at_ms, bytes: start..self.batch.bytes() });
    }

    /// Queues the jobs for the outlet, and returns them in order.
    pub(super) fn send(mut self, queue: &mut Queue) -> Vec<Packed> {
        if !self.jobs.is_sorted_by_key(|job| job.seq) {
            self.jobs.sort_unstable_by_key(|job| job.seq);
            self.batch.rearrange(self.jobs.iter().map(|job| job.bytes.clone()));
        }
        let mut end = 0;
        for piece in self.jobs.chunks(PIECE_JOBS) {
            end += piece.iter().map(|job| job.bytes.len()).sum::<usize>();
            self.batch.ends.extend(piece.last().map(|job| (job.seq, end)));
        }
        if let Some(last) = self.jobs.last() {
            self.batch.last = last.seq;
            queue.outlet_state.send(self.batch);
        }
        if self.last_in_workflow.is_some() {
            queue.in_flight.last_in_workflow = self.last_in_workflow;
            queue.outlet_state.hurry(true);
        }
        self.jobs
    }
}
