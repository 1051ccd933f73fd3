//! `forebay dead retry` and `forebay dead delete`

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use forebay::{DeadCursor, DeadFilter, Precision};
use serde_json::json;
use sqlx::PgConnection;

use super::{Filter, summary};
use crate::commands::bulk::{self, Choice, Consent};
use crate::commands::with_connection;
use crate::output::{self, Format};
use crate::settings::Settings;

/// How many of the jobs that stay dead are remembered by id.
const MOST_REMEMBERED: usize = 1000;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    choice: Choice,
    #[command(flatten)]
    filter: Filter,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Args)]
pub(crate) struct Delete {
    #[command(flatten)]
    args: Args,
    #[command(flatten)]
    consent: Consent,
}

#[derive(Clone, Copy, PartialEq)]
enum Change {
    Retry,
    Delete,
}

#[derive(Default)]
struct Outcome {
    done: u64,
    /// How many jobs stay dead, because their unique keys are held or their workflows cancelled.
    key_held: u64,
    first_key_held: Vec<i64>,
    /// Those of the given ids that matched no dead job.
    not_dead: BTreeSet<i64>,
}

pub(super) async fn retry(args: Args, settings: &Settings) -> Result<()> {
    run(Change::Retry, args, None, settings).await
}

pub(super) async fn delete(Delete { args, consent }: Delete, settings: &Settings) -> Result<()> {
    run(Change::Delete, args, Some(consent), settings).await
}

async fn run(
    change: Change,
    args: Args,
    consent: Option<Consent>,
    settings: &Settings,
) -> Result<()> {
    let mut filter = DeadFilter::from(args.filter);
    let is_filtered = filter != DeadFilter::new();
    args.choice.check(is_filtered)?;
    let prompt = Consent::prompt(consent, args.choice.is_sweeping(), "delete these jobs")?;
    filter.ids = args.choice.ids;
    with_connection(settings, async |client, db| {
        if args.choice.dry_run {
            let found = client.dead_summary(db, &filter, Precision::Exact).await?;
            return args.format.print(found, |found| {
                let verb = if change == Change::Retry { "retry" } else { "delete" };
                let jobs = output::count(found.jobs, "dead job");
                format!("{}\n\nWould {verb} {jobs}.", summary::text(found))
            });
        }
        let mut outcome = Outcome::default();
        outcome.not_dead.extend(&filter.ids);
        let cursor = client.dead_cursor(db, filter).await?;
        let total = if bulk::is_watched() { Some(cursor.count(db).await?) } else { None };
        if let Some((prompt, jobs @ 1..)) = prompt.zip(total) {
            let question = format!("Delete {} for good?", output::count(jobs, "dead job"));
            prompt.confirm(&question, "deleted")?;
        }
        let result = outcome.apply(change, cursor, total, db).await;
        // Each batch has committed, so what was done is reported after a failure too.
        if result.is_ok() || outcome.done > 0 {
            outcome.print(change, args.format)?;
        }
        result?;
        outcome.complain(is_filtered)
    })
    .await
}

impl Outcome {
    async fn apply(
        &mut self,
        change: Change,
        mut cursor: DeadCursor,
        total: Option<u64>,
        db: &mut PgConnection,
    ) -> Result<()> {
        let doing = if change == Change::Retry { "Retrying" } else { "Deleting" };
        bulk::in_batches(doing, total, async || {
            let batch = match change {
                Change::Retry => cursor.retry(db).await?,
                Change::Delete => cursor.delete(db).await?,
            };
            let Some(batch) = batch else { return Ok(None) };
            let jobs = batch.done.len() + batch.key_held.len();
            self.done += batch.done.len() as u64;
            self.key_held += batch.key_held.len() as u64;
            for id in batch.done.iter().chain(&batch.key_held) {
                self.not_dead.remove(id);
            }
            self.first_key_held.extend(batch.key_held);
            self.first_key_held.truncate(MOST_REMEMBERED);
            Ok(Some(jobs))
        })
        .await
    }

    fn print(&self, change: Change, format: Format) -> Result<()> {
        let (jobs, not_dead) = (output::count(self.done, "job"), &self.not_dead);
        if change == Change::Retry {
            let data = json!({ "retried": self.done, "key_held": self.key_held, "not_dead_ids": not_dead });
            format.print(data, |_| format!("Staged {jobs} again."))
        } else {
            let data = json!({ "deleted": self.done, "not_dead_ids": not_dead });
            format.print(data, |_| format!("Deleted {jobs}."))
        }
    }

    fn complain(self, is_filtered: bool) -> Result<()> {
        let mut faults = Vec::new();
        match self.first_key_held.as_slice() {
            [] => {}
            [id] => faults.push(format!(
                "job {id} stays dead, because another job of its kind holds its unique key or its workflow is cancelled"
            )),
            ids => faults.push(format!(
                "{} jobs stay dead, because other jobs of their kinds hold their unique keys or their workflows are cancelled: {}",
                self.key_held,
                output::ids(ids)
            )),
        }
        if !self.not_dead.is_empty() {
            let ids = output::ids(&Vec::from_iter(self.not_dead));
            let which = if is_filtered { " that passes the filter" } else { "" };
            faults.push(format!("no dead job{which} has the id {ids}; see `forebay dead list`"));
        }
        if !faults.is_empty() {
            bail!(faults.join("; "));
        }
        Ok(())
    }
}
