//! A new job, checked against every limit so that Postgres will accept it.

use std::borrow::Cow;
use std::time::Duration;

use serde::Serialize;

use crate::error::{Error, Result};
use crate::job::limits;
use crate::job::{Extras, NewJob, Start, check_membership};

pub(crate) struct Row {
    pub(crate) queue: Cow<'static, str>,
    pub(crate) kind: Cow<'static, str>,
    pub(crate) payload: String,
    /// An upper bound on the length of the payload as Postgres prints it.
    pub(crate) payload_bytes: i32,
    pub(crate) max_attempts: i32,
    /// [`Columns`] as JSON, for a job that has any of them.
    pub(crate) extras: Option<String>,
    /// Whether it has a unique key or is tracked, and so needs more than an INSERT.
    pub(crate) has_claims: bool,
    pub(crate) workflow: Option<i64>,
}

/// The columns that most jobs leave at their defaults, in the form that `read_jobs.sql` reads.
#[derive(Serialize)]
struct Columns {
    #[serde(skip_serializing_if = "Option::is_none")]
    headers: Option<serde_json::Value>,
    /// When it is due, in microseconds. A positive value is a Unix time, and any other is a negated delay.
    start: i64,
    priority: i32,
    tenant: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    order_key: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    options: Option<serde_json::Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    expires_in: Option<f64>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    depends_on: Vec<i64>,
}

impl Row {
    pub(crate) fn check(job: NewJob) -> Result<Self> {
        limits::check_queue(&job.queue)?;
        limits::check_kind(&job.kind)?;
        let payload = job
            .payload
            .map_err(|why| Error::invalid(format!("payload must serialize to JSON: {why}")))?;
        let payload_bytes = limits::check_json("payload", &payload, limits::PAYLOAD_BYTES)? as i32;
        let max_attempts = limits::attempts(job.max_attempts)?;
        let has_claims = job.extras.as_ref().is_some_and(|extras| extras.options.has_claims());
        let workflow = job.extras.as_ref().and_then(|extras| extras.options.workflow);
        let extras = job.extras.map(|extras| check_extras(*extras)).transpose()?;
        let (queue, kind) = (job.queue, job.kind);
        Ok(Self { queue, kind, payload, payload_bytes, max_attempts, extras, has_claims, workflow })
    }

    pub(crate) fn bytes(&self) -> usize {
        let extras = self.extras.as_ref().map_or(0, String::len);
        self.queue.len() + self.kind.len() + self.payload.len() + extras + 32
    }
}

fn check_extras(extras: Extras) -> Result<String> {
    let depends_on = check_membership(&extras)?;
    let Extras { headers, start, priority, tenant, order_key, mut options, .. } = extras;
    // The statement gives this once for all of its jobs, which spares Postgres a check for each.
    options.workflow = None;
    let headers = (!headers.is_empty()).then(|| serde_json::Value::from_iter(headers));
    if let Some(headers) = &headers {
        limits::check_json("headers", &headers.to_string(), limits::HEADER_BYTES)?;
    }
    if !(-100..=100).contains(&priority) {
        return Err(Error::invalid(format!(
            "priority must be from -100 to 100, but is {priority}"
        )));
    }
    limits::check_tenant(&tenant)?;
    order_key.as_deref().map(|key| limits::check_key("order_key", key)).transpose()?;
    let columns = Columns {
        headers,
        start: start_micros(start)?,
        priority,
        tenant,
        order_key,
        options: options.to_stored()?,
        expires_in: options.expires_in.map(|s| limits::seconds("expires_in", s)).transpose()?,
        depends_on,
    };
    Ok(serde_json::to_string(&columns).expect("plain data serializes"))
}

fn start_micros(start: Option<Start>) -> Result<i64> {
    // Rounded up, so that a job never runs early.
    let micros = |span: Duration| span.as_nanos().div_ceil(1000) as i64;
    match start {
        None => Ok(0),
        Some(Start::After(delay)) if delay <= limits::LONGEST_DELAY => Ok(-micros(delay)),
        Some(Start::After(_)) => Err(Error::invalid("delay must be at most 100 years")),
        Some(Start::At(time)) => Ok(micros(limits::unix_time("run_at", time)?).max(1)),
    }
}
