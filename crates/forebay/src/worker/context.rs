//! What a handler knows about its attempt.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::value::RawValue;

use crate::stream::Delivery;

/// The worker's shared state, and everything about the job except its payload.
pub struct Context<S> {
    state: Arc<S>,
    queue: Arc<str>,
    id: i64,
    kind: String,
    attempt: u32,
    max_attempts: u32,
    headers: BTreeMap<String, String>,
}

impl<S> Context<S> {
    /// Splits a delivery into its payload and the rest.
    pub(super) fn new(state: Arc<S>, queue: Arc<str>, job: Delivery) -> (Vec<u8>, Self) {
        let Delivery { id, kind, attempt, max_attempts, payload, headers } = job;
        (
            payload,
            Self {
                state,
                queue,
                id,
                kind,
                attempt,
                max_attempts,
                headers: parse_headers(&headers),
            },
        )
    }

    /// The state given to [`Worker::builder`](crate::Worker::builder).
    pub fn state(&self) -> &S {
        &self.state
    }

    /// The job's id. It is the same in every attempt, so it makes a good idempotency key.
    pub fn id(&self) -> i64 {
        self.id
    }

    /// The queue that the job came from.
    pub fn queue(&self) -> &str {
        &self.queue
    }

    /// The job's kind.
    pub fn kind(&self) -> &str {
        &self.kind
    }

    /// Which attempt this is, from 1.
    pub fn attempt(&self) -> u32 {
        self.attempt
    }

    /// The number of the attempt whose failure kills the job.
    pub fn max_attempts(&self) -> u32 {
        self.max_attempts
    }

    /// One header. A value that an SQL producer did not write as a string comes as its JSON.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(String::as_str)
    }

    /// Every header, by name.
    pub fn headers(&self) -> impl Iterator<Item = (&str, &str)> {
        self.headers.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }
}

fn parse_headers(json: &[u8]) -> BTreeMap<String, String> {
    if json.is_empty() {
        return BTreeMap::new();
    }
    let raw: BTreeMap<String, &RawValue> = serde_json::from_slice(json).unwrap_or_default();
    let text = |value: &RawValue| {
        serde_json::from_str(value.get()).unwrap_or_else(|_| value.get().to_owned())
    };
    raw.into_iter().map(|(name, value)| (name, text(value))).collect()
}
