//! Jobs that must not run during a benchmark, and must not slow it down either.

use anyhow::Result;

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
}

impl Waiting {
    /// The rows are written where they would come to rest, which saves minutes.
    pub(super) async fn prepare(self, scratch: &Scratch, load: Load) -> Result<()> {
        if self.waiting == 0 {
            return Ok(());
        }
        let (first, rest) = match self.waiting_for {
            Cause::Time => (
                "SELECT $1",
                "INSERT INTO forebay.scheduled_jobs (id, queue, kind, payload, payload_bytes, run_at, \
                     max_attempts, priority, tenant, attempt, enqueued_at) \
                 SELECT nextval('forebay.staged_jobs_id_seq'), $1, 'waiting', '{}', 2, \
                     clock_timestamp() + '7 days', 12, 0, '', 0, now()",
            ),
            Cause::Key => (
                "SELECT forebay.enqueue('waiting', queue => $1, order_key => 'held', run_at => now() + '7 days')",
                "INSERT INTO forebay.staged_jobs (queue, kind, payload_bytes, laned, order_key) SELECT $1, 'waiting', 2, false, 'held'",
            ),
            Cause::Pause => (
                "SELECT forebay.pause($1, 'held')",
                "INSERT INTO forebay.staged_jobs (queue, kind, payload_bytes, laned, tenant) SELECT $1, 'waiting', 2, true, 'held'",
            ),
        };
        sqlx::query(scratch.sql(first)).bind(load.queue(0)).execute(&scratch.pool).await?;
        let bar = progress_bar("parking", self.waiting);
        for done in (0..self.waiting).step_by(CHUNK as usize) {
            let rows = CHUNK.min(self.waiting - done);
            let insert = sqlx::query(scratch.sql(&format!("{rest} FROM generate_series(1, $2)")));
            insert.bind(load.queue(0)).bind(rows as i64).execute(&scratch.pool).await?;
            bar.inc(rows);
        }
        Ok(())
    }
}
