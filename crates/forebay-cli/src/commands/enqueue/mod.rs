//! `forebay enqueue`

mod file;
mod line;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use forebay::NewJob;
use serde_json::json;

use super::with_postgres;
use crate::flags::{IfGiven, Template, Timing, Uniqueness};
use crate::output::{self, Format};
use crate::settings::Settings;

#[derive(clap::Args)]
#[command(
    override_usage = "forebay enqueue [OPTIONS] <KIND> [JSON]\n       forebay enqueue --file <FILE>"
)]
pub(crate) struct Args {
    #[command(flatten)]
    job: OneJob,
    /// Enqueue every job in a JSON Lines file, or none; - is standard input
    #[arg(long, conflicts_with_all = OneJob::flags())]
    file: Option<PathBuf>,
    #[command(flatten)]
    format: Format,
}

// These flags describe one job. In a file, each line does that.
#[derive(clap::Args)]
struct OneJob {
    #[command(flatten)]
    template: Template,
    #[command(flatten)]
    timing: Timing,
    #[command(flatten)]
    uniqueness: Uniqueness,
    /// Keep a record for `forebay job` until this long after it ends
    #[arg(long, value_name = "DURATION", value_parser = crate::duration::parse)]
    track_for: Option<Duration>,
}

pub(super) async fn run(args: Args, settings: &Settings) -> Result<()> {
    let format = args.format;
    if let Some(path) = &args.file {
        return file::run(path, format, settings).await;
    }
    let job = new_job(args.job)?;
    let enqueued =
        with_postgres(settings, async |client, db| client.enqueue(db, job).await).await?;
    let (id, duplicate) = (enqueued.id(), enqueued.is_duplicate());
    format.print(json!({ "id": id, "duplicate": duplicate }), |_| {
        // This goes to standard error, because scripts read standard output as the id.
        if duplicate {
            output::note(&format!("Duplicate: job {id} holds this unique key, so none was added."));
        }
        id.to_string()
    })
}

fn new_job(args: OneJob) -> Result<NewJob> {
    let job = args.template.into_job()?.if_given(args.track_for, NewJob::track_for);
    args.timing.apply(args.uniqueness.apply(job))
}

impl OneJob {
    fn flags() -> Vec<clap::Id> {
        let command = <Self as clap::Args>::augment_args(clap::Command::new("enqueue"));
        command.get_arguments().map(|flag| flag.get_id().clone()).collect()
    }
}
