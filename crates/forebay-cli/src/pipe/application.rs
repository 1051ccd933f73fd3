//! The jobs that the application has been sent and has not yet answered.

use std::collections::HashMap;
use std::sync::Arc;

use forebay::{CancelReason, Context};
use parking_lot::Mutex;
use tokio::sync::{Semaphore, oneshot};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::incoming::{self, Outcome, ProtocolError, Request};
use super::outgoing::{self, Answer, Message, Problem};
use super::output::Output;
use super::requests;

/// How many requests may wait to be carried out, or for their replies to be written.
const MAX_REQUESTS: usize = 1024;

pub(super) type Job = Context<Arc<Application>>;

pub(crate) struct Application {
    pub(super) output: Arc<Output>,
    /// Once this is cancelled, the application gets no more jobs.
    pub(super) stopping: CancellationToken,
    jobs: Mutex<Jobs>,
    requests: Arc<Semaphore>,
}

#[derive(Default)]
struct Jobs {
    last_ref: u64,
    running: HashMap<u64, Running>,
}

struct Running {
    job: Job,
    answered: oneshot::Sender<Ending>,
    last_request: Option<JoinHandle<()>>,
    has_notice: bool,
}

/// The application's outcome for a job.
pub(super) struct Ending {
    pub(super) outcome: Outcome,
    /// The task of the job's last request, which ends after those of all its earlier ones.
    pub(super) last_request: Option<JoinHandle<()>>,
}

impl Running {
    fn end(self, outcome: Outcome) {
        // Nothing waits for it if the attempt has already been given up.
        let _ = self.answered.send(Ending { outcome, last_request: self.last_request });
    }
}

impl Application {
    pub(super) fn new(output: Arc<Output>, stopping: CancellationToken) -> Self {
        let requests = Arc::new(Semaphore::new(MAX_REQUESTS));
        Self { output, stopping, jobs: Mutex::default(), requests }
    }

    /// Sends a job, and returns its `ref` and where its outcome will arrive. Returns `None` if the
    /// worker is stopping.
    pub(super) fn start(
        &self,
        job: &Job,
        payload: &str,
    ) -> Option<(u64, oneshot::Receiver<Ending>)> {
        let mut jobs = self.jobs.lock();
        // This is checked under the lock, so that no job follows `announce_stop` or `end_all`.
        if self.stopping.is_cancelled() {
            return None;
        }
        jobs.last_ref += 1;
        let (number, (answered, ending)) = (jobs.last_ref, oneshot::channel());
        let running = Running { job: job.clone(), answered, last_request: None, has_notice: false };
        jobs.running.insert(number, running);
        self.output.send(&Message::Job(outgoing::Job::new(number, job, payload)));
        Some((number, ending))
    }

    /// Asks the application to stop a job's handler, unless it has ended or been asked already.
    pub(super) fn cancel(&self, number: u64, reason: CancelReason) {
        if let Some(running) = self.jobs.lock().running.get_mut(&number)
            && !std::mem::replace(&mut running.has_notice, true)
        {
            self.output.send(&Message::cancel(number, reason));
        }
    }

    /// Waits until the worker is stopping, and tells the application.
    pub(super) async fn announce_stop(self: Arc<Self>) {
        self.stopping.cancelled().await;
        let _no_job_starts = self.jobs.lock();
        self.output.send(&Message::Stopping);
    }

    /// Gives every running job this outcome, and returns how many there were.
    pub(super) fn end_all(&self, outcome: &Outcome) -> usize {
        let running = std::mem::take(&mut self.jobs.lock().running);
        let count = running.len();
        running.into_values().for_each(|job| job.end(outcome.clone()));
        count
    }

    pub(super) async fn receive(&self, message: incoming::Message) -> Result<(), ProtocolError> {
        match message {
            incoming::Message::Outcome { job, outcome } => {
                let unknown = || format!("it sent an outcome for ref {job}, which is not running");
                let running = self.jobs.lock().running.remove(&job);
                running.ok_or_else(|| ProtocolError(unknown()))?.end(outcome);
            }
            incoming::Message::Request { job, number, request } => {
                self.queue_request(job, number, request).await;
            }
            incoming::Message::Stop => self.stopping.cancel(),
        }
        Ok(())
    }

    /// Starts a task that carries out the request after the job's earlier ones.
    async fn queue_request(&self, job: u64, number: Option<u64>, request: Request) {
        let permit = self.requests.clone().acquire_owned().await.expect("never closed");
        let output = self.output.clone();
        let reply = move |answer| {
            if let Some(request) = number {
                output.send_holding(&Message::Reply { request, answer }, permit);
            }
        };
        let mut jobs = self.jobs.lock();
        let Some(running) = jobs.running.get_mut(&job) else {
            return reply(Answer::Error(Problem::attempt_has_ended()));
        };
        let (job, earlier) = (running.job.clone(), running.last_request.take());
        running.last_request = Some(tokio::spawn(async move {
            if let Some(earlier) = earlier {
                let _ = earlier.await;
            }
            reply(requests::answer(&job, request).await);
        }));
    }
}
