//! The messages that the application gets. Ids are strings, since JavaScript would round them.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::time::UNIX_EPOCH;

use forebay::{CancelReason, Context, ErrorKind};
use serde::{Serialize, Serializer};
use serde_json::Value;

use super::incoming::ProtocolError;
use crate::exit;

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(super) enum Message<'a> {
    Ready {
        version: u64,
        schema: &'a str,
    },
    Job(Job<'a>),
    Cancel {
        r#ref: u64,
        reason: &'static str,
    },
    Reply {
        request: u64,
        #[serde(flatten)]
        answer: Answer,
    },
    Stopping,
    Error(Problem),
}

impl Message<'_> {
    pub(super) fn cancel(job: u64, reason: CancelReason) -> Self {
        let reason = match reason {
            CancelReason::Timeout => "timeout",
            CancelReason::LeaseLost => "lease_lost",
            CancelReason::Shutdown => "shutdown",
            _ => "cancelled",
        };
        Self::Cancel { r#ref: job, reason }
    }

    pub(super) fn append_to(&self, lines: &mut Vec<u8>) {
        serde_json::to_writer(&mut *lines, self).expect("every map has strings for keys");
        lines.push(b'\n');
    }
}

#[derive(Serialize)]
pub(super) struct Job<'a> {
    r#ref: u64,
    id: Quoted<i64>,
    entry_id: String,
    kind: &'a str,
    queue: &'a str,
    attempt: u32,
    max_attempts: u32,
    priority: i32,
    enqueued_at_ms: u128,
    timeout_ms: u128,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    tracked: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    tenant: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    order_key: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    workflow: Option<Quoted<i64>>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    headers: BTreeMap<&'a str, &'a str>,
    payload: &'a str,
}

impl<'a> Job<'a> {
    pub(super) fn new<S>(number: u64, job: &'a Context<S>, payload: &'a str) -> Self {
        let enqueued_at = job.enqueued_at().duration_since(UNIX_EPOCH).unwrap_or_default();
        Self {
            r#ref: number,
            id: Quoted(job.id()),
            entry_id: job.entry_id(),
            kind: job.kind(),
            queue: job.queue(),
            attempt: job.attempt(),
            max_attempts: job.max_attempts(),
            priority: job.priority(),
            enqueued_at_ms: enqueued_at.as_millis(),
            timeout_ms: job.timeout().as_millis(),
            tracked: job.is_tracked(),
            tenant: job.tenant(),
            order_key: job.order_key(),
            workflow: job.workflow_id().map(Quoted),
            headers: job.headers().collect(),
            payload,
        }
    }
}

struct Quoted<T>(T);

impl<T: Display> Serialize for Quoted<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&self.0)
    }
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Answer {
    Value(Value),
    Error(Problem),
}

/// An error, for the application to raise.
#[derive(Serialize)]
pub(super) struct Problem {
    code: &'static str,
    message: String,
}

impl Problem {
    pub(super) fn attempt_has_ended() -> Self {
        Self { code: "lease_lost", message: "this attempt has ended".into() }
    }
}

impl From<&anyhow::Error> for Problem {
    fn from(error: &anyhow::Error) -> Self {
        let code = match error.downcast_ref().map(forebay::Error::kind) {
            Some(ErrorKind::Setup) => "setup",
            Some(ErrorKind::LeaseLost) => "lease_lost",
            _ if exit::is_refusal(error) => "invalid",
            _ if error.is::<ProtocolError>() => "protocol",
            _ => "failed",
        };
        Self { code, message: exit::describe(error) }
    }
}
