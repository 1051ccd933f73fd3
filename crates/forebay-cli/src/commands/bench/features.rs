//! The features that a benchmark's jobs can use, so that what each one costs can be measured.

use std::time::Duration;

use anyhow::Result;
use forebay::{KindPolicy, NewJob};

use super::scratch::Scratch;

/// Longer than any benchmark, so that no job expires and no record is pruned.
const DAY: Duration = Duration::from_secs(24 * 3600);

#[derive(clap::Args, Clone, Copy, Default)]
pub(super) struct Features {
    /// Track each job
    #[arg(long, group = "tracking")]
    track: bool,
    /// Track the jobs through their kind's policy
    #[arg(long, group = "tracking")]
    track_kind: bool,
    /// Keep each payload out of Redis
    #[arg(long)]
    private: bool,
    /// Give each job a deadline, a day away
    #[arg(long)]
    expire: bool,
    /// Give each job a unique key
    #[arg(long)]
    unique: bool,
}

impl Features {
    pub(super) async fn prepare(self, scratch: &Scratch, kind: &str) -> Result<()> {
        if self.track_kind {
            let (mut db, policy) =
                (scratch.pool.acquire().await?, KindPolicy::new().track_for(DAY));
            scratch.client().set_kind(&mut db, kind, policy).await?;
        }
        Ok(())
    }

    /// Gives these features to the job with this number.
    pub(super) fn apply(self, job: NewJob, number: u64) -> NewJob {
        let job = if self.track { job.track_for(DAY) } else { job };
        let job = if self.private { job.private() } else { job };
        let job = if self.expire { job.expires_in(DAY) } else { job };
        if self.unique { job.unique_key(format!("key{number}")) } else { job }
    }
}
