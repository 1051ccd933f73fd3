//! Named schedules, which are kept in Postgres and ticked by the leading enqueuer.

use std::fmt;
use std::str::FromStr;

use sqlx::{PgConnection, Postgres};

use crate::client::Client;
use crate::client::enqueue;
use crate::error::{Error, Result};
use crate::job::limits;
use crate::job::{Extras, NewJob};

/// What becomes of ticks that passed while no enqueuer was leading.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
#[non_exhaustive]
pub enum Missed {
    /// A tick that is a minute late or more gets no job.
    Skip,
    /// The latest one gets a job.
    #[default]
    Once,
    /// Each gets a job.
    All,
}

impl fmt::Display for Missed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(["skip", "once", "all"][*self as usize])
    }
}

impl FromStr for Missed {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let known = [Self::Skip, Self::Once, Self::All].into_iter().find(|m| m.to_string() == text);
        known.ok_or_else(|| Error::invalid("missed must be skip, once or all"))
    }
}

/// What [`Client::set_schedule`] stores.
#[derive(Clone, Debug)]
#[must_use]
pub struct Schedule {
    cron: String,
    time_zone: String,
    missed: Missed,
    job: NewJob,
}

impl Schedule {
    /// Enqueues `job` at each tick of a five-field cron expression, with the headers `schedule` and
    /// `tick`. The job cannot have a time, a deadline, a unique key or tracking.
    pub fn new(cron: impl Into<String>, job: impl Into<NewJob>) -> Self {
        Self { cron: cron.into(), time_zone: "UTC".into(), missed: Missed::Once, job: job.into() }
    }

    /// Reads the expression in this IANA zone, such as `Europe/Oslo`. By default it is UTC.
    pub fn time_zone(self, name: impl Into<String>) -> Self {
        Self { time_zone: name.into(), ..self }
    }

    /// [`Missed::Once`] by default.
    pub fn missed(self, missed: Missed) -> Self {
        Self { missed, ..self }
    }
}

impl Client {
    /// Creates or replaces a schedule. With the same expression and time zone as before it keeps
    /// its place, so it is safe to call at every start. Postgres refuses a bad expression, which
    /// aborts an open transaction.
    pub async fn set_schedule(
        &self,
        connection: &mut PgConnection,
        name: &str,
        schedule: Schedule,
    ) -> Result<()> {
        let Schedule { cron, time_zone, missed, job } = schedule;
        limits::check_like_kind("name", name)?;
        let is_for_one_job = |Extras { start, options, .. }: &Extras| {
            let has_deadline = options.expires_at.is_some() || options.expires_in.is_some();
            start.is_some() || has_deadline || options.has_claims()
        };
        if job.extras.as_deref().is_some_and(is_for_one_job) {
            let why = "a schedule's job cannot have a time, a deadline, a unique key or tracking";
            return Err(Error::invalid(why));
        }
        let is_own = job.extras.as_ref().is_some_and(|it| it.options.own_attempts.is_some());
        let states_attempts = is_own || job.max_attempts != limits::DEFAULT_MAX_ATTEMPTS;
        let job = enqueue::Row::check(job)?;
        sqlx::query(self.schema.sql(include_str!("set.sql")))
            .bind(name)
            .bind(cron.replace('\0', "?"))
            .bind(&*job.kind)
            .bind(job.payload)
            .bind(&*job.queue)
            .bind(time_zone.replace('\0', "?"))
            .bind(missed.to_string())
            .bind(states_attempts.then_some(job.max_attempts))
            .bind(job.extras.as_deref().unwrap_or("{}"))
            .execute(connection)
            .await?;
        Ok(())
    }

    /// Returns whether there was such a schedule. Jobs that it has already enqueued stay.
    pub async fn remove_schedule(&self, connection: &mut PgConnection, name: &str) -> Result<bool> {
        self.call_on_schedule("SELECT forebay.remove_schedule($1)", connection, name).await
    }

    /// Enqueues a schedule's job now, even if it is paused, and leaves its ticks as they are. Returns
    /// the job's id, or `None` if there is no such schedule.
    pub async fn run_schedule(&self, tx: &mut PgConnection, name: &str) -> Result<Option<i64>> {
        self.call_on_schedule("SELECT forebay.run_schedule($1)", tx, name).await
    }

    /// Stops a schedule's ticks until it is resumed, even if it is set again. Returns whether there is
    /// such a schedule.
    pub async fn pause_schedule(&self, connection: &mut PgConnection, name: &str) -> Result<bool> {
        self.call_on_schedule("SELECT forebay.pause_schedule($1)", connection, name).await
    }

    /// Undoes a pause. The ticks that fell within it get no jobs. Returns whether there is such a
    /// schedule.
    pub async fn resume_schedule(&self, connection: &mut PgConnection, name: &str) -> Result<bool> {
        self.call_on_schedule("SELECT forebay.resume_schedule($1)", connection, name).await
    }

    async fn call_on_schedule<T>(
        &self,
        call: &'static str,
        connection: &mut PgConnection,
        name: &str,
    ) -> Result<T>
    where
        T: for<'r> sqlx::Decode<'r, Postgres> + sqlx::Type<Postgres> + Default + Send + Unpin,
    {
        limits::check_like_kind("name", name)?;
        // Not `fetch_one`, which returns before a lone statement has committed.
        let answers = sqlx::query_scalar(self.schema.sql(call)).bind(name).fetch_all(connection);
        Ok(answers.await?.pop().unwrap_or_default())
    }
}
