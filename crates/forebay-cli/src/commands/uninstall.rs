//! `forebay uninstall`

use anyhow::Result;
use serde_json::json;

use super::bulk::Consent;
use super::with_postgres;
use crate::output::{self, Format};
use crate::settings::Settings;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Change nothing, and count the jobs that would go
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    format: Format,
}

pub(super) async fn run(args: Args, settings: &Settings) -> Result<()> {
    let prompt = Consent::prompt(Some(args.consent), !args.dry_run, "remove it with every job")?;
    let (backend, schema) = (settings.backend()?, settings.client()?.schema().to_owned());
    if args.dry_run || prompt.is_some() {
        backend.check_uninstall().await?;
        let status = with_postgres(settings, async |client, db| client.status(db).await).await?;
        let queues = status.queues();
        let counts = queues
            .iter()
            .map(|it| it.staged() + it.scheduled() + it.blocked() + it.in_flight() + it.dead());
        let (jobs, queues) = (counts.sum(), queues.len() as u64);
        let subject = format!(
            "Forebay from schema {schema} and from Redis, with {} in {}",
            output::count(jobs, "job"),
            output::count(queues, "queue")
        );
        let Some(prompt) = prompt else {
            let data = json!({ "schema": schema, "jobs": jobs, "queues": queues });
            return args.format.print(data, |_| format!("Would remove {subject}."));
        };
        prompt.confirm(&format!("Remove {subject}, for good?"), "removed")?;
    }
    let keys = backend.uninstall_counting_keys().await?;
    let from_redis = keys.map(|keys| format!(", and {} from Redis", output::count(keys, "key")));
    let text = format!("Removed Forebay from schema {schema}{}.", from_redis.unwrap_or_default());
    args.format.print(json!({ "uninstalled": schema, "redis_keys": keys }), |_| text)?;
    if keys == Some(0) {
        output::note(
            "Warning: this Redis had none of the installation's keys. If its enqueuers used another \
             Redis or database number, the keys are still there; delete them by hand.",
        );
    }
    Ok(())
}
