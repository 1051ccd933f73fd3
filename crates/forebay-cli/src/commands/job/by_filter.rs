//! `forebay job run`, `move` and `cancel`, for the jobs that pass a filter.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use forebay::{Client, JobChange, JobCursor, JobFilter, JobSummary};
use serde_json::json;
use sqlx::PgConnection;

use crate::commands::bulk::{self, Prompt};
use crate::output::{self, Cell, Format};

/// How long the enqueuer gets to take back a job in flight. It needs about 250 ms.
pub(super) const ANSWER_TIMEOUT: Duration = Duration::from_secs(3);
pub(super) const POLL: Duration = Duration::from_millis(100);

/// How a change is spoken of.
struct Words {
    verb: &'static str,
    doing: &'static str,
    done: &'static str,
    /// What follows the number of jobs.
    rest: String,
}

impl From<&JobChange> for Words {
    fn from(change: &JobChange) -> Self {
        let (verb, doing, done, rest) = match change {
            JobChange::Run => ("stage", "Staging", "Staged", " to run now".into()),
            JobChange::Move(queue) => ("move", "Moving", "Moved", format!(" to queue {queue}")),
            _ => ("cancel", "Cancelling", "Cancelled", String::new()),
        };
        Self { verb, doing, done, rest }
    }
}

/// What the batches have done so far.
#[derive(Default)]
pub(crate) struct Tally {
    pub(crate) done: u64,
    in_flight: u64,
    refused: u64,
    first_refusal: Option<(i64, String)>,
}

impl Tally {
    /// Runs a cursor to its end, and logs each batch once it has committed.
    pub(crate) async fn add(
        &mut self,
        db: &mut PgConnection,
        mut cursor: JobCursor,
        change: &JobChange,
        total: Option<u64>,
    ) -> Result<()> {
        let Words { doing, done, rest, .. } = change.into();
        bulk::in_batches(doing, total, async || {
            let Some(batch) = cursor.next(db).await? else { return Ok(None) };
            let (jobs, refused) = (batch.done.len(), batch.refused.len());
            // On a terminal the lines would break up the progress bar.
            if jobs > 0 && !bulk::is_watched() {
                let (first_id, last_id) = (batch.done.first(), batch.done.last());
                tracing::info!(jobs, first_id, last_id, "{} jobs{rest}", done.to_lowercase());
            }
            self.done += jobs as u64;
            self.in_flight += batch.in_flight;
            self.refused += refused as u64;
            self.first_refusal = self.first_refusal.take().or(batch.refused.into_iter().next());
            Ok(Some(jobs + refused))
        })
        .await
    }
}

pub(super) async fn preview(
    client: &Client,
    db: &mut PgConnection,
    filter: JobFilter,
    change: JobChange,
    format: Format,
) -> Result<()> {
    let Words { verb, rest, .. } = (&change).into();
    let summary = client.job_cursor(db, filter, change).await?.summary(db).await?;
    format.print(summary, |summary| {
        format!("{}Would {verb} {}{rest}.", table(&summary), output::count(summary.jobs, "job"))
    })
}

pub(super) async fn run(
    client: &Client,
    db: &mut PgConnection,
    filter: JobFilter,
    change: JobChange,
    prompt: Option<Prompt>,
    format: Format,
) -> Result<()> {
    let cursor = client.job_cursor(db, filter, change.clone()).await?;
    let summary = if bulk::is_watched() { Some(cursor.summary(db).await?) } else { None };
    if let Some((prompt, summary)) = prompt.zip(summary.as_ref().filter(|it| it.jobs > 0)) {
        let jobs = output::count(summary.jobs, "job");
        prompt.confirm(&format!("{}Cancel {jobs} for good?", table(summary)), "cancelled")?;
    }
    let mut tally = Tally::default();
    let result = tally.add(db, cursor, &change, summary.map(|it| it.jobs)).await;
    // Each batch has committed, so what was done is reported after a failure too.
    if result.is_ok() || tally.done > 0 {
        let Words { done, rest, .. } = (&change).into();
        let Tally { done: jobs, in_flight, refused, .. } = tally;
        let data = json!({ done.to_lowercase(): jobs, "in_flight": in_flight, "refused": refused });
        format.print(data, |_| format!("{done} {}{rest}.", output::count(jobs, "job")))?;
    }
    result?;
    if tally.in_flight > 0 && !until_recalled(client, db).await? {
        output::note(
            "Some are in flight, and a worker may start them until an enqueuer takes them back.",
        );
    }
    if let Some((id, reason)) = tally.first_refusal {
        bail!(
            "{} could not be moved, such as job {id}: {reason}",
            output::count(tally.refused, "job")
        );
    }
    Ok(())
}

/// Waits for as long as the enqueuer keeps taking cancelled and moved jobs back from the workers'
/// reach. Returns whether it has finished.
pub(crate) async fn until_recalled(client: &Client, db: &mut PgConnection) -> Result<bool> {
    let (mut fewest, mut since) = (u64::MAX, Instant::now());
    loop {
        match client.pending_recalls(db).await? {
            0 => return Ok(true),
            left if left < fewest => (fewest, since) = (left, Instant::now()),
            _ if since.elapsed() >= ANSWER_TIMEOUT => return Ok(false),
            _ => {}
        }
        tokio::time::sleep(POLL).await;
    }
}

/// The groups and a blank line, or nothing if there are none.
fn table(summary: &JobSummary) -> String {
    let rows = summary.groups.iter().map(|group| {
        [
            Cell::number("JOBS", group.jobs),
            Cell::text("QUEUE", &group.queue),
            Cell::text("KIND", &group.kind),
            Cell::text("STATE", &group.state),
        ]
    });
    if summary.jobs == 0 { String::new() } else { output::table(rows) + "\n\n" }
}
