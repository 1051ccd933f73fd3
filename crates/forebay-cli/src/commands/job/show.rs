//! `forebay job ID`

use anyhow::{Result, bail};
use serde::Serialize;
use serde_json::value::RawValue;

use crate::commands::with_postgres;
use crate::output::Column::{Number, Text};
use crate::output::{self, Attempt, Format};
use crate::settings::Settings;

#[derive(Serialize)]
struct Job<'a> {
    id: i64,
    state: String,
    waiting: Option<String>,
    queue: &'a str,
    kind: &'a str,
    attempt: u32,
    max_attempts: u32,
    priority: i32,
    tenant: Option<&'a str>,
    order_key: Option<&'a str>,
    tracked: bool,
    progress: Option<Box<RawValue>>,
    output: Option<Box<RawValue>>,
    errors: Vec<Attempt<'a>>,
}

pub(super) async fn run(id: i64, format: Format, settings: &Settings) -> Result<()> {
    let (job, waiting) = with_postgres(settings, async |client, db| {
        // One snapshot, so that the reason belongs to the state.
        let begin = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY";
        let mut tx = sqlx::Connection::begin_with(db, begin).await?;
        let found = (client.job(&mut tx, id).await?, client.why_waiting(&mut tx, id).await?);
        tx.commit().await?;
        Ok(found)
    })
    .await?;
    let Some(job) = job else {
        bail!(
            "no job has the id {id}; one that has completed or been cancelled is kept only if it \
             was enqueued with --track-for"
        );
    };
    let job = Job {
        id,
        state: job.state().to_string(),
        waiting,
        queue: job.queue(),
        kind: job.kind(),
        attempt: job.attempt(),
        max_attempts: job.max_attempts(),
        priority: job.priority(),
        tenant: job.tenant(),
        order_key: job.order_key(),
        tracked: job.is_tracked(),
        progress: job.progress()?,
        output: job.output()?,
        errors: job.errors().iter().map(Attempt::from).collect(),
    };
    format.print(job, text)
}

fn text(job: Job<'_>) -> String {
    let fields = [
        ("Job", Some(job.id.to_string())),
        (
            "State",
            Some(
                job.state
                    .replace("in_flight", "in_flight (in Redis: running, or waiting for a worker)"),
            ),
        ),
        ("Waiting", job.waiting),
        ("Queue", Some(job.queue.into())),
        ("Kind", Some(job.kind.into())),
        ("Attempts", Some(format!("{} of {}", job.attempt, job.max_attempts))),
        ("Priority", Some(job.priority.to_string())),
        ("Tenant", job.tenant.map(Into::into)),
        ("Order key", job.order_key.map(Into::into)),
        ("Tracked", job.tracked.then(|| "yes".into())),
        ("Progress", job.progress.map(|json| json.to_string())),
        ("Output", job.output.map(|json| json.to_string())),
    ];
    let line =
        |(name, value): (_, Option<String>)| Some(format!("{name:<11}{}", output::escape(&value?)));
    let fields = fields.into_iter().filter_map(line).collect::<Vec<_>>().join("\n");
    if job.errors.is_empty() {
        return fields;
    }
    let columns = [Number("ATTEMPT"), Text("FAILED"), Text("ERROR")];
    let rows = job.errors.into_iter().map(|e| [e.attempt.to_string(), e.at, e.error.into()]);
    format!("{fields}\n\n{}", output::table(columns, rows))
}
