//! `forebay queue pause` and `forebay queue resume`

use std::time::Duration;

use anyhow::{Result, anyhow};
use forebay::Scope;

use super::rule::Rule;
use crate::commands::queue_names::{hint_if_unknown, note_if_new};
use crate::commands::with_postgres;
use crate::output::{self, Format};
use crate::settings::Settings;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The queue
    queue: String,
    /// Only this tenant's jobs
    #[arg(long, value_name = "NAME")]
    tenant: Option<String>,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Args)]
pub(crate) struct Pause {
    #[command(flatten)]
    args: Args,
    /// Resume by itself after this long
    #[arg(long = "for", value_name = "DURATION", value_parser = crate::duration::parse)]
    span: Option<Duration>,
}

impl Args {
    fn scope(&self) -> Scope<'_> {
        self.tenant.as_deref().map_or(Scope::Queue, Scope::Tenant)
    }

    fn subject(&self) -> String {
        match &self.tenant {
            Some(name) => format!("Tenant {} of queue {}", output::escape(name), self.queue),
            None => format!("Queue {}", self.queue),
        }
    }
}

pub(super) async fn pause(Pause { args, span }: Pause, settings: &Settings) -> Result<()> {
    let (queue, scope) = (args.queue.as_str(), args.scope());
    let (hint, rules) = with_postgres(settings, async |client, db| {
        let hint = hint_if_unknown(client, db, queue).await?;
        match span {
            Some(span) => client.pause_for(db, queue, scope, span).await?,
            None => client.pause(db, queue, scope).await?,
        }
        Ok((hint, client.flow_rules(db, queue).await?))
    })
    .await?;
    let span = span.map(|span| format!(" for {}", crate::duration::text(span))).unwrap_or_default();
    args.format
        .print(Rule::of(scope, &rules), |_| format!("{} is paused{span}.", args.subject()))?;
    note_if_new(queue, hint);
    Ok(())
}

pub(super) async fn resume(args: Args, settings: &Settings) -> Result<()> {
    let (queue, scope) = (args.queue.as_str(), args.scope());
    let rules = with_postgres(settings, async |client, db| {
        if let Some(hint) = hint_if_unknown(client, db, queue).await? {
            return Ok(Err(hint));
        }
        let before = client.flow_rules(db, queue).await?;
        client.resume(db, queue, scope).await?;
        Ok(Ok(before))
    });
    let before = rules.await?.map_err(|hint| anyhow!(hint))?;
    let mut rule = Rule::of(scope, &before);
    rule.paused_until = None;
    let change = if std::mem::take(&mut rule.paused) { "is resumed" } else { "was not paused" };
    args.format.print(rule, |_| format!("{} {change}.", args.subject()))?;

    let mut others = before.iter().filter(|rule| rule.is_paused() && rule.scope() != scope);
    if scope != Scope::Queue {
        if others.any(|rule| rule.scope() == Scope::Queue) {
            output::note("The whole queue is still paused.");
        }
    } else if let tenants @ 1.. = others.count() as u64 {
        let tenants = output::count(tenants, "tenant");
        output::note(&format!("It still has {tenants} paused; see `forebay queue show {queue}`."));
    }
    Ok(())
}
