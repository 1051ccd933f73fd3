//! The subscriptions of a `Memory`, and the jobs that they make. The rules are those of the SQL
//! function `publish`, and the conformance suite holds the two together.

use std::ops::Bound;
use std::time::{Duration, SystemTime};

use serde_json::Value;
use sha2::{Digest, Sha256};

use super::Memory;
use super::containment::contains;
use super::job::Stored;
use crate::client::topics::{NewEvent, Subscription, SubscriptionStatus};
use crate::error::{Error, Result};
use crate::job::limits::LONGEST_DELAY;
use crate::job::{Extras, NewJob, Start};

const MOST_SUBSCRIPTIONS: usize = 100_000;
const KEY_BYTES: usize = 256;

pub(super) struct Subscriber {
    subscription: Subscription,
    status: SubscriptionStatus,
    filter: Option<Value>,
}

pub(crate) struct Topics<'a>(pub(super) &'a Memory);

impl Topics<'_> {
    pub(crate) fn subscribe(
        &self,
        subscription: Subscription,
        status: SubscriptionStatus,
    ) -> Result<()> {
        let filter = status.filter().map(|json| parse("filter", json)).transpose()?;
        let mut subscribers = self.0.subscribers();
        if subscribers.len() >= MOST_SUBSCRIPTIONS && !subscribers.contains_key(status.name()) {
            return Err(Error::invalid("memory is full: it holds at most 100,000 subscriptions"));
        }
        subscribers.insert(status.name().into(), Subscriber { subscription, status, filter });
        Ok(())
    }

    pub(crate) fn unsubscribe(&self, name: &str) -> bool {
        self.0.subscribers().remove(name).is_some()
    }

    pub(crate) fn subscriptions(&self, first: &str, most: usize) -> Vec<SubscriptionStatus> {
        let subscribers = self.0.subscribers();
        let page = subscribers.range::<str, _>((Bound::Included(first), Bound::Unbounded));
        page.take(most).map(|(_, subscriber)| subscriber.status.clone()).collect()
    }

    /// Publishes events that have been checked: all of them, or none if their jobs do not fit.
    pub(crate) fn publish(&self, events: &[NewEvent]) -> Result<u64> {
        let mut jobs = Vec::new();
        let subscribers = self.0.subscribers();
        for NewEvent { job: event } in events {
            let (event_id, mut payload) = (random_uuid(), None);
            for subscriber in subscribers.values().filter(|it| it.has_topic(&event.kind)) {
                if let Some(filter) = &subscriber.filter {
                    let payload = match &mut payload {
                        Some(payload) => payload,
                        None => payload.insert(parse(
                            "payload",
                            event.payload.as_deref().unwrap_or_default(),
                        )?),
                    };
                    if !contains(payload, filter) {
                        continue;
                    }
                }
                jobs.push(subscriber.job_for(event, &event_id)?);
            }
        }
        let enqueued = self.0.change(|store| store.enqueue(jobs))?;
        Ok(enqueued.iter().filter(|job| !job.is_duplicate()).count() as u64)
    }
}

impl Subscriber {
    fn has_topic(&self, topic: &str) -> bool {
        match self.status.topic().strip_suffix('*') {
            Some(prefix) => topic.starts_with(prefix),
            None => topic == self.status.topic(),
        }
    }

    fn job_for(&self, event: &NewJob, event_id: &str) -> Result<Stored> {
        let (name, template) = (self.status.name(), &self.subscription.template);
        let own = template.extras.clone().unwrap_or_default();
        let mut given = event.extras.clone().unwrap_or_default();
        if self.subscription.ignores_keys {
            (given.order_key, given.options.unique_key) = (None, None);
        }
        let mut options = own.options.clone();
        if let Some(key) = &given.options.unique_key {
            options.unique_key = Some(scoped_key(name, &format!("{}|{key}", event.kind)));
            (options.unique_for, options.debounce) =
                (given.options.unique_for, given.options.debounce);
        }
        options.private = options.private.or(given.options.private);
        (options.expires_at, options.expires_in) =
            (given.options.expires_at, given.options.expires_in);
        let mut headers = given.headers;
        headers.extend(own.headers);
        let origin = [("topic", &*event.kind), ("subscription", name), ("event_id", event_id)];
        headers.extend(origin.map(|(header, value)| (header.into(), value.into())));
        let extras = Extras {
            headers,
            start: given.start,
            priority: if given.priority == 0 { own.priority } else { given.priority },
            tenant: if given.tenant.is_empty() { own.tenant } else { given.tenant },
            order_key: own.order_key.or(given.order_key).map(|key| scoped_key(name, &key)),
            options,
            ..Extras::default()
        };
        let mut job = Stored::check(NewJob {
            kind: self.status.kind().map_or(event.kind.clone(), |kind| kind.to_owned().into()),
            payload: event.payload.clone(),
            extras: Some(extras.into()),
            ..template.clone()
        })?;
        // The subscription's own times count from when the event is due.
        if let Some(span) = own.options.expires_in {
            job.deadline = job.deadline.into_iter().chain([job.run_at + span]).min();
            job.extras.options.expires_in = job.extras.options.expires_in.or(Some(span));
        }
        if let Some(Start::After(delay)) = own.start {
            job.run_at += delay;
            job.extras.start = Some(delayed(given.start, delay));
        }
        Ok(job)
    }
}

fn delayed(start: Option<Start>, delay: Duration) -> Start {
    match start {
        None => Start::After(delay),
        Some(Start::After(first)) => Start::After((first + delay).min(LONGEST_DELAY)),
        Some(Start::At(time)) => Start::At(time.max(SystemTime::now()) + delay),
    }
}

/// A key as it applies within a subscription, as the SQL function of this name gives it.
fn scoped_key(subscription: &str, key: &str) -> String {
    if subscription.len() + key.len() < KEY_BYTES {
        return format!("{subscription}|{key}");
    }
    let hash: String = Sha256::digest(key).iter().map(|byte| format!("{byte:02x}")).collect();
    format!("{subscription}~{hash}")
}

fn random_uuid() -> String {
    let hex = format!("{:032x}", fastrand::u128(..));
    format!("{}-{}-4{}-8{}-{}", &hex[..8], &hex[8..12], &hex[13..16], &hex[17..20], &hex[20..])
}

/// Checked JSON fails here only for a number that is beyond a float's range.
fn parse(field: &str, json: &str) -> Result<Value> {
    let too_large = |_| Error::invalid(format!("memory cannot compare a number in this {field}"));
    serde_json::from_str(json).map_err(too_large)
}
