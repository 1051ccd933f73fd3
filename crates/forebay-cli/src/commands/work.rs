//! `forebay work`

use std::ffi::OsString;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result};
use forebay::{Backend, Inspector, Worker};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;

use crate::exit::usage;
use crate::http::{Listener, Readiness};
use crate::pipe::Session;
use crate::program::{self, Program};
use crate::settings::Settings;

/// Each running program takes two pipes and a handle on its process.
const FILES_PER_JOB: u64 = 3;
/// These files are kept for connections, and for programs that are just being started.
const SPARE_FILES: u64 = 128;

#[derive(clap::Args)]
#[command(after_help = "\
The program gets the payload on standard input, and FOREBAY_JOB_ID, FOREBAY_JOB_KIND, \
FOREBAY_JOB_QUEUE, FOREBAY_JOB_ATTEMPT, FOREBAY_JOB_TENANT, FOREBAY_JOB_ORDER_KEY, \
FOREBAY_JOB_PRIORITY, FOREBAY_JOB_ENQUEUED_AT, FOREBAY_JOB_WORKFLOW and FOREBAY_JOB_HEADERS in its \
environment. Exit 0 completes the job, 65 fails it for good, and anything else retries it. A \
program that must stop gets SIGTERM, and SIGKILL 3 seconds later.")]
pub(crate) struct Args {
    /// The queues to take jobs from: in turn, or in proportion to weights from 1 to 1000
    #[arg(long, value_name = "NAME[=WEIGHT]", default_value = "default")]
    #[arg(num_args = 1.., value_delimiter = ',', value_parser = parse_queue)]
    queue: Vec<(String, Option<u32>)>,
    /// Take a queue's jobs only while the queues named before it have none
    #[arg(long)]
    strict: bool,
    /// How many jobs may run at once
    #[arg(long, value_name = "N", default_value_t = 32)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=100_000))]
    concurrency: u32,
    /// How long an attempt may take before it is stopped, unless its job or kind says otherwise
    #[arg(long, value_name = "DURATION", default_value = "5m")]
    #[arg(value_parser = crate::duration::parse)]
    timeout: Duration,
    /// How long running jobs get at shutdown before they are stopped and handed back
    #[arg(long, value_name = "DURATION", default_value = "25s")]
    #[arg(value_parser = crate::duration::parse)]
    grace: Duration,
    /// Serve /metrics, /healthz and /readyz here; port 0 takes a free one
    #[arg(long, value_name = "IP:PORT")]
    listen: Option<SocketAddr>,
    /// Run no program: exchange jobs and outcomes with the parent process, as lines of JSON
    #[arg(long, conflicts_with = "program")]
    pipe: bool,
    /// The program and its arguments; no shell reads them
    #[arg(last = true, required_unless_present = "pipe")]
    program: Vec<OsString>,
}

pub(super) async fn run(args: Args, settings: &Settings, stop: CancellationToken) -> Result<()> {
    if args.is_weighted() && args.strict {
        return Err(usage("--strict goes by the order of the queues, so they cannot have weights"));
    }
    if args.pipe {
        let Some(session) = Session::open(stop).await? else { return Ok(()) };
        let served = serve_application(&args, settings, &session).await;
        return served.and(session.close().await);
    }
    let program = Program::find(args.program.clone(), stop.clone())?;
    reserve_files(args.concurrency)?;
    let worker = |backend| Ok(args.worker(backend, program).fallback(program::attempt));
    serve(&args, settings, stop, worker, || ()).await
}

async fn serve_application(args: &Args, settings: &Settings, session: &Session) -> Result<()> {
    let client = settings.client()?;
    let worker = |backend| session.add_handlers(args.worker(backend, session.application.clone()));
    serve(args, settings, session.stopping(), worker, || session.announce_ready(client.schema()))
        .await
}

/// Checks the servers, and runs a worker until `stop` is cancelled.
async fn serve<S: Send + Sync + 'static>(
    args: &Args,
    settings: &Settings,
    stop: CancellationToken,
    worker: impl FnOnce(Backend) -> Result<Worker<S>>,
    on_start: impl FnOnce(),
) -> Result<()> {
    let backend = settings.backend()?;
    let worker = worker(backend.clone())?;
    let check = settings.check(&backend, settings.delivery()?);
    if stop.run_until_cancelled(check).await.transpose()?.is_none() {
        return Ok(());
    }
    let probe = Probe {
        inspector: Inspector::new(&backend)?,
        backend: Mutex::new(backend),
        queues: args.queue.iter().map(|(name, _)| name.clone()).collect(),
        stop: stop.clone(),
    };
    // The worker first polls this future once it has accepted its settings.
    let work = worker.run(async {
        on_start();
        stop.cancelled().await;
    });
    match args.listen {
        Some(address) => Listener::bind(address).await?.serve_during(probe, work).await,
        None => Ok(work.await?),
    }
}

impl Args {
    fn is_weighted(&self) -> bool {
        self.queue.iter().any(|(_, weight)| weight.is_some())
    }

    /// Returns a worker with these settings, and no handler yet.
    fn worker<S: Send + Sync + 'static>(&self, backend: Backend, state: S) -> Worker<S> {
        let (worker, queues) = (Worker::builder(backend, state), self.queue.iter());
        let worker = if self.is_weighted() {
            worker.weighted_queues(queues.map(|(name, weight)| (name, weight.unwrap_or(1))))
        } else if self.strict {
            worker.strict_queues(queues.map(|(name, _)| name))
        } else {
            worker.queues(queues.map(|(name, _)| name))
        };
        worker.concurrency(self.concurrency as usize).timeout(self.timeout).grace(self.grace)
    }
}

fn parse_queue(text: &str) -> Result<(String, Option<u32>), &'static str> {
    let Some((name, weight)) = text.split_once('=') else { return Ok((text.into(), None)) };
    let weight = weight.parse().map_err(|_| "write a whole number for the weight, as in mail=3")?;
    Ok((name.into(), Some(weight)))
}

/// Raises the limit on open files as far as needed. Running out would fail innocent jobs.
fn reserve_files(concurrency: u32) -> Result<()> {
    let needed = u64::from(concurrency) * FILES_PER_JOB + SPARE_FILES;
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE).context("cannot read ulimit -n")?;
    if needed > soft && setrlimit(Resource::RLIMIT_NOFILE, needed, hard).is_err() {
        return Err(usage(format!(
            "--concurrency {concurrency} needs {needed} open files, more than this process may \
             have; lower it, or raise ulimit -n"
        )));
    }
    Ok(())
}

/// A worker is ready while its servers answer, its streams are its own, and it has not been asked to stop.
struct Probe {
    /// It is locked, so that many requests at once do not open as many connections.
    backend: Mutex<Backend>,
    inspector: Inspector,
    queues: Vec<String>,
    stop: CancellationToken,
}

impl Readiness for Probe {
    async fn check(&self) -> Result<(), String> {
        if self.stop.is_cancelled() {
            return Err("stopping".into());
        }
        let backend = self.backend.lock().await;
        backend.check().await.map_err(|error| error.to_string())?;
        self.inspector.check_streams(&self.queues).await.map_err(|error| error.to_string())
    }
}
