//! Lists the stored subscriptions.

use std::fmt;

use serde::Deserialize;
use serde_json::{Map, Value};

use crate::client::Client;
use crate::client::enqueue::{Outbox, Target};
use crate::error::Result;
use crate::job::limits;

const PAGE: usize = 1000;

/// A stored subscription.
#[derive(Clone, Deserialize)]
pub struct SubscriptionStatus {
    pub(super) name: String,
    pub(super) topic: String,
    pub(super) queue: String,
    pub(super) kind: Option<String>,
    pub(super) filter: Option<String>,
    pub(super) options: Map<String, Value>,
}

impl SubscriptionStatus {
    /// The subscription's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its topic, which may end in a wildcard.
    pub fn topic(&self) -> &str {
        &self.topic
    }

    /// Its jobs' queue.
    pub fn queue(&self) -> &str {
        &self.queue
    }

    /// Its jobs' kind, or `None` if that is the topic of each event.
    pub fn kind(&self) -> Option<&str> {
        self.kind.as_deref()
    }

    /// The JSON that a payload must contain, as text.
    pub fn filter(&self) -> Option<&str> {
        self.filter.as_deref()
    }

    /// The other options that it has, by the names of their arguments in SQL. Durations are in seconds.
    pub fn options(&self) -> &Map<String, Value> {
        &self.options
    }
}

// This is not derived, to keep headers and filters out of logs.
impl fmt::Debug for SubscriptionStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("SubscriptionStatus");
        fields.field("name", &self.name).field("topic", &self.topic).finish_non_exhaustive()
    }
}

impl Client {
    /// The subscription of this name, if there is one.
    pub async fn subscription(
        &self,
        tx: &mut impl Outbox,
        name: &str,
    ) -> Result<Option<SubscriptionStatus>> {
        limits::check_like_kind("name", name)?;
        Ok(self.subscriptions_from(tx, name, 1).await?.pop().filter(|found| found.name == name))
    }

    /// Up to 1,000 subscriptions, by name. For the next ones, give the last name as `after`.
    pub async fn subscriptions(
        &self,
        tx: &mut impl Outbox,
        after: Option<&str>,
    ) -> Result<Vec<SubscriptionStatus>> {
        after.map(|name| limits::check_like_kind("after", name)).transpose()?;
        // A space comes before every character that a name can have.
        let first = after.map_or(String::new(), |name| format!("{name} "));
        self.subscriptions_from(tx, &first, PAGE).await
    }

    async fn subscriptions_from(
        &self,
        tx: &mut impl Outbox,
        first: &str,
        most: usize,
    ) -> Result<Vec<SubscriptionStatus>> {
        match tx.target() {
            Target::Postgres(mut db) => {
                let list = db.query(&self.schema, include_str!("list.sql"));
                list.bind(first).bind(most as i64).answer().await
            }
            #[cfg(feature = "runtime")]
            Target::Memory(memory) => Ok(memory.topics().subscriptions(first, most)),
        }
    }
}
