//! What a job is: a type with a kind, and one such value ready to be enqueued.

mod backoff;
mod columns;
pub(crate) mod limits;
mod membership;
mod options;
mod payload;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;
use std::time::{Duration, SystemTime};

use serde::Serialize;

use crate::job::limits::DEFAULT_MAX_ATTEMPTS;
pub use backoff::Backoff;
pub(crate) use columns::JOB_COLUMNS;
pub use membership::Callback;
pub(crate) use membership::{Dependency, check_membership};
pub(crate) use options::KNOWN_OPTIONS;
use options::Options;
pub(crate) use payload::decode_payload;

pub(crate) const DEFAULT_QUEUE: &str = "default";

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
    /// The name that finds the handler: 1 to 128 bytes of letters, digits and
    /// `_ . : / \ + $ @ # -`. It is stored with each job, so it must not change when the type is
    /// renamed.
    const KIND: &'static str;
    /// The queue, unless the producer names another: 1 to 64 of `A-Z a-z 0-9 _ . : -`.
    const QUEUE: &'static str = DEFAULT_QUEUE;
    /// The [`NewJob::max_attempts`] of each one that is enqueued as this type. The default, 12,
    /// leaves the number to the kind's policy.
    ///
    /// A worker that handles this type also applies this constant and the next two to jobs from
    /// other producers, where neither the job nor the kind's stored policy says otherwise.
    const MAX_ATTEMPTS: u32 = DEFAULT_MAX_ATTEMPTS;
    /// The [`NewJob::timeout`] of each one that is enqueued as this type.
    const TIMEOUT: Option<Duration> = None;
    /// The [`NewJob::backoff`] of each one that is enqueued as this type.
    const BACKOFF: Option<Backoff> = None;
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
    pub(crate) max_attempts: u32,
    /// `None` for most jobs, which are then inserted by a cheaper statement.
    pub(crate) extras: Option<Box<Extras>>,
}

/// Everything that a job may have besides its kind, payload, queue and number of attempts.
#[derive(Clone, Default)]
pub(crate) struct Extras {
    pub(crate) headers: BTreeMap<String, String>,
    pub(crate) start: Option<Start>,
    pub(crate) priority: i32,
    pub(crate) tenant: String,
    /// Whether those two were given, since a test may assert that a job has their defaults.
    pub(crate) has_priority: bool,
    pub(crate) has_tenant: bool,
    pub(crate) order_key: Option<String>,
    pub(crate) options: Options,
    pub(crate) depends_on: Vec<Dependency>,
}

/// When the first attempt is due.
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
            max_attempts: DEFAULT_MAX_ATTEMPTS,
            extras: None,
        }
    }

    fn with(mut self, change: impl FnOnce(&mut Extras)) -> Self {
        change(self.extras.get_or_insert_default());
        self
    }

    /// Puts it on this queue.
    pub fn queue(self, name: impl Into<Cow<'static, str>>) -> Self {
        Self { queue: name.into(), ..self }
    }

    /// Runs it no sooner than this long from now, by the database's clock.
    pub fn delay(self, delay: Duration) -> Self {
        self.with(|job| job.start = Some(Start::After(delay)))
    }

    /// Runs it no sooner than this, by the database's clock.
    pub fn run_at(self, time: impl Into<SystemTime>) -> Self {
        self.with(|job| job.start = Some(Start::At(time.into())))
    }

    /// Adds a header, such as a correlation id. Together they hold at most 16 KiB.
    pub fn header(self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.with(|job| drop(job.headers.insert(name.into(), value.into())))
    }

    /// From -100 to 100, and 0 by default. Higher goes first, except that one start in ten goes
    /// to the lower ones.
    pub fn priority(self, priority: i32) -> Self {
        self.with(|job| (job.priority, job.has_priority) = (priority, true))
    }

    /// Whose job it is: up to 128 bytes. Tenants share a queue evenly, and can have limits.
    pub fn tenant(self, tenant: impl Into<String>) -> Self {
        self.with(|job| (job.tenant, job.has_tenant) = (tenant.into(), true))
    }

    /// A queue's jobs with this key run one at a time, in the order of their ids, retries included.
    pub fn order_key(self, key: impl Into<String>) -> Self {
        self.with(|job| job.order_key = Some(key.into()))
    }
}

impl<J: Job + Serialize> From<J> for NewJob {
    fn from(job: J) -> Self {
        let job =
            Self { max_attempts: J::MAX_ATTEMPTS, ..Self::json(J::KIND, job).queue(J::QUEUE) };
        J::BACKOFF.into_iter().fold(J::TIMEOUT.into_iter().fold(job, Self::timeout), Self::backoff)
    }
}

// This is not derived, to keep the payload out of logs.
impl fmt::Debug for NewJob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("NewJob")
            .field("kind", &self.kind)
            .field("queue", &self.queue)
            .finish_non_exhaustive()
    }
}
