//! Diesel and diesel-async, in which a transaction is a state of the connection.

use diesel::connection::TransactionManagerStatus;
use diesel::deserialize::{self, QueryableByName};
use diesel::pg::Pg;
use diesel::query_builder::{BoxedSqlQuery, SqlQuery};
use diesel::row::NamedRow;
use diesel::sql_types::{Nullable, Text};

use super::statement::Statement;
use super::transaction::Transaction;
use crate::client::enqueue::Outbox;
use crate::error::{Error, Result};

/// These calls block the thread, as all of Diesel's do. See [`blocking`](crate::blocking).
#[cfg(feature = "diesel")]
impl Outbox for diesel::PgConnection {
    async fn run_statement(&mut self, statement: &Statement) -> Result<String> {
        answer(diesel::RunQueryDsl::load(query(statement), self))
    }
}

#[cfg(feature = "diesel")]
impl Transaction for diesel::PgConnection {
    fn is_open(&mut self) -> bool {
        use diesel::connection::{AnsiTransactionManager, TransactionManager};
        has_begun(AnsiTransactionManager::transaction_manager_status_mut(self))
    }
}

#[cfg(feature = "diesel-async")]
impl Outbox for diesel_async::AsyncPgConnection {
    async fn run_statement(&mut self, statement: &Statement) -> Result<String> {
        answer(diesel_async::RunQueryDsl::load(query(statement), self).await)
    }
}

#[cfg(feature = "diesel-async")]
impl Transaction for diesel_async::AsyncPgConnection {
    fn is_open(&mut self) -> bool {
        use diesel_async::{AnsiTransactionManager, TransactionManager};
        has_begun(AnsiTransactionManager::transaction_manager_status_mut(self))
    }
}

fn has_begun(status: &TransactionManagerStatus) -> bool {
    matches!(status.transaction_depth(), Ok(Some(_)))
}

fn query(statement: &Statement) -> BoxedSqlQuery<'_, Pg, SqlQuery> {
    let query = diesel::sql_query(statement.sql()).into_boxed();
    statement.parameters().fold(query, |query, text| query.bind::<Nullable<Text>, _>(text))
}

struct Answer(String);

impl QueryableByName<Pg> for Answer {
    fn build<'a>(row: &impl NamedRow<'a, Pg>) -> deserialize::Result<Self> {
        NamedRow::get::<Text, String>(row, "answer").map(Self)
    }
}

fn answer(rows: diesel::QueryResult<Vec<Answer>>) -> Result<String> {
    use diesel::result::Error::{DatabaseError, NotFound};
    rows.and_then(|mut rows| Ok(rows.pop().ok_or(NotFound)?.0)).map_err(|error| {
        let refusal = match &error {
            DatabaseError(_, db) => {
                db.sqlstate().map(|code| (code.to_string(), db.message().into()))
            }
            _ => None,
        };
        Error::from_driver(error, refusal)
    })
}
