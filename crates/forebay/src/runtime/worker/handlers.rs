//! A worker's handlers, by kind, with their types erased.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{self, BoxFuture};
use serde::de::DeserializeOwned;

use super::context::Context;
use crate::client::admin::KindPolicy;
use crate::error::{Error, Result};
use crate::job::{Job, decode_payload, limits};
use crate::runtime::delivery::attempts::FailureKind;
use crate::runtime::failure::Failure;

const MAX_BATCH: usize = 10_000;
const LONGEST_GATHER: Duration = Duration::from_secs(600);

pub(super) type HandlerFuture = BoxFuture<'static, Result<(), Failure>>;
type Handler<S> = Box<dyn Fn(&[u8], Context<S>) -> HandlerFuture + Send + Sync>;

/// How a worker runs one kind of job.
pub(super) struct KindHandler<S> {
    pub(super) handler: Handler<S>,
    /// What the handler declares, for the jobs that do not say otherwise.
    pub(super) policy: KindPolicy,
    /// The size and the wait of its batches, if it takes jobs in batches.
    pub(super) batch: Option<(usize, Duration)>,
}

pub(super) struct Handlers<S> {
    by_kind: HashMap<String, KindHandler<S>>,
    pub(super) fallback: Option<Handler<S>>,
    /// The default queues of the kinds that have a handler.
    pub(super) queues: BTreeSet<String>,
    handled_twice: Option<String>,
}

impl<S> Default for Handlers<S> {
    fn default() -> Self {
        Self {
            by_kind: HashMap::new(),
            fallback: None,
            queues: BTreeSet::new(),
            handled_twice: None,
        }
    }
}

impl<S> Handlers<S> {
    pub(super) fn add(&mut self, kind: String, queue: &str, handler: KindHandler<S>) {
        self.queues.insert(queue.to_owned());
        if self.by_kind.insert(kind.clone(), handler).is_some() {
            self.handled_twice = Some(kind);
        }
    }

    pub(super) fn has(&self, kind: &str) -> bool {
        self.by_kind.contains_key(kind)
    }

    pub(super) fn get(&self, kind: &str) -> Option<&KindHandler<S>> {
        self.by_kind.get(kind)
    }

    pub(super) fn policies(&self) -> impl Iterator<Item = (&str, KindPolicy)> {
        self.by_kind.iter().map(|(kind, handler)| (kind.as_str(), handler.policy))
    }

    pub(super) fn check(&self, concurrency: usize) -> Result<()> {
        if let Some(kind) = &self.handled_twice {
            return Err(Error::invalid(format!("kind {kind:?} has two handlers")));
        }
        if self.by_kind.is_empty() && self.fallback.is_none() {
            return Err(Error::invalid("a worker must have a handler"));
        }
        for (kind, KindHandler { policy, batch, .. }) in &self.by_kind {
            limits::check_kind(kind)?;
            let refuse = |rule: &str| Err(Error::invalid(format!("kind {kind:?}: {rule}")));
            if let Err(error) = policy.to_stored() {
                return refuse(&error.to_string());
            }
            match *batch {
                _ if policy.track_for.is_some() => {
                    return refuse("a handler cannot ask for tracking; store that with set_kind");
                }
                Some((size, wait)) if !(1..=MAX_BATCH).contains(&size) || wait > LONGEST_GATHER => {
                    return refuse(
                        "a batch must have 1 to 10000 jobs, and wait at most 10 minutes",
                    );
                }
                Some((size, _)) if size > concurrency => {
                    return refuse(&format!(
                        "each job of a batch takes a slot, so a batch of {size} needs a \
                         concurrency of at least {size}, but it is {concurrency}"
                    ));
                }
                _ => {}
            }
        }
        Ok(())
    }

    pub(super) fn start(&self, payload: Vec<u8>, cx: Context<S>) -> HandlerFuture {
        match self.by_kind.get(cx.kind()).map(|it| &it.handler).or(self.fallback.as_ref()) {
            Some(handler) => handler(&payload, cx),
            None => future::err(Failure(FailureKind::UnknownKind)).boxed(),
        }
    }
}

/// Returns what a job's type declares.
pub(super) fn policy_of<J: Job>() -> KindPolicy {
    let max_attempts = Some(J::MAX_ATTEMPTS).filter(|&it| it != limits::DEFAULT_MAX_ATTEMPTS);
    KindPolicy { max_attempts, timeout: J::TIMEOUT, backoff: J::BACKOFF, track_for: None }
}

/// Wraps a typed handler in one that decodes the payload first.
pub(super) fn erase<S, P: DeserializeOwned, Fut>(
    handler: impl Fn(P, Context<S>) -> Fut + Send + Sync + 'static,
) -> Handler<S>
where
    Fut: Future<Output = Result<(), Failure>> + Send + 'static,
{
    Box::new(move |payload, cx| match decode_payload(payload) {
        Ok(job) => handler(job, cx).boxed(),
        // The error from serde quotes the private payload, and a hook may log the failure.
        Err(error) if cx.attempt.job.is_private => {
            let why = format!("payload does not decode, at byte {}", error.column());
            future::err(Failure::permanent(why)).boxed()
        }
        Err(error) => {
            future::err(Failure::permanent(format!("payload does not decode: {error}"))).boxed()
        }
    })
}
