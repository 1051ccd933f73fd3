//! Jobs that must not run during a benchmark, and queues with none. Neither may slow it down.

use anyhow::Result;
use forebay::WaitReason;

use super::load::Load;
use super::progress_bar;
use super::scratch::Scratch;

/// The most rows in one statement.
const CHUNK: u64 = 100_000;

#[derive(Clone, Copy, clap::ValueEnum)]
enum Cause {
    /// They are scheduled for next week
    Time,
    /// They share an order key with a job that is
    Key,
    /// Their tenant is paused
    Pause,
}

#[derive(clap::Args, Clone, Copy)]
pub(super) struct Waiting {
    /// First put this many jobs that cannot run into the first queue
    #[arg(long, value_name = "N", default_value_t = 0, value_parser = clap::value_parser!(u64).range(..=super::load::MOST_JOBS))]
    waiting: u64,
    /// Why they cannot
    #[arg(long, value_name = "CAUSE", default_value = "time", requires = "waiting")]
    waiting_for: Cause,
    /// First make this many other queues, which get no jobs
    #[arg(long, value_name = "N", default_value_t = 0, value_parser = clap::value_parser!(i32).range(0..=100_000))]
    empty_queues: i32,
}

impl Waiting {
    pub(super) async fn prepare(self, scratch: &Scratch, load: Load) -> Result<()> {
        let empty = "SELECT forebay.set_queue('empty' || n, window_jobs => 1) FROM generate_series(1, $1) AS n";
        sqlx::query(scratch.sql(empty)).bind(self.empty_queues).execute(&scratch.pool).await?;
        if self.waiting == 0 {
            return Ok(());
        }
        let (reason, block) = match self.waiting_for {
            Cause::Time => (WaitReason::Time, "SELECT $1"),
            Cause::Key => (
                WaitReason::OrderKey,
                "SELECT forebay.enqueue('waiting', queue => $1, order_key => 'held', run_at => now() + '7 days')",
            ),
            Cause::Pause => (WaitReason::Pause, "SELECT forebay.pause($1, 'held')"),
        };
        let (queue, mut db) = (load.queue(0), scratch.pool.acquire().await?);
        sqlx::query(scratch.sql(block)).bind(&queue).execute(&mut *db).await?;
        let bar = progress_bar("parking", self.waiting);
        for done in (0..self.waiting).step_by(CHUNK as usize) {
            let rows = CHUNK.min(self.waiting - done);
            scratch.benchmark.add_waiting_jobs(&mut db, &queue, reason, rows as u32).await?;
            bar.inc(rows);
        }
        Ok(())
    }
}
