//! A job in one form, whether a test expects it or found it, and how two such jobs differ.

use std::fmt;

use serde::Deserialize;
use serde_json::{Map, Value};

use crate::error::{Error, Result};
use crate::job::limits::{self, DEFAULT_MAX_ATTEMPTS};
use crate::job::{Dependency, NewJob, Start};

/// How many characters of a payload or a value are shown.
const SHOWN: usize = 200;
/// Postgres keeps times to the microsecond, so times that differ by less than this are the same.
const ROUNDING_SECONDS: f64 = 2e-6;

#[derive(Deserialize)]
pub(super) struct Description {
    queue: String,
    pub(super) kind: String,
    pub(super) payload: String,
    /// Everything else, by the name of the method of `NewJob` that sets it. Times are in seconds.
    settings: Map<String, Value>,
}

impl Description {
    /// Describes only what was set on this job.
    pub(super) fn given(job: NewJob) -> Result<Self> {
        let unserializable = |why| Error::invalid(format!("payload must serialize to JSON: {why}"));
        let (payload, extras) =
            (job.payload.map_err(unserializable)?, *job.extras.unwrap_or_default());
        let mut settings = match extras.options.to_stored()? {
            Some(Value::Object(options)) => options,
            _ => Map::new(),
        };
        let has_attempts =
            settings.remove("own_attempts").is_some() || job.max_attempts != DEFAULT_MAX_ATTEMPTS;
        let start = match extras.start {
            None => ("delay", None),
            Some(Start::After(delay)) => ("delay", Some(delay)),
            Some(Start::At(time)) => ("run_at", Some(limits::unix_time("run_at", time)?)),
        };
        let others: [(_, Option<Value>); _] = [
            (start.0, start.1.map(|span| span.as_secs_f64().into())),
            ("expires_in", extras.options.expires_in.map(|span| span.as_secs_f64().into())),
            ("max_attempts", has_attempts.then(|| job.max_attempts.into())),
            ("priority", extras.has_priority.then(|| extras.priority.into())),
            ("tenant", extras.has_tenant.then(|| extras.tenant.into())),
            ("order_key", extras.order_key.map(Value::from)),
            ("depends_on", dependency_ids(&extras.depends_on)),
            ("headers", Some(Value::from_iter(extras.headers))),
        ];
        settings.extend(others.into_iter().filter_map(|(name, value)| Some((name.into(), value?))));
        Ok(Self { queue: job.queue.into(), kind: job.kind.into(), payload, settings })
    }

    /// Describes a job that waits in memory, with the defaults that Postgres would have stored.
    #[cfg(feature = "runtime")]
    pub(super) fn stored(job: NewJob) -> Result<Self> {
        let (priority, tenant) =
            job.extras.as_ref().map(|it| (it.priority, it.tenant.clone())).unwrap_or_default();
        let mut job = Self::given(job.priority(priority).tenant(tenant))?;
        if !job.settings.contains_key("run_at") {
            job.settings.entry("delay").or_insert(0.into());
        }
        Ok(job)
    }

    /// Lists what this job has that `found` lacks. `found` may have further settings and headers.
    pub(super) fn differences(&self, found: &Self) -> Vec<String> {
        let mut lines = Vec::new();
        let mut report = |name: &str, expected: &Value, found: &Value| {
            lines.push(format!("{name}: expected {}, found {}", shown(expected), shown(found)));
        };
        for (name, ours, theirs) in
            [("kind", &self.kind, &found.kind), ("queue", &self.queue, &found.queue)]
        {
            if ours != theirs {
                report(name, &ours.as_str().into(), &theirs.as_str().into());
            }
        }
        walk("payload", &self.parsed_payload(), &found.parsed_payload(), &mut report);
        for (name, expected) in &self.settings {
            let found = found.settings.get(name).unwrap_or(&Value::Null);
            if let Value::Object(headers) = expected {
                for (header, value) in headers.iter().filter(|(key, value)| found[key] != **value) {
                    report(&format!("header {header:?}"), value, &found[header]);
                }
            } else if !is_same_setting(expected, found) {
                report(name, expected, found);
            }
        }
        lines
    }

    fn parsed_payload(&self) -> Value {
        serde_json::from_str(&self.payload).unwrap_or_else(|_| self.payload.as_str().into())
    }
}

impl fmt::Display for Description {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} on {}: {:.SHOWN$}", self.kind, self.queue, self.payload)
    }
}

/// The ids in ascending order, as Postgres keeps them, or `None` if there are none.
fn dependency_ids(dependencies: &[Dependency]) -> Option<Value> {
    let ids = dependencies.iter().filter_map(|dependency| match dependency {
        Dependency::Job(id) => Some(*id),
        Dependency::Earlier(_) => None,
    });
    let ids = std::collections::BTreeSet::from_iter(ids);
    (!ids.is_empty()).then(|| Value::from_iter(ids))
}

/// Reports each field in which two payloads differ, so that a difference deep in a large one shows.
fn walk(
    path: &str,
    expected: &Value,
    found: &Value,
    report: &mut impl FnMut(&str, &Value, &Value),
) {
    match (expected, found) {
        _ if expected == found => {}
        (Value::Object(ours), Value::Object(theirs))
            if ours.len() == theirs.len() && ours.keys().all(|key| theirs.contains_key(key)) =>
        {
            for (key, value) in ours {
                walk(&format!("{path}.{key}"), value, &theirs[key], report);
            }
        }
        _ => report(path, expected, found),
    }
}

fn is_same_setting(expected: &Value, found: &Value) -> bool {
    match (expected, found) {
        (Value::Array(ours), Value::Array(theirs)) => {
            ours.len() == theirs.len()
                && ours.iter().zip(theirs).all(|(a, b)| is_same_setting(a, b))
        }
        _ => match (expected.as_f64(), found.as_f64()) {
            (Some(ours), Some(theirs)) if expected.is_f64() => {
                (ours - theirs).abs() < ROUNDING_SECONDS
            }
            _ => expected == found,
        },
    }
}

fn shown(value: &Value) -> String {
    format!("{:.SHOWN$}", value.to_string())
}
