//! Checks new jobs and writes them to staging.
//!
//! Each write is one statement with no savepoint, so dropping its future leaves the caller's
//! connection clean.

use std::borrow::Cow;
use std::time::{Duration, UNIX_EPOCH};

use sqlx::PgConnection;

use crate::error::{Error, Result};
use crate::job::{NewJob, Start};
use crate::limits;
use crate::schema::Schema;

/// Far below the gigabyte at which Postgres drops the connection.
const BATCH_BYTES: usize = 64 << 20;
const YEAR_10000: Duration = Duration::from_secs(253_402_300_800);
const LONGEST_DELAY: Duration = Duration::from_secs(3_155_760_000);

/// A job that Postgres will accept.
pub(super) struct Row {
    queue: Cow<'static, str>,
    kind: Cow<'static, str>,
    payload: String,
    headers: Option<String>,
    /// Unix time if positive. Otherwise a delay, negated.
    start_micros: i64,
    max_attempts: i32,
}

impl Row {
    pub(super) fn check(job: NewJob) -> Result<Self> {
        limits::check_queue(&job.queue)?;
        limits::check_kind(&job.kind)?;
        let payload = job
            .payload
            .map_err(|why| Error::invalid(format!("payload must serialize to JSON: {why}")))?;
        limits::check_json("payload", &payload, limits::PAYLOAD_BYTES)?;
        let headers = (!job.headers.is_empty())
            .then(|| serde_json::Value::from_iter(job.headers).to_string());
        if let Some(headers) = &headers {
            limits::check_json("headers", headers, limits::HEADER_BYTES)?;
        }
        let max_attempts =
            i32::try_from(job.max_attempts).ok().filter(|&n| n >= 1).ok_or_else(|| {
                Error::invalid(format!(
                    "max_attempts must be from 1 to {}, but is {}",
                    i32::MAX,
                    job.max_attempts
                ))
            })?;
        let start_micros = start_micros(job.start)?;
        Ok(Self { queue: job.queue, kind: job.kind, payload, headers, start_micros, max_attempts })
    }

    pub(super) async fn insert(self, schema: &Schema, tx: &mut PgConnection) -> Result<i64> {
        Ok(sqlx::query_scalar(schema.sql(include_str!("insert_one.sql")))
            .bind(&*self.queue)
            .bind(&*self.kind)
            .bind(self.payload)
            .bind(self.headers)
            .bind(self.start_micros)
            .bind(self.max_attempts)
            .fetch_one(tx)
            .await?)
    }

    fn bytes(&self) -> usize {
        self.queue.len()
            + self.kind.len()
            + self.payload.len()
            + self.headers.as_ref().map_or(0, String::len)
            + 32
    }
}

fn start_micros(start: Start) -> Result<i64> {
    // Rounded up, so that a job never runs early.
    let micros = |span: Duration| span.as_nanos().div_ceil(1000) as i64;
    match start {
        Start::After(delay) if delay <= LONGEST_DELAY => Ok(-micros(delay)),
        Start::After(_) => Err(Error::invalid("delay must be at most 100 years")),
        Start::At(time) => match time.duration_since(UNIX_EPOCH) {
            // The last second is left out: so far off, Postgres rounds to tens of microseconds.
            Ok(since) if since <= YEAR_10000 - Duration::from_secs(1) => Ok(micros(since).max(1)),
            _ => Err(Error::invalid("run_at must be in the years 1970 to 9999")),
        },
    }
}

/// The rows of one statement.
#[derive(Default)]
pub(super) struct Batch {
    rows: Vec<Row>,
    bytes: usize,
}

/// Checks every job before any is sent.
pub(super) fn batches(jobs: impl Iterator<Item = NewJob>) -> Result<Vec<Batch>> {
    let (mut batches, mut batch) = (Vec::new(), Batch::default());
    for (index, job) in jobs.enumerate() {
        let row = Row::check(job)
            .map_err(|error| Error::invalid(format!("job at index {index}: {error}")))?;
        if batch.bytes + row.bytes() > BATCH_BYTES {
            batches.push(std::mem::take(&mut batch));
        }
        batch.bytes += row.bytes();
        batch.rows.push(row);
    }
    batches.extend((!batch.rows.is_empty()).then_some(batch));
    Ok(batches)
}

impl Batch {
    pub(super) async fn insert(self, schema: &Schema, tx: &mut PgConnection) -> Result<Vec<i64>> {
        let query = sqlx::query_scalar(schema.sql(include_str!("insert_many.sql")))
            .bind(self.column(|row| &*row.queue))
            .bind(self.column(|row| &*row.kind))
            .bind(self.column(|row| &*row.payload))
            .bind(self.column(|row| row.headers.as_deref()))
            .bind(self.column(|row| row.start_micros))
            .bind(self.column(|row| row.max_attempts));
        Ok(query.fetch_one(tx).await?)
    }

    fn column<'a, T>(&'a self, field: impl Fn(&'a Row) -> T) -> Vec<T> {
        self.rows.iter().map(field).collect()
    }
}
