//! A job as one JSON object. Its payload is passed on as text, so that no digit is lost.

use std::collections::BTreeMap;

use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::entry::Fields;
use crate::limits::DEFAULT_MAX_ATTEMPTS;

/// The classes through which ActiveJob runs a job, in older and in newer versions.
const WRAPPERS: [&str; 2] =
    ["ActiveJob::QueueAdapters::SidekiqAdapter::JobWrapper", "Sidekiq::ActiveJob::Wrapper"];

pub(super) fn plain(queue: &str, job: &Fields<'_>) -> String {
    let (id, queue, kind) = (job.id, json!(queue), json!(job.kind));
    let (payload, headers) = (job.payload, job.headers.unwrap_or("{}"));
    format!(
        r#"{{"id":{id},"queue":{queue},"kind":{kind},"payload":{payload},"headers":{headers}}}"#
    )
}

/// The script adds the times, by Redis's clock.
pub(super) fn sidekiq(queue: &str, job: &Fields<'_>) -> String {
    // Sidekiq's middleware looks for its own keys beside the usual ones.
    let headers: BTreeMap<String, &RawValue> =
        job.headers.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default();
    let mut fields: BTreeMap<&str, String> =
        headers.iter().map(|(name, value)| (&**name, value.to_string())).collect();
    fields.retain(|name, _| !["created_at", "enqueued_at"].contains(name));

    let args = if job.payload.starts_with('[') {
        job.payload.into()
    } else {
        format!("[{}]", job.payload)
    };
    if WRAPPERS.contains(&job.kind)
        && let Ok(args) = serde_json::from_str::<Value>(&args)
        && let class @ Value::String(_) = &args[0]["job_class"]
    {
        fields.insert("wrapped", class.to_string());
    }
    // Any value here overrides the class's own option, and that may be `retry: false`.
    if job.max_attempts.unsigned_abs() != DEFAULT_MAX_ATTEMPTS {
        fields.insert("retry", (job.max_attempts - 1).to_string());
    }
    let jid = json!(format!("{:024x}", job.id));
    let own = [("class", json!(job.kind)), ("queue", json!(queue)), ("jid", jid)];
    fields.extend(own.map(|(name, value)| (name, value.to_string())));
    fields.insert("args", args);
    let fields: Vec<_> =
        fields.into_iter().map(|(name, value)| format!("{}:{value}", json!(name))).collect();
    format!("{{{}}}", fields.join(","))
}
