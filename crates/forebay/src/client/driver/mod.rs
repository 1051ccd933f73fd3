//! The seam through which any Postgres driver can run a statement.

mod connection;
#[cfg(any(feature = "diesel", feature = "diesel-async"))]
mod diesel;
#[cfg(feature = "sea-orm")]
mod sea_orm;
mod sqlx;
mod statement;
#[cfg(feature = "tokio-postgres")]
mod tokio_postgres;
mod transaction;

use futures_util::FutureExt;

pub(crate) use connection::{Connection, Driver, Query};
pub use statement::Statement;
pub use transaction::{AsTransaction, Transaction};

/// Runs one of Forebay's calls on a driver that blocks, such as Diesel, in place of `.await`. It
/// needs no runtime.
///
/// ```
/// # fn example(connection: &mut impl forebay::Outbox) -> Result<(), forebay::Error> {
/// forebay::blocking(forebay::Client::new().enqueue_json(connection, "hello", "world"))?;
/// # Ok(()) }
/// ```
///
/// # Panics
///
/// If the call has to wait, as it does on an async driver.
pub fn blocking<T>(call: impl IntoFuture<Output = T>) -> T {
    let answer = call.into_future().now_or_never();
    answer.expect("forebay::blocking is for drivers that block; with this one, use .await")
}
