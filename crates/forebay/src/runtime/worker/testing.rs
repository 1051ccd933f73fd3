//! Runs a handler in an application's tests, without a worker.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use serde::de::DeserializeOwned;

use super::attempt::Attempt;
use super::batch::{Batch, Failures};
use super::context::Context;
use super::meters::Meter;
use crate::client::driver::Connection;
use crate::error::Result;
use crate::job::{Job, NewJob, decode_payload};
use crate::postgres::database::Database;
use crate::runtime::delivery::attempts::FailureKind;
use crate::runtime::delivery::memory::Memory;
use crate::runtime::delivery::source_set::SourceSet;
use crate::runtime::delivery::store::AttemptStore;
use crate::runtime::delivery::test_store::TestStore;
use crate::runtime::failure::Failure;

/// Calls one handler for the first attempt at a job, and returns what it returns.
///
/// The job is encoded to JSON and decoded again. It may be a [`NewJob`] with a tenant or headers.
/// There is no worker, so there are no hooks and no timeout, and a panic in the handler reaches the
/// test. For a handler that calls [`Context::complete_in`], use [`run_handler_on`].
///
/// ```
/// # #[derive(serde::Serialize, serde::Deserialize)] struct Welcome { user_id: i64 }
/// # impl forebay::Job for Welcome { const KIND: &'static str = "email.welcome"; }
/// use forebay::{Context, Failure};
///
/// async fn welcome(job: Welcome, _: Context<()>) -> Result<(), Failure> {
///     if job.user_id > 0 { Ok(()) } else { Err(Failure::permanent("no such user")) }
/// }
/// # #[tokio::main(flavor = "current_thread")] async fn main() {
/// let failure = forebay::run_handler(welcome, Welcome { user_id: 0 }, ()).await.unwrap_err();
/// assert!(failure.is_permanent());
/// # }
/// ```
///
/// # Panics
///
/// Panics if the job breaks a limit, is of another kind than the handler's, or does not decode.
pub async fn run_handler<J, S, Fut>(
    handler: impl FnOnce(J, Context<S>) -> Fut,
    job: impl Into<NewJob>,
    state: S,
) -> Result<(), Failure>
where
    J: Job + DeserializeOwned,
    Fut: Future<Output = Result<(), Failure>>,
{
    let memory = Memory::new();
    let (job, cx) = start(&memory, store_of(&memory), job.into(), Arc::new(state));
    handler(job, cx).await
}

/// What became of a job that a test gave to [`run_handler_on`] or [`run_batch_handler_on`].
#[derive(Debug)]
#[must_use = "a test should look at what became of the job"]
#[non_exhaustive]
pub struct HandlerRun {
    /// The id that the handler saw.
    pub id: i64,
    /// What the handler returned. As in a worker, `Ok` becomes a failure if the transaction given to
    /// `complete_in` did not commit.
    pub result: Result<(), Failure>,
    /// Whether the job is complete. A commit completes it even if the handler then fails.
    pub is_completed: bool,
    /// Whether it was completed by a transaction given to `complete_in`, which has committed.
    pub is_committed: bool,
}

/// Like [`run_handler`], for a handler that calls [`Context::complete_in`] on a real transaction.
///
/// `database` is the pool, or the [`Database`], that the handler writes to. Forebay asks it whether
/// that transaction committed. The job itself is never stored there, so tests can share a database.
///
/// ```
/// # #[derive(serde::Serialize, serde::Deserialize)] struct Charge;
/// # impl forebay::Job for Charge { const KIND: &'static str = "charge"; }
/// async fn charge(_: Charge, cx: forebay::Context<sqlx::PgPool>) -> Result<(), forebay::Failure> {
///     let mut tx = cx.state().begin().await?;
///     cx.complete_in(&mut tx).await?;
///     Ok(tx.commit().await?)
/// }
/// # async fn test(pool: sqlx::PgPool) {
/// let run = forebay::run_handler_on(&pool, charge, Charge, pool.clone()).await;
/// assert!(run.is_committed, "{run:?}");
/// # }
/// ```
///
/// # Panics
///
/// As [`run_handler`] does, and if the database cannot be reached.
pub async fn run_handler_on<J, S, Fut>(
    database: impl Into<Database>,
    handler: impl FnOnce(J, Context<S>) -> Fut,
    job: impl Into<NewJob>,
    state: S,
) -> HandlerRun
where
    J: Job + DeserializeOwned,
    Fut: Future<Output = Result<(), Failure>>,
{
    let memory = Memory::new();
    let store = Arc::new(TestStore::new(store_of(&memory)));
    let (job, cx) = start(&memory, store.clone(), job.into(), Arc::new(state));
    let attempt = cx.attempt.clone();
    let result = handler(job, cx).await;
    conclude(database.into(), &store, vec![(attempt, result)]).await.remove(0)
}

/// Like [`run_handler_on`], for a batch handler. It answers for each job, in the same order.
///
/// # Panics
///
/// As [`run_handler_on`] does, and if there is no job, or two share an order key or a unique key.
pub async fn run_batch_handler_on<J, S, Fut>(
    database: impl Into<Database>,
    handler: impl FnOnce(Batch<J, S>) -> Fut,
    jobs: impl IntoIterator<Item: Into<NewJob>>,
    state: S,
) -> Vec<HandlerRun>
where
    J: Job + DeserializeOwned,
    Fut: Future<Output = Result<(), Failure>>,
{
    let (memory, state, failures) = (Memory::new(), Arc::new(state), Failures::default());
    let store = Arc::new(TestStore::new(store_of(&memory)));
    let begin = |job| start(&memory, store.clone(), job, state.clone());
    let jobs: Vec<_> = jobs.into_iter().map(Into::into).map(begin).collect();
    assert!(!jobs.is_empty(), "a batch has at least one job");
    let attempts: Vec<_> = jobs.iter().map(|(_, cx)| cx.attempt.clone()).collect();
    let result = handler(Batch::new(jobs, failures.clone())).await;
    let with_result = |attempt: Arc<Attempt>| {
        let own = failures.lock().remove(&attempt.entry);
        (attempt, own.map_or_else(|| result.clone(), Err))
    };
    let ended = attempts.into_iter().map(with_result).collect();
    conclude(database.into(), &store, ended).await
}

fn store_of(memory: &Memory) -> Arc<dyn AttemptStore> {
    SourceSet::in_memory(memory, &[], String::new()).store
}

fn start<J: Job + DeserializeOwned, S>(
    memory: &Memory,
    store: Arc<dyn AttemptStore>,
    job: NewJob,
    state: Arc<S>,
) -> (J, Context<S>) {
    assert_eq!(job.kind, J::KIND, "the job is not of the handler's kind");
    let meter = Meter::new(&job.queue.as_ref().into(), J::KIND);
    let (entry, job) = or_panic(memory.start_now(job));
    let (payload, attempt) = Attempt::new(store, meter.into(), entry, job);
    let job =
        decode_payload(&payload).unwrap_or_else(|error| panic!("payload does not decode: {error}"));
    (job, Context { state, attempt: Arc::new(attempt) })
}

/// Decides what became of each attempt, as a worker would.
async fn conclude(
    database: Database,
    store: &TestStore,
    ended: Vec<(Arc<Attempt>, Result<(), Failure>)>,
) -> Vec<HandlerRun> {
    let (mut connection, mut runs) = (or_panic(database.connect().await), Vec::new());
    for (attempt, mut result) in ended {
        let id = attempt.job.id;
        let is_committed =
            or_panic(store.has_committed(&mut Connection::Sqlx(&mut connection), id).await);
        if attempt.is_transactional.load(Ordering::Acquire) && !is_committed {
            result = result.and(Err(Failure(FailureKind::Unconfirmed)));
        }
        runs.push(HandlerRun {
            id,
            is_completed: is_committed || result.is_ok(),
            is_committed,
            result,
        });
    }
    sqlx::Connection::close(connection).await.ok();
    runs
}

fn or_panic<T>(result: Result<T>) -> T {
    result.unwrap_or_else(|error| panic!("{error}"))
}
