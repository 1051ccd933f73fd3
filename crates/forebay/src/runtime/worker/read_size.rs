//! How many entries one read asks for, which follows the size of recent jobs and the link's speed.

use std::time::Duration;

use crate::runtime::link_speed::{LARGEST_JOB, LinkSpeed};

/// The most entries, and about the most bytes, in all of a fetcher's reads that are under way.
const MOST_ENTRIES: usize = 1000;
const REPLY_BYTES: u64 = 1 << 20;
/// The most entries in each of two reads from a server that is near. fred parses a reply from its start
/// whenever more of it arrives. Redis sends 64 KiB at a time, which holds this many jobs of 100 bytes.
const MOST_IF_NEAR: usize = 240;
/// With a longer round trip than this, the further calls would cost more than the parsing.
const NEAR: Duration = Duration::from_millis(1);

pub(super) struct ReadSize {
    entries: usize,
    speed: LinkSpeed,
    /// Whether any read has been answered within [`NEAR`] since the last one failed.
    is_near: bool,
    /// How long the last read took to fail, if it asked for only one job.
    single_read_wait: Option<Duration>,
}

impl ReadSize {
    pub(super) fn new() -> Self {
        Self { entries: 16, speed: LinkSpeed::default(), is_near: false, single_read_wait: None }
    }

    pub(super) fn entries(&self) -> usize {
        self.entries
    }

    /// How much longer than usual a reply may take.
    pub(super) fn allowance(&self) -> Duration {
        self.speed.allowance(LARGEST_JOB)
    }

    /// Takes in a reply. `took` is given only for a read that did not wait for jobs. `reads`
    /// is how many may be under way at once.
    pub(super) fn received(
        &mut self,
        jobs: usize,
        bytes: usize,
        took: Option<Duration>,
        reads: usize,
    ) {
        if let Some(took) = took {
            self.speed.carried(bytes as u64, took);
            self.is_near |= took < NEAR;
        }
        let aim = self.speed.batch_bytes(REPLY_BYTES) as usize / reads;
        let most = if self.is_near && reads > 1 { MOST_IF_NEAR } else { MOST_ENTRIES / reads };
        if let Some(fits) = (aim * jobs).checked_div(bytes) {
            self.entries = fits.clamp(1, most.min(self.entries * 4));
        }
    }

    /// The reply may have been too big to arrive in time, so the next one is small.
    pub(super) fn failed(&mut self, asked_for: usize, waited: Duration) {
        (self.entries, self.single_read_wait) = (1, (asked_for == 1).then_some(waited));
        // Another server may answer from now on.
        self.is_near = false;
    }

    /// The failed read did lease a job. No read can ask for less than one, so the next gets more time.
    pub(super) fn lost_a_job(&mut self) {
        if let Some(waited) = self.single_read_wait.take() {
            self.speed.timed_out(LARGEST_JOB, waited);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The size at which reads of small jobs settle, if they take these times in turn.
    fn settle(size: &mut ReadSize, reads: usize, micros: &[u64]) -> usize {
        for &took in micros.iter().cycle().take(10) {
            size.received(
                size.entries(),
                100 * size.entries(),
                Some(Duration::from_micros(took)),
                reads,
            );
        }
        size.entries()
    }

    #[test]
    fn reads_are_small_only_while_there_are_two_and_the_server_is_near() {
        assert_eq!(settle(&mut ReadSize::new(), 1, &[300]), 1000);
        let mut size = ReadSize::new();
        assert_eq!(settle(&mut size, 2, &[2000]), 500);
        assert_eq!(settle(&mut size, 2, &[300, 8000]), 240, "a busy server is still near");
        size.failed(240, Duration::from_secs(2));
        assert_eq!(settle(&mut size, 2, &[2000]), 500);
    }
}
