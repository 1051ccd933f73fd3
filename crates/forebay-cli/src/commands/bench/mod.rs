//! `forebay bench`: measures your own servers, with the real enqueuer and worker.

mod child;
mod drain;
mod enqueue;
mod features;
mod latency;
mod load;
mod overtake;
mod producers;
mod role;
mod scratch;
mod steady;
mod waiting;
mod workflows;

use anyhow::{Result, bail};
use forebay::{Delivery, Inspector};
use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;
use tokio_util::sync::CancellationToken;

use crate::exit::usage;
use crate::output::{self, Cell, Format};
use crate::settings::Settings;
pub(super) use role::Role;
use scratch::Scratch;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Stage a backlog, then time an enqueuer and a worker from start-up until it is gone
    Drain(Run<drain::Args>),
    /// Time single jobs from the enqueue call to the start of their handler
    Latency(Run<latency::Args>),
    /// Time an urgent job, or a new tenant's, behind a backlog that keeps the worker busy
    Overtake(Run<overtake::Args>),
    /// Time bulk enqueuing
    Enqueue(Run<enqueue::Args>),
    /// Compare many one-job transactions with the same ones into a plain table
    Producers(Run<producers::Args>),
    /// Keep a steady load going, and time a burst ten times along the way
    Steady(Run<steady::Args>),
    /// Create workflows, then time an enqueuer and a worker until they have all completed
    Workflows(Run<workflows::Args>),
    #[command(subcommand, hide = true)]
    Role(Role),
}

/// A benchmark's own flags, and those that all of them take.
#[derive(clap::Args)]
pub(crate) struct Run<Own: clap::Args> {
    #[command(flatten)]
    own: Own,
    #[command(flatten)]
    load: load::Load,
    #[command(flatten)]
    format: Format,
}

impl<Own: clap::Args> Run<Own> {
    /// Prints the fields of what `measure` finds: as JSON, or as a table of names and values.
    async fn report<Report: Serialize>(
        self,
        measure: impl AsyncFnOnce(Own, load::Load, &Scratch) -> Result<Report>,
        scratch: &Scratch,
    ) -> Result<()> {
        let report = measure(self.own, self.load, scratch).await?;
        self.format.print(serde_json::to_value(report)?, |report| {
            let fields =
                report.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
            output::table(fields.map(|(name, value)| {
                [Cell::text("MEASURE", name.replace('_', " ")), Cell::number("VALUE", value)]
            }))
        })
    }
}

pub(super) async fn run(
    command: Command,
    settings: &Settings,
    stop: CancellationToken,
) -> Result<()> {
    if let Command::Role(role) = command {
        return role::run(role, settings).await;
    }
    if cfg!(debug_assertions) {
        tracing::warn!("this is a debug build, many times slower than a release build");
    }
    if !matches!(command, Command::Enqueue(_)) {
        delivery(settings)?;
    }
    let scratch = Scratch::create(settings).await?;
    let measure = async {
        match command {
            Command::Drain(args) => args.report(drain::run, &scratch).await,
            Command::Latency(args) => args.report(latency::run, &scratch).await,
            Command::Overtake(args) => args.report(overtake::run, &scratch).await,
            Command::Enqueue(args) => args.report(enqueue::run, &scratch).await,
            Command::Producers(args) => args.report(producers::run, &scratch).await,
            Command::Steady(args) => args.report(steady::run, &scratch).await,
            Command::Workflows(args) => args.report(workflows::run, &scratch).await,
            Command::Role(_) => unreachable!("it was run above"),
        }
    };
    let result = stop.run_until_cancelled(measure).await;
    let removed = scratch.remove().await;
    match result {
        Some(result) => result.and(removed),
        None => removed.and_then(|()| bail!("the benchmark was interrupted")),
    }
}

/// The delivery to measure, which the setting `delivery` names.
fn delivery(settings: &Settings) -> Result<Delivery> {
    match settings.delivery()?.unwrap_or(Delivery::Stream) {
        Delivery::Postgres => Ok(Delivery::Postgres),
        Delivery::Stream if Inspector::new(&settings.backend()?)?.has_redis() => {
            Ok(Delivery::Stream)
        }
        Delivery::Stream => {
            Err(usage("no Redis URL is set; set REDIS_URL, or FOREBAY_DELIVERY=postgres"))
        }
        _ => Err(usage("only the deliveries stream and postgres can be measured")),
    }
}

/// Shown only on a terminal.
fn progress_bar(what: &'static str, total: u64) -> ProgressBar {
    let style =
        ProgressStyle::with_template("{msg:10} {wide_bar} {human_pos}/{human_len} {eta:>4}");
    let bar =
        ProgressBar::new(total).with_style(style.expect("a valid template")).with_message(what);
    bar.with_finish(indicatif::ProgressFinish::AndClear)
}

fn rate(count: u64, time: std::time::Duration) -> u64 {
    (count as f64 / time.as_secs_f64()) as u64
}

fn two_places(value: f64) -> f64 {
    (value * 100.0).round() / 100.0
}
