//! The one definition of a job's options: their names, types, limits and stored form.
//!
//! Options are the settings that few jobs have. They share the JSON column `options`, which is NULL
//! for a job that has none. `CONTRIBUTING.md` says how to add one.

use std::time::{Duration, SystemTime};

use serde_json::{Map, Value};

use crate::error::Result;
use crate::job::{Backoff, Callback, Dependency, NewJob, limits};

/// Defines [`Options`] and [`KNOWN_OPTIONS`] from one list. An option's name is its key in the
/// column, and its type decides its limit and its stored form, through the method `to_stored`.
macro_rules! options {
    ($($name:ident: $type:ty,)*) => {
        /// The keys of the column that this program understands. It runs no job that has another.
        pub(crate) const KNOWN_OPTIONS: &[&str] = &[$(stringify!($name)),*];

        #[derive(Clone, Default)]
        pub(crate) struct Options {
            $(pub(crate) $name: Option<$type>,)*
            /// Postgres turns this into `expires_at` by its own clock, so it is never stored.
            pub(crate) expires_in: Option<Duration>,
        }

        impl Options {
            /// Checks the limits, and returns the value of the column.
            pub(crate) fn to_stored(&self) -> Result<Option<Value>> {
                let mut stored = Map::new();
                $(if let Some(value) = &self.$name {
                    stored.insert(stringify!($name).into(), value.to_stored(stringify!($name))?);
                })*
                Ok((!stored.is_empty()).then_some(stored.into()))
            }
        }
    };
}

options! {
    unique_key: String,
    unique_for: Duration,
    debounce: Flag,
    track_for: Duration,
    private: Flag,
    expires_at: SystemTime,
    timeout: Duration,
    backoff: Backoff,
    workflow: i64,
    even_if_failed: Flag,
    callback: Callback,
    own_attempts: Flag,
    tracked_by_kind: Flag,
    payload_key: String,
}

impl Options {
    /// Whether enqueuing must also write a unique key or a tracking record, as the SQL function
    /// `stage` does.
    pub(crate) fn has_claims(&self) -> bool {
        self.unique_key.is_some() || self.track_for.is_some()
    }
}

impl NewJob {
    /// Gives it this many attempts, at least 1, whatever its kind's policy.
    pub fn max_attempts(mut self, max_attempts: u32) -> Self {
        // The usual number alone would mean that the job leaves this to its kind.
        let flag = (max_attempts == limits::DEFAULT_MAX_ATTEMPTS).then_some(Flag);
        if flag.is_some() || self.extras.is_some() {
            self = self.with(|job| job.options.own_attempts = flag);
        }
        Self { max_attempts, ..self }
    }

    /// Enqueues nothing while an unfinished job of this kind has this key, of up to 256 bytes.
    /// See [`Enqueued::is_duplicate`](crate::Enqueued::is_duplicate).
    pub fn unique_key(self, key: impl Into<String>) -> Self {
        self.with(|job| {
            job.options.unique_key = Some(key.into());
            (job.options.unique_for, job.options.debounce) = (None, None);
        })
    }

    /// Like [`unique_key`](Self::unique_key), but the key is also held for `period` after the job
    /// ends: an idempotency key.
    pub fn unique_for(self, key: impl Into<String>, period: Duration) -> Self {
        self.unique_key(key).with(|job| job.options.unique_for = Some(period))
    }

    /// Like [`unique_key`](Self::unique_key), but the key is held only while the job waits in
    /// Postgres for its first attempt, and a later job with the same key replaces its payload,
    /// headers and time.
    pub fn debounce(self, key: impl Into<String>) -> Self {
        self.unique_key(key).with(|job| job.options.debounce = Some(Flag))
    }

    /// Keeps a record of its state, progress, output and errors until this long after it ends.
    /// See [`Client::wait_for`](crate::Client::wait_for).
    pub fn track_for(self, retention: Duration) -> Self {
        self.with(|job| job.options.track_for = Some(retention))
    }

    /// Keeps its payload out of Redis. The worker reads it from Postgres.
    pub fn private(self) -> Self {
        self.with(|job| job.options.private = Some(Flag))
    }

    /// No attempt starts after this, by the database's clock. The job is then dead, as expired.
    pub fn expires_at(self, time: impl Into<SystemTime>) -> Self {
        self.with(|job| {
            (job.options.expires_at, job.options.expires_in) = (Some(time.into()), None)
        })
    }

    /// Like [`expires_at`](Self::expires_at), this long from now.
    pub fn expires_in(self, span: Duration) -> Self {
        self.with(|job| (job.options.expires_at, job.options.expires_in) = (None, Some(span)))
    }

    /// Fails an attempt that runs longer than this, whatever its kind's or its worker's timeout.
    pub fn timeout(self, timeout: Duration) -> Self {
        self.with(|job| job.options.timeout = Some(timeout))
    }

    /// Waits like this between attempts, whatever its kind's backoff.
    pub fn backoff(self, backoff: Backoff) -> Self {
        self.with(|job| job.options.backoff = Some(backoff))
    }

    /// Adds it to a workflow that is open, or whose members are still running. To start a
    /// workflow, see [`NewWorkflow`](crate::NewWorkflow).
    pub fn workflow(self, id: i64) -> Self {
        self.with(|job| job.options.workflow = Some(id))
    }

    /// Keeps it blocked until these members of its workflow, up to 100,000, have completed.
    pub fn depends_on(self, ids: impl IntoIterator<Item = i64>) -> Self {
        self.after(ids.into_iter().map(Dependency::Job))
    }

    /// Runs it once none of its dependencies can still run, whether or not they completed.
    pub fn even_if_failed(self) -> Self {
        self.with(|job| job.options.even_if_failed = Some(Flag))
    }

    /// Makes it a callback of its workflow, and not a member.
    pub fn callback(self, when: Callback) -> Self {
        self.with(|job| job.options.callback = Some(when))
    }

    pub(crate) fn after(self, dependencies: impl Iterator<Item = Dependency>) -> Self {
        self.with(|job| job.depends_on.extend(dependencies))
    }
}

/// The type of an option that has no value: a job either has it or does not.
#[derive(Clone, Copy)]
pub(crate) struct Flag;

/// Gives the simple types the method `to_stored`. [`Backoff`] and [`Callback`] have their own.
trait OptionType {
    /// Checks the limit and returns the stored form. An error mentions the option's `name`.
    fn to_stored(&self, name: &str) -> Result<Value>;
}

impl OptionType for Flag {
    fn to_stored(&self, _: &str) -> Result<Value> {
        Ok(true.into())
    }
}

impl OptionType for i64 {
    fn to_stored(&self, _: &str) -> Result<Value> {
        Ok((*self).into())
    }
}

impl OptionType for String {
    fn to_stored(&self, name: &str) -> Result<Value> {
        limits::check_key(name, self).map(|()| self.as_str().into())
    }
}

impl OptionType for Duration {
    fn to_stored(&self, name: &str) -> Result<Value> {
        Ok(limits::seconds(name, *self)?.into())
    }
}

impl OptionType for SystemTime {
    fn to_stored(&self, name: &str) -> Result<Value> {
        Ok(limits::unix_time(name, *self)?.as_secs_f64().into())
    }
}
