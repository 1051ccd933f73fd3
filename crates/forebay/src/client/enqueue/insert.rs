//! Writes checked jobs to staging, by the cheapest statement that can.
//!
//! Each write is one statement with no savepoint, so dropping its future leaves the caller's
//! connection clean.

use serde::Deserialize;
use serde_json::value::RawValue;
use sqlx::types::Json;

use super::{Enqueued, Row};
use crate::client::driver::{Connection, Query};
use crate::error::{Error, Result};
use crate::job::NewJob;
use crate::postgres::schema::Schema;

/// The most that one statement carries. Postgres drops a connection that sends it a gigabyte.
const BATCH_BYTES: usize = 64 << 20;

const INSERT: &str = concat!(include_str!("read_jobs.sql"), include_str!("insert_any.sql"));
const CLAIM: &str = concat!(include_str!("read_jobs.sql"), include_str!("claim.sql"));
const ADD_MEMBERS: &str = concat!(
    include_str!("read_jobs.sql"),
    include_str!("read_members.sql"),
    include_str!("add_members.sql")
);
const CREATE_WORKFLOW: &str = concat!(
    include_str!("read_jobs.sql"),
    include_str!("read_members.sql"),
    include_str!("create_workflow.sql")
);

pub(super) async fn one(row: Row, schema: &Schema, mut db: Connection<'_>) -> Result<Enqueued> {
    let (Connection::Sqlx(tx), None) = (&mut db, &row.extras) else {
        let enqueued = RowBatch { rows: vec![row], bytes: 0 }.insert(schema, &mut db).await?.pop();
        return Ok(enqueued.ok_or(sqlx::Error::RowNotFound)?);
    };
    // The payload is sent as jsonb, because Postgres would set up a cast anew for each statement.
    let payload = RawValue::from_string(row.payload)
        .map_err(|_| Error::invalid("payload must serialize to JSON"))?;
    let id = sqlx::query_scalar(schema.sql(include_str!("insert_one.sql")))
        .bind(&*row.queue)
        .bind(&*row.kind)
        .bind(Json(payload))
        .bind(row.payload_bytes)
        .bind(row.max_attempts);
    Ok(Enqueued { id: id.fetch_one(&mut **tx).await?, duplicate: false })
}

/// The rows of one statement, which all have the same workflow or none.
#[derive(Default)]
pub(crate) struct RowBatch {
    rows: Vec<Row>,
    bytes: usize,
}

/// Checks every job before any is sent.
pub(super) fn batches(jobs: impl Iterator<Item = NewJob>) -> Result<Vec<RowBatch>> {
    let (mut batches, mut batch) = (Vec::new(), RowBatch::default());
    for (index, job) in jobs.enumerate() {
        let row = Row::check(job).map_err(|error| error.at_index(index))?;
        let is_other = batch.rows.last().is_some_and(|last| last.workflow != row.workflow);
        if is_other || batch.bytes + row.bytes() > BATCH_BYTES {
            batches.push(std::mem::take(&mut batch));
        }
        batch.bytes += row.bytes();
        batch.rows.push(row);
    }
    batches.extend((!batch.rows.is_empty()).then_some(batch));
    Ok(batches)
}

impl RowBatch {
    /// Checks every job, and returns `None` if they come to more than `most_bytes`.
    pub(crate) fn whole(
        jobs: impl Iterator<Item = NewJob>,
        most_bytes: usize,
    ) -> Result<Option<Self>> {
        let parts = batches(jobs)?;
        let bytes = parts.iter().map(|part| part.bytes).sum();
        let rows = parts.into_iter().flat_map(|part| part.rows);
        Ok((bytes <= most_bytes).then(|| Self { rows: rows.collect(), bytes }))
    }

    pub(super) async fn insert(
        self,
        schema: &Schema,
        db: &mut Connection<'_>,
    ) -> Result<Vec<Enqueued>> {
        let query = match self.rows[0].workflow {
            Some(workflow) => self.bind_with_extras(db.query(schema, ADD_MEMBERS)).bind(workflow),
            None if self.rows.iter().any(|row| row.has_claims) => {
                self.bind_with_extras(db.query(schema, CLAIM))
            }
            None if self.rows.iter().any(|row| row.extras.is_some()) => {
                self.bind_with_extras(db.query(schema, INSERT))
            }
            None => self.bind(db.query(schema, include_str!("insert_many.sql"))),
        };
        Ok(query.answer::<Inserted>().await?.jobs())
    }

    /// Creates a workflow of these jobs, given its name, whether it is open, and its retention in seconds.
    pub(crate) async fn create_workflow(
        self,
        schema: &Schema,
        db: &mut Connection<'_>,
        (name, is_open, keep_for): (&str, bool, Option<f64>),
    ) -> Result<(i64, Vec<Enqueued>)> {
        let create = self.bind_with_extras(db.query(schema, CREATE_WORKFLOW));
        let inserted: Inserted = create.bind(name).bind(is_open).bind(keep_for).answer().await?;
        Ok((inserted.workflow, inserted.jobs()))
    }

    fn bind<'q>(&self, query: Query<'q>) -> Query<'q> {
        query
            .bind(self.column(|row| &*row.queue))
            .bind(self.column(|row| &*row.kind))
            .bind(self.column(|row| &*row.payload))
            .bind(self.column(|row| row.payload_bytes))
            .bind(self.column(|row| row.max_attempts))
    }

    fn bind_with_extras<'q>(&self, query: Query<'q>) -> Query<'q> {
        self.bind(query).bind(self.column(|row| row.extras.as_deref().unwrap_or("{}")))
    }

    fn column<'a, T>(&'a self, field: impl Fn(&'a Row) -> T) -> Vec<T> {
        self.rows.iter().map(field).collect()
    }
}

/// What each statement of a batch answers.
#[derive(Deserialize)]
struct Inserted {
    ids: Vec<i64>,
    /// A statement that can have no duplicates lists none.
    #[serde(default)]
    duplicates: Vec<bool>,
    /// The id of the workflow, if the statement created one.
    #[serde(default)]
    workflow: i64,
}

impl Inserted {
    fn jobs(self) -> Vec<Enqueued> {
        let duplicates = self.duplicates.into_iter().chain(std::iter::repeat(false));
        let jobs = self.ids.into_iter().zip(duplicates);
        jobs.map(|(id, duplicate)| Enqueued { id, duplicate }).collect()
    }
}
