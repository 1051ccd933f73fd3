//! How many entries one read asks for, which follows the size of recent jobs and the link's speed.

use std::time::Duration;

use crate::runtime::link_speed::{LARGEST_JOB, LinkSpeed};

/// The most entries, and about the most bytes, in all of a fetcher's reads that are under way.
const MOST_ENTRIES: usize = 1000;
const REPLY_BYTES: u64 = 1 << 20;

pub(super) struct ReadSize {
    entries: usize,
    /// How many reads may be under way at once.
    reads: usize,
    speed: LinkSpeed,
    /// How long the last read took to fail, if it asked for only one job.
    single_read_wait: Option<Duration>,
}

impl ReadSize {
    pub(super) fn new(reads: usize) -> Self {
        Self { entries: 16, reads, speed: LinkSpeed::default(), single_read_wait: None }
    }

    pub(super) fn entries(&self) -> usize {
        self.entries
    }

    /// How much longer than usual a reply may take.
    pub(super) fn allowance(&self) -> Duration {
        self.speed.allowance(LARGEST_JOB)
    }

    /// Takes in a reply. `took` is given only for a read that did not wait for jobs.
    pub(super) fn received(&mut self, jobs: usize, bytes: usize, took: Option<Duration>) {
        if let Some(took) = took {
            self.speed.carried(bytes as u64, took);
        }
        let aim = self.speed.batch_bytes(REPLY_BYTES) as usize / self.reads;
        if let Some(fits) = (aim * jobs).checked_div(bytes) {
            self.entries = fits.clamp(1, (MOST_ENTRIES / self.reads).min(self.entries * 4));
        }
    }

    /// The reply may have been too big to arrive in time, so the next one is small.
    pub(super) fn failed(&mut self, asked_for: usize, waited: Duration) {
        (self.entries, self.single_read_wait) = (1, (asked_for == 1).then_some(waited));
    }

    /// The failed read did lease a job. No read can ask for less than one, so the next gets more time.
    pub(super) fn lost_a_job(&mut self) {
        if let Some(waited) = self.single_read_wait.take() {
            self.speed.timed_out(LARGEST_JOB, waited);
        }
    }
}
