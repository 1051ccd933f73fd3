//! The record of every run: one file, to which all workers append.
//!
//! Each record is one `write`, so it is the kernel's at once and outlives a SIGKILL. Its size
//! divides a page's, so a kill cannot tear it either.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use tokio::time::Instant;

use crate::poll;

const RECORD_BYTES: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Event {
    Started,
    Succeeded,
    Failed,
    /// Failed permanently.
    Refused,
    Snoozed,
}

/// In the order of their codes.
const EVENTS: [Event; 5] =
    [Event::Started, Event::Succeeded, Event::Failed, Event::Refused, Event::Snoozed];

#[derive(Clone, Copy, Debug)]
pub(crate) struct Record {
    pub(crate) serial: u64,
    pub(crate) id: i64,
    pub(crate) attempt: u32,
    pub(crate) event: Event,
    /// The worker's process id.
    pub(crate) worker: u32,
}

impl Record {
    fn encode(&self) -> [[u8; 8]; 4] {
        let what = u64::from(self.attempt) << 32 | self.event as u64;
        [self.serial, self.id.cast_unsigned(), what, self.worker.into()].map(u64::to_le_bytes)
    }

    fn decode(bytes: &[u8; RECORD_BYTES]) -> Self {
        let word = |place: usize| u64::from_le_bytes(bytes.as_chunks().0[place]);
        Self {
            serial: word(0),
            id: word(1).cast_signed(),
            attempt: (word(2) >> 32) as u32,
            event: EVENTS[word(2) as u32 as usize],
            worker: word(3) as u32,
        }
    }
}

/// A worker's end of the journal.
pub(crate) struct Pen {
    file: File,
    worker: u32,
}

impl Pen {
    pub(crate) fn open(path: &Path) -> Result<Self> {
        Ok(Self { file: File::options().append(true).open(path)?, worker: std::process::id() })
    }

    pub(crate) fn write(&self, serial: u64, id: i64, attempt: u32, event: Event) {
        let record = Record { serial, id, attempt, event, worker: self.worker };
        (&self.file).write_all(record.encode().as_flattened()).expect("write to the journal");
    }
}

/// The reading end. A place in it is a count of records.
pub(crate) struct Journal(File);

impl Journal {
    pub(crate) fn create(path: &Path) -> Result<Self> {
        Ok(Self(File::create_new(path)?))
    }

    pub(crate) fn end(&self) -> Result<usize> {
        Ok(self.0.metadata()?.len() as usize / RECORD_BYTES)
    }

    pub(crate) fn read_from(&self, place: usize) -> Result<Vec<Record>> {
        let mut bytes = vec![0; (self.end()? - place) * RECORD_BYTES];
        self.0.read_exact_at(&mut bytes, (place * RECORD_BYTES) as u64)?;
        Ok(bytes.as_chunks().0.iter().map(Record::decode).collect())
    }

    /// Waits up to `limit` for a wanted record at or after `place`, and moves `place` past it.
    pub(crate) async fn find(
        &self,
        place: &mut usize,
        limit: Duration,
        mut wanted: impl FnMut(&Record) -> bool,
    ) -> Result<Option<Record>> {
        let deadline = Instant::now() + limit;
        loop {
            for record in self.read_from(*place)? {
                *place += 1;
                if wanted(&record) {
                    return Ok(Some(record));
                }
            }
            if !poll::again(deadline).await {
                return Ok(None);
            }
        }
    }
}
