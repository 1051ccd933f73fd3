//! `forebay dead`

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use forebay::{DeadFilter, DeadJob};
use serde::Serialize;
use serde_json::json;
use serde_json::value::RawValue;

use super::with_postgres;
use crate::output::Column::{Number, Text};
use crate::output::{self, Format};
use crate::settings::Settings;

/// How much of an error fits in a table. `--json` gives all of it.
const ERROR_CHARS: usize = 100;
/// How many wrong ids an error names.
const IDS_NAMED: usize = 10;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// List dead jobs, oldest first; --json adds each one's payload and errors
    List(List),
    /// Stage dead jobs again, with a full set of attempts
    Retry(Retry),
}

#[derive(clap::Args)]
pub(crate) struct List {
    /// Only those of this queue
    #[arg(long, value_name = "NAME")]
    queue: Option<String>,
    /// Only those of this kind
    #[arg(long)]
    kind: Option<String>,
    /// At most this many, up to 10000
    #[arg(long, value_name = "N", default_value_t = 100)]
    limit: u32,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Args)]
pub(crate) struct Retry {
    /// The jobs' ids
    #[arg(value_name = "ID", required = true)]
    ids: Vec<i64>,
    #[command(flatten)]
    format: Format,
}

#[derive(Serialize)]
struct Job<'a> {
    id: i64,
    queue: &'a str,
    kind: &'a str,
    attempt: u32,
    died_at: String,
    payload: &'a RawValue,
    errors: Vec<Attempt<'a>>,
}

#[derive(Serialize)]
struct Attempt<'a> {
    attempt: u32,
    at: String,
    error: &'a str,
}

impl<'a> From<&'a DeadJob> for Job<'a> {
    fn from(job: &'a DeadJob) -> Self {
        let errors = job.errors().iter().map(|error| Attempt {
            attempt: error.attempt(),
            at: output::time(error.at()),
            error: error.message(),
        });
        Self {
            id: job.id(),
            queue: job.queue(),
            kind: job.kind(),
            attempt: job.attempt(),
            died_at: output::time(job.died_at()),
            payload: job.payload(),
            errors: errors.collect(),
        }
    }
}

pub(super) async fn run(command: Command, settings: &Settings) -> Result<()> {
    match command {
        Command::List(args) => list(args, settings).await,
        Command::Retry(args) => retry(args, settings).await,
    }
}

async fn list(args: List, settings: &Settings) -> Result<()> {
    let mut filter = DeadFilter::new().limit(args.limit);
    if let Some(queue) = args.queue {
        filter = filter.queue(queue);
    }
    if let Some(kind) = args.kind {
        filter = filter.kind(kind);
    }
    let jobs =
        with_postgres(settings, async |client, db| client.dead_jobs(db, filter).await).await?;
    args.format.print(jobs.iter().map(Job::from).collect(), table)?;
    if jobs.len() == args.limit as usize {
        output::note(&format!("The list stops at --limit {}; there may be more.", args.limit));
    }
    Ok(())
}

fn table(jobs: Vec<Job<'_>>) -> String {
    if jobs.is_empty() {
        return "No dead jobs.".into();
    }
    let columns = [
        Number("ID"),
        Text("QUEUE"),
        Text("KIND"),
        Number("ATTEMPTS"),
        Text("DIED"),
        Text("LAST ERROR"),
    ];
    let rows = jobs.into_iter().map(|job| {
        [
            job.id.to_string(),
            job.queue.into(),
            job.kind.into(),
            job.attempt.to_string(),
            job.died_at,
            job.errors.last().map(|last| shorten(last.error)).unwrap_or_default(),
        ]
    });
    output::table(columns, rows)
}

/// Keeps both ends: an error names its cause first, and a stack trace last.
fn shorten(error: &str) -> String {
    let chars: Vec<_> = error.chars().collect();
    if chars.len() <= ERROR_CHARS {
        return error.into();
    }
    let (start, end) = (&chars[..ERROR_CHARS / 2], &chars[chars.len() - ERROR_CHARS / 2..]);
    start.iter().chain(&['…']).chain(end).collect()
}

async fn retry(args: Retry, settings: &Settings) -> Result<()> {
    let ids = args.ids.as_slice();
    let retried = with_postgres(settings, async |client, db| client.retry_dead(db, ids).await);
    let retried = BTreeSet::from_iter(retried.await?);
    let not_dead: BTreeSet<_> = ids.iter().filter(|id| !retried.contains(id)).collect();
    args.format.print(json!({ "retried": retried, "not_dead": not_dead }), |_| {
        format!("Staged {} again.", output::count(retried.len() as u64, "job"))
    })?;
    if !not_dead.is_empty() {
        let named: Vec<_> = not_dead.iter().take(IDS_NAMED).map(ToString::to_string).collect();
        let more = if not_dead.len() > IDS_NAMED { ", …" } else { "" };
        bail!("no dead job has the id {}{more}; see `forebay dead list`", named.join(", "));
    }
    Ok(())
}
