//! SeaORM. Its `DatabaseConnection` is a pool, so only its transaction is accepted.

use sea_orm::{ConnectionTrait, DatabaseTransaction, DbBackend, DbErr, RuntimeErr};

use super::statement::Statement;
use super::transaction::Transaction;
use crate::client::enqueue::Outbox;
use crate::error::{Error, Result, sqlx_refusal};

impl Outbox for DatabaseTransaction {
    async fn run_statement(&mut self, statement: &Statement) -> Result<String> {
        run(self, statement).await.map_err(describe)
    }
}

impl Outbox for &DatabaseTransaction {
    async fn run_statement(&mut self, statement: &Statement) -> Result<String> {
        run(self, statement).await.map_err(describe)
    }
}

impl Transaction for DatabaseTransaction {}
impl Transaction for &DatabaseTransaction {}

async fn run(tx: &DatabaseTransaction, statement: &Statement) -> Result<String, DbErr> {
    let values = statement.parameters().map(|text| text.map(String::from).into());
    let query =
        sea_orm::Statement::from_sql_and_values(DbBackend::Postgres, statement.sql(), values);
    let row = tx.query_all_raw(query).await?.pop();
    row.ok_or_else(|| DbErr::RecordNotFound("the statement's answer".into()))?.try_get_by_index(0)
}

fn describe(error: DbErr) -> Error {
    let refusal = match &error {
        DbErr::Query(RuntimeErr::SqlxError(cause)) => sqlx_refusal(cause),
        _ => None,
    };
    Error::from_driver(error, refusal)
}
