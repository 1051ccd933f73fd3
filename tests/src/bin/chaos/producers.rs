//! Producers: transactions that each write an order and enqueue its jobs, and commit or roll back.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::Result;
use forebay::{Client, Enqueued};
use sqlx::{Connection, PgConnection};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;

use crate::clock::{self, Micros};
use crate::job::Spec;
use crate::operator::Operator;
use crate::workload::Workload;

pub(crate) const CREATE_ORDERS: &str = "CREATE TABLE orders (first_serial bigint PRIMARY KEY)";
/// Their sessions' `application_name`.
pub(crate) const NAME: &str = "producer";

const PRODUCERS: u64 = 3;
/// Transactions a second, over all producers.
const PACE: u64 = 60;
const RETRY: Duration = Duration::from_millis(20);

pub(crate) fn named(url: &str) -> String {
    format!("{url}?application_name={NAME}")
}

/// One transaction.
#[derive(Clone)]
pub(crate) struct Order {
    pub(crate) serials: Range<u64>,
    /// Its jobs, if a fault chose them. Otherwise the workload tells them by their serials.
    pub(crate) planted: Vec<Spec>,
    /// By serial, if it got as far as enqueueing its jobs.
    pub(crate) answers: Vec<Enqueued>,
    pub(crate) end: End,
    pub(crate) placed_at: Micros,
    /// After it had taken its unique keys, and before its commit.
    pub(crate) enqueued_at: Micros,
    /// After its commit, if that got an answer.
    pub(crate) committed_at: Option<Micros>,
}

impl Order {
    pub(crate) fn new(serials: Range<u64>) -> Self {
        Self {
            serials,
            planted: Vec::new(),
            answers: Vec::new(),
            end: End::RolledBack,
            placed_at: clock::now(),
            enqueued_at: 0,
            committed_at: None,
        }
    }

    pub(crate) fn jobs(&self, workload: Workload) -> impl Iterator<Item = Spec> {
        self.serials.clone().enumerate().map(move |(place, serial)| {
            let job = self.planted.get(place).copied().unwrap_or_else(|| workload.job(serial));
            Spec { placed_at: self.placed_at, ..job }
        })
    }

    /// Writes its row, enqueues its jobs and publishes its event, in a transaction that the caller ends.
    pub(crate) async fn write(&mut self, tx: &mut PgConnection, jobs: Vec<Spec>) -> Result<()> {
        let row = sqlx::query("INSERT INTO orders VALUES ($1)").bind(self.serials.start as i64);
        row.execute(&mut *tx).await?;
        self.answers = enqueue(tx, jobs).await?;
        crate::topics::publish(tx, self.serials.start).await?;
        self.enqueued_at = clock::now();
        Ok(())
    }
}

/// What the producer saw.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum End {
    Committed,
    /// By choice, or because its link broke before the commit was sent.
    RolledBack,
    /// The commit got no answer. Only the order's row can tell.
    Uncertain,
}

pub(crate) struct Producers {
    shared: Arc<Shared>,
    tasks: JoinSet<Result<Vec<Order>>>,
}

struct Shared {
    url: String,
    operator: Operator,
    workload: Workload,
    rate: u64,
    began: Instant,
    next_serial: AtomicU64,
    committed: AtomicU64,
    stop: CancellationToken,
}

impl Producers {
    /// Commits about `rate` jobs a second, and catches up after an outage.
    pub(crate) fn start(url: &str, workload: Workload, rate: u64) -> Self {
        let shared = Arc::new(Shared {
            url: named(url),
            operator: Operator::new(url),
            workload,
            rate,
            began: Instant::now(),
            next_serial: AtomicU64::new(0),
            committed: AtomicU64::new(0),
            stop: CancellationToken::new(),
        });
        let tasks = (0..PRODUCERS).map(|number| produce(shared.clone(), number)).collect();
        Self { shared, tasks }
    }

    /// No job from this serial on has been enqueued yet.
    pub(crate) fn next_serial(&self) -> u64 {
        self.shared.next_serial.load(Ordering::SeqCst)
    }

    /// How many jobs are known to be committed.
    pub(crate) fn committed(&self) -> u64 {
        self.shared.committed.load(Ordering::SeqCst)
    }

    /// Returns every order, by serial.
    pub(crate) async fn stop(self) -> Result<Vec<Order>> {
        self.shared.stop.cancel();
        let mut orders = Vec::new();
        for placed in self.tasks.join_all().await {
            orders.extend(placed?);
        }
        orders.sort_by_key(|order| order.serials.start);
        Ok(orders)
    }
}

async fn produce(shared: Arc<Shared>, number: u64) -> Result<Vec<Order>> {
    let mut rng = fastrand::Rng::with_seed(shared.workload.seed.wrapping_add(number));
    let (mut orders, mut kept, mut cancels) = (Vec::new(), None, JoinSet::new());
    while !shared.stop.is_cancelled() {
        let done = shared.committed.load(Ordering::SeqCst) as f64;
        // The jitter keeps the producers out of step.
        let due = done / shared.rate as f64 + rng.f64() * PRODUCERS as f64 / PACE as f64;
        sleep_until(shared.began + Duration::from_secs_f64(due)).await;
        let connection = match kept.take() {
            Some(connection) => Ok(connection),
            None => PgConnection::connect(&shared.url).await,
        };
        let Ok(mut connection) = connection else {
            sleep(RETRY).await;
            continue;
        };

        // Now and then a burst, which leaves entries waiting in Redis.
        let usual = (2 * shared.rate / PACE).max(1);
        let count = rng.u64(1..=usual) * if rng.u32(..50) == 0 { 10 } else { 1 };
        let first = shared.next_serial.fetch_add(count, Ordering::SeqCst);
        let mut order = Order::new(first..first + count);
        match place(&mut connection, shared.workload, &mut order, &mut rng).await {
            Ok(()) => kept = Some(connection),
            Err(_) => sleep(RETRY).await,
        }
        if order.end == End::Committed {
            shared.committed.fetch_add(count, Ordering::SeqCst);
            for (job, answer) in order.jobs(shared.workload).zip(&order.answers) {
                if let Some(wait) = job.features.cancel_in_ms.filter(|_| !answer.is_duplicate()) {
                    cancels.spawn(cancel(shared.clone(), wait, job.serial, answer.id()));
                }
            }
        }
        orders.push(order);
    }
    cancels.join_all().await.into_iter().collect::<Result<()>>()?;
    Ok(orders)
}

async fn cancel(shared: Arc<Shared>, wait_ms: u64, serial: u64, id: i64) -> Result<()> {
    sleep(Duration::from_millis(wait_ms)).await;
    shared.operator.cancel(serial, id).await
}

async fn place(
    connection: &mut PgConnection,
    workload: Workload,
    order: &mut Order,
    rng: &mut fastrand::Rng,
) -> Result<()> {
    let mut tx = connection.begin().await?;
    order.write(&mut tx, order.jobs(workload).collect()).await?;
    // Later transactions then commit first, and the enqueuer's cursor passes these jobs.
    if rng.u32(..20) == 0 {
        sleep(Duration::from_millis(rng.u64(..200))).await;
    }
    if rng.u32(..10) == 0 {
        return Ok(tx.rollback().await?);
    }
    order.end = End::Uncertain;
    tx.commit().await?;
    (order.end, order.committed_at) = (End::Committed, Some(clock::now()));
    Ok(())
}

/// Answers by serial.
async fn enqueue(tx: &mut PgConnection, jobs: Vec<Spec>) -> Result<Vec<Enqueued>> {
    // Plain jobs go apart, since one with features changes the statement for all.
    let (plain, mut featured): (Vec<_>, Vec<_>) = jobs.into_iter().partition(Spec::is_plain);
    // Producers that took their keys in different orders would deadlock.
    featured.sort_by_key(|job| job.features.unique);
    let mut answers = Vec::new();
    for jobs in [plain, featured] {
        let enqueued = match jobs[..] {
            [job] => vec![Client::new().enqueue(tx, job).await?],
            _ => Client::new().enqueue_many(tx, jobs.clone()).await?,
        };
        answers.extend(jobs.into_iter().zip(enqueued));
    }
    answers.sort_by_key(|(job, _)| job.serial);
    Ok(answers.into_iter().map(|(_, answer)| answer).collect())
}
