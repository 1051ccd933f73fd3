//! `forebay job`

mod by_filter;
mod by_id;
mod list;
mod show;

use anyhow::Result;
pub(super) use by_filter::{Tally, until_recalled};
use forebay::{JobChange, JobFilter};

use super::bulk::{Choice, Consent};
use super::{queue_names, with_connection};
use crate::exit::usage;
use crate::flags::JobFlags;
use crate::output::{self, Format};
use crate::settings::Settings;

// Not `args_conflicts_with_subcommands`, which would refuse `job --schema shop cancel 7`.
#[derive(clap::Args)]
#[command(subcommand_negates_reqs = true, mut_arg("json", |json| json.global(true)))]
#[command(override_usage = "forebay job [OPTIONS] <ID>\n       forebay job [OPTIONS] <COMMAND>")]
pub(crate) struct Args {
    /// The job to show
    #[arg(required = true)]
    id: Option<i64>,
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Find jobs in any state, in the order of their ids
    List(Box<list::Args>),
    /// Make jobs that are delayed, or wait for a retry, due now
    Run(Box<Jobs>),
    /// Move jobs to another queue, with their ids, attempts and options
    Move {
        #[command(flatten)]
        jobs: Box<Jobs>,
        /// The queue to move them to
        #[arg(long, value_name = "QUEUE")]
        to: String,
    },
    /// Cancel jobs in any state; a filter takes dead ones only with --state dead
    Cancel {
        #[command(flatten)]
        jobs: Box<Jobs>,
        #[command(flatten)]
        consent: Consent,
    },
}

#[derive(clap::Args)]
struct Jobs {
    #[command(flatten)]
    choice: Choice,
    #[command(flatten)]
    filter: JobFlags,
}

pub(super) async fn run(args: Args, settings: &Settings) -> Result<()> {
    let format = args.format;
    let (jobs, change, consent) = match (args.id, args.command) {
        (Some(id), None) => return show::run(id, format, settings).await,
        (None, Some(Command::List(list))) => return list::run(*list, format, settings).await,
        (None, Some(Command::Run(jobs))) => (jobs, JobChange::Run, None),
        (None, Some(Command::Move { jobs, to })) => (jobs, JobChange::Move(to), None),
        (None, Some(Command::Cancel { jobs, consent })) => (jobs, JobChange::Cancel, Some(consent)),
        _ => return Err(usage("write either `forebay job ID` or `forebay job COMMAND ID...`")),
    };
    let (choice, filter) = (jobs.choice, JobFilter::from(jobs.filter));
    let is_filtered = filter != JobFilter::default();
    choice.check(is_filtered)?;
    if is_filtered && !choice.ids.is_empty() {
        return Err(usage("give either ids or filters"));
    }
    let prompt = Consent::prompt(consent, choice.is_sweeping(), "cancel these jobs")?;
    with_connection(settings, async |client, db| {
        if let JobChange::Move(queue) = &change
            && let Some(hint) = queue_names::hint_if_unknown(client, db, queue).await?
        {
            output::note(&format!("So far, {hint}."));
        }
        match (choice.ids.is_empty(), choice.dry_run) {
            (false, dry_run) => by_id::run(client, db, choice.ids, &change, dry_run, format).await,
            (true, true) => by_filter::preview(client, db, filter, change, format).await,
            (true, false) => by_filter::run(client, db, filter, change, prompt, format).await,
        }
    })
    .await
}
