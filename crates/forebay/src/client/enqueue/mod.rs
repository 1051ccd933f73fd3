//! Enqueues jobs on the caller's transaction.

mod builder;
mod description;
mod insert;
mod outbox;
mod row;
mod testing;

use std::borrow::Cow;
use std::pin::Pin;

use serde::Serialize;

use crate::client::Client;
use crate::error::Result;
use crate::job::NewJob;
pub use builder::Enqueue;
pub(crate) use insert::RowBatch;
pub use outbox::Outbox;
pub(crate) use outbox::Target;
pub(crate) use row::Row;

impl Client {
    /// Enqueues a job in your transaction: it runs if, and only if, the transaction commits.
    ///
    /// A job that breaks a limit is refused before anything is sent, so the transaction stays
    /// usable.
    ///
    /// ```
    /// # #[derive(serde::Serialize)] struct Welcome { user_id: i64 }
    /// # impl forebay::Job for Welcome { const KIND: &'static str = "email.welcome"; }
    /// # async fn example(pool: sqlx::PgPool) -> Result<(), Box<dyn std::error::Error>> {
    /// let mut tx = pool.begin().await?;
    /// forebay::Client::new().enqueue(&mut tx, Welcome { user_id: 7 }).max_attempts(3).await?;
    /// tx.commit().await?;
    /// # Ok(()) }
    /// ```
    ///
    /// A pool would enqueue outside your transaction, so it does not compile:
    ///
    /// ```compile_fail,E0277
    /// # #[derive(serde::Serialize)] struct Welcome { user_id: i64 }
    /// # impl forebay::Job for Welcome { const KIND: &'static str = "email.welcome"; }
    /// # async fn example(mut pool: sqlx::PgPool) -> Result<(), Box<dyn std::error::Error>> {
    /// forebay::Client::new().enqueue(&mut pool, Welcome { user_id: 7 }).max_attempts(3).await?;
    /// # Ok(()) }
    /// ```
    pub fn enqueue<'a>(&self, tx: &'a mut impl Outbox, job: impl Into<NewJob>) -> Enqueue<'a> {
        Enqueue { schema: self.schema.clone(), tx: tx.target(), job: job.into() }
    }

    /// Like [`enqueue`](Self::enqueue), for a job that has no Rust type.
    pub fn enqueue_json<'a>(
        &self,
        tx: &'a mut impl Outbox,
        kind: impl Into<Cow<'static, str>>,
        payload: impl Serialize,
    ) -> Enqueue<'a> {
        self.enqueue(tx, NewJob::json(kind, payload))
    }

    /// Enqueues any number of [`Job`](crate::Job)s or [`NewJob`]s, and answers in the same order.
    ///
    /// If one breaks a limit, none is sent. They go in one statement for each 64 MiB, and another
    /// wherever one job's workflow is not that of the job before.
    pub fn enqueue_many<'a>(
        &self,
        tx: &'a mut impl Outbox,
        jobs: impl IntoIterator<Item: Into<NewJob>>,
    ) -> Pin<Box<dyn Future<Output = Result<Vec<Enqueued>>> + Send + 'a>> {
        // Read outside the future, so that the iterator need not be `Send`.
        let jobs = jobs.into_iter().map(Into::into);
        match tx.target() {
            Target::Postgres(mut db) => {
                let (batches, schema) = (insert::batches(jobs), self.schema.clone());
                Box::pin(async move {
                    let mut enqueued = Vec::new();
                    for batch in batches? {
                        enqueued.extend(batch.insert(&schema, &mut db).await?);
                    }
                    Ok(enqueued)
                })
            }
            #[cfg(feature = "runtime")]
            Target::Memory(memory) => {
                let jobs = jobs.collect();
                Box::pin(async move { memory.enqueue_many(jobs) })
            }
        }
    }
}

/// A job that is in your transaction.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Enqueued {
    pub(crate) id: i64,
    pub(crate) duplicate: bool,
}

impl Enqueued {
    /// The job's id, which stays the same through every attempt.
    pub fn id(&self) -> i64 {
        self.id
    }

    /// Whether another job already held the unique key. The id is then that job's.
    pub fn is_duplicate(&self) -> bool {
        self.duplicate
    }
}
