//! Keeps suspects apart: the jobs that are down to their last attempt after a lost one.
//!
//! Any of the jobs that a worker was running may have killed it. They are released in groups of
//! one, two, four and so on, each when the last group has ended. A suspect that is lost again in
//! company is spared, and goes alone from then on. So the innocent ones complete, and the killer
//! dies alone. Whether a loss kills a job is for the SQL function `is_spared` to say, so a new leader
//! need not know of any suspect.

use std::time::Duration;

use sqlx::Row;
use tokio::time::Instant;

use crate::error::Result;
use crate::runtime::enqueuer::queue::Queues;
use crate::runtime::postgres::session::Session;

/// How often it looks whether the last group has ended, while another suspect waits.
const LOOK_EVERY: Duration = Duration::from_millis(50);
/// Between looks it rests at least this many times as long as the last one took.
const REST: u32 = 20;
const LARGEST_GROUP: i64 = 256;

#[derive(Default)]
pub(super) struct Suspects {
    /// `None` while no suspect waits.
    pub(super) due_at: Option<Instant>,
    /// The ids of those that were released and had not ended at the last look.
    released: Vec<i64>,
    last_group: i64,
}

impl Suspects {
    /// Notes whether any suspect is waiting to be released.
    pub(super) fn expect(&mut self, is_waiting: bool) {
        self.due_at = is_waiting.then(|| self.due_at.unwrap_or_else(Instant::now));
        self.last_group *= i64::from(is_waiting);
    }

    pub(super) async fn release(&mut self, db: &mut Session, queues: &mut Queues) -> Result<()> {
        let served =
            queues.all().iter().filter(|queue| queue.workers() > 0).map(|queue| &*queue.name);
        let (release, started) =
            (db.query(include_str!("sql/release_suspects.sql")), Instant::now());
        let release = release.bind(&self.released).bind(Vec::from_iter(served));
        let row = db.row(release.bind((self.last_group * 2).clamp(1, LARGEST_GROUP))).await?;
        self.released = row.try_get("released")?;
        self.due_at = Some(Instant::now() + LOOK_EVERY.max(started.elapsed() * REST));
        if let group @ 1.. = row.try_get("staged")? {
            self.last_group = group;
            queues.wake();
        }
        Ok(())
    }
}
