//! One Postgres connection, opened on first use and again after any error.

use std::time::Duration;

use sqlx::postgres::PgRow;
use tokio::sync::Mutex;

use crate::database::Database;
use crate::error::Result;
use crate::session::{Query, Session, UNIQUE_VIOLATION};

const LIMIT: Duration = Duration::from_secs(3);
const LONGEST_LIMIT: Duration = Duration::from_secs(120);

/// Calls take turns, and are safe to drop. All must come from one runtime.
pub(crate) struct Line {
    database: Database,
    state: Mutex<State>,
}

struct State {
    session: Option<Session>,
    limit: Duration,
}

impl Line {
    pub(crate) fn new(database: Database) -> Self {
        Self { database, state: Mutex::new(State { session: None, limit: LIMIT }) }
    }

    pub(crate) fn query(&self, sql: &'static str) -> Query {
        sqlx::query(self.database.client().schema.sql(sql))
    }

    pub(crate) async fn rows(&self, query: Query) -> Result<Vec<PgRow>> {
        let mut state = self.state.lock().await;
        let mut session = match state.session.take() {
            Some(session) => session,
            None => Session::open(&self.database, LIMIT).await?,
        };
        // Doubled until a call succeeds, so that a batch that is merely slow gets through.
        session.limit = state.limit;
        state.limit = (state.limit * 2).min(LONGEST_LIMIT);
        let result = session.rows(query).await;
        match &result {
            Ok(_) => *state = State { session: Some(session), limit: LIMIT },
            Err(error) if error.sqlstate() == Some(UNIQUE_VIOLATION) => {
                session.separate_twins().await?
            }
            Err(_) => {}
        }
        result
    }

    pub(crate) async fn row(&self, query: Query) -> Result<PgRow> {
        Ok(self.rows(query).await?.pop().ok_or(sqlx::Error::RowNotFound)?)
    }

    pub(crate) async fn close(&self) {
        if let Some(session) = self.state.lock().await.session.take() {
            // Only to spare the server's log a complaint.
            drop(tokio::time::timeout(LIMIT, sqlx::Connection::close(session.connection)).await);
        }
    }
}
