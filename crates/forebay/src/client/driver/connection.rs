//! The caller's connection, whatever its driver, and a statement being prepared for it.

use futures_util::future::BoxFuture;
use serde::Serialize;
use serde::de::DeserializeOwned;
use sqlx::postgres::PgArguments;
use sqlx::{Encode, PgConnection, Postgres, Row, SqlStr, Type, TypeInfo};

use super::statement::{Parameter, Statement};
use crate::error::{Error, ErrorKind, Result};
use crate::postgres::schema::Schema;

type SqlxQuery = sqlx::query::Query<'static, Postgres, PgArguments>;

/// Forebay's own driver takes typed parameters, which cost less than a [`Statement`]'s text.
pub enum Connection<'a> {
    Sqlx(&'a mut PgConnection),
    Other(&'a mut dyn Driver),
}

/// [`Outbox::run_statement`](crate::Outbox::run_statement), in a form that can be called through `dyn`.
pub trait Driver: Send {
    fn run_boxed<'a>(&'a mut self, statement: &'a Statement) -> BoxFuture<'a, Result<String>>;
}

/// A statement that returns one row, whose one `text` column is named `answer` and holds JSON.
#[must_use]
pub(crate) enum Query<'a> {
    Sqlx(&'a mut PgConnection, SqlxQuery),
    Other(&'a mut dyn Driver, SqlStr, Vec<Parameter>),
}

impl Connection<'_> {
    pub(crate) fn query(&mut self, schema: &Schema, sql: &'static str) -> Query<'_> {
        match self {
            Self::Sqlx(db) => Query::Sqlx(db, sqlx::query(schema.sql(sql))),
            Self::Other(driver) => Query::Other(*driver, schema.sql(sql), Vec::new()),
        }
    }

    /// Rolls back the whole transaction, savepoints included, and leaves an aborted one in its place.
    #[cfg(feature = "runtime")]
    pub(crate) async fn abort(&mut self) {
        const STEPS: [&str; 2] = [
            "ROLLBACK AND CHAIN",
            "DO $$ BEGIN RAISE 'aborted, because complete_in failed'; END $$",
        ];
        // Both report an error: the first returns no row, and the second is meant to fail.
        match self {
            Self::Sqlx(db) => {
                sqlx::raw_sql(sqlx::AssertSqlSafe(STEPS.join(";"))).execute(&mut **db).await.ok();
            }
            Self::Other(driver) => {
                for step in STEPS {
                    driver.run_boxed(&Statement::new(step, Vec::new())).await.ok();
                }
            }
        }
    }
}

impl Query<'_> {
    /// Binds a string, a number or a boolean, or an option or a list of those.
    pub(crate) fn bind<'v, T>(self, value: T) -> Self
    where
        T: Encode<'v, Postgres> + Type<Postgres> + Serialize,
    {
        match self {
            Self::Sqlx(db, query) => Self::Sqlx(db, query.bind(value)),
            Self::Other(driver, sql, mut parameters) => {
                let value = serde_json::to_value(value).expect("plain data serializes");
                parameters.push(Parameter::new(T::type_info().name().into(), value));
                Self::Other(driver, sql, parameters)
            }
        }
    }

    pub(crate) async fn answer<T: DeserializeOwned>(self) -> Result<T> {
        let answer = match self {
            Self::Sqlx(db, query) => only_row(query, db).await?,
            Self::Other(driver, sql, parameters) => {
                driver.run_boxed(&Statement::new(sql.as_str(), parameters)).await?
            }
        };
        // The parser's own message is left out, because it may quote a job's output.
        serde_json::from_str(&answer).map_err(|_| {
            Error::new(ErrorKind::Postgres, "the driver's answer is not what the statement returns")
        })
    }
}

pub(super) async fn only_row(query: SqlxQuery, db: &mut PgConnection) -> Result<String> {
    // Not `fetch_one`, which returns before a lone statement has committed.
    Ok(query.fetch_all(db).await?.pop().ok_or(sqlx::Error::RowNotFound)?.try_get(0)?)
}
