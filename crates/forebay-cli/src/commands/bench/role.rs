//! The child processes of a benchmark. Each runs until its standard input closes.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use forebay::{Context, Enqueuer, Failure, Worker};
use serde::{Deserialize, Serialize};

use super::load::{Load, Noop, now_micros, queue_names};
use crate::http::Exporter;
use crate::output;
use crate::settings::Settings;

const REPORT_EVERY: Duration = Duration::from_millis(10);

#[derive(clap::Subcommand)]
pub(crate) enum Role {
    Enqueuer,
    Worker { spec: String },
}

#[derive(Clone, Copy, Default, Deserialize, Serialize)]
pub(super) struct WorkerSpec {
    /// Jobs are numbered below this.
    pub(super) jobs: u64,
    pub(super) queues: u64,
    pub(super) concurrency: usize,
    pub(super) fail_half: bool,
    /// How long each handler waits.
    pub(super) busy: Duration,
    pub(super) sets_output: bool,
    pub(super) reports_progress: bool,
    /// Time each job from the end of the one before.
    pub(super) times_steps: bool,
}

impl WorkerSpec {
    /// Describes a worker with 1,000 slots, whose handlers succeed at once.
    pub(super) fn new(jobs: u64, load: Load) -> Self {
        Self { jobs, queues: load.queues, concurrency: 1000, ..Self::default() }
    }
}

/// One line of a child's output.
#[derive(Default, Deserialize, Serialize)]
pub(super) struct Progress {
    /// Jobs that succeeded, each counted once.
    pub(super) done: u64,
    /// Runs that should not have been, or not yet.
    pub(super) extra: u64,
    /// In microseconds, since the last line.
    pub(super) latencies: Vec<u64>,
    /// Only in the last line, and only on Linux.
    pub(super) peak_megabytes: Option<u64>,
}

#[derive(Default)]
struct Tally {
    seen: Vec<AtomicU64>,
    done: AtomicU64,
    extra: AtomicU64,
    latencies: Mutex<Vec<u64>>,
    spec: WorkerSpec,
    /// When the last job ended, if steps are timed.
    last_end: Option<AtomicU64>,
}

impl Tally {
    fn progress(&self) -> Progress {
        let latencies = std::mem::take(&mut *self.latencies.lock().expect("no panic"));
        Progress {
            done: self.done.load(Relaxed),
            extra: self.extra.load(Relaxed),
            latencies,
            peak_megabytes: None,
        }
    }
}

async fn handle(job: Noop, cx: Context<Arc<Tally>>) -> Result<(), Failure> {
    let tally = cx.state();
    let fails_once = tally.spec.fail_half && job.i % 2 == 1;
    if fails_once && cx.attempt() == 1 {
        return Err(Failure::retry_in(
            Duration::ZERO,
            "the first attempt of every other job fails",
        ));
    }
    let mut is_early = false;
    if job.t > 0 {
        let latency = now_micros().checked_sub(job.t);
        is_early = latency.is_none();
        tally.latencies.lock().expect("no panic").push(latency.unwrap_or(0));
    }
    if let Some(ended @ 1..) = tally.last_end.as_ref().map(|end| end.swap(now_micros(), Relaxed)) {
        tally.latencies.lock().expect("no panic").push(now_micros().saturating_sub(ended));
    }
    if !tally.spec.busy.is_zero() {
        tokio::time::sleep(tally.spec.busy).await;
    }
    if tally.spec.reports_progress {
        cx.report_progress(job.i).await?;
    }
    if tally.spec.sets_output {
        cx.set_output(job.i)?;
    }
    let bit = 1 << (job.i % 64);
    let is_first = tally.seen[job.i as usize / 64].fetch_or(bit, Relaxed) & bit == 0;
    let as_planned = is_first && !is_early && cx.attempt() == 1 + u32::from(fails_once);
    tally.done.fetch_add(is_first.into(), Relaxed);
    if !as_planned {
        tally.extra.fetch_add(1, Relaxed);
    }
    Ok(())
}

pub(super) async fn run(role: Role, settings: &Settings) -> Result<()> {
    let backend = settings.backend()?;
    // Metrics are recorded as in the real commands, so that their cost is measured too.
    let exporter = Exporter::install()?;
    let orphaned = async {
        tokio::select! {
            _ = async { tokio::io::copy(&mut tokio::io::stdin(), &mut tokio::io::sink()).await } => {}
            never = exporter.keep_up() => match never {},
        }
    };
    let last = match role {
        Role::Enqueuer => Enqueuer::new(backend)
            .delivery(super::delivery(settings)?)
            .run(orphaned)
            .await
            .map(|()| Progress::default())?,
        Role::Worker { spec } => {
            let spec: WorkerSpec = serde_json::from_str(&spec)?;
            let seen = (0..spec.jobs.div_ceil(64)).map(|_| AtomicU64::new(0)).collect();
            let last_end = spec.times_steps.then(AtomicU64::default);
            let tally = Arc::new(Tally { seen, spec, last_end, ..Tally::default() });
            let worker = Worker::builder(backend, tally.clone())
                .queues(queue_names(spec.queues))
                .handle(handle);
            tokio::select! {
                result = worker.concurrency(spec.concurrency).run(orphaned) => result?,
                result = report(&tally) => result?,
            }
            tally.progress()
        }
    };
    output::print(&serde_json::to_string(&Progress { peak_megabytes: peak_megabytes(), ..last })?)
}

async fn report(tally: &Tally) -> Result<()> {
    // Timed jobs are reported seldom, so that reporting does not disturb them.
    loop {
        let progress = tally.progress();
        output::print(&serde_json::to_string(&progress)?)?;
        tokio::time::sleep(REPORT_EVERY * if progress.latencies.is_empty() { 1 } else { 5 }).await;
    }
}

fn peak_megabytes() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kilobytes =
        status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?.trim().strip_suffix(" kB")?;
    Some(kilobytes.parse::<u64>().ok()?.div_ceil(1024))
}
