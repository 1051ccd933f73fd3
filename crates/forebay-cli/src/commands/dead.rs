//! `forebay dead`

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use forebay::{DeadFilter, DeadJob, JobState};
use serde::Serialize;
use serde_json::value::RawValue;

use super::with_postgres;
use crate::output::Column::{Number, Text};
use crate::output::{self, Attempt, Format};
use crate::settings::Settings;

/// How much of an error fits in a table. `--json` gives all of it.
const ERROR_CHARS: usize = 100;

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

impl<'a> From<&'a DeadJob> for Job<'a> {
    fn from(job: &'a DeadJob) -> Self {
        Self {
            id: job.id(),
            queue: job.queue(),
            kind: job.kind(),
            attempt: job.attempt(),
            died_at: output::time(job.died_at()),
            payload: job.payload(),
            errors: job.errors().iter().map(Attempt::from).collect(),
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

#[derive(Default, Serialize)]
struct Outcome {
    retried: Vec<i64>,
    /// Still dead, because a twin holds the unique key.
    key_held: Vec<i64>,
    not_dead: Vec<i64>,
}

async fn retry(args: Retry, settings: &Settings) -> Result<()> {
    let outcome = with_postgres(settings, async |client, db| {
        let retried = BTreeSet::from_iter(client.retry_dead(db, &args.ids).await?);
        let mut outcome = Outcome::default();
        for id in BTreeSet::from_iter(args.ids) {
            if retried.contains(&id) {
                outcome.retried.push(id);
            } else if client.job(db, id).await?.is_some_and(|job| job.state() == JobState::Dead) {
                outcome.key_held.push(id);
            } else {
                outcome.not_dead.push(id);
            }
        }
        Ok(outcome)
    })
    .await?;
    args.format.print(&outcome, |outcome| {
        format!("Staged {} again.", output::count(outcome.retried.len() as u64, "job"))
    })?;
    let mut faults = Vec::new();
    match outcome.key_held.as_slice() {
        [] => {}
        [id] => faults.push(format!(
            "job {id} stays dead, because another job of its kind holds its unique key"
        )),
        ids => faults.push(format!(
            "jobs {} stay dead, because other jobs of their kinds hold their unique keys",
            output::ids(ids)
        )),
    }
    if !outcome.not_dead.is_empty() {
        let ids = output::ids(&outcome.not_dead);
        faults.push(format!("no dead job has the id {ids}; see `forebay dead list`"));
    }
    if !faults.is_empty() {
        bail!(faults.join("; "));
    }
    Ok(())
}
