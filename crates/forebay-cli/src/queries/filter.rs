//! Which jobs are meant. A job must pass every test that is given.

use serde::Deserialize;
use serde_json::value::RawValue;
use sqlx::postgres::PgArguments;

use super::{Error, Result, bind};

/// The states of the `jobs` view.
pub(crate) const STATES: [&str; 6] =
    ["staged", "scheduled", "in_flight", "dead", "completed", "cancelled"];

const LONGEST_TEXT: usize = 16 << 10;
const MOST_IDS: usize = 100_000;

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(crate) struct JobFilter {
    pub(crate) queue: Option<String>,
    pub(crate) kind: Option<String>,
    /// One of [`STATES`].
    pub(crate) state: Option<String>,
    pub(crate) tenant: Option<String>,
    /// A JSON object that the payload contains, or else text that is in it.
    pub(crate) payload: Option<String>,
    /// Text in the last error, in either case.
    pub(crate) error: Option<String>,
}

/// The default is every dead job.
#[derive(Clone, Default, Deserialize, PartialEq)]
#[serde(default)]
pub(crate) struct DeadFilter {
    pub(crate) queue: Option<String>,
    pub(crate) kind: Option<String>,
    pub(crate) tenant: Option<String>,
    /// As in [`JobFilter`].
    pub(crate) payload: Option<String>,
    /// Text in the last error, in either case.
    pub(crate) error: Option<String>,
    /// A group of the summary.
    pub(crate) group: Option<String>,
    /// Since it died.
    pub(crate) older_than_seconds: Option<f64>,
    pub(crate) newer_than_seconds: Option<f64>,
    /// If there are any, only these.
    pub(crate) ids: Vec<i64>,
}

impl JobFilter {
    /// `query` with the tests in place of `:filter`. They take `$1` to `$7`.
    pub(super) fn apply(&self, query: &str) -> Result<(String, PgArguments)> {
        let mut arguments = shared(&self.queue, &self.kind, &self.tenant, &self.payload)?;
        if self.state.as_ref().is_some_and(|state| !STATES.contains(&state.as_str())) {
            return Err(Error::Invalid(format!("state must be one of {}", STATES.join(", "))));
        }
        bind(&mut arguments, &self.state)?;
        bind(&mut arguments, checked("error", &self.error)?)?;
        let tests = concat!(
            include_str!("sql/filter.sql"),
            "AND ($6::text IS NULL OR state = $6) ",
            "AND ($7::text IS NULL OR strpos(lower(errors -> -1 ->> 'error'), lower($7)) > 0)"
        );
        Ok((query.replace(":filter", tests), arguments))
    }
}

impl DeadFilter {
    /// `query` with the tests in place of `:filter`. They take `$1` to `$11`. With a `moment`, in
    /// Unix seconds, ages count from then and later deaths are left out.
    pub(super) fn apply(&self, query: &str, moment: Option<f64>) -> Result<(String, PgArguments)> {
        let mut arguments = shared(&self.queue, &self.kind, &self.tenant, &self.payload)?;
        bind(&mut arguments, checked("error", &self.error)?)?;
        bind(&mut arguments, checked("group", &self.group)?)?;
        for age in [self.older_than_seconds, self.newer_than_seconds] {
            if age.is_some_and(|age| !(0.0..=crate::duration::CENTURY).contains(&age)) {
                return Err(Error::Invalid("an age must be from 0 to 100 years".into()));
            }
            bind(&mut arguments, age)?;
        }
        if self.ids.len() > MOST_IDS {
            return Err(Error::Invalid(format!("at most {MOST_IDS} ids can be given at once")));
        }
        bind(&mut arguments, (!self.ids.is_empty()).then_some(&self.ids))?;
        bind(&mut arguments, moment)?;
        let tests = concat!(include_str!("sql/filter.sql"), include_str!("sql/dead_filter.sql"));
        Ok((query.replace(":filter", tests), arguments))
    }
}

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
    let payload = checked("payload", payload)?;
    let object = payload.filter(|text| text.trim_start().starts_with('{'));
    if let Some(Err(error)) = object.map(serde_json::from_str::<&RawValue>) {
        return Err(Error::Invalid(format!(
            "the payload filter starts with {{ but is not JSON ({error}); write it like \
             {{\"user_id\": 7}}"
        )));
    }
    if object.is_some_and(|json| json.split_whitespace().collect::<String>() == "{}") {
        return Err(Error::Invalid(
            "the payload filter {} would match every job; leave it out".into(),
        ));
    }
    bind(&mut arguments, object)?;
    bind(&mut arguments, payload.filter(|_| object.is_none()))?;
    Ok(arguments)
}

fn checked<'a>(name: &str, text: &'a Option<String>) -> Result<Option<&'a str>> {
    let fault = match text.as_deref() {
        // Most likely an unset variable, and it would match every job or none.
        Some("") => "must not be empty; leave it out to match any",
        Some(text) if text.len() > LONGEST_TEXT => "must be at most 16 KiB",
        Some(text) if text.contains('\0') => "must not contain NUL",
        text => return Ok(text),
    };
    Err(Error::Invalid(format!("the {name} filter {fault}")))
}
