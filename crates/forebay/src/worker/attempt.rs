//! One attempt at a job, as its handler, its task and the heartbeat all see it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use parking_lot::Mutex;
use serde_json::value::RawValue;

use super::crew::Shared;
use super::signal::Signal;
use crate::stream::{Delivery, EntryId};

pub(super) struct Attempt {
    pub(super) shared: Arc<Shared>,
    pub(super) queue: Arc<str>,
    pub(super) entry: EntryId,
    /// Without its payload and headers.
    pub(super) job: Delivery,
    pub(super) headers: BTreeMap<String, String>,
    pub(super) cancellation: Signal,
    /// The handler has called `complete_in`, so only Postgres knows whether the job is complete.
    pub(super) is_transactional: AtomicBool,
    pub(super) output: Mutex<Option<String>>,
}

impl Attempt {
    /// Splits a delivery into its payload and the rest.
    pub(super) fn new(
        shared: Arc<Shared>,
        queue: Arc<str>,
        entry: EntryId,
        mut job: Delivery,
    ) -> (Vec<u8>, Self) {
        let payload = std::mem::take(&mut job.payload);
        let headers = parse_headers(&std::mem::take(&mut job.headers));
        let (cancellation, is_transactional, output) = Default::default();
        (
            payload,
            Self { shared, queue, entry, job, headers, cancellation, is_transactional, output },
        )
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
