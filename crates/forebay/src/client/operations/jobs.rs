//! Running and moving jobs by id.

use std::fmt;

use sqlx::PgConnection;

use crate::client::Client;
use crate::error::Result;
use crate::job::limits;

const NOT_FOUND: &str = "it has already ended, or never was";

/// What [`Client::run_now`] did with a job. It displays as an explanation for an operator.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub enum RunOutcome {
    /// It was delayed or waited for a retry, and is due now.
    Staged,
    /// It was due already, and waits for something other than time.
    AlreadyDue,
    /// It has been sent to the workers already.
    InFlight,
    /// It waits for other jobs of its workflow.
    Blocked,
    /// It is dead, and [`Client::retry_dead`] would run it.
    Dead,
    /// It has an option that the leading enqueuer is too old to know.
    Parked,
    /// It has already ended, or never was.
    NotFound,
}

impl RunOutcome {
    /// The word that SQL answers with, such as `already_due`.
    pub fn name(self) -> &'static str {
        self.words().0
    }

    fn from_name(name: &str) -> Self {
        [Self::Staged, Self::AlreadyDue, Self::InFlight, Self::Blocked, Self::Dead, Self::Parked]
            .into_iter()
            .find(|outcome| outcome.name() == name)
            .unwrap_or(Self::NotFound)
    }

    fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Staged => ("staged", "it is due now"),
            Self::AlreadyDue => ("already_due", "it waits for something other than time"),
            Self::InFlight => ("in_flight", "it has been sent to the workers already"),
            Self::Blocked => ("blocked", "it waits for other jobs of its workflow"),
            Self::Dead => ("dead", "it has failed for good, and must be retried instead"),
            Self::Parked => ("parked", "it waits for an enqueuer that knows all of its options"),
            Self::NotFound => ("not_found", NOT_FOUND),
        }
    }
}

impl fmt::Display for RunOutcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.words().1)
    }
}

/// What [`Client::move_jobs`] did with a job. It displays as an explanation for an operator.
#[derive(Clone, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub enum MoveOutcome {
    /// It is in the new queue.
    Moved,
    /// It is in flight. The enqueuer moves it about a quarter of a second after the commit, unless
    /// a worker has read it. Then that attempt runs on, and any later one is in the new queue.
    Requested,
    /// It was in that queue already.
    Unchanged,
    /// The new queue cannot take the job, would delete it, or would not keep its order. This says why.
    Refused(String),
    /// It has already ended, or never was.
    NotFound,
}

impl MoveOutcome {
    /// The word that SQL answers with, such as `not_found`.
    pub fn name(&self) -> &'static str {
        self.words().0
    }

    fn from_name(name: &str, reason: Option<String>) -> Self {
        [Self::Moved, Self::Requested, Self::Unchanged, Self::Refused(reason.unwrap_or_default())]
            .into_iter()
            .find(|outcome| outcome.name() == name)
            .unwrap_or(Self::NotFound)
    }

    fn words(&self) -> (&'static str, &str) {
        match self {
            Self::Moved => ("moved", "it is in the new queue"),
            Self::Requested => (
                "requested",
                "it is in flight, and moves once an enqueuer takes it back or its attempt fails",
            ),
            Self::Unchanged => ("unchanged", "it was in that queue already"),
            Self::Refused(reason) => ("refused", reason),
            Self::NotFound => ("not_found", NOT_FOUND),
        }
    }
}

impl fmt::Display for MoveOutcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.words().1)
    }
}

impl Client {
    /// Makes up to 100,000 jobs that are delayed, or wait for a retry, due as of your commit. Limits,
    /// pauses and order keys still apply. It answers for each job, in the order of their ids.
    pub async fn run_now(
        &self,
        tx: &mut PgConnection,
        ids: &[i64],
    ) -> Result<Vec<(i64, RunOutcome)>> {
        let run = sqlx::query_as(self.schema.sql("SELECT * FROM forebay.run_now(VARIADIC $1)"));
        let rows: Vec<(i64, String)> = run.bind(ids).fetch_all(tx).await?;
        Ok(rows.into_iter().map(|(id, name)| (id, RunOutcome::from_name(&name))).collect())
    }

    /// Moves up to 100,000 jobs to another queue, as of your commit. Each keeps its id, its state,
    /// its attempts and its options. It answers for each job, in the order of their ids.
    pub async fn move_jobs(
        &self,
        tx: &mut PgConnection,
        ids: &[i64],
        queue: &str,
    ) -> Result<Vec<(i64, MoveOutcome)>> {
        limits::check_queue(queue)?;
        let query = sqlx::query_as(self.schema.sql("SELECT * FROM forebay.move_jobs($1, $2)"));
        let rows: Vec<(i64, String, _)> = query.bind(ids).bind(queue).fetch_all(tx).await?;
        Ok(rows
            .into_iter()
            .map(|(id, name, why)| (id, MoveOutcome::from_name(&name, why)))
            .collect())
    }

    /// How many jobs in flight have been cancelled or moved, and still wait for the enqueuer to act.
    pub async fn pending_recalls(&self, connection: &mut PgConnection) -> Result<u64> {
        let count = sqlx::query_scalar(self.schema.sql(include_str!("sql/pending_recalls.sql")));
        Ok(count.fetch_one(connection).await.map(i64::unsigned_abs)?)
    }
}
