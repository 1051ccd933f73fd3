//! Creates and removes subscriptions.

use std::borrow::Cow;
use std::fmt;
use std::time::Duration;

use serde::Serialize;
use serde_json::{Map, Value, json};

use super::SubscriptionStatus;
use crate::client::Client;
use crate::client::enqueue::{Outbox, Target};
use crate::error::{Error, Result};
use crate::job::limits::{self, DEFAULT_MAX_ATTEMPTS};
use crate::job::{Backoff, Job, NewJob, Start};

const HEADER_BYTES: usize = 4 << 10;
const FILTER_BYTES: usize = 4 << 10;
const LONGEST_DELAY: Duration = Duration::from_secs(365 * 24 * 3600);

/// What [`Client::subscribe`] stores: which events it wants, and the job that it makes of each.
///
/// A subscriber is a [`Job`] that wraps the event, so a worker handles it as it does any other.
///
/// ```
/// use forebay::{Event, Job, Subscription};
/// # #[derive(serde::Deserialize)] struct OrderPlaced { id: i64 }
/// # impl Event for OrderPlaced { const TOPIC: &'static str = "order.placed"; }
///
/// #[derive(serde::Deserialize)]
/// struct SendReceipt(OrderPlaced);
/// impl Job for SendReceipt { const KIND: &'static str = "email.receipt"; }
///
/// let receipt = Subscription::new("receipt", OrderPlaced::TOPIC).job::<SendReceipt>();
/// ```
///
/// Its `delay` and `expires_in` count from when an event is due, and are at most 365 days. Its
/// headers hold at most 4 KiB. Mistakes are reported when it is stored.
#[derive(Clone)]
#[must_use = "a subscription does nothing until it is given to `Client::subscribe`"]
pub struct Subscription {
    name: String,
    topic: String,
    kind: Option<String>,
    filter: Option<Result<String, String>>,
    pub(crate) ignores_keys: bool,
    /// Holds the queue and the options. Its kind and payload are placeholders.
    pub(crate) template: NewJob,
}

impl Subscription {
    /// Subscribes to a topic, to every topic under a prefix with `order.*`, or to all with `*`.
    /// The name follows the rule for [`Job::KIND`].
    pub fn new(name: impl Into<String>, topic: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            topic: topic.into(),
            kind: None,
            filter: None,
            ignores_keys: false,
            template: NewJob::json("event", ()),
        }
    }

    /// Makes jobs of `J`'s kind, on its queue, and with its attempts, timeout and backoff. `J` is
    /// read from the event's payload. Call it before any option that is to differ from `J`'s.
    pub fn job<J: Job>(self) -> Self {
        let attempts = Some(J::MAX_ATTEMPTS).filter(|&number| number != DEFAULT_MAX_ATTEMPTS);
        let own = self.kind(J::KIND).queue(J::QUEUE);
        let own = attempts.into_iter().fold(own, Self::max_attempts);
        J::BACKOFF.into_iter().fold(J::TIMEOUT.into_iter().fold(own, Self::timeout), Self::backoff)
    }

    /// Makes jobs of this kind. By default their kind is the event's topic.
    pub fn kind(self, kind: impl Into<String>) -> Self {
        Self { kind: Some(kind.into()), ..self }
    }

    /// Takes only events whose payload contains this JSON, of up to 4 KiB, as by Postgres's `@>`.
    pub fn filter(self, json: impl Serialize) -> Self {
        Self { filter: Some(serde_json::to_string(&json).map_err(|why| why.to_string())), ..self }
    }

    /// Leaves the events' order keys and unique keys off its jobs.
    pub fn ignore_keys(self) -> Self {
        Self { ignores_keys: true, ..self }
    }

    common_options!(template);
    job_options! { template:
        queue(name: impl Into<Cow<'static, str>>);
        max_attempts(max_attempts: u32);
        track_for(retention: Duration);
        timeout(timeout: Duration);
        backoff(backoff: Backoff);
    }

    /// Checks every limit, and describes the subscription as it will be stored.
    fn check(&self) -> Result<SubscriptionStatus> {
        limits::check_like_kind("name", &self.name)?;
        check_pattern(&self.topic)?;
        self.kind.as_deref().map(limits::check_kind).transpose()?;
        let not_json = |why| Error::invalid(format!("filter must serialize to JSON: {why}"));
        let filter = self.filter.clone().transpose().map_err(not_json)?;
        filter.as_ref().map(|json| limits::check_json("filter", json, FILTER_BYTES)).transpose()?;
        super::check_share(self.template.clone(), HEADER_BYTES)?;
        Ok(SubscriptionStatus {
            name: self.name.clone(),
            topic: self.topic.clone(),
            queue: self.template.queue.to_string(),
            kind: self.kind.clone(),
            filter,
            options: self.options()?,
        })
    }

    fn options(&self) -> Result<Map<String, Value>> {
        let extras = self.template.extras.clone().unwrap_or_default();
        let (options, attempts) = (&extras.options, self.template.max_attempts);
        let delay = match extras.start {
            Some(Start::After(delay)) => delay,
            _ => Duration::ZERO,
        };
        if delay > LONGEST_DELAY {
            return Err(Error::invalid("a subscription's delay must be from 0 to 365 days"));
        } else if options.expires_in.is_some_and(|span| span <= delay) {
            let why = "expires_in must be longer than delay, or no job would ever run";
            return Err(Error::invalid(why));
        }
        let seconds = |span: Option<Duration>| span.map(|span| number(span.as_secs_f64()));
        let backoff = options.backoff.map(Backoff::checked).transpose()?;
        let backoff = |index: usize| backoff.map(|parts| number(parts[index]));
        let states_attempts = options.own_attempts.is_some() || attempts != DEFAULT_MAX_ATTEMPTS;
        let named = [
            ("headers", (!extras.headers.is_empty()).then(|| json!(extras.headers))),
            ("delay", seconds(Some(delay).filter(|delay| !delay.is_zero()))),
            ("expires_in", seconds(options.expires_in)),
            ("max_attempts", states_attempts.then(|| attempts.into())),
            ("priority", (extras.priority != 0).then(|| extras.priority.into())),
            ("tenant", (!extras.tenant.is_empty()).then(|| json!(extras.tenant))),
            ("order_key", extras.order_key.as_deref().map(Value::from)),
            ("track_for", seconds(options.track_for)),
            ("private", options.private.map(|_| true.into())),
            ("timeout", seconds(options.timeout)),
            ("backoff", backoff(0)),
            ("backoff_factor", backoff(1)),
            ("max_backoff", backoff(2)),
            ("ignore_keys", self.ignores_keys.then(|| true.into())),
        ];
        Ok(named.into_iter().filter_map(|(name, value)| Some((name.into(), value?))).collect())
    }
}

// This is not derived, to keep headers and filters out of logs.
impl fmt::Debug for Subscription {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Subscription");
        fields.field("name", &self.name).field("topic", &self.topic).finish_non_exhaustive()
    }
}

impl Client {
    /// Creates or replaces a subscription, which gets the events that are published after it
    /// commits. A repeat changes nothing, so every process may call it as it starts.
    pub async fn subscribe(&self, tx: &mut impl Outbox, subscription: Subscription) -> Result<()> {
        let status = subscription.check()?;
        match tx.target() {
            Target::Postgres(mut db) => {
                db.query(&self.schema, include_str!("subscribe.sql"))
                    .bind(status.name)
                    .bind(status.topic)
                    .bind(status.queue)
                    .bind(status.kind)
                    .bind(status.filter)
                    .bind(Value::from(status.options).to_string())
                    .answer()
                    .await
            }
            #[cfg(feature = "runtime")]
            Target::Memory(memory) => memory.topics().subscribe(subscription, status),
        }
    }

    /// Returns whether there was such a subscription. Jobs that it has already made stay.
    pub async fn unsubscribe(&self, tx: &mut impl Outbox, name: &str) -> Result<bool> {
        limits::check_like_kind("name", name)?;
        match tx.target() {
            Target::Postgres(mut db) => {
                let remove = "SELECT forebay.unsubscribe($1)::text AS answer";
                db.query(&self.schema, remove).bind(name).answer().await
            }
            #[cfg(feature = "runtime")]
            Target::Memory(memory) => Ok(memory.topics().unsubscribe(name)),
        }
    }
}

fn check_pattern(topic: &str) -> Result<()> {
    let has_wildcard = topic == "*" || topic.ends_with(".*");
    let plain = if has_wildcard { format!("{}.", &topic[..topic.len() - 1]) } else { topic.into() };
    limits::check_like_kind("topic", &plain)
        .or_else(|_| limits::check_like_kind("topic", topic))
        .map_err(|error| Error::invalid(format!("{error}; it may also end in .* or be *")))
}

/// A whole number has no fraction, as when Postgres writes it.
fn number(value: f64) -> Value {
    if value.fract() == 0.0 { (value as u64).into() } else { value.into() }
}
