//! Running, moving and cancelling the jobs that pass a filter, a batch at a time.

use std::collections::VecDeque;
use std::ops::RangeInclusive;
use std::time::Duration;

use serde::Serialize;
use sqlx::postgres::PgArguments;
use sqlx::{Arguments, AssertSqlSafe, Connection, PgConnection};

use crate::client::Client;
use crate::client::queries::{JobFilter, bind, explain, snapshot, sql};
use crate::error::{Error, Result};
use crate::job::limits;

/// How many jobs one search finds. Each search reads all that is in flight, so there must be few.
const PAGE_JOBS: usize = 100_000;
const BATCH_JOBS: usize = 1000;
/// A batch ends with the job that takes its payloads past this.
const BATCH_BYTES: i64 = 8 << 20;

/// These tables swing between empty and huge, so their statistics must not choose the plan.
const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = '5s';
    SET LOCAL jit = off; SET LOCAL plan_cache_mode = force_custom_plan; SET LOCAL enable_seqscan = off";

/// What a [`JobCursor`] does to each job.
#[derive(Clone, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub enum JobChange {
    /// As [`Client::run_now`]. It takes only scheduled jobs.
    Run,
    /// As [`Client::move_jobs`], to this queue. It takes only jobs of other queues.
    Move(String),
    /// As [`Client::cancel`]. It takes dead jobs only if the filter's state is `dead`.
    Cancel,
}

/// One pass over the jobs that pass a filter, up to 1,000 jobs or about 8 MiB at a time.
///
/// It covers only jobs that existed when it was opened, so it ends even while producers go on. Each
/// batch commits, so the connection must not be in a transaction. The cursor holds nothing in
/// Postgres, and may be dropped between any two batches.
///
/// ```
/// # async fn example(db: &mut sqlx::PgConnection) -> Result<(), forebay::Error> {
/// let mut filter = forebay::JobFilter::default();
/// filter.queue = Some("mial".into());
/// let change = forebay::JobChange::Move("mail".into());
/// let mut cursor = forebay::Client::new().job_cursor(db, filter, change).await?;
/// while let Some(batch) = cursor.next(db).await? {
///     println!("moved {} jobs", batch.done.len());
/// }
/// # Ok(()) }
/// ```
#[derive(Debug)]
#[must_use]
pub struct JobCursor {
    client: Client,
    filter: JobFilter,
    change: JobChange,
    ids: RangeInclusive<i64>,
    /// The jobs that the last search found and that no batch has had yet, each with its size, and its
    /// seq if it was in flight.
    page: VecDeque<(i64, i32, Option<i64>)>,
    is_last_page: bool,
}

/// What became of one batch of a [`JobCursor`]. A job that has ended meanwhile is not in it.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct JobBatch {
    /// The jobs that were changed.
    pub done: Vec<i64>,
    /// How many of those are in flight, so that the enqueuer has yet to take them back.
    pub in_flight: u64,
    /// The jobs that the new queue cannot take, each with the reason.
    pub refused: Vec<(i64, String)>,
}

/// The jobs that a [`JobCursor`] has yet to change.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct JobSummary {
    /// How many there are.
    pub jobs: u64,
    /// The 100 largest groups of them, largest first.
    pub groups: Vec<JobGroup>,
}

/// The jobs that have the same queue, kind and state.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct JobGroup {
    /// Their queue.
    pub queue: String,
    /// Their kind.
    pub kind: String,
    /// One of [`JobFilter::STATES`].
    pub state: String,
    /// How many they are.
    pub jobs: u64,
}

impl Client {
    /// Starts a pass that makes this change to the jobs that pass `filter`.
    pub async fn job_cursor(
        &self,
        connection: &mut PgConnection,
        filter: JobFilter,
        change: JobChange,
    ) -> Result<JobCursor> {
        match (&change, filter.state.as_deref()) {
            (_, Some(state @ ("completed" | "cancelled"))) => {
                return Err(Error::invalid(format!("a {state} job can no longer be changed")));
            }
            (JobChange::Run, Some(state)) if state != "scheduled" => {
                return Err(Error::invalid("only scheduled jobs can be run now"));
            }
            (JobChange::Move(queue), _) => limits::check_queue(queue)?,
            _ => {}
        }
        let last = sqlx::query_scalar(self.schema.sql(include_str!("sql/last_id.sql")));
        let ids = i64::MIN..=last.fetch_one(connection).await?;
        let (client, page) = (self.clone(), VecDeque::new());
        Ok(JobCursor { client, filter, change, ids, page, is_last_page: false })
    }
}

impl JobCursor {
    /// The ids that it has yet to pass.
    pub fn ids(&self) -> RangeInclusive<i64> {
        self.ids.clone()
    }

    /// Leaves out the jobs with other ids. Give it the [`ids`](Self::ids) of an earlier cursor to go
    /// on where that one stopped, or to change no job that is newer than what an operator was shown.
    pub fn within(self, ids: RangeInclusive<i64>) -> Self {
        let ids = *ids.start().max(self.ids.start())..=*ids.end().min(self.ids.end());
        Self { ids, page: VecDeque::new(), is_last_page: false, ..self }
    }

    /// Counts exactly which jobs are left, however long that takes.
    pub async fn summary(&self, connection: &mut PgConnection) -> Result<JobSummary> {
        let (query, arguments) = self.statement(include_str!("sql/summary.sql"), &[])?;
        let mut tx = snapshot(connection, Duration::ZERO).await?;
        let rows: Vec<(String, String, String, i64, i64)> =
            sqlx::query_as_with(query, arguments).fetch_all(&mut *tx).await.map_err(explain)?;
        tx.commit().await?;
        let jobs = rows.first().map_or(0, |row| row.4.unsigned_abs());
        let groups = rows.into_iter().map(|(queue, kind, state, jobs, _)| JobGroup {
            queue,
            kind,
            state,
            jobs: jobs.unsigned_abs(),
        });
        Ok(JobSummary { jobs, groups: groups.collect() })
    }

    /// Changes the next batch. It returns `None` at the end.
    pub async fn next(&mut self, connection: &mut PgConnection) -> Result<Option<JobBatch>> {
        if self.page.is_empty() && !self.is_last_page {
            self.search(connection).await?;
        }
        let mut room = BATCH_BYTES;
        let jobs = self.page.iter().take(BATCH_JOBS).take_while(|(_, bytes, _)| {
            let fits = room > 0;
            room -= i64::from(*bytes);
            fits
        });
        let (ids, seqs): (Vec<_>, Vec<_>) = jobs.map(|&(id, _, seq)| (id, seq)).unzip();
        let (Some(&last), jobs) = (ids.last(), ids.len()) else { return Ok(None) };

        let mut tx = connection.begin_with(BEGIN).await?;
        let batch = self.change(&mut tx, ids, seqs.into_iter().flatten().collect()).await?;
        tx.commit().await?;
        self.page.drain(..jobs);
        self.ids = match self.is_descending() {
            true => *self.ids.start()..=last.saturating_sub(1),
            false => last.saturating_add(1)..=*self.ids.end(),
        };
        Ok(Some(batch))
    }

    /// Cancelling a job may let a later one start: the next of its order key, or one that depends on it.
    fn is_descending(&self) -> bool {
        self.change == JobChange::Cancel
    }

    async fn search(&mut self, db: &mut PgConnection) -> Result<()> {
        let order = if self.is_descending() { "DESC" } else { "ASC" };
        let search = include_str!("sql/page.sql").replace(":page", &PAGE_JOBS.to_string());
        let search = search.replace(":order", order);
        let (search, arguments) = self.statement(&search, &[])?;
        let mut tx = snapshot(db, Duration::ZERO).await?;
        sqlx::raw_sql("SET LOCAL enable_sort = off").execute(&mut *tx).await?;
        let found = sqlx::query_as_with(search, arguments).fetch_all(&mut *tx).await;
        let found = found.map_err(explain)?;
        tx.commit().await?;
        (self.is_last_page, self.page) = (found.len() < PAGE_JOBS, found.into());
        Ok(())
    }

    async fn change(
        &self,
        tx: &mut PgConnection,
        mut ids: Vec<i64>,
        seqs: Vec<i64>,
    ) -> Result<JobBatch> {
        // A job that stayed behind could start before the earlier ones of its order key that are moved.
        if matches!(self.change, JobChange::Move(_)) {
            let (find, arguments) =
                self.statement(include_str!("sql/followers.sql"), &[&ids, &seqs])?;
            let find = sqlx::query_scalar_with::<_, i64, _>(find, arguments);
            ids.extend(find.fetch_all(&mut *tx).await.map_err(explain)?);
        }
        let lock = sqlx::query_scalar(self.client.schema.sql("SELECT forebay.lock_jobs($1, $2)"));
        let seqs: Vec<i64> =
            lock.bind(&ids).bind(seqs).fetch_one(&mut *tx).await.map_err(explain)?;

        // The filter is applied again, since a job may have changed before it was locked.
        let call = match self.change {
            JobChange::Run => "forebay.run_locked(ids, seqs)",
            JobChange::Move(_) => "forebay.move_locked(ids, seqs, :queue)",
            JobChange::Cancel => "forebay.cancel_locked(ids, seqs)",
        };
        let change = include_str!("sql/change.sql").replace(":call", call);
        let (change, arguments) = self.statement(&change, &[&ids, &seqs])?;
        let outcomes: Vec<(i64, String, Option<String>)> =
            sqlx::query_as_with(change, arguments).fetch_all(tx).await.map_err(explain)?;
        let mut batch = JobBatch::default();
        for (id, outcome, reason) in outcomes {
            batch.in_flight += u64::from(outcome == "requested");
            match reason {
                Some(reason) => batch.refused.push((id, reason)),
                None => batch.done.push(id),
            }
        }
        Ok(batch)
    }

    /// Replaces `:filter` with all that a job must pass, `:queue` with the queue that jobs are moved to,
    /// and `:1` and `:2` with these lists.
    fn statement(
        &self,
        query: &str,
        lists: &[&[i64]],
    ) -> Result<(AssertSqlSafe<String>, PgArguments)> {
        let (test, queue) = match &self.change {
            JobChange::Run => ("state = 'scheduled' AND run_at <> forebay.parked_until()", None),
            JobChange::Move(queue) => ("queue <> :queue", Some(queue)),
            JobChange::Cancel if self.filter.state.is_some() => ("true", None),
            JobChange::Cancel => ("state <> 'dead'", None),
        };
        let tests = format!("{test} AND id BETWEEN :first AND :last AND :filter");
        let (mut query, mut arguments) = self.filter.apply(&query.replace(":filter", &tests))?;
        let mut number = |name: &str, arguments: &PgArguments| {
            query = query.replace(name, &format!("${}", arguments.len()));
        };
        bind(&mut arguments, queue)?;
        number(":queue", &arguments);
        for (name, id) in [(":first", self.ids.start()), (":last", self.ids.end())] {
            bind(&mut arguments, id)?;
            number(name, &arguments);
        }
        for (name, list) in [":1", ":2"].into_iter().zip(lists) {
            bind(&mut arguments, list)?;
            number(name, &arguments);
        }
        Ok((sql(&self.client, &query), arguments))
    }
}
