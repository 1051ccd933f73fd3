//! Producers: transactions that each write an order and enqueue its jobs, and commit or roll back.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::Result;
use forebay::Client;
use sqlx::{Connection, PgConnection};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;

use crate::job::Workload;

pub(crate) const CREATE_ORDERS: &str = "CREATE TABLE orders (first_serial bigint PRIMARY KEY)";
/// Their sessions' `application_name`.
pub(crate) const NAME: &str = "producer";

const PRODUCERS: u64 = 3;
/// Transactions a second, over all producers.
const PACE: u64 = 60;
const RETRY: Duration = Duration::from_millis(20);

/// One transaction.
pub(crate) struct Order {
    pub(crate) serials: Range<u64>,
    /// The jobs' ids, if it got as far as enqueueing them.
    pub(crate) ids: Vec<i64>,
    pub(crate) end: End,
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
    tasks: JoinSet<Vec<Order>>,
}

struct Shared {
    url: String,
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
            url: format!("{url}?application_name={NAME}"),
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
    pub(crate) async fn stop(self) -> Vec<Order> {
        self.shared.stop.cancel();
        let mut orders: Vec<_> = self.tasks.join_all().await.into_iter().flatten().collect();
        orders.sort_by_key(|order| order.serials.start);
        orders
    }
}

async fn produce(shared: Arc<Shared>, number: u64) -> Vec<Order> {
    let mut rng = fastrand::Rng::with_seed(shared.workload.seed.wrapping_add(number));
    let (mut orders, mut kept) = (Vec::new(), None);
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
        let mut order =
            Order { serials: first..first + count, ids: Vec::new(), end: End::RolledBack };
        match place(&mut connection, &shared.workload, &mut order, &mut rng).await {
            Ok(()) => kept = Some(connection),
            Err(_) => sleep(RETRY).await,
        }
        if order.end == End::Committed {
            shared.committed.fetch_add(count, Ordering::SeqCst);
        }
        orders.push(order);
    }
    orders
}

async fn place(
    connection: &mut PgConnection,
    workload: &Workload,
    order: &mut Order,
    rng: &mut fastrand::Rng,
) -> Result<()> {
    let mut tx = connection.begin().await?;
    let row = sqlx::query("INSERT INTO orders VALUES ($1)").bind(order.serials.start as i64);
    row.execute(&mut *tx).await?;
    let jobs: Vec<_> = order.serials.clone().map(|serial| workload.job(serial)).collect();
    let enqueued = match jobs[..] {
        [job] => vec![Client::new().enqueue(&mut tx, job).await?],
        _ => Client::new().enqueue_many(&mut tx, jobs).await?,
    };
    order.ids = enqueued.iter().map(|job| job.id()).collect();
    // Later transactions then commit first, and the enqueuer's cursor passes these jobs.
    if rng.u32(..20) == 0 {
        sleep(Duration::from_millis(rng.u64(..200))).await;
    }
    if rng.u32(..10) == 0 {
        return Ok(tx.rollback().await?);
    }
    order.end = End::Uncertain;
    tx.commit().await?;
    order.end = End::Committed;
    Ok(())
}
