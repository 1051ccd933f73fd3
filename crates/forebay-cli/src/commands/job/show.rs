//! `forebay job ID`

use anyhow::{Result, bail};
use forebay::{FailedAttempt, Inspector, JobDetail};
use serde_json::value::RawValue;

use crate::commands::with_postgres;
use crate::output::{self, Cell, Format};
use crate::settings::Settings;

/// How much of a payload or an output is shown. `--json` gives all of it.
const JSON_CHARS: usize = 2000;

pub(super) async fn run(id: i64, format: Format, settings: &Settings) -> Result<()> {
    let inspector = Inspector::new(&settings.backend_to_inspect()?)?;
    let find = with_postgres(settings, async |_, db| inspector.job(db, id).await);
    let Some(job) = find.await? else {
        bail!(
            "no job has the id {id}; one that has completed or been cancelled is kept only if it \
             was enqueued with --track-for, or if its queue has --keep-history"
        );
    };
    format.print(job, text)
}

fn text(job: JobDetail) -> String {
    let json = |json: Option<Box<RawValue>>| Some(output::shorten(json?.get(), JSON_CHARS));
    let (holder, state) = (holder(&job), state(&job));
    let withheld = (job.private && job.payload.is_none()).then(|| "private, so not kept".into());
    let fields = [
        ("Job", Some(job.id.to_string())),
        ("State", Some(state)),
        ("Waiting", job.waiting),
        ("Held by", holder),
        ("Queue", Some(job.queue)),
        ("Kind", Some(job.kind)),
        ("Attempts", Some(format!("{} of {}", job.attempt, job.max_attempts))),
        ("Priority", Some(job.priority.to_string())),
        ("Tenant", job.tenant),
        ("Order key", job.order_key),
        ("Unique key", job.unique_key),
        ("Workflow", job.workflow.map(|id| id.to_string())),
        ("Enqueued", job.enqueued_at),
        ("Due", job.run_at),
        ("Deadline", job.expires_at),
        ("Started", job.started_at),
        ("Died", job.died_at.filter(|_| job.state != "dead")),
        ("Ended", job.ended_at),
        ("Payload", withheld.or(json(job.payload))),
        ("Headers", json(job.headers)),
        ("Tracked", job.tracked.then(|| "yes".into())),
        ("Progress", json(job.progress)),
        ("Output", json(job.output)),
    ];
    let fields = output::fields(fields);
    if job.errors.is_empty() {
        return fields;
    }
    let rows = job.errors.into_iter().map(|FailedAttempt { attempt, at, error, .. }| {
        [Cell::number("ATTEMPT", attempt), Cell::text("FAILED", at), Cell::text("ERROR", error)]
    });
    format!("{fields}\n\n{}", output::table(rows))
}

fn state(job: &JobDetail) -> String {
    let detail = match job {
        JobDetail { moving_to: Some(queue), .. } => &format!(" (moving to {queue})"),
        JobDetail { cancel_requested: true, .. } => " (being cancelled)",
        JobDetail { handed_off: true, .. } => " (handed off to a list)",
        JobDetail { died_at: Some(_), .. } if job.state != "dead" => " (dead, and then deleted)",
        _ => "",
    };
    format!("{}{detail}", job.state)
}

fn holder(job: &JobDetail) -> Option<String> {
    (job.state == "in_flight").then(|| match (&job.holder, &job.holder_error) {
        (Some(worker), _) => {
            format!("{}, last heard of {} ago", worker.name, output::age(worker.idle_seconds))
        }
        (None, Some(why)) => format!("unknown: {why}"),
        (None, None) if job.unread == Some(true) => "nobody: it waits for a worker".into(),
        (None, None) => "nobody: its attempt began or ended a moment ago".into(),
    })
}
