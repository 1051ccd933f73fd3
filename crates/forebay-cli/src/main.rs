//! The `forebay` command.

mod commands;
mod dashboard;
mod duration;
mod exit;
mod flags;
mod http;
mod logging;
mod output;
mod pipe;
mod program;
mod settings;
mod signals;
mod suggest;
mod text;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::{CommandFactory, Parser};
use tokio::runtime::Builder;

use crate::settings::Settings;

/// A job's memory is often freed on another thread, at which the system's allocator is slow.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// How long tasks get to be dropped at exit. Dropping a job's task is what kills its program.
const EXIT_LIMIT: Duration = Duration::from_secs(2);

/// A transactional outbox and job queue: Postgres keeps the jobs, and Redis or Postgres delivers them
#[derive(Parser)]
#[command(name = "forebay", version, max_term_width = 100)]
#[command(after_help = "To try it on private servers, run `forebay dev`.")]
struct Cli {
    #[command(subcommand)]
    command: commands::Command,
    #[command(flatten)]
    settings: settings::Flags,
}

fn main() -> ExitCode {
    let result = match Cli::try_parse() {
        Ok(cli) => run(cli),
        Err(error) => match exit::from_parsing(&error) {
            Some(error) => Err(suggest::subcommand(&Cli::command()).map_or(error, exit::usage)),
            None => return exit::after_help(&error),
        },
    };
    if let Err(error) = &result
        && pipe::is_requested()
    {
        pipe::report_error(error);
    }
    exit::after_command(result)
}

fn run(cli: Cli) -> Result<()> {
    let settings = Settings::load(cli.settings)?;
    logging::install(settings.log_level()?, settings.log_format()?);
    // Waking a second thread costs more than the enqueuer's own work on a job, or a pipe's.
    let mut runtime = match cli.command.runs_jobs() && !pipe::is_requested() {
        true => Builder::new_multi_thread(),
        false => Builder::new_current_thread(),
    };
    let runtime = runtime.enable_all().build().context("cannot start threads")?;
    let result = runtime.block_on(cli.command.run(&settings));
    runtime.shutdown_timeout(EXIT_LIMIT);
    result
}
