//! A Postgres connection for the checks: it never waits long, and leaves nothing in a pooler.

use std::fmt;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use forebay::Database;
use forebay::inspect::probe;
use serde::de::DeserializeOwned;
use sqlx::{AssertSqlSafe, Connection, PgConnection, Row};

/// A simple query of several statements is one transaction, and these settings end with it.
const LIMITS: &str = "SET LOCAL statement_timeout = '4s'; SET LOCAL lock_timeout = '2s'; \
                      SET LOCAL jit = off";
/// A longer silence means a dead link.
const ANSWER_LIMIT: Duration = Duration::from_secs(5);

pub(super) struct Session {
    pub(super) database: Database,
    /// `None` once it has fallen silent, so that only one check waits for it.
    connection: Option<PgConnection>,
}

/// The error of every call after the one that got no answer.
#[derive(Debug)]
pub(super) struct Lost;

impl fmt::Display for Lost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("it needs Postgres")
    }
}

impl std::error::Error for Lost {}

impl Session {
    pub(super) async fn open(database: &Database) -> Result<Self> {
        Ok(Self { connection: Some(database.connect().await?), database: database.clone() })
    }

    pub(super) fn schema(&self) -> &str {
        self.database.client().schema()
    }

    /// The rows of a query, in which `forebay.` stands for the schema.
    pub(super) async fn rows<T: DeserializeOwned>(&mut self, sql: &'static str) -> Result<Vec<T>> {
        let query = probe::in_schema(self.database.client(), sql);
        let query =
            format!("{LIMITS}; SELECT to_json(found)::text FROM ({}) AS found", query.as_str());
        let fetch = async |db: &mut PgConnection| {
            Ok(sqlx::raw_sql(AssertSqlSafe(query)).fetch_all(db).await?)
        };
        let rows = self.call(fetch).await?;
        rows.iter().map(|row| Ok(serde_json::from_str(row.try_get(0)?)?)).collect()
    }

    pub(super) async fn row<T: DeserializeOwned>(&mut self, sql: &'static str) -> Result<T> {
        self.rows(sql).await?.pop().context("Postgres returned no row")
    }

    pub(super) async fn call<T>(
        &mut self,
        call: impl AsyncFnOnce(&mut PgConnection) -> Result<T, forebay::Error>,
    ) -> Result<T> {
        let mut connection = self.connection.take().ok_or(Lost)?;
        let result = tokio::time::timeout(ANSWER_LIMIT, call(&mut connection)).await;
        let result = result.map_err(|_| anyhow!("Postgres did not answer in {ANSWER_LIMIT:?}"))?;
        self.connection = Some(connection);
        Ok(result?)
    }

    /// This only spares the server's log a complaint.
    pub(super) async fn close(self) {
        if let Some(connection) = self.connection {
            let _ = tokio::time::timeout(ANSWER_LIMIT, connection.close()).await;
        }
    }
}

/// The five-character code, if Postgres itself refused.
pub(super) fn sqlstate(error: &anyhow::Error) -> Option<String> {
    let error = error.downcast_ref::<forebay::Error>()?.as_sqlx()?;
    Some(error.as_database_error()?.code()?.into())
}
