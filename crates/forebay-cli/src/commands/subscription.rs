//! `forebay subscription`

use std::time::Duration;

use anyhow::{Result, bail};
use forebay::{Subscription, SubscriptionStatus};
use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};
use sqlx::Connection;

use super::with_postgres;
use crate::exit::usage;
use crate::flags::{IfGiven, Policy, Routing};
use crate::output::{self, Cell, Format};
use crate::settings::Settings;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Create or replace a subscription
    Set(Box<Set>),
    /// List the subscriptions
    List(Format),
    /// Remove a subscription; jobs that it has already made stay
    Remove(Remove),
}

#[derive(clap::Args)]
pub(crate) struct Set {
    /// The subscription's name, such as receipt
    name: String,
    /// A topic such as order.placed, or in quotes 'order.*' or '*'
    topic: String,
    /// Its jobs' queue
    #[arg(long, value_name = "NAME", default_value = "default")]
    queue: String,
    /// Its jobs' kind [default: the event's topic]
    #[arg(long)]
    kind: Option<String>,
    /// Take only events whose payload contains this, such as '{"public": true}'
    #[arg(long, value_name = "JSON", allow_negative_numbers = true)]
    filter: Option<String>,
    /// Leave the events' order keys and unique keys off its jobs
    #[arg(long)]
    ignore_keys: bool,
    /// How many attempts each job gets [default: its kind's, or 12]
    #[arg(long, value_name = "N")]
    max_attempts: Option<u32>,
    /// Run each job no sooner than this long after its event is due
    #[arg(long, value_name = "DURATION", value_parser = crate::duration::parse)]
    delay: Option<Duration>,
    /// Start no attempt later than this long after the event is due; the job is then dead
    #[arg(long, value_name = "DURATION", value_parser = crate::duration::parse)]
    expires_in: Option<Duration>,
    /// Keep a record for `forebay job` until this long after each job ends
    #[arg(long, value_name = "DURATION", value_parser = crate::duration::parse)]
    track_for: Option<Duration>,
    #[command(flatten)]
    routing: Routing,
    #[command(flatten)]
    policy: Policy,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Args)]
pub(crate) struct Remove {
    /// The subscription's name
    name: String,
    #[command(flatten)]
    format: Format,
}

#[derive(Serialize)]
struct Entry<'a> {
    name: &'a str,
    topic: &'a str,
    queue: &'a str,
    kind: Option<&'a str>,
    filter: Option<&'a RawValue>,
    options: &'a Map<String, Value>,
}

impl<'a> From<&'a SubscriptionStatus> for Entry<'a> {
    fn from(subscription: &'a SubscriptionStatus) -> Self {
        let raw = |json| serde_json::from_str(json).expect("Postgres wrote it");
        Self {
            name: subscription.name(),
            topic: subscription.topic(),
            queue: subscription.queue(),
            kind: subscription.kind(),
            filter: subscription.filter().map(raw),
            options: subscription.options(),
        }
    }
}

pub(super) async fn run(command: Command, settings: &Settings) -> Result<()> {
    match command {
        Command::Set(args) => set(*args, settings).await,
        Command::List(format) => list(format, settings).await,
        Command::Remove(args) => remove(args, settings).await,
    }
}

async fn set(args: Set, settings: &Settings) -> Result<()> {
    let not_json = |error| {
        usage(format!("the filter is not JSON ({error}); write it like '{{\"public\": true}}'"))
    };
    let filter = args.filter.map(RawValue::from_string).transpose().map_err(not_json)?;
    let subscription = (Subscription::new(&args.name, args.topic).queue(args.queue))
        .if_given(args.kind, Subscription::kind)
        .if_given(filter, Subscription::filter)
        .if_given(args.ignore_keys.then_some(()), |it, ()| it.ignore_keys())
        .if_given(args.max_attempts, Subscription::max_attempts)
        .if_given(args.delay, Subscription::delay)
        .if_given(args.expires_in, Subscription::expires_in)
        .if_given(args.track_for, Subscription::track_for)
        .if_given(args.policy.timeout, Subscription::timeout)
        .if_given(args.policy.to_backoff(), Subscription::backoff);
    let subscription = args.routing.apply(subscription)?;
    let stored = with_postgres(settings, async |client, db| {
        let mut tx = db.begin().await?;
        client.subscribe(&mut tx, subscription).await?;
        let stored = client.subscription(&mut tx, &args.name).await?;
        tx.commit().await?;
        Ok(stored)
    });
    let Some(stored) = stored.await? else {
        bail!("subscription {} was removed just after it was set", args.name);
    };
    args.format.print(Entry::from(&stored), |_| table(std::slice::from_ref(&stored)))
}

async fn list(format: Format, settings: &Settings) -> Result<()> {
    let all = with_postgres(settings, async |client, db| {
        let mut all = Vec::new();
        loop {
            let page = client.subscriptions(db, all.last().map(SubscriptionStatus::name)).await?;
            if page.is_empty() {
                return Ok(all);
            }
            all.extend(page);
        }
    })
    .await?;
    format.print(Vec::from_iter(all.iter().map(Entry::from)), |_| table(&all))
}

async fn remove(args: Remove, settings: &Settings) -> Result<()> {
    let name = args.name.as_str();
    if !with_postgres(settings, async |client, db| client.unsubscribe(db, name).await).await? {
        bail!("no subscription is named {name}; see `forebay subscription list`");
    }
    args.format.print(json!({ "removed": name }), |_| format!("Removed subscription {name}."))
}

fn table(subscriptions: &[SubscriptionStatus]) -> String {
    if subscriptions.is_empty() {
        return "No subscriptions.".into();
    }
    output::table(subscriptions.iter().map(|it| {
        let options = output::subscription_options(it).join(", ");
        [
            Cell::text("NAME", it.name()),
            Cell::text("TOPIC", it.topic()),
            Cell::text("QUEUE", it.queue()),
            Cell::text("KIND", it.kind().unwrap_or("(the topic)")),
            Cell::text(
                "FILTER",
                output::or_dash(it.filter().map(|json| output::shorten(json, 60))),
            ),
            Cell::text("OPTIONS", output::or_dash(Some(options).filter(|text| !text.is_empty()))),
        ]
    }))
}
