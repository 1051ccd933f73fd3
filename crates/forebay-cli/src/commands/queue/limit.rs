//! `forebay queue limit`

use std::str::FromStr;

use anyhow::Result;
use forebay::{Limits, QueueChange, Scope};
use sqlx::Connection;

use super::rule::{self, Rate, Rule};
use crate::commands::queue_names::{hint_if_unknown, note_if_new};
use crate::commands::with_postgres;
use crate::exit::usage;
use crate::flags::IfGiven;
use crate::output::Format;
use crate::settings::Settings;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The queue; it need not exist yet
    queue: String,
    /// Limit this tenant's jobs, in place of the --each-tenant limit
    #[arg(long, value_name = "NAME")]
    tenant: Option<String>,
    /// Limit the jobs of each tenant that has no such limit of its own
    #[arg(long, conflicts_with = "tenant")]
    each_tenant: bool,
    /// The most jobs that run at once, over all workers; `none` removes the limit
    #[arg(long, value_name = "N|none", value_parser = parse_concurrency)]
    concurrency: Option<Limit<u32>>,
    /// The most attempts that start in a period, such as 100/1m; `none` removes the limit
    #[arg(long, value_name = "N/PERIOD|none", value_parser = parse_rate)]
    rate: Option<Limit<Rate>>,
    #[command(flatten)]
    format: Format,
}

/// A flag's value, which is empty for `none`.
#[derive(Clone, Copy)]
struct Limit<T>(Option<T>);

impl<T: FromStr> Limit<T> {
    fn parse(text: &str) -> Option<Self> {
        Some(Self(if text == "none" { None } else { Some(text.parse().ok()?) }))
    }
}

fn parse_concurrency(text: &str) -> Result<Limit<u32>, &'static str> {
    Limit::parse(text).ok_or("write a number from 1 to 1000000, or none")
}

fn parse_rate(text: &str) -> Result<Limit<Rate>, &'static str> {
    Limit::parse(text).ok_or("write a count and a period, such as 100/1m or 5/s, or none")
}

pub(super) async fn run(args: Args, settings: &Settings) -> Result<()> {
    if args.concurrency.is_none() && args.rate.is_none() {
        return Err(usage(
            "give --concurrency or --rate; the value `none` removes a limit, and `forebay queue \
             show` prints them",
        ));
    }
    let queue = args.queue.as_str();
    let scope = match &args.tenant {
        Some(name) => Scope::Tenant(name),
        None if args.each_tenant => Scope::EachTenant,
        None => Scope::Queue,
    };
    let (stored, hint) = with_postgres(settings, async |client, db| {
        let hint = hint_if_unknown(client, db, queue).await?;
        let mut tx = db.begin().await?;
        // This locks the queue's settings, so that two changes at once both hold.
        client.set_queue(&mut tx, queue, QueueChange::new()).await?;
        let mut rule = Rule::of(scope, &client.flow_rules(&mut tx, queue).await?);
        rule.concurrency = args.concurrency.map_or(rule.concurrency, |given| given.0);
        rule.rate = args.rate.map_or(rule.rate, |given| given.0);
        let limits = Limits::new()
            .if_given(rule.concurrency, Limits::concurrency)
            .if_given(rule.rate, |limits, rate| limits.rate(rate.attempts, rate.per));
        client.set_limits(&mut tx, queue, scope, limits).await?;
        tx.commit().await?;
        Ok((rule, hint))
    })
    .await?;
    args.format.print(stored, |stored| rule::table([stored]))?;
    note_if_new(queue, hint);
    Ok(())
}
