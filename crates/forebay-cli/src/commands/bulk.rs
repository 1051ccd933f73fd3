//! What the commands that change many jobs have in common: saying which, asking first, and progress.

use std::io::{self, IsTerminal, Write};

use anyhow::{Result, bail};

use crate::exit::usage;
use crate::output;

/// Which jobs a command means, beside its filters.
#[derive(clap::Args)]
pub(super) struct Choice {
    /// Only the jobs with these ids
    #[arg(value_name = "ID")]
    pub(super) ids: Vec<i64>,
    /// Every job that it can change, if there is neither an id nor a filter
    #[arg(long, conflicts_with = "ids")]
    all: bool,
    /// Change nothing, and show which jobs are meant
    #[arg(long)]
    pub(super) dry_run: bool,
}

impl Choice {
    /// A forgotten filter must not mean every job.
    pub(super) fn check(&self, is_filtered: bool) -> Result<()> {
        if !is_filtered && self.ids.is_empty() && !self.all {
            return Err(usage("say which jobs: <ID>..., a filter such as --kind, or --all"));
        }
        Ok(())
    }

    /// Whether these are jobs that the operator has not named one by one, and they will be changed.
    pub(super) fn is_sweeping(&self) -> bool {
        self.ids.is_empty() && !self.dry_run
    }
}

/// The flag of a command that destroys something.
#[derive(clap::Args, Clone, Copy)]
pub(super) struct Consent {
    /// Do not ask first
    #[arg(long, short)]
    yes: bool,
}

impl Consent {
    /// Returns the means to ask, if the command has this flag, `destroys` something, and must ask. It
    /// fails where nobody could answer. `action` is such as `delete these jobs`.
    pub(super) fn prompt(
        flag: Option<Self>,
        destroys: bool,
        action: &str,
    ) -> Result<Option<Prompt>> {
        let must_ask = destroys && flag.is_some_and(|flag| !flag.yes);
        if must_ask && !(io::stdin().is_terminal() && is_watched()) {
            return Err(usage(format!(
                "there is no terminal to ask on; add --yes to {action}, or --dry-run to see what would go"
            )));
        }
        Ok(must_ask.then_some(Prompt(())))
    }
}

/// A terminal on which the operator must agree first.
pub(super) struct Prompt(());

impl Prompt {
    /// Fails unless the answer is yes. `done` is what would have happened, such as `deleted`.
    pub(super) fn confirm(self, question: &str, done: &str) -> Result<()> {
        write!(io::stderr(), "{question} [y/N] ")?;
        let mut answer = String::new();
        io::stdin().read_line(&mut answer)?;
        if !matches!(answer.trim().to_lowercase().as_str(), "y" | "yes") {
            bail!("nothing was {done}");
        }
        Ok(())
    }
}

/// Counting may read every job, so it is done only when someone is watching the progress.
pub(super) fn is_watched() -> bool {
    io::stderr().is_terminal()
}

/// Calls `batch` until it returns `None`. Otherwise it returns how many jobs it has passed.
pub(super) async fn in_batches(
    doing: &'static str,
    total: Option<u64>,
    mut batch: impl AsyncFnMut() -> Result<Option<usize>, forebay::Error>,
) -> Result<()> {
    let progress = output::progress(doing, total);
    while let Some(jobs) = batch().await? {
        progress.inc(jobs as u64);
    }
    Ok(())
}
