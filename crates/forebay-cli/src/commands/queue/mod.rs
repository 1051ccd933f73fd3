//! `forebay queue`

mod delete;
mod limit;
mod pause;
mod resend;
mod rule;
mod set;
mod show;

use anyhow::Result;

use super::queue_names::unknown;
use crate::settings::Settings;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Print a queue's settings, limits and pauses
    Show(show::Args),
    /// Change the settings that are given, and print all of them
    Set(set::Args),
    /// Change the limits that are given, for a queue or its tenants
    Limit(limit::Args),
    /// Start no more of a queue's or a tenant's jobs; those that are running go on
    Pause(pause::Pause),
    /// Undo a pause
    Resume(pause::Args),
    /// Rebuild streams from Postgres now; the leader does so itself whenever it must
    Resend(resend::Args),
    /// Delete a queue for good, with its jobs, history, settings, Redis keys and metrics
    Delete(delete::Args),
}

pub(super) async fn run(command: Command, settings: &Settings) -> Result<()> {
    match command {
        Command::Show(args) => show::run(args, settings).await,
        Command::Set(args) => set::run(args, settings).await,
        Command::Limit(args) => limit::run(args, settings).await,
        Command::Pause(args) => pause::pause(args, settings).await,
        Command::Resume(args) => pause::resume(args, settings).await,
        Command::Delete(args) => delete::run(args, settings).await,
        Command::Resend(args) => resend::run(args, settings).await,
    }
}
