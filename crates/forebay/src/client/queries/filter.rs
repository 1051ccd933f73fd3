//! Filters, which say which jobs a search or a bulk change means.

use serde::Deserialize;
use serde_json::value::RawValue;
use sqlx::postgres::PgArguments;

use super::{bind, pattern};
use crate::error::{Error, Result};
use crate::job::limits;

const LONGEST_TEXT: usize = 16 << 10;
const LONGEST_LIST: u32 = 10_000;
const MOST_IDS: usize = 100_000;
/// A century, in seconds.
const GREATEST_AGE: f64 = 3_155_760_000.0;
/// The start of the year 10000, in Unix seconds.
const LATEST_TIME: f64 = 253_402_300_800.0;

/// Which jobs to find, in any state. A job must pass every test that is given.
///
/// Start from the default, which is every job, and set fields. A text has 1 byte to 16 KiB.
#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(default)]
#[non_exhaustive]
pub struct JobFilter {
    /// Only jobs of this queue.
    pub queue: Option<String>,
    /// Only jobs of this kind.
    pub kind: Option<String>,
    /// Only jobs in this state, which is one of [`STATES`](Self::STATES).
    pub state: Option<String>,
    /// Only jobs of this tenant.
    pub tenant: Option<String>,
    /// Only jobs whose payload contains this JSON object or, if it is no object, this text in
    /// upper or lower case.
    pub payload: Option<String>,
    /// Only jobs whose last error contains this text, in upper or lower case.
    pub error: Option<String>,
    /// Only jobs that ended or died at or after this time, in Unix seconds. A job that is alive
    /// counts from when it was enqueued.
    pub since: Option<f64>,
    /// Only jobs that ended, died or, if they are alive, were enqueued before this time.
    pub until: Option<f64>,
}

/// Which dead jobs are meant. A job must pass every test that is given.
///
/// Start from [`new`](Self::new), and set fields. A text has 1 byte to 16 KiB.
#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(default)]
#[must_use]
#[non_exhaustive]
pub struct DeadFilter {
    /// Only jobs of this queue.
    pub queue: Option<String>,
    /// Only jobs of this kind.
    pub kind: Option<String>,
    /// Only jobs of this tenant.
    pub tenant: Option<String>,
    /// Only jobs whose payload contains this JSON object or, if it is no object, this text in
    /// upper or lower case.
    pub payload: Option<String>,
    /// Only jobs whose last error contains this text, in upper or lower case.
    pub error: Option<String>,
    /// Only jobs of this [`DeadGroup`](crate::DeadGroup).
    pub group: Option<String>,
    /// Only jobs that died at least this long ago.
    pub older_than_seconds: Option<f64>,
    /// Only jobs that died at most this long ago.
    pub newer_than_seconds: Option<f64>,
    /// Only jobs with these ids, unless there are none. There may be up to 100,000.
    pub ids: Vec<i64>,
    #[serde(skip)]
    pub(crate) limit: Option<u32>,
}

impl JobFilter {
    /// The names of the states that a job can be in.
    pub const STATES: [&str; 7] =
        ["staged", "scheduled", "blocked", "in_flight", "dead", "completed", "cancelled"];

    /// Returns `query` with the tests in place of `:filter`. They take `$1` to `$9`, and need
    /// the columns `state` and `ended_at` beside the job's own.
    pub(crate) fn apply(&self, query: &str) -> Result<(String, PgArguments)> {
        let mut arguments = shared(&self.queue, &self.kind, &self.tenant, &self.payload)?;
        if self.state.as_ref().is_some_and(|state| !Self::STATES.contains(&state.as_str())) {
            let states = Self::STATES.join(", ");
            return Err(Error::invalid(format!("state must be one of {states}")));
        }
        bind(&mut arguments, &self.state)?;
        bind(&mut arguments, typed("error", &self.error)?.map(pattern::in_text))?;
        for time in [self.since, self.until] {
            if time.is_some_and(|time| !(0.0..=LATEST_TIME).contains(&time)) {
                return Err(Error::invalid("since and until must be in the years 1970 to 9999"));
            }
            bind(&mut arguments, time)?;
        }
        if self.since.zip(self.until).is_some_and(|(since, until)| since > until) {
            return Err(Error::invalid("since must be earlier than until"));
        }
        let tests = concat!(include_str!("sql/filter.sql"), include_str!("sql/job_filter.sql"));
        Ok((query.replace(":filter", tests), arguments))
    }
}

impl DeadFilter {
    /// Every dead job, of which [`dead_jobs`](crate::Client::dead_jobs) lists the oldest 100.
    pub fn new() -> Self {
        Self::default()
    }

    /// Only those of this queue.
    pub fn queue(self, name: impl Into<String>) -> Self {
        Self { queue: Some(name.into()), ..self }
    }

    /// Only those of this kind.
    pub fn kind(self, kind: impl Into<String>) -> Self {
        Self { kind: Some(kind.into()), ..self }
    }

    /// Makes [`dead_jobs`](crate::Client::dead_jobs) list at most this many, up to 10,000. Searches,
    /// summaries and cursors refuse a filter that has a limit.
    pub fn limit(self, limit: u32) -> Self {
        Self { limit: Some(limit), ..self }
    }

    /// Checks the names and the limit of a list, and returns the limit.
    pub(crate) fn checked_limit(&self) -> Result<u32> {
        self.queue.as_deref().map(limits::check_queue).transpose()?;
        self.kind.as_deref().map(limits::check_kind).transpose()?;
        check_limit(self.limit.unwrap_or(100))
    }

    /// Returns `query` with the tests in place of `:filter`. They take `$1` to `$11`. With a `moment`, in
    /// Unix seconds, ages count from then and later deaths are left out.
    pub(crate) fn apply(&self, query: &str, moment: Option<f64>) -> Result<(String, PgArguments)> {
        // If the limit were ignored, a cursor would delete more jobs than its caller meant.
        if self.limit.is_some() {
            return Err(Error::invalid("only dead_jobs takes a filter with a limit"));
        }
        let mut arguments = shared(&self.queue, &self.kind, &self.tenant, &self.payload)?;
        bind(&mut arguments, typed("error", &self.error)?.map(pattern::in_text))?;
        bind(&mut arguments, checked("group", &self.group)?)?;
        for age in [self.older_than_seconds, self.newer_than_seconds] {
            if age.is_some_and(|age| !(0.0..=GREATEST_AGE).contains(&age)) {
                return Err(Error::invalid("an age must be from 0 to 100 years"));
            }
            bind(&mut arguments, age)?;
        }
        if self.ids.len() > MOST_IDS {
            return Err(Error::invalid(format!("at most {MOST_IDS} ids can be given at once")));
        }
        bind(&mut arguments, (!self.ids.is_empty()).then_some(&self.ids))?;
        bind(&mut arguments, moment)?;
        let tests = concat!(include_str!("sql/filter.sql"), include_str!("sql/dead_filter.sql"));
        Ok((query.replace(":filter", tests), arguments))
    }
}

pub(super) fn check_limit(limit: u32) -> Result<u32> {
    match limit {
        1..=LONGEST_LIST => Ok(limit),
        _ => Err(Error::invalid(format!("limit must be from 1 to {LONGEST_LIST}, but is {limit}"))),
    }
}

/// Binds `$1` to `$5`, for the tests that both filters have.
fn shared(
    queue: &Option<String>,
    kind: &Option<String>,
    tenant: &Option<String>,
    payload: &Option<String>,
) -> Result<PgArguments> {
    let mut arguments = PgArguments::default();
    for (name, text) in [("queue", queue), ("kind", kind), ("tenant", tenant)] {
        bind(&mut arguments, checked(name, text)?)?;
    }
    let payload = typed("payload", payload)?;
    let object = payload.filter(|text| text.starts_with('{'));
    if let Some(Err(error)) = object.map(serde_json::from_str::<&RawValue>) {
        return Err(Error::invalid(format!(
            "the payload filter starts with {{ but is not JSON ({error}); write it like \
             {{\"user_id\": 7}}"
        )));
    }
    if object.is_some_and(|json| json.split_whitespace().collect::<String>() == "{}") {
        return Err(Error::invalid("the payload filter {} would match every job; leave it out"));
    }
    bind(&mut arguments, object)?;
    bind(&mut arguments, payload.filter(|_| object.is_none()).map(pattern::in_json))?;
    Ok(arguments)
}

/// Text to search for, without the spaces that come along when it is pasted.
fn typed<'a>(name: &str, text: &'a Option<String>) -> Result<Option<&'a str>> {
    match checked(name, text)?.map(str::trim) {
        Some("") => Err(Error::invalid(format!("the {name} filter must be more than spaces"))),
        text => Ok(text),
    }
}

pub(super) fn checked<'a>(name: &str, text: &'a Option<String>) -> Result<Option<&'a str>> {
    let fault = match text.as_deref() {
        // This is most likely an unset variable, and it would match every job or none.
        Some("") => "must not be empty; leave it out to match any",
        Some(text) if text.len() > LONGEST_TEXT => "must be at most 16 KiB",
        Some(text) if text.contains('\0') => "must not contain NUL",
        text => return Ok(text),
    };
    Err(Error::invalid(format!("the {name} filter {fault}")))
}
