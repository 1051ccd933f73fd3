//! The worker runs jobs from its sources, and reports how each attempt ended.
//!
//! A job is read by `fetch`, run by `run` and reported by `finish`. All that time it is tracked in
//! `leases`, and `heartbeat` renews its lease. `supervisor` starts these tasks and stops them in
//! order.

mod active_source;
mod attempt;
mod batch;
mod completing;
mod context;
mod declarations;
mod fetch;
mod finish;
mod gather;
mod handlers;
mod heartbeat;
mod hooks;
mod leader_watch;
mod leases;
mod meters;
mod pauses;
mod read_size;
mod run;
mod selector;
mod signal;
mod supervisor;
mod testing;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use serde::de::DeserializeOwned;
use tokio_util::sync::CancellationToken;

use crate::client::admin::KindPolicy;
use crate::error::{Error, Result};
use crate::job::{DEFAULT_QUEUE, Job, limits};
use crate::runtime::backend::{Backend, Store};
use crate::runtime::failure::Failure;
pub use batch::Batch;
use context::DEFAULT_TIMEOUT;
pub use context::{Context, SlotGuard};
use gather::Gatherer;
use handlers::{KindHandler, erase, policy_of};
pub use hooks::Next;
use run::{LONGEST_WAIT, Runner};
use selector::Order;
pub use signal::CancelReason;
use supervisor::Supervisor;
pub use testing::{HandlerRun, run_batch_handler_on, run_handler, run_handler_on};

const MAX_CONCURRENCY: usize = 100_000;
const MAX_QUEUES: usize = 1000;
const MAX_WEIGHT: u32 = 1000;

/// Runs jobs, each at least once.
///
/// ```
/// use forebay::{Backend, Context, Failure, Job, Worker};
///
/// #[derive(serde::Deserialize)]
/// struct Welcome { user_id: i64 }
/// impl Job for Welcome { const KIND: &'static str = "email.welcome"; }
///
/// async fn welcome(job: Welcome, cx: Context<sqlx::PgPool>) -> Result<(), Failure> {
///     let greet = sqlx::query("UPDATE users SET greeted = true WHERE id = $1");
///     greet.bind(job.user_id).execute(cx.state()).await?; // An error retries.
///     Ok(())
/// }
///
/// # async fn example(backend: Backend, pool: sqlx::PgPool) -> Result<(), forebay::Error> {
/// # let shutdown = async {};
/// Worker::builder(backend, pool).handle(welcome).concurrency(64).run(shutdown).await
/// # }
/// ```
///
/// A handler's future is dropped when it times out, when its lease is lost, or when the grace
/// period at shutdown runs out.
#[must_use = "a worker does nothing until it is run"]
pub struct Worker<S> {
    backend: Backend,
    runner: Runner<S>,
    /// The queues and their weights, if the user has chosen them.
    queues: Option<Vec<(String, u32)>>,
    order: Order,
    concurrency: usize,
    grace: Duration,
    /// Cancelled when shutdown begins.
    stopping: CancellationToken,
}

impl<S> std::fmt::Debug for Worker<S> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Worker")
            .field("backend", &self.backend)
            .field("concurrency", &self.concurrency)
            .finish_non_exhaustive()
    }
}

impl<S: Send + Sync + 'static> Worker<S> {
    /// Creates a worker whose handlers share `state`.
    pub fn builder(backend: Backend, state: S) -> Self {
        let (state, timeout) = (Arc::new(state), DEFAULT_TIMEOUT);
        let (handlers, hooks, pauses) = Default::default();
        Self {
            backend,
            runner: Runner { state, handlers, hooks, timeout, pauses },
            queues: None,
            order: Order::RoundRobin,
            concurrency: 32,
            grace: Duration::from_secs(25),
            stopping: CancellationToken::new(),
        }
    }

    /// Runs jobs of `J`'s kind with `handler`. A job whose payload does not decode as a `J` is dead
    /// at once.
    pub fn handle<J, F, Fut>(mut self, handler: F) -> Self
    where
        J: Job + DeserializeOwned + 'static,
        F: Fn(J, Context<S>) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        let handler =
            KindHandler { handler: erase(handler), policy: policy_of::<J>(), batch: None };
        self.runner.handlers.add(J::KIND.into(), J::QUEUE, handler);
        self
    }

    /// Like [`handle`](Self::handle), for a kind that has no type of its own. `policy` stands for
    /// the constants of a [`Job`], and cannot ask for tracking.
    pub fn handle_kind<P, F, Fut>(
        mut self,
        kind: impl Into<String>,
        policy: KindPolicy,
        handler: F,
    ) -> Self
    where
        P: DeserializeOwned + 'static,
        F: Fn(P, Context<S>) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        let handler = KindHandler { handler: erase(handler), policy, batch: None };
        self.runner.handlers.add(kind.into(), DEFAULT_QUEUE, handler);
        self
    }

    /// Runs jobs of `J`'s kind with `handler`, up to `size` at once. A [`Batch`] starts when it is
    /// full, or `wait` after its first job came. The limits are 10,000 jobs and 10 minutes.
    ///
    /// Each job keeps its own lease and outcome, and takes a slot, so the
    /// [`concurrency`](Self::concurrency) must be at least `size`. The batch has the shortest
    /// timeout of its jobs, counted from when it starts.
    pub fn handle_batch<J, F, Fut>(mut self, size: usize, wait: Duration, handler: F) -> Self
    where
        J: Job + DeserializeOwned + Send + 'static,
        F: Fn(Batch<J, S>) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        let handler = move |batch| handler(batch).boxed();
        let gatherer = Arc::new(Gatherer::new(handler, (size, wait), self.stopping.clone()));
        let handler = erase(move |job, cx| gatherer.clone().join(job, cx));
        let handler = KindHandler { handler, policy: policy_of::<J>(), batch: Some((size, wait)) };
        self.runner.handlers.add(J::KIND.into(), J::QUEUE, handler);
        self
    }

    /// Runs jobs of every other kind with `handler`, which can take any JSON as a
    /// [`serde_json::Value`].
    ///
    /// Without a fallback, a job of an unknown kind waits for a worker that knows the kind. The
    /// wait uses up no attempts, but the job is dead after 24 hours.
    pub fn fallback<P, F, Fut>(mut self, handler: F) -> Self
    where
        P: DeserializeOwned + 'static,
        F: Fn(P, Context<S>) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        self.runner.handlers.fallback = Some(erase(handler));
        self
    }

    /// Runs `hook` around every handler. The hook that is added first is the outermost.
    ///
    /// ```
    /// # fn example(worker: forebay::Worker<()>) -> forebay::Worker<()> {
    /// worker.wrap(|cx, next| async move {
    ///     next.await.inspect_err(|failure| eprintln!("job {} failed: {failure}", cx.id()))
    /// })
    /// # }
    /// ```
    ///
    /// A hook sees a panic or a timeout as a [`Failure`]. Hooks may run for 5 seconds longer than
    /// the handler's timeout.
    pub fn wrap<F, Fut>(mut self, hook: F) -> Self
    where
        F: Fn(Context<S>, Next) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        self.runner.hooks.push(Box::new(move |cx, next| Box::pin(hook(cx, next))));
        self
    }

    /// Takes jobs from these queues in turn. There may be up to 1,000 queues. By default, the
    /// worker uses the [`Job::QUEUE`] of each kind that it handles.
    pub fn queues(self, names: impl IntoIterator<Item: Into<String>>) -> Self {
        let names: BTreeSet<String> = names.into_iter().map(Into::into).collect();
        Self { order: Order::RoundRobin, ..self.strict_queues(names) }
    }

    /// Takes jobs from these queues in proportion to their weights, which range from 1 to 1,000.
    /// Empty queues are skipped.
    pub fn weighted_queues<N: Into<String>>(
        self,
        queues: impl IntoIterator<Item = (N, u32)>,
    ) -> Self {
        let queues = queues.into_iter().map(|(name, weight)| (name.into(), weight));
        Self { queues: Some(queues.collect()), order: Order::Weighted, ..self }
    }

    /// Takes jobs from a queue only while all earlier queues are empty, so a later queue can
    /// starve.
    pub fn strict_queues(self, names: impl IntoIterator<Item: Into<String>>) -> Self {
        Self {
            order: Order::Strict,
            ..self.weighted_queues(names.into_iter().map(|name| (name, 1)))
        }
    }

    /// Sets how many jobs may run at once, over all queues. The range is 1 to 100,000, and the
    /// default is 32.
    pub fn concurrency(self, concurrency: usize) -> Self {
        Self { concurrency, ..self }
    }

    /// Fails an attempt that runs for longer than `timeout`. The default is 5 minutes, and the
    /// limit is a year. A timeout that is set on the job, on its kind or by its type overrides this one.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { runner: Runner { timeout, ..self.runner }, ..self }
    }

    /// Sets how long running jobs get to finish after shutdown begins. The default is 25 seconds.
    /// Jobs that are still running then go back to their queue, without using up an attempt.
    pub fn grace(self, grace: Duration) -> Self {
        Self { grace: grace.min(LONGEST_WAIT), ..self }
    }

    /// Runs jobs until `shutdown` completes. If a server is down, the worker waits for it.
    ///
    /// This can fail only at the start, because of an invalid setting or a database that is not set
    /// up.
    pub async fn run(self, shutdown: impl Future) -> Result<()> {
        let queues = self.checked_queues()?;
        crate::runtime::telemetry::metrics();
        let mut shutdown = std::pin::pin!(shutdown);
        tokio::select! {
            biased;
            prepared = declarations::prepare(&self.backend.0, &self.runner.handlers) => prepared?,
            _ = &mut shutdown => return Ok(()),
        }
        let names: Vec<_> = queues.iter().map(|(name, _)| name.as_str()).collect();
        let sources = self.backend.open(&names);
        let supervisor =
            Supervisor::start(sources, self.runner, self.order, &queues, self.concurrency)?;
        shutdown.await;
        self.stopping.cancel();
        supervisor.stop(self.grace).await;
        Ok(())
    }

    /// Runs jobs until none of the worker's queues has a job that is ready or running. Retries and
    /// delayed jobs that are not due by then stay in the [`Memory`](crate::Memory). This fails on
    /// any other backend.
    pub async fn run_until_idle(self) -> Result<()> {
        let Store::Memory(memory) = self.backend.0.clone() else {
            return Err(Error::invalid("run_until_idle needs a memory backend"));
        };
        let queues: Vec<_> = self.checked_queues()?.into_iter().map(|(name, _)| name).collect();
        self.run(memory.until_idle(&queues)).await
    }

    fn checked_queues(&self) -> Result<Vec<(String, u32)>> {
        self.runner.handlers.check(self.concurrency)?;
        let handled = || self.runner.handlers.queues.iter().map(|name| (name.clone(), 1)).collect();
        let queues = self.queues.clone().unwrap_or_else(handled);
        let mut names = BTreeSet::new();
        for (name, weight) in &queues {
            limits::check_queue(name)?;
            if !names.insert(name) {
                return Err(Error::invalid(format!("queue {name} is named twice")));
            } else if !(1..=MAX_WEIGHT).contains(weight) {
                return Err(Error::invalid(format!(
                    "the weight of {name} must be from 1 to {MAX_WEIGHT}, but is {weight}"
                )));
            }
        }
        let (concurrency, timeout) = (self.concurrency, self.runner.timeout);
        let refuse = |rule: String| Err(Error::invalid(rule));
        if !(1..=MAX_QUEUES).contains(&queues.len()) {
            refuse(format!("a worker must have 1 to {MAX_QUEUES} queues, but has {}", queues.len()))
        } else if !(1..=MAX_CONCURRENCY).contains(&concurrency) {
            refuse(format!("concurrency must be from 1 to {MAX_CONCURRENCY}, but is {concurrency}"))
        } else if timeout.is_zero() || timeout > LONGEST_WAIT {
            refuse(format!("timeout must be above zero and at most a year, but is {timeout:?}"))
        } else {
            Ok(queues)
        }
    }
}
