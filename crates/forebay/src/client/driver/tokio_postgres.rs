//! tokio-postgres, which deadpool-postgres and bb8-postgres hand out too.

use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Transaction};

use super::statement::Statement;
use crate::client::enqueue::Outbox;
use crate::error::{Error, Result};

impl Outbox for Client {
    async fn run_statement(&mut self, statement: &Statement) -> Result<String> {
        run(self, statement).await
    }
}

impl Outbox for Transaction<'_> {
    async fn run_statement(&mut self, statement: &Statement) -> Result<String> {
        run(self.client(), statement).await
    }
}

impl Outbox for &Transaction<'_> {
    async fn run_statement(&mut self, statement: &Statement) -> Result<String> {
        run(self.client(), statement).await
    }
}

impl super::Transaction for Transaction<'_> {}
impl super::Transaction for &Transaction<'_> {}

async fn run(client: &Client, statement: &Statement) -> Result<String> {
    let texts: Vec<_> = statement.parameters().collect();
    let typed: Vec<_> =
        texts.iter().map(|text| (text as &(dyn ToSql + Sync), Type::TEXT)).collect();
    // With the types given, it takes one round trip and leaves no prepared statement behind.
    let row = client.query_typed_one(statement.sql(), &typed).await;
    row.and_then(|row| row.try_get(0)).map_err(|error| {
        let refusal = error.as_db_error().map(|db| (db.code().code().into(), db.message().into()));
        Error::from_driver(error, refusal)
    })
}
