//! `forebay bench drain`

use std::time::{Duration, Instant};

use anyhow::Result;
use forebay::{Job, QueueChange};
use serde::Serialize;

use super::child::{Memory, Pair};
use super::features::Features;
use super::load::{Load, MOST_JOBS, Noop, queue_names};
use super::role::WorkerSpec;
use super::scratch::Scratch;
use super::waiting::Waiting;
use super::{progress_bar, rate, two_places};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The size of the backlog
    #[arg(long, value_name = "N", default_value_t = 200_000, value_parser = clap::value_parser!(u64).range(1..=MOST_JOBS))]
    jobs: u64,
    /// The worker's concurrency
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    concurrency: u32,
    /// Every other job fails once, and is retried with no delay
    #[arg(long)]
    fail_half: bool,
    /// Keep an old snapshot open, which stops vacuum in the whole database meanwhile
    #[arg(long)]
    hold_snapshot: bool,
    /// Take the checkpoint before staging, as most jobs meet none. After one, the first change to each page logs all of it
    #[arg(long)]
    early_checkpoint: bool,
    /// Give the queues a history; with a short time, it is pruned during the drain too
    #[arg(long, value_name = "DURATION", value_parser = crate::duration::parse)]
    keep_history: Option<Duration>,
    /// Each handler waits this long
    #[arg(long, value_name = "N", default_value_t = 0, value_parser = clap::value_parser!(u64).range(..=10_000))]
    handler_ms: u64,
    /// Each handler of a tracked job returns an output
    #[arg(long, requires = "tracking")]
    output: bool,
    /// Each handler of a tracked job reports its progress once
    #[arg(long, requires = "tracking")]
    progress: bool,
    #[command(flatten)]
    features: Features,
    #[command(flatten)]
    waiting: Waiting,
}

#[derive(Serialize)]
pub(super) struct Report {
    jobs: u64,
    jobs_per_second: u64,
    seconds: f64,
    wal_bytes_per_job: u64,
    #[serde(flatten)]
    memory: Memory,
}

pub(super) async fn run(args: Args, mut load: Load, scratch: &Scratch) -> Result<Report> {
    let Args { jobs, fail_half, .. } = args;
    args.waiting.prepare(scratch, load).await?;
    args.features.prepare(scratch, Noop::KIND).await?;
    load.features = args.features;
    for queue in queue_names(load.queues).filter(|_| args.keep_history.is_some()) {
        let change = QueueChange::new().keep_history(args.keep_history);
        scratch.client().set_queue(&mut *scratch.pool.acquire().await?, &queue, change).await?;
    }
    let bar = progress_bar("staging", jobs);
    if args.early_checkpoint {
        scratch.checkpoint().await;
    }
    load.enqueue(scratch, 0..jobs, |count| bar.inc(count)).await?;
    match args.early_checkpoint {
        true => scratch.vacuum().await?,
        false => scratch.quiesce().await?,
    }
    let _snapshot = if args.hold_snapshot { Some(scratch.hold_snapshot().await?) } else { None };
    bar.reset();
    bar.set_message("draining");

    let (wal, start) = (scratch.wal_bytes().await?, Instant::now());
    let spec = WorkerSpec {
        concurrency: args.concurrency as usize,
        fail_half,
        busy: Duration::from_millis(args.handler_ms),
        sets_output: args.output,
        reports_progress: args.progress,
        ..WorkerSpec::new(jobs, load)
    };
    let mut pair = Pair::start(scratch, spec)?;
    pair.until_done(jobs, &bar).await?;
    let time = scratch.until_settled().await? - start;
    let wal_bytes_per_job = (scratch.wal_bytes().await? - wal).unsigned_abs() / jobs;
    let memory = pair.finish(jobs).await?;

    drop(bar);
    let seconds = two_places(time.as_secs_f64());
    Ok(Report { jobs, jobs_per_second: rate(jobs, time), seconds, wal_bytes_per_job, memory })
}
