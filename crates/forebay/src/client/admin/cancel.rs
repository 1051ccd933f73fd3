//! Cancelling jobs by id.

use sqlx::PgConnection;

use crate::client::Client;
use crate::error::Result;

/// What [`Client::cancel`] did.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub enum Cancellation {
    /// No handler will see the job again.
    Withdrawn,
    /// The job is in flight, where only the enqueuer can tell whether a worker has read it. It acts
    /// about a quarter of a second after the commit; ask again then to learn what happened.
    Requested,
    /// A worker already had it. Its handler is told, and it will not be retried.
    Signalled,
    /// The job had already ended, or never was.
    NotFound,
}

impl Cancellation {
    fn from_name(name: &str) -> Self {
        match name {
            "withdrawn" => Self::Withdrawn,
            "requested" => Self::Requested,
            "signalled" => Self::Signalled,
            _ => Self::NotFound,
        }
    }
}

impl Client {
    /// Cancels a job in any state, as of your commit. It is safe to repeat.
    pub async fn cancel(&self, tx: &mut PgConnection, id: i64) -> Result<Cancellation> {
        let cancel = sqlx::query_scalar(self.schema.sql("SELECT forebay.cancel($1)")).bind(id);
        // Not `fetch_one`, which returns before a lone statement has committed.
        let answer: Vec<String> = cancel.fetch_all(tx).await?;
        Ok(answer.first().map_or(Cancellation::NotFound, |name| Cancellation::from_name(name)))
    }

    /// Cancels up to 100,000 jobs in one statement, and answers for each in the order of their ids.
    pub async fn cancel_many(
        &self,
        tx: &mut PgConnection,
        ids: &[i64],
    ) -> Result<Vec<(i64, Cancellation)>> {
        let cancel = sqlx::query_as(self.schema.sql("SELECT * FROM forebay.cancel_many($1)"));
        let rows: Vec<(i64, String)> = cancel.bind(ids).fetch_all(tx).await?;
        Ok(rows.into_iter().map(|(id, name)| (id, Cancellation::from_name(&name))).collect())
    }
}
