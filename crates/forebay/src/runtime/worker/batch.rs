//! What a batch handler is given.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::context::Context;
use crate::runtime::delivery::entry::EntryId;
use crate::runtime::failure::Failure;

/// The failures that a handler has given to single jobs of its batch.
pub(super) type Failures = Arc<Mutex<HashMap<EntryId, Failure>>>;

/// One or more jobs of one kind, for a handler of [`Worker::handle_batch`](crate::Worker::handle_batch).
///
/// What the handler returns is the outcome of every job that it has not passed to [`fail`](Self::fail).
///
/// ```
/// # struct Index { text: String }
/// use forebay::{Batch, Failure};
///
/// async fn index(batch: Batch<Index, sqlx::PgPool>) -> Result<(), Failure> {
///     let mut texts = Vec::new();
///     for (job, cx) in batch.iter() {
///         match job.text.is_empty() {
///             true => batch.fail(cx, Failure::permanent("nothing to index")),
///             false => texts.push(&job.text),
///         }
///     }
///     let mut tx = batch.state().begin().await?;
///     sqlx::query("INSERT INTO texts SELECT unnest($1)").bind(texts).execute(&mut *tx).await?;
///     batch.complete_in(&mut tx).await?;
///     Ok(tx.commit().await?)
/// }
/// ```
pub struct Batch<J, S> {
    jobs: Vec<(J, Context<S>)>,
    failures: Failures,
}

// This is written by hand to keep payloads out of logs.
impl<J, S> std::fmt::Debug for Batch<J, S> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list().entries(self.iter().map(|(_, cx)| cx)).finish()
    }
}

impl<J, S> Batch<J, S> {
    /// `jobs` must not be empty.
    pub(super) fn new(jobs: Vec<(J, Context<S>)>, failures: Failures) -> Self {
        Self { jobs, failures }
    }

    /// Returns the state that was given to [`Worker::builder`](crate::Worker::builder).
    pub fn state(&self) -> &S {
        self.jobs[0].1.state()
    }

    /// Returns each job with its context.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&J, &Context<S>)> + Clone {
        self.jobs.iter().map(|(job, cx)| (job, cx))
    }

    /// Gives one job an outcome of its own, which takes effect when the handler ends.
    pub fn fail(&self, job: &Context<S>, failure: impl Into<Failure>) {
        self.failures.lock().insert(job.attempt.entry, failure.into());
    }
}
