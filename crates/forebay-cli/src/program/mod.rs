//! Runs a program as one attempt at a job.

mod find;
mod group;
mod reaper;
mod stderr;

use std::ffi::OsString;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{ExitStatus, Stdio};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result};
use forebay::{Context, Failure};
use serde_json::value::RawValue;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;
use tokio_util::sync::CancellationToken;

use self::group::Group;
use self::reaper::Reaper;
use self::stderr::Stderr;
use crate::signals;

/// `EX_DATAERR` of sysexits.h: the input is wrong, so another attempt cannot help.
const PERMANENT_FAILURE: i32 = 65;

pub(crate) struct Program {
    path: PathBuf,
    arguments: Vec<OsString>,
    /// The worker's.
    stop: CancellationToken,
    reaper: Arc<Reaper>,
}

impl Program {
    /// Fails if the program cannot be run, so that a typing mistake costs no job an attempt.
    pub(crate) fn find(words: Vec<OsString>, stop: CancellationToken) -> Result<Self> {
        let mut words = words.into_iter();
        let name = words.next().context("no program was given")?;
        let path = find::executable(&name)?;
        let reaper = Reaper::start().context("cannot handle SIGCHLD")?;
        Ok(Self { path, arguments: words.collect(), stop, reaper })
    }

    fn command(&self, job: &Context<Self>) -> Command {
        let enqueued_at = jiff::Timestamp::try_from(job.enqueued_at()).unwrap_or_default();
        let mut command = Command::new(&self.path);
        command
            .args(&self.arguments)
            .env("FOREBAY_JOB_ID", job.id().to_string())
            .env("FOREBAY_JOB_KIND", job.kind())
            .env("FOREBAY_JOB_QUEUE", job.queue())
            .env("FOREBAY_JOB_ATTEMPT", job.attempt().to_string())
            .env("FOREBAY_JOB_TENANT", job.tenant().unwrap_or_default())
            .env("FOREBAY_JOB_ORDER_KEY", job.order_key().unwrap_or_default())
            .env("FOREBAY_JOB_PRIORITY", job.priority().to_string())
            .env("FOREBAY_JOB_ENQUEUED_AT", format!("{enqueued_at:.3}"))
            .env(
                "FOREBAY_JOB_WORKFLOW",
                job.workflow_id().map(|id| id.to_string()).unwrap_or_default(),
            )
            .env("FOREBAY_JOB_HEADERS", serde_json::Value::from_iter(job.headers()).to_string());
        command
    }
}

/// The handler of every kind of job.
pub(crate) async fn attempt(payload: Box<RawValue>, job: Context<Program>) -> Result<(), Failure> {
    let program = job.state();
    // The worker drops this handler at a timeout, a lost lease or shutdown. The task outlives it,
    // to give the program time to clean up.
    let ended = job.spawn(run(payload, job.clone())).await?;
    let (status, last_words) = ended
        .map_err(|error| format!("cannot run {}: {error}", program.path.display()))?
        .ok_or("killed, because the job was cancelled")?;
    // A signal to the worker's group also kills a program that has not yet left that group.
    if let Some(signal) = status.signal()
        && signals::was_ours(signal, &program.stop).await
    {
        return Err(Failure::snooze(Duration::ZERO));
    }
    let error = match last_words.as_str() {
        "" => status.to_string(),
        _ => format!("{last_words} ({status})"),
    };
    match status.code() {
        Some(0) => Ok(()),
        Some(PERMANENT_FAILURE) => Err(Failure::permanent(error)),
        _ => Err(error.into()),
    }
}

/// Returns how the program ended and the end of its standard error, or `None` if it had to be
/// stopped. Dropping this kills the program and all that it started.
async fn run(
    payload: Box<RawValue>,
    job: Context<Program>,
) -> io::Result<Option<(ExitStatus, String)>> {
    let mut command = job.state().command(&job);
    command.stdin(Stdio::piped()).stderr(Stdio::piped());
    let mut group = Group::spawn(&mut command, &job.state().reaper)?;
    let mut stdin = group.program.stdin.take().expect("piped");
    let mut stderr = Stderr::new(group.program.stderr.take().expect("piped"));

    let feed = async move {
        // A program need not read its input. The newline is for the shell's `read`.
        let _ = stdin.write_all(payload.get().as_bytes()).await;
        let _ = stdin.write_all(b"\n").await;
    };
    let pipes = async {
        tokio::join!(feed, stderr.follow());
        std::future::pending().await
    };
    let exit = async {
        tokio::select! {
            // A program that has already exited has decided the outcome.
            biased;
            status = group.program.wait() => status.map(Some),
            () = job.cancelled() => group.stop().await.map(|()| None),
        }
    };
    // Only the exit ends the attempt: a grandchild can hold either pipe open for good.
    let status = tokio::select! {
        status = exit => status?,
        never = pipes => never,
    };
    drop(group);
    let last_words = stderr.finish();
    Ok(status.map(|status| (status, last_words)))
}
