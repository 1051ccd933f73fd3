//! `forebay queue delete`

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use forebay::{Client, JobChange, JobFilter, QueueDeletion};
use serde_json::json;
use sqlx::PgConnection;

use crate::commands::bulk::Consent;
use crate::commands::job::{Tally, until_recalled};
use crate::commands::{queue_names, with_connection};
use crate::output::{self, Format};
use crate::settings::Settings;

/// How long the leader gets to delete the queue. It needs one turn.
const LEADER_TIMEOUT: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(50);

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The queue
    queue: String,
    /// Change nothing, and count the jobs that would go with it
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    format: Format,
}

pub(super) async fn run(args: Args, settings: &Settings) -> Result<()> {
    let queue = args.queue.as_str();
    let prompt = Consent::prompt(Some(args.consent), !args.dry_run, "delete it and its jobs")?;
    with_connection(settings, async |client, db| {
        let Some(usage) = client.queue_usage(db, queue).await? else {
            let hint = queue_names::hint_if_unknown(client, db, queue).await?;
            bail!(hint.unwrap_or_else(|| queue_names::unknown(queue)));
        };
        if let Some(feeder) = usage.feeder {
            bail!(feeder);
        }
        if usage.leaving > 0 {
            bail!(
                "queue {queue} still has {} in flight and moving to another queue; wait for those \
                 attempts to end, or for an enqueuer to take them back",
                output::count(usage.leaving, "job")
            );
        }
        let jobs = output::count(usage.jobs, "job");
        let history = match usage.history {
            0 => String::new(),
            ended => format!(", with its history of {}", output::count(ended, "ended job")),
        };
        let subject = format!("queue {queue} and its {jobs} ({} dead){history}", usage.dead);
        if args.dry_run {
            let data = json!({ "queue": queue, "jobs": usage.jobs, "dead": usage.dead, "history": usage.history });
            return args.format.print(data, |_| format!("Would delete {subject}."));
        }
        if let Some(prompt) = prompt {
            prompt.confirm(&format!("Delete {subject} for good?"), "deleted")?;
        }
        let mut tally = Tally::default();
        let result = delete(client, db, queue, usage.jobs, &mut tally).await;
        let jobs = output::count(tally.done, "job");
        result
            .map_err(|error| anyhow::anyhow!("cancelled {jobs}, but the queue stays: {error:#}"))?;
        let data = json!({ "deleted": queue, "jobs": tally.done });
        args.format.print(data, |_| format!("Deleted queue {queue} and its {jobs}{history}."))
    })
    .await?;
    if !args.dry_run
        && let Err(error) = settings.backend_to_inspect()?.remove_deleted_queues().await
    {
        output::note(&format!("Its keys stay in Redis until an enqueuer removes them: {error}"));
    }
    Ok(())
}

async fn delete(
    client: &Client,
    db: &mut PgConnection,
    queue: &str,
    jobs: u64,
    tally: &mut Tally,
) -> Result<()> {
    let mut filter = JobFilter::default();
    filter.queue = Some(queue.into());
    let live = client.job_cursor(db, filter.clone(), JobChange::Cancel).await?;
    let ids = live.ids();
    tally.add(db, live, &JobChange::Cancel, Some(jobs)).await?;
    // The dead ones go last, since a job may die during the first pass.
    filter.state = Some("dead".into());
    let dead = client.job_cursor(db, filter, JobChange::Cancel).await?.within(ids);
    tally.add(db, dead, &JobChange::Cancel, Some(jobs.saturating_sub(tally.done))).await?;
    until_recalled(client, db).await?;

    let started = Instant::now();
    while client.delete_queue(db, queue).await? == QueueDeletion::Requested {
        if started.elapsed() >= LEADER_TIMEOUT {
            bail!("the leader has yet to delete it, and will when it can; see `forebay status`");
        }
        tokio::time::sleep(POLL).await;
    }
    Ok(())
}
