//! Named schedules, which are kept in Postgres and ticked by the leading enqueuer.

mod calendar;

use std::fmt;
use std::str::FromStr;
use std::time::SystemTime;

use sqlx::postgres::PgRow;
use sqlx::{PgConnection, Row};

use crate::admin::unix_time;
use crate::client::Client;
use crate::error::{Error, Result};
use crate::job::{Extras, NewJob};
use crate::{limits, producer};
pub(crate) use calendar::Calendar;

const NEXT_TICKS: usize = 3;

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

/// A stored schedule.
#[derive(Clone, Debug)]
pub struct ScheduleStatus {
    name: String,
    cron: String,
    time_zone: String,
    missed: Missed,
    queue: String,
    kind: String,
    last_tick: Option<SystemTime>,
    next_ticks: Vec<SystemTime>,
    error: Option<String>,
}

impl ScheduleStatus {
    fn from_row(row: &PgRow) -> Result<Self> {
        let (cron, time_zone): (String, String) = (row.try_get("cron")?, row.try_get("time_zone")?);
        let (now, calendar) = (row.try_get("now")?, Calendar::new(&cron, &time_zone));
        let ticks = calendar.iter().flat_map(|calendar| calendar.ticks_after(now));
        Ok(Self {
            name: row.try_get("name")?,
            missed: row.try_get::<&str, _>("missed")?.parse()?,
            queue: row.try_get("queue")?,
            kind: row.try_get("kind")?,
            last_tick: row.try_get::<Option<f64>, _>("last_tick")?.map(unix_time),
            next_ticks: ticks.take(NEXT_TICKS).map(|tick| unix_time(tick as f64)).collect(),
            error: row.try_get("error")?,
            cron,
            time_zone,
        })
    }

    /// The schedule's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its cron expression.
    pub fn cron(&self) -> &str {
        &self.cron
    }

    /// Its time zone.
    pub fn time_zone(&self) -> &str {
        &self.time_zone
    }

    /// Its rule for missed ticks.
    pub fn missed(&self) -> Missed {
        self.missed
    }

    /// Its jobs' queue.
    pub fn queue(&self) -> &str {
        &self.queue
    }

    /// Its jobs' kind.
    pub fn kind(&self) -> &str {
        &self.kind
    }

    /// The last tick that got a job.
    pub fn last_tick(&self) -> Option<SystemTime> {
        self.last_tick
    }

    /// The next three.
    pub fn next_ticks(&self) -> &[SystemTime] {
        &self.next_ticks
    }

    /// Why the enqueuer cannot tick it, such as a time zone that only Postgres knows.
    pub fn error(&self) -> Option<&str> {
        self.error.as_deref()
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
        limits::check_name("name", name, 128, "_ . : / -")?;
        let is_for_one_job = |Extras { start, options, .. }: &Extras| {
            let has_deadline = options.expires_at.is_some() || options.expires_in.is_some();
            start.is_some() || has_deadline || options.has_claims()
        };
        if job.extras.as_deref().is_some_and(is_for_one_job) {
            let why = "a schedule's job cannot have a time, a deadline, a unique key or tracking";
            return Err(Error::invalid(why));
        }
        let job = producer::Row::check(job)?;
        sqlx::query(self.schema.sql(include_str!("set.sql")))
            .bind(name)
            .bind(cron.replace('\0', "?"))
            .bind(&*job.kind)
            .bind(job.payload)
            .bind(&*job.queue)
            .bind(time_zone.replace('\0', "?"))
            .bind(missed.to_string())
            .bind(job.max_attempts)
            .bind(job.extras.as_deref().unwrap_or("{}"))
            .execute(connection)
            .await?;
        Ok(())
    }

    /// Every schedule, by name.
    pub async fn schedules(&self, connection: &mut PgConnection) -> Result<Vec<ScheduleStatus>> {
        let list = sqlx::query(self.schema.sql(include_str!("list.sql")));
        list.fetch_all(connection).await?.iter().map(ScheduleStatus::from_row).collect()
    }

    /// Returns whether there was such a schedule. Jobs that it has already enqueued stay.
    pub async fn remove_schedule(&self, connection: &mut PgConnection, name: &str) -> Result<bool> {
        limits::check_name("name", name, 128, "_ . : / -")?;
        let remove =
            sqlx::query_scalar::<_, bool>(self.schema.sql("SELECT forebay.remove_schedule($1)"));
        Ok(remove.bind(name).fetch_all(connection).await? == [true])
    }
}
