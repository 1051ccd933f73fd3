//! What a benchmark must do to Forebay's tables to get a fair measurement.

use sqlx::PgConnection;

use crate::client::Client;
use crate::error::Result;

/// Prepares and watches a scratch installation, as `forebay bench` does.
///
/// It writes rows past the usual checks, so never use it on an installation that has real jobs.
#[derive(Clone, Debug)]
pub struct Benchmark(Client);

/// Why the jobs of [`Benchmark::add_waiting_jobs`] cannot run.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub enum WaitReason {
    /// They are scheduled for next week.
    Time,
    /// They have the order key `held`, which the caller has given to a job that is not yet due.
    OrderKey,
    /// They have the tenant `held`, which the caller has paused.
    Pause,
}

impl Benchmark {
    /// A benchmark in this client's schema.
    pub fn new(client: Client) -> Self {
        Self(client)
    }

    /// Adds jobs of the kind `waiting` that cannot run. Their rows are written where the enqueuer
    /// would leave them, which saves minutes.
    pub async fn add_waiting_jobs(
        &self,
        connection: &mut PgConnection,
        queue: &str,
        reason: WaitReason,
        jobs: u32,
    ) -> Result<()> {
        let insert = match reason {
            WaitReason::Time => {
                "INSERT INTO forebay.scheduled_jobs (id, queue, kind, payload, payload_bytes, run_at, \
                     max_attempts, priority, tenant, attempt, enqueued_at) \
                 SELECT nextval('forebay.staged_jobs_id_seq'), $1, 'waiting', '{}', 2, \
                     clock_timestamp() + '7 days', 12, 0, '', 0, now() FROM generate_series(1, $2)"
            }
            WaitReason::OrderKey => {
                "INSERT INTO forebay.staged_jobs (queue, kind, payload_bytes, laned, order_key) \
                 SELECT $1, 'waiting', 2, false, 'held' FROM generate_series(1, $2)"
            }
            WaitReason::Pause => {
                "INSERT INTO forebay.staged_jobs (queue, kind, payload_bytes, laned, tenant) \
                 SELECT $1, 'waiting', 2, true, 'held' FROM generate_series(1, $2)"
            }
        };
        let insert = sqlx::query(self.0.schema.sql(insert)).bind(queue).bind(i64::from(jobs));
        insert.execute(connection).await?;
        Ok(())
    }

    /// Vacuums and analyzes the tables of waiting jobs, so that Postgres does not do it mid-run.
    pub async fn vacuum(&self, connection: &mut PgConnection) -> Result<()> {
        let vacuum = "VACUUM ANALYZE forebay.staged_jobs, forebay.scheduled_jobs, forebay.blocked_jobs, \
                      forebay.payloads, forebay.workflow_entries, forebay.workflow_members, forebay.workflow_dependencies, \
                      forebay.records, forebay.unique_keys";
        sqlx::raw_sql(self.0.schema.sql(vacuum)).execute(connection).await?;
        Ok(())
    }

    /// Whether any job is in flight. With `enable_seqscan` off, this is cheap enough to poll.
    pub async fn has_jobs_in_flight(&self, connection: &mut PgConnection) -> Result<bool> {
        // This reads from the end of the index, where any row that is left will be.
        let last = "SELECT max(seq) IS NOT NULL FROM forebay.in_flight_jobs";
        Ok(sqlx::query_scalar(self.0.schema.sql(last)).fetch_one(connection).await?)
    }
}
