//! What a job can be completed in.

use std::ops::DerefMut;

use crate::client::enqueue::Outbox;

/// An [`Outbox`] that is a Postgres transaction, in which `complete_in` can complete a job.
///
/// Never implement it for a pool. The job would then complete apart from the handler's writes.
pub trait Transaction: Outbox {
    /// Whether a transaction is open. Override it for a driver that, like Diesel, has one type for
    /// a connection and a transaction.
    fn is_open(&mut self) -> bool {
        true
    }
}

/// A [`Transaction`], or a reference, box or guard that leads to one. The compiler infers `Path`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a Postgres transaction",
    note = "begin a transaction and pass that; other drivers than sqlx 0.9 need their feature"
)]
pub trait AsTransaction<Path = ()> {
    #[doc(hidden)]
    type Transaction: Transaction;
    #[doc(hidden)]
    fn as_transaction(&mut self) -> &mut Self::Transaction;
}

impl<T: Transaction> AsTransaction for T {
    type Transaction = T;

    fn as_transaction(&mut self) -> &mut T {
        self
    }
}

// A generic argument gets no deref coercion, so this stands in for it. `Path` has one level of
// nesting for each step, which keeps the two implementations apart.
impl<T: DerefMut<Target: AsTransaction<Path>>, Path> AsTransaction<(Path,)> for T {
    type Transaction = <T::Target as AsTransaction<Path>>::Transaction;

    fn as_transaction(&mut self) -> &mut Self::Transaction {
        T::Target::as_transaction(self)
    }
}
