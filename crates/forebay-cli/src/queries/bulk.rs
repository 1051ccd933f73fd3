//! Retrying, deleting and exporting the dead jobs that pass a filter, a batch at a time.

use std::collections::HashSet;
use std::time::Duration;

use forebay::Client;
use serde::Serialize;
use sqlx::{Connection, PgConnection, Postgres, Transaction};

use super::{DeadFilter, Result, bind, snapshot, sql};

const BATCH_JOBS: i64 = 1000;
/// A batch ends with the job that takes its payloads and errors past this.
const BATCH_BYTES: i64 = 8 << 20;

/// Sorting all that is left for each batch would take time by the square of the jobs.
const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = '5s';
    SET LOCAL jit = off; SET LOCAL plan_cache_mode = force_custom_plan; SET LOCAL enable_sort = off";

/// One pass, in the order of the ids, over the jobs that were dead when it started. So it ends even
/// if they die again at once. Each batch commits, and it may be dropped between any two.
pub(crate) struct Bulk {
    filter: DeadFilter,
    /// In Unix seconds, by the database's clock.
    started: f64,
    after: Option<i64>,
}

#[derive(Serialize)]
pub(crate) struct Batch {
    /// The jobs that were retried or deleted.
    pub(crate) done: Vec<i64>,
    /// Those that stay dead, because a twin holds the unique key.
    pub(crate) key_held: Vec<i64>,
}

impl Bulk {
    pub(crate) async fn start(db: &mut PgConnection, filter: DeadFilter) -> Result<Self> {
        let now = sqlx::query_scalar("SELECT extract(epoch FROM clock_timestamp())::float8");
        Ok(Self { filter, started: now.fetch_one(db).await?, after: None })
    }

    /// Leaves out the jobs that died after this Unix time.
    pub(crate) fn dead_by(self, time: f64) -> Self {
        Self { started: time.clamp(0.0, self.started), ..self }
    }

    /// Exactly how many jobs it covers, however long that takes.
    pub(crate) async fn count(&self, client: &Client, db: &mut PgConnection) -> Result<u64> {
        let count = "SELECT count(*) FROM forebay.dead_jobs WHERE :filter";
        let (count, arguments) = self.filter.apply(count, Some(self.started))?;
        let mut tx = snapshot(db, Duration::ZERO).await?;
        let count = sqlx::query_scalar_with(sql(client, &count), arguments);
        let count: i64 = count.fetch_one(&mut *tx).await?;
        tx.commit().await?;
        Ok(count.unsigned_abs())
    }

    /// Stages the next batch again. None at the end.
    pub(crate) async fn retry(
        &mut self,
        client: &Client,
        db: &mut PgConnection,
    ) -> Result<Option<Batch>> {
        let (mut tx, mut ids) = self.next(client, db, "FOR UPDATE").await?;
        let done = client.retry_dead(&mut tx, &ids).await?;
        let is_more = self.finish(tx, &ids).await?;
        let retried: HashSet<_> = done.iter().collect();
        ids.retain(|id| !retried.contains(id));
        Ok(is_more.then_some(Batch { done, key_held: ids }))
    }

    /// Deletes the next batch, as `cancel` would. None at the end.
    pub(crate) async fn delete(
        &mut self,
        client: &Client,
        db: &mut PgConnection,
    ) -> Result<Option<Batch>> {
        let (mut tx, ids) = self.next(client, db, "FOR UPDATE").await?;
        let delete = sqlx::query(sql(client, include_str!("sql/delete.sql")));
        delete.bind(&ids).execute(&mut *tx).await?;
        Ok(self.finish(tx, &ids).await?.then_some(Batch { done: ids, key_held: Vec::new() }))
    }

    /// The next batch as lines of a job file. The jobs stay dead. None at the end.
    pub(crate) async fn export(
        &mut self,
        client: &Client,
        db: &mut PgConnection,
    ) -> Result<Option<Vec<String>>> {
        let (mut tx, ids) = self.next(client, db, "").await?;
        let read = sqlx::query_scalar(sql(client, include_str!("sql/export.sql")));
        let lines = read.bind(&ids).fetch_all(&mut *tx).await?;
        Ok(self.finish(tx, &ids).await?.then_some(lines))
    }

    async fn next<'a>(
        &self,
        client: &Client,
        db: &'a mut PgConnection,
        lock: &str,
    ) -> Result<(Transaction<'a, Postgres>, Vec<i64>)> {
        let find = format!("{} {lock}", include_str!("sql/batch.sql"));
        let (find, mut arguments) = self.filter.apply(&find, Some(self.started))?;
        bind(&mut arguments, self.after)?;
        bind(&mut arguments, BATCH_JOBS)?;
        let mut tx = db.begin_with(BEGIN).await?;
        let find = sqlx::query_as_with(sql(client, &find), arguments);
        let found: Vec<(i64, i64)> = find.fetch_all(&mut *tx).await?;
        let mut room = BATCH_BYTES;
        let fitting = found.into_iter().map_while(|(id, bytes)| {
            let fits = room > 0;
            room -= bytes;
            fits.then_some(id)
        });
        Ok((tx, fitting.collect()))
    }

    /// Commits a batch, and says whether there was one.
    async fn finish(&mut self, tx: Transaction<'_, Postgres>, ids: &[i64]) -> Result<bool> {
        tx.commit().await?;
        self.after = ids.last().copied().or(self.after);
        Ok(!ids.is_empty())
    }
}
