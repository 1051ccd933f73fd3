use forebay::{Error, Outbox, Statement, Transaction};

pub struct OldSqlx<'a, 'c>(pub &'a mut sqlx::Transaction<'c, sqlx::Postgres>);

impl Outbox for OldSqlx<'_, '_> {
    async fn run_statement(&mut self, statement: &Statement) -> Result<String, Error> {
        let mut query = sqlx::query_scalar(statement.sql());
        for text in statement.parameters() {
            query = query.bind(text);
        }
        query.fetch_one(&mut **self.0).await.map_err(|error| {
            let refusal = error.as_database_error();
            let refusal = refusal.and_then(|db| Some((db.code()?.into(), db.message().into())));
            Error::from_driver(error, refusal)
        })
    }
}

impl Transaction for OldSqlx<'_, '_> {}
