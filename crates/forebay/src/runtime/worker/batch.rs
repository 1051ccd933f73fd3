//! What a batch handler is given.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use parking_lot::Mutex;

use super::attempt::Attempt;
use super::completing::complete_all;
use super::context::Context;
use crate::client::driver::AsTransaction;
use crate::error::{ErrorKind, Result};
use crate::runtime::delivery::attempts::HAND_BACK;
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

    /// Like [`Context::complete_in`], in one statement for every job that has not been passed to
    /// [`fail`](Self::fail).
    ///
    /// If one of them was reclaimed or cancelled, no part of the transaction can commit. The others
    /// then run again without using up an attempt, except those that may run only once.
    pub async fn complete_in<Path>(&self, tx: &mut impl AsTransaction<Path>) -> Result<()> {
        let has_no_outcome = |it: &&Attempt| !self.failures.lock().contains_key(&it.entry);
        let attempts =
            Vec::from_iter(self.iter().map(|(_, cx)| &*cx.attempt).filter(has_no_outcome));
        // A second call fails in the same way, but would do so in every attempt.
        let is_first = !attempts.iter().any(|it| it.is_transactional.load(Ordering::Acquire));
        let result = complete_all(&attempts, tx).await;
        if is_first && result.as_ref().is_err_and(|error| error.kind() == ErrorKind::LeaseLost) {
            let repeatable = attempts.iter().filter(|it| it.job.allowed_attempts() > 1);
            self.failures.lock().extend(repeatable.map(|it| (it.entry, Failure(HAND_BACK))));
        }
        result
    }
}
