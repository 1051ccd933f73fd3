//! The handle through which applications enqueue and operators inspect and repair jobs.

pub(crate) mod admin;
pub(crate) mod benchmark;
pub(crate) mod cron;
pub(crate) mod driver;
pub(crate) mod enqueue;
pub(crate) mod operations;
pub(crate) mod queries;
pub(crate) mod topics;
pub(crate) mod workflow;

use crate::error::Result;
use crate::postgres::schema::Schema;

/// Enqueues and administers jobs, always on a connection or transaction that you pass in.
///
/// It holds nothing but the schema's name, so it is cheap to clone, and it never talks to Redis.
///
/// ```
/// # async fn example(connection: &mut sqlx::PgConnection) -> Result<(), forebay::Error> {
/// let client = forebay::Client::new();
/// client.migrate(connection).await?;
/// let job = client.enqueue_json(connection, "hello", "world").await?;
/// client.cancel(connection, job.id()).await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, Default)]
pub struct Client {
    pub(crate) schema: Schema,
}

impl Client {
    /// A client for the default schema, `forebay`.
    pub fn new() -> Self {
        Self::default()
    }

    /// A client for an installation in another schema.
    ///
    /// The name is 1 to 48 of `a-z 0-9 _`, and starts with neither a digit nor `pg_`.
    pub fn in_schema(name: &str) -> Result<Self> {
        Ok(Self { schema: Schema::new(name)? })
    }

    /// The schema's name.
    pub fn schema(&self) -> &str {
        self.schema.name()
    }
}
