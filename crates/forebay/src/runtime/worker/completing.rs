//! Completes jobs inside their handler's own transaction.

use std::sync::atomic::Ordering;

use super::attempt::Attempt;
use super::context::Context;
use crate::client::driver::{AsTransaction, Transaction};
use crate::client::enqueue::{Outbox, Target};
use crate::error::{Error, Result};

impl<S> Context<S> {
    /// Completes the job when `tx` commits, so that the transaction's writes happen exactly once.
    /// Commit `tx` before the handler returns, or the attempt fails.
    ///
    /// If the job was reclaimed or cancelled, this fails with
    /// [`LeaseLost`](crate::ErrorKind::LeaseLost). It also refuses a nested transaction. After any
    /// error, no part of the transaction can commit.
    ///
    /// A pool or a bare connection would complete the job apart from your writes, so it does not
    /// compile:
    ///
    /// ```compile_fail,E0277
    /// async fn handle(cx: forebay::Context<()>, mut connection: sqlx::PgConnection) {
    ///     cx.complete_in(&mut connection).await;
    /// }
    /// ```
    pub async fn complete_in<Path>(&self, tx: &mut impl AsTransaction<Path>) -> Result<()> {
        complete_all(&[&self.attempt], tx).await
    }

    /// Says that a transaction elsewhere has called the SQL function `complete` for this attempt.
    ///
    /// When the handler returns `Ok`, the worker then asks Postgres whether that transaction
    /// committed, as it does after [`complete_in`](Self::complete_in). If not, the attempt fails.
    pub fn confirm_completion(&self) {
        self.attempt.is_transactional.store(true, Ordering::Release);
    }
}

/// Completes all of these attempts in one statement, or none of them. They share one store.
pub(super) async fn complete_all<Path>(
    attempts: &[&Attempt],
    tx: &mut impl AsTransaction<Path>,
) -> Result<()> {
    let Some(first) = attempts.first() else { return Ok(()) };
    let mut completions = Vec::with_capacity(attempts.len());
    for attempt in attempts {
        attempt.is_transactional.store(true, Ordering::Release);
        completions.push((attempt.id(), attempt.output.lock().clone()));
    }
    let tx = tx.as_transaction();
    let (true, Target::Postgres(mut db)) = (tx.is_open(), tx.target()) else {
        return Err(Error::invalid("complete_in needs an open Postgres transaction"));
    };
    let result = first.store.complete_in(&mut db, &completions).await;
    if result.is_err() {
        // Otherwise the handler could roll back to a savepoint and commit its earlier writes.
        db.abort().await;
    }
    result
}
