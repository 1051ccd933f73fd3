//! `forebay queue show`

use anyhow::{Result, bail};
use serde::Serialize;

use super::rule::{self, Rule};
use super::set::Stored;
use crate::commands::with_postgres;
use crate::output::Format;
use crate::settings::Settings;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The queue
    queue: String,
    #[command(flatten)]
    format: Format,
}

#[derive(Serialize)]
struct Report<'a> {
    #[serde(flatten)]
    settings: Stored<'a>,
    limits: Vec<Rule>,
}

pub(super) async fn run(args: Args, settings: &Settings) -> Result<()> {
    let queue = args.queue.as_str();
    let (stored, rules) = with_postgres(settings, async |client, db| {
        Ok((client.queue_settings(db, queue).await?, client.flow_rules(db, queue).await?))
    })
    .await?;
    let Some(stored) = stored else { bail!(super::unknown(queue)) };
    let limits = rules.iter().map(Rule::from).collect();
    args.format.print(Report { settings: Stored::new(queue, stored), limits }, |report| {
        let limits = match report.limits.is_empty() {
            true => "No limits or pauses.".into(),
            false => rule::table(report.limits),
        };
        format!("{}\n\n{limits}", report.settings.table())
    })
}
