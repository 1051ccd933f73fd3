//! Lists the stored schedules, with their coming ticks.

use std::fmt;
use std::time::SystemTime;

use serde_json::{Map, Value};
use sqlx::postgres::PgRow;
use sqlx::types::Json;
use sqlx::{PgConnection, Row};

use super::Calendar;
use crate::client::Client;
use crate::client::admin::history::unix_time;
use crate::client::cron::Missed;
use crate::error::Result;

const NEXT_TICKS: usize = 3;

/// A stored schedule.
#[derive(Clone)]
pub struct ScheduleStatus {
    name: String,
    cron: String,
    time_zone: String,
    missed: Missed,
    queue: String,
    kind: String,
    payload: String,
    options: Map<String, Value>,
    is_paused: bool,
    last_tick: Option<SystemTime>,
    next_ticks: Vec<SystemTime>,
    error: Option<String>,
}

impl ScheduleStatus {
    fn from_row(row: &PgRow) -> Result<Self> {
        let (cron, time_zone): (String, String) = (row.try_get("cron")?, row.try_get("time_zone")?);
        let (now, last_tick): (_, Option<f64>) = (row.try_get("now")?, row.try_get("last_tick")?);
        let calendar = Calendar::new(&cron, &time_zone);
        let calendar = calendar.map(|it| it.without(last_tick.map(|tick| tick as i64)));
        let is_paused: bool = row.try_get("paused")?;
        let ticks =
            calendar.iter().filter(|_| !is_paused).flat_map(|calendar| calendar.ticks_after(now));
        Ok(Self {
            name: row.try_get("name")?,
            missed: row.try_get::<&str, _>("missed")?.parse()?,
            queue: row.try_get("queue")?,
            kind: row.try_get("kind")?,
            last_tick: last_tick.map(unix_time),
            next_ticks: ticks.take(NEXT_TICKS).map(|tick| unix_time(tick as f64)).collect(),
            error: row.try_get("error")?,
            payload: row.try_get("payload")?,
            options: row.try_get::<Json<_>, _>("options")?.0,
            is_paused,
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

    /// Its jobs' payload, as JSON text.
    pub fn payload(&self) -> &str {
        &self.payload
    }

    /// Its jobs' other options, by the names of their arguments in SQL. Durations are in seconds.
    pub fn options(&self) -> &Map<String, Value> {
        &self.options
    }

    /// Whether it has been [paused](Client::pause_schedule).
    pub fn is_paused(&self) -> bool {
        self.is_paused
    }

    /// The last tick that got a job.
    pub fn last_tick(&self) -> Option<SystemTime> {
        self.last_tick
    }

    /// Its next three ticks, or none while it is paused.
    pub fn next_ticks(&self) -> &[SystemTime] {
        &self.next_ticks
    }

    /// Why the enqueuer cannot tick it, such as a time zone that only Postgres knows.
    pub fn error(&self) -> Option<&str> {
        self.error.as_deref()
    }
}

// This is written by hand to keep the payload and the headers out of logs.
impl fmt::Debug for ScheduleStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("ScheduleStatus");
        fields.field("name", &self.name).field("cron", &self.cron).finish_non_exhaustive()
    }
}

impl Client {
    /// Every schedule, by name.
    pub async fn schedules(&self, connection: &mut PgConnection) -> Result<Vec<ScheduleStatus>> {
        let list = sqlx::query(self.schema.sql(include_str!("list.sql")));
        list.fetch_all(connection).await?.iter().map(ScheduleStatus::from_row).collect()
    }
}
