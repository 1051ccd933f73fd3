//! What a job is: a type with a kind, and one such value ready to be enqueued.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;
use std::time::{Duration, SystemTime};

use serde::Serialize;

use crate::limits::DEFAULT_MAX_ATTEMPTS;

const DEFAULT_QUEUE: &str = "default";

/// A type whose values are jobs. Producers need it to be `Serialize`, and workers `Deserialize`.
///
/// ```
/// #[derive(serde::Serialize, serde::Deserialize)]
/// struct Welcome { user_id: i64 }
///
/// impl forebay::Job for Welcome {
///     const KIND: &'static str = "email.welcome";
///     const QUEUE: &'static str = "mail";
/// }
/// ```
pub trait Job {
    /// The name that finds the handler: 1 to 128 of `A-Z a-z 0-9 _ . : / -`. It is stored with
    /// each job, so it must not change when the type is renamed.
    const KIND: &'static str;
    /// The queue, unless the producer names another: 1 to 64 of `A-Z a-z 0-9 _ . : -`.
    const QUEUE: &'static str = DEFAULT_QUEUE;
    /// How many attempts it gets, unless the producer says otherwise.
    const MAX_ATTEMPTS: u32 = DEFAULT_MAX_ATTEMPTS;
}

/// A job with options of its own, for [`Client::enqueue_many`](crate::Client::enqueue_many).
///
/// Any [`Job`] converts into one. Mistakes are reported when it is enqueued.
#[derive(Clone)]
#[must_use = "a job does nothing until it is enqueued"]
pub struct NewJob {
    pub(crate) kind: Cow<'static, str>,
    pub(crate) payload: Result<String, String>,
    pub(crate) queue: Cow<'static, str>,
    pub(crate) headers: BTreeMap<String, String>,
    pub(crate) start: Start,
    pub(crate) max_attempts: u32,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Start {
    After(Duration),
    At(SystemTime),
}

impl NewJob {
    /// An untyped job: a kind, and anything that serializes to JSON.
    pub fn json(kind: impl Into<Cow<'static, str>>, payload: impl Serialize) -> Self {
        Self {
            kind: kind.into(),
            payload: serde_json::to_string(&payload).map_err(|error| error.to_string()),
            queue: DEFAULT_QUEUE.into(),
            headers: BTreeMap::new(),
            start: Start::After(Duration::ZERO),
            max_attempts: DEFAULT_MAX_ATTEMPTS,
        }
    }

    /// Puts it on this queue.
    pub fn queue(self, name: impl Into<Cow<'static, str>>) -> Self {
        Self { queue: name.into(), ..self }
    }

    /// Runs it no sooner than this long from now, by the database's clock.
    pub fn delay(self, delay: Duration) -> Self {
        Self { start: Start::After(delay), ..self }
    }

    /// Runs it no sooner than this, by the database's clock.
    pub fn run_at(self, time: impl Into<SystemTime>) -> Self {
        Self { start: Start::At(time.into()), ..self }
    }

    /// Gives it this many attempts, at least 1.
    pub fn max_attempts(self, max_attempts: u32) -> Self {
        Self { max_attempts, ..self }
    }

    /// Adds a header, such as a correlation id. Together they hold at most 16 KiB.
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.headers.insert(name.into(), value.into());
        self
    }
}

impl<J: Job + Serialize> From<J> for NewJob {
    fn from(job: J) -> Self {
        Self::json(J::KIND, job).queue(J::QUEUE).max_attempts(J::MAX_ATTEMPTS)
    }
}

// By hand, to keep the payload out of logs.
impl fmt::Debug for NewJob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("NewJob")
            .field("kind", &self.kind)
            .field("queue", &self.queue)
            .finish_non_exhaustive()
    }
}
