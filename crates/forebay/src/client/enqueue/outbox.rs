//! What a job can be enqueued into.

use futures_util::future::BoxFuture;

use crate::client::driver::{Connection, Driver, Statement};
use crate::error::Result;

/// What [`Client::enqueue`](crate::Client::enqueue) takes: a Postgres transaction or connection, or
/// a `Memory`. Code that is generic over it serves production and tests alike.
///
/// It is implemented for sqlx 0.9, and by features for tokio-postgres, Diesel and SeaORM. For any
/// other driver, implement it on a wrapper of that driver's transaction. Never implement it for a
/// pool, which would enqueue outside the caller's transaction.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a Postgres transaction or connection, or a `Memory`",
    note = "begin a transaction and pass that; other drivers than sqlx 0.9 need their feature"
)]
pub trait Outbox: Send {
    /// Runs a statement to its end, and returns the one `text` value that it answers with. A
    /// failure, or an answer without a row, is an [`Error::from_driver`](crate::Error::from_driver).
    fn run_statement(
        &mut self,
        statement: &Statement,
    ) -> impl Future<Output = Result<String>> + Send;

    #[doc(hidden)]
    fn target(&mut self) -> Target<'_>
    where
        Self: Sized,
    {
        Target::Postgres(Connection::Other(self))
    }
}

/// No other crate can name it, so none overrides [`Outbox::target`].
pub enum Target<'a> {
    Postgres(Connection<'a>),
    #[cfg(feature = "runtime")]
    Memory(&'a crate::Memory),
}

impl<O: Outbox> Driver for O {
    fn run_boxed<'a>(&'a mut self, statement: &'a Statement) -> BoxFuture<'a, Result<String>> {
        Box::pin(self.run_statement(statement))
    }
}

#[cfg(feature = "runtime")]
impl Outbox for crate::Memory {
    async fn run_statement(&mut self, _: &Statement) -> Result<String> {
        Err(crate::Error::invalid("a Memory runs no SQL"))
    }

    fn target(&mut self) -> Target<'_> {
        Target::Memory(self)
    }
}

impl<O: Outbox> Outbox for &mut O {
    fn run_statement(
        &mut self,
        statement: &Statement,
    ) -> impl Future<Output = Result<String>> + Send {
        O::run_statement(self, statement)
    }

    fn target(&mut self) -> Target<'_> {
        O::target(self)
    }
}
