//! `forebay job`

mod cancel;
mod list;
mod show;

use anyhow::Result;

use crate::exit::usage;
use crate::output::Format;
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
    /// Cancel jobs in any state, and say what became of each
    Cancel {
        /// The jobs' ids
        #[arg(value_name = "ID", required = true)]
        ids: Vec<i64>,
    },
}

pub(super) async fn run(args: Args, settings: &Settings) -> Result<()> {
    match (args.id, args.command) {
        (Some(id), None) => show::run(id, args.format, settings).await,
        (None, Some(Command::Cancel { ids })) => cancel::run(ids, args.format, settings).await,
        (None, Some(Command::List(list))) => list::run(*list, args.format, settings).await,
        _ => Err(usage(
            "write either `forebay job ID`, `forebay job list` or `forebay job cancel ID...`",
        )),
    }
}
