//! sqlx 0.9, which is Forebay's own driver.

use sqlx::pool::PoolConnection;
use sqlx::{AssertSqlSafe, PgConnection, Postgres};

use super::connection::{Connection, only_row};
use super::statement::Statement;
use super::transaction::Transaction;
use crate::client::enqueue::{Outbox, Target};
use crate::error::Result;

impl Outbox for PgConnection {
    async fn run_statement(&mut self, statement: &Statement) -> Result<String> {
        let query = sqlx::query(AssertSqlSafe(statement.sql()));
        only_row(statement.parameters().fold(query, |query, text| query.bind(text)), self).await
    }

    fn target(&mut self) -> Target<'_> {
        Target::Postgres(Connection::Sqlx(self))
    }
}

impl Outbox for sqlx::Transaction<'_, Postgres> {
    async fn run_statement(&mut self, statement: &Statement) -> Result<String> {
        PgConnection::run_statement(self, statement).await
    }

    fn target(&mut self) -> Target<'_> {
        PgConnection::target(self)
    }
}

impl Outbox for PoolConnection<Postgres> {
    async fn run_statement(&mut self, statement: &Statement) -> Result<String> {
        PgConnection::run_statement(self, statement).await
    }

    fn target(&mut self) -> Target<'_> {
        PgConnection::target(self)
    }
}

impl Transaction for sqlx::Transaction<'_, Postgres> {}
