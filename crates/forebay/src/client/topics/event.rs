//! What an event is: a type with a topic, and one such value ready to be published.

use std::borrow::Cow;
use std::fmt;

use serde::Serialize;

use crate::client::enqueue::Row;
use crate::error::Result;
use crate::job::{NewJob, limits};

const HEADER_BYTES: usize = 8 << 10;

/// A type whose values are events. It must be `Serialize` to be published.
///
/// ```
/// #[derive(serde::Serialize, serde::Deserialize)]
/// struct OrderPlaced { id: i64 }
///
/// impl forebay::Event for OrderPlaced { const TOPIC: &'static str = "order.placed"; }
/// ```
pub trait Event {
    /// The name that subscriptions match. It follows the rule for [`Job::KIND`](crate::Job::KIND),
    /// and its dots are where a wildcard can start.
    const TOPIC: &'static str;
}

/// An event with options of its own, for [`Client::publish_many`](crate::Client::publish_many).
///
/// Any [`Event`] converts into one. The options go to each of its jobs, and its keys apply within
/// each subscription. Its headers hold at most 8 KiB. Mistakes are reported when it is published.
#[derive(Clone)]
#[must_use = "an event does nothing until it is published"]
pub struct NewEvent {
    /// Its kind is the topic.
    pub(crate) job: NewJob,
}

impl NewEvent {
    /// An untyped event: a topic, and anything that serializes to JSON.
    pub fn json(topic: impl Into<Cow<'static, str>>, payload: impl Serialize) -> Self {
        Self { job: NewJob::json(topic, payload) }
    }

    event_options!(job);

    pub(crate) fn check(self) -> Result<Row> {
        limits::check_like_kind("topic", &self.job.kind)?;
        super::check_share(self.job, HEADER_BYTES)
    }
}

impl<E: Event + Serialize> From<E> for NewEvent {
    fn from(event: E) -> Self {
        Self::json(E::TOPIC, event)
    }
}

// This is not derived, to keep the payload out of logs.
impl fmt::Debug for NewEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("NewEvent").field("topic", &self.job.kind).finish_non_exhaustive()
    }
}
