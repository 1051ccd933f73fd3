//! Runs one attempt in the application: sends the job, and waits for its outcome.

use std::time::Duration;

use forebay::{CancelReason, Failure};
use serde_json::value::RawValue;
use tokio::sync::oneshot::Receiver;

use super::application::{Ending, Job};
use super::incoming::Outcome;
use super::requests::checked_json;

/// How long a handler gets to clean up before its job is released. With the default grace of 25 s,
/// it still fits in the 30 s that Kubernetes and ECS give a container to stop.
const CLEANUP_LIMIT: Duration = Duration::from_secs(3);

/// The handler of every kind that the application has named.
pub(super) async fn run(payload: Box<RawValue>, job: Job) -> Result<(), Failure> {
    let Some((number, ending)) = job.state().start(&job, payload.get()) else {
        return Err(Failure::snooze(Duration::ZERO));
    };
    drop(payload);
    let mut handler = Handler { job: &job, number, ending: Some(ending) };
    let Ending { outcome, last_request } = handler.wait().await?;
    if let Some(request) = last_request {
        request.await?;
    }
    match outcome {
        Outcome::Done { output: None } => Ok(()),
        Outcome::Done { output: Some(text) } => checked_json("output", &text)
            .and_then(|output| Ok(job.set_output(output)?))
            // A retry would repeat work that succeeded, only to give the same output.
            .map_err(|error| Failure::permanent(error.to_string())),
        Outcome::Committed => {
            job.confirm_completion();
            Ok(())
        }
        Outcome::Retry(error, None) => Err(error.into()),
        Outcome::Retry(error, Some(delay)) => Err(Failure::retry_in(delay, error)),
        Outcome::Permanent(error) => Err(Failure::permanent(error)),
        Outcome::Snooze(delay) => Err(Failure::snooze(delay)),
        Outcome::PauseTenant(time) => Err(Failure::pause_tenant(time)),
        Outcome::PauseQueue(time) => Err(Failure::pause_queue(time)),
        Outcome::Lost(error) => Err(Failure::lost(error)),
    }
}

/// A handler that is running in the application. The worker drops this at a timeout, a lost lease or
/// shutdown, but only the application can stop the handler itself.
struct Handler<'a> {
    job: &'a Job,
    number: u64,
    /// This is `None` once the outcome has arrived.
    ending: Option<Receiver<Ending>>,
}

impl Handler<'_> {
    async fn wait(&mut self) -> Result<Ending, Failure> {
        let ending = self.ending.as_mut().expect("waited for once");
        let ended = tokio::select! {
            biased;
            ended = &mut *ending => ended,
            () = pass_on_cancellation(self.job, self.number) => ending.await,
        };
        self.ending = None;
        Ok(ended?)
    }
}

impl Drop for Handler<'_> {
    fn drop(&mut self) {
        let Some(mut ending) = self.ending.take() else { return };
        let (job, number, slot) = (self.job.clone(), self.number, self.job.keep_slot());
        // The worker reports the attempt when this task ends.
        self.job.spawn(async move {
            pass_on_cancellation(&job, number).await;
            if tokio::time::timeout(CLEANUP_LIMIT, &mut ending).await.is_ok() {
                return;
            }
            tracing::warn!("the handler has not stopped, and keeps one slot until it does");
            // A job in this slot would wait behind the handler, and time out without having started.
            tokio::spawn(async move {
                job.state().stopping.run_until_cancelled(ending).await;
                drop(slot);
            });
        });
    }
}

async fn pass_on_cancellation(job: &Job, number: u64) {
    job.cancelled().await;
    job.state().cancel(number, job.cancel_reason().unwrap_or(CancelReason::Cancelled));
}
