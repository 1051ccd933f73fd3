//! One attempt at a job on its way to a worker, whatever delivers it.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use serde_json::value::RawValue;
use serde_json::{Map, Value};
use sqlx::Row;
use sqlx::postgres::PgRow;

use crate::error::Result;
use crate::job::KNOWN_OPTIONS;
use crate::job::limits::DEFAULT_MAX_ATTEMPTS;

/// How long a worker puts off a job that it is too old to run.
pub(crate) const UNSUPPORTED_WAIT: Duration = Duration::from_secs(10);
/// Postgres counts time from the year 2000, which is this long after the Unix epoch.
const POSTGRES_EPOCH_MILLIS: i64 = 946_684_800_000;
/// Postgres sends this byte before a `jsonb` value. The leader reads payloads as `jsonb` to save a
/// cast, while `take_leases` returns them as text, without it.
const JSONB_VERSION: char = '\u{1}';

/// `EPOCH-SEQ`. It names one attempt, and is never used twice.
///
/// In Redis both numbers are unsigned. Forebay's own are small. Those of a foreign entry may wrap
/// around to negative values here, and then match no row.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub(crate) struct EntryId {
    pub(crate) epoch: i64,
    pub(crate) seq: i64,
}

impl EntryId {
    pub(crate) const ZERO: Self = Self { epoch: 0, seq: 0 };

    pub(crate) fn text(self) -> String {
        format!("{}-{}", self.epoch as u64, self.seq as u64)
    }
}

/// What a job's entry holds.
pub(crate) struct Fields<'a> {
    pub(crate) id: i64,
    pub(crate) kind: &'a str,
    pub(crate) attempt: i32,
    /// `None` if neither the job nor its kind's stored policy states a number.
    pub(crate) max_attempts: Option<i32>,
    pub(crate) payload: &'a str,
    pub(crate) headers: Option<&'a str>,
    pub(crate) terms: Terms,
    pub(crate) priority: i32,
    pub(crate) tenant: Option<&'a str>,
    pub(crate) order_key: Option<&'a str>,
    /// When the job was enqueued, and when this attempt became due, in Unix milliseconds.
    pub(crate) enqueued_at_ms: i64,
    pub(crate) run_at_ms: i64,
}

impl<'a> Fields<'a> {
    /// Reads a row of `reload.sql` or of `take_leases`, whose second column is the id.
    pub(crate) fn from_row(row: &'a PgRow) -> Result<Self> {
        Self::from_columns(row.try_get_unchecked(1)?, row, 2)
    }

    /// Reads the twelve columns that those two share with `move.sql`, starting at `at`.
    pub(crate) fn from_columns(id: i64, row: &'a PgRow, at: usize) -> Result<Self> {
        let text = |column| row.try_get_unchecked::<Option<&str>, _>(at + column);
        let number = |column| row.try_get_unchecked::<Option<i32>, _>(at + column);
        // A timestamp is read in its binary form, because a conversion in SQL costs the server more.
        let millis = |micros: i64| micros.div_euclid(1000) + POSTGRES_EPOCH_MILLIS;
        let enqueued_at = row.try_get_unchecked(at + 7)?;
        let run_at: Option<i64> = row.try_get_unchecked(at + 8)?;
        let mut terms = text(5)?.map(Terms::from_options).unwrap_or_default();
        terms.timeout = terms.timeout.or(row.try_get_unchecked(at + 6)?);
        // If someone has deleted a large payload, its job gets one that does not decode, and stops no other.
        let payload = text(3)?.unwrap_or_default();
        Ok(Self {
            id,
            kind: row.try_get_unchecked(at)?,
            attempt: number(1)?.unwrap_or(1),
            max_attempts: number(2)?,
            payload: payload.strip_prefix(JSONB_VERSION).unwrap_or(payload),
            headers: text(4)?,
            terms,
            priority: number(9)?.unwrap_or(0),
            tenant: text(10)?,
            order_key: text(11)?,
            enqueued_at_ms: millis(enqueued_at),
            run_at_ms: millis(run_at.unwrap_or(enqueued_at)),
        })
    }
}

/// The options that a worker has to act on, read from the `options` column. Times are in seconds.
#[derive(Default)]
pub(crate) struct Terms {
    pub(crate) timeout: Option<f64>,
    expires_at: Option<f64>,
    is_private: bool,
    is_tracked: bool,
    pub(crate) workflow: Option<i64>,
    /// The entry's field `requires`: the names, separated by spaces, of the fields that a worker
    /// must know to run the job. It may ignore any other field that it does not know.
    pub(crate) requires: Option<String>,
}

impl Terms {
    fn from_options(json: &str) -> Self {
        let options: Map<String, Value> = serde_json::from_str(json).unwrap_or_default();
        let unknown = options.keys().find(|key| !KNOWN_OPTIONS.contains(&key.as_str()));
        Self {
            timeout: options.get("timeout").and_then(Value::as_f64),
            expires_at: options.get("expires_at").and_then(Value::as_f64),
            is_private: options.contains_key("private"),
            is_tracked: options.contains_key("track_for"),
            workflow: options.get("workflow").and_then(Value::as_i64),
            // A newer leader put this job in flight. This program cannot make its entry, so it
            // requires a field that no worker knows, and the job goes back to Postgres.
            requires: unknown.map(|key| format!("option:{key}")),
        }
    }

    /// The entry's numeric fields, which [`Received::set_term`] reads. `None` leaves one out.
    pub(crate) fn fields(&self) -> [(&'static str, Option<i64>); 5] {
        let millis = |seconds: f64| (seconds * 1e3).round() as i64;
        [
            ("timeout_ms", self.timeout.map(millis)),
            ("expires_at_ms", self.expires_at.map(millis)),
            ("private", self.is_private.then_some(1)),
            ("tracked", self.is_tracked.then_some(1)),
            ("workflow", self.workflow),
        ]
    }
}

/// A job's headers. A value that is not a JSON string is given as its JSON text.
pub(crate) type Headers = BTreeMap<String, String>;

/// A job as a worker reads it. It owns its bytes, so a long job does not pin its whole batch.
#[derive(Default)]
pub(crate) struct Received {
    pub(crate) id: i64,
    pub(crate) kind: String,
    pub(crate) attempt: u32,
    /// `None` leaves the number to the handler.
    pub(crate) max_attempts: Option<u32>,
    pub(crate) priority: i32,
    pub(crate) tenant: Option<Box<str>>,
    pub(crate) order_key: Option<Box<str>>,
    /// When the job was enqueued, and when this attempt became due, in Unix milliseconds.
    pub(crate) enqueued_at_ms: i64,
    pub(crate) run_at_ms: i64,
    pub(crate) payload: Vec<u8>,
    pub(crate) headers: Vec<u8>,
    pub(crate) timeout: Option<Duration>,
    pub(crate) is_tracked: bool,
    pub(crate) is_private: bool,
    pub(crate) expires: bool,
    /// Set by a worker whose handler allows fewer attempts than the job has already had.
    pub(crate) is_spent: bool,
    pub(crate) workflow: Option<i64>,
    /// The first thing that the entry requires and this program does not know.
    pub(crate) unsupported: Option<Box<str>>,
}

impl Received {
    /// Takes one of the fields that [`Terms::fields`] lists, and ignores any other.
    pub(crate) fn set_term(&mut self, name: &[u8], value: Option<i64>) {
        match name {
            b"timeout_ms" => {
                self.timeout = value.map(|ms| Duration::from_millis(ms.unsigned_abs()))
            }
            b"expires_at_ms" => self.expires = true,
            b"private" => self.is_private = true,
            b"tracked" => self.is_tracked = true,
            b"workflow" => self.workflow = value,
            _ => {}
        }
    }

    /// Takes the field `requires`.
    pub(crate) fn require(&mut self, names: &str) {
        let is_known = |name: &&str| Terms::default().fields().iter().any(|field| field.0 == *name);
        self.unsupported = names.split(' ').find(|name| !is_known(name)).map(Into::into);
    }

    /// Returns whether this program may run the job. If not, it logs why, and the caller must
    /// snooze the job for [`UNSUPPORTED_WAIT`].
    pub(crate) fn check_supported(&self) -> bool {
        if let Some(requires) = self.unsupported.as_deref() {
            tracing::warn!(id = self.id, requires, "job needs a newer worker, and is put off");
        }
        self.unsupported.is_none()
    }

    /// How many attempts the job gets, as far as this program knows.
    pub(crate) fn allowed_attempts(&self) -> u32 {
        self.max_attempts.unwrap_or(DEFAULT_MAX_ATTEMPTS)
    }

    pub(crate) fn enqueued_at(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_millis(self.enqueued_at_ms.max(0).unsigned_abs())
    }

    /// Whether Postgres must be asked before it runs.
    pub(crate) fn needs_start(&self) -> bool {
        self.is_tracked || self.is_private || self.expires
    }

    pub(crate) fn take_headers(&mut self) -> Headers {
        let json = std::mem::take(&mut self.headers);
        if json.is_empty() {
            return Headers::new();
        }
        let raw: BTreeMap<String, &RawValue> = serde_json::from_slice(&json).unwrap_or_default();
        let text = |value: &RawValue| {
            serde_json::from_str(value.get()).unwrap_or_else(|_| value.get().to_owned())
        };
        raw.into_iter().map(|(name, value)| (name, text(value))).collect()
    }
}

impl From<Fields<'_>> for Received {
    fn from(job: Fields<'_>) -> Self {
        let mut received = Self {
            id: job.id,
            kind: job.kind.into(),
            attempt: job.attempt.unsigned_abs(),
            max_attempts: job.max_attempts.map(i32::unsigned_abs),
            payload: job.payload.into(),
            headers: job.headers.unwrap_or_default().into(),
            priority: job.priority,
            tenant: job.tenant.map(Into::into),
            order_key: job.order_key.map(Into::into),
            enqueued_at_ms: job.enqueued_at_ms,
            run_at_ms: job.run_at_ms,
            ..Self::default()
        };
        for (name, value) in job.terms.fields().into_iter().filter(|field| field.1.is_some()) {
            received.set_term(name.as_bytes(), value);
        }
        if let Some(names) = &job.terms.requires {
            received.require(names);
        }
        received
    }
}

/// Reads this machine's clock. Only metrics may use it, since all else goes by the database's.
pub(crate) fn unix_millis() -> i64 {
    std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_unknown_field_among_the_required_ones_stops_a_job() {
        let mut job = Received::default();
        job.require("private timeout_ms");
        assert!(job.check_supported());
        job.require("private novelty_ms");
        assert_eq!(job.unsupported.as_deref(), Some("novelty_ms"));
    }
}
