//! Completes jobs inside their handler's own transaction.

use std::sync::atomic::Ordering;

use sqlx::{Postgres, Transaction};

use super::context::Context;
use crate::error::Result;

/// Rolls back the whole transaction, savepoints included, and leaves an aborted one in its place.
const ABORT_ALL: &str =
    "ROLLBACK AND CHAIN; DO $$ BEGIN RAISE 'aborted, because complete_in failed'; END $$";

impl<S> Context<S> {
    /// Completes the job when `tx` commits, so that the transaction's writes happen exactly once.
    /// Commit `tx` before the handler returns, or the attempt fails.
    ///
    /// If the job was reclaimed or cancelled, this fails with
    /// [`LeaseLost`](crate::ErrorKind::LeaseLost). It also refuses a nested transaction. After any
    /// error, no part of the transaction can commit.
    pub async fn complete_in(&self, tx: &mut Transaction<'_, Postgres>) -> Result<()> {
        self.attempt.is_transactional.store(true, Ordering::Release);
        let (attempt, output) = (&self.attempt, self.attempt.output.lock().clone());
        if let Err(error) = attempt.store.complete_in(tx, attempt.id(), output).await {
            // Otherwise the handler could roll back to a savepoint and commit its earlier writes.
            sqlx::raw_sql(ABORT_ALL).execute(&mut **tx).await.ok();
            return Err(error);
        }
        Ok(())
    }
}
