//! Transfers that must apply exactly once, whatever happens to workers and to Redis.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use forebay::{Client, Context, ErrorKind, Failure, Job, Worker};
use forebay_tests::proxy::Proxy;
use forebay_tests::rig::Rig;
use forebay_tests::servers::shared_redis;
use forebay_tests::wait::eventually;
use serde::{Deserialize, Serialize};
use sqlx::postgres::PgPoolOptions;
use sqlx::{AssertSqlSafe, PgPool};
use tokio::runtime::Runtime;

use super::{completed, wipe};

const SEED: u64 = 5;
const ACCOUNTS: usize = 20;
const WAVE: i64 = 80;

#[derive(Clone, Copy, Deserialize, Serialize)]
struct Transfer {
    number: i64,
    from: usize,
    to: usize,
    cents: i64,
    /// Its first run hangs until it has lost the job, and then pays all the same.
    stalls: bool,
}

impl Job for Transfer {
    const KIND: &'static str = "transfer";
    const MAX_ATTEMPTS: u32 = 100;
}

#[derive(Deserialize, Serialize)]
struct Receipt(i64);

impl Job for Receipt {
    const KIND: &'static str = "receipt";
    const MAX_ATTEMPTS: u32 = 100;
}

#[derive(Default)]
struct Seen {
    stalled: BTreeSet<i64>,
    refused: BTreeSet<i64>,
}

struct Bank {
    pool: PgPool,
    client: Client,
    seen: Arc<Mutex<Seen>>,
}

impl Bank {
    fn sql(&self, text: String) -> AssertSqlSafe<String> {
        AssertSqlSafe(text.replace("forebay.", &format!("{}.", self.client.schema())))
    }
}

async fn transfer(job: Transfer, cx: Context<Bank>) -> Result<(), Failure> {
    if job.stalls && cx.state().seen.lock().unwrap().stalled.insert(job.number) {
        tokio::spawn(async move {
            cx.cancelled().await;
            pay(job, cx).await.ok();
        });
        return std::future::pending().await;
    }
    pay(job, cx).await
}

async fn pay(job: Transfer, cx: Context<Bank>) -> Result<(), Failure> {
    let (bank, Transfer { number, from, to, cents, .. }) = (cx.state(), job);
    let mut tx = bank.pool.begin().await?;
    let writes = bank.sql(format!(
        "SELECT FROM forebay.accounts WHERE id IN ({from}, {to}) ORDER BY id FOR UPDATE;
         UPDATE forebay.accounts SET cents = cents - {cents} WHERE id = {from};
         UPDATE forebay.accounts SET cents = cents + {cents} WHERE id = {to};
         INSERT INTO forebay.books VALUES ('transfer', {number})"
    ));
    sqlx::raw_sql(writes).execute(&mut *tx).await?;
    bank.client.enqueue(&mut tx, Receipt(number)).await?;
    // A careless teller: it commits whatever the answer.
    if cx.complete_in(&mut tx).await.is_err_and(|error| error.kind() == ErrorKind::LeaseLost) {
        bank.seen.lock().unwrap().refused.insert(number);
    }
    Ok(tx.commit().await?)
}

async fn receipt(Receipt(number): Receipt, cx: Context<Bank>) -> Result<(), Failure> {
    let mut tx = cx.state().pool.begin().await?;
    cx.complete_in(&mut tx).await?;
    let write = cx.state().sql(format!("INSERT INTO forebay.books VALUES ('receipt', {number})"));
    sqlx::raw_sql(write).execute(&mut *tx).await?;
    Ok(tx.commit().await?)
}

/// A worker on a runtime of its own, so that dropping it ends every task and link at once.
struct Teller(Option<Runtime>);

impl Teller {
    fn start(rig: &Rig, redis_url: &str, seen: &Arc<Mutex<Seen>>) -> Self {
        let mut runtime = tokio::runtime::Builder::new_multi_thread();
        let runtime = runtime.worker_threads(1).enable_all().build().unwrap();
        let (url, client, seen) = (rig.postgres_url.clone(), rig.client.clone(), seen.clone());
        let backend = rig.backend_via(&url, redis_url);
        runtime.spawn(async move {
            let pool = PgPoolOptions::new().max_connections(4).connect(&url).await.unwrap();
            let worker = Worker::builder(backend, Bank { pool, client, seen }).concurrency(16);
            worker.handle(transfer).handle(receipt).run(std::future::pending::<()>()).await
        });
        Self(Some(runtime))
    }
}

impl Drop for Teller {
    fn drop(&mut self) {
        self.0.take().unwrap().shutdown_background();
    }
}

enum Fault {
    Kill,
    Wipe,
    CutOff,
}

#[tokio::test]
async fn the_books_balance_to_the_cent_through_kills_wipes_and_expired_leases() {
    let (rig, seen) = (Rig::with_redis().await, Arc::default());
    rig.execute(&format!(
        "CREATE TABLE forebay.accounts AS
             SELECT id, 0::bigint AS cents FROM generate_series(0, {ACCOUNTS} - 1) AS id;
         CREATE TABLE forebay.books (what text, number bigint);
         SELECT forebay.set_kind(kind, backoff => '1 ms') FROM unnest('{{transfer,receipt}}'::text[]) AS kind"
    ))
    .await;
    rig.shorten_lease().await;
    let (_enqueuer, proxy) = (rig.enqueuer(), Proxy::start(shared_redis().port()).await);
    let link = format!("redis://127.0.0.1:{}", proxy.port());
    let mut teller = Teller::start(&rig, &link, &seen);
    let (mut random, mut balances) = (fastrand::Rng::with_seed(SEED), [0; ACCOUNTS]);

    // No wipe follows the last two, so only their leases can bring those jobs back.
    let faults = [Fault::Wipe, Fault::Kill, Fault::Wipe, Fault::Kill, Fault::CutOff];
    let (mut total, mut stalled) = (0, 0);
    for fault in faults {
        stalled = total + random.i64(WAVE / 4..WAVE / 2);
        let wave = (total..total + WAVE).map(|number| {
            let (from, to) = (random.usize(..ACCOUNTS), random.usize(..ACCOUNTS));
            let cents = random.i64(1..100_000);
            balances[from] -= cents;
            balances[to] += cents;
            Transfer { number, from, to, cents, stalls: number == stalled }
        });
        rig.client.enqueue_many(&mut rig.pool.acquire().await.unwrap(), wave).await.unwrap();
        total += WAVE;
        eventually("a stall", async || seen.lock().unwrap().stalled.contains(&stalled)).await;
        match fault {
            Fault::Kill => teller = Teller::start(&rig, &link, &seen),
            Fault::Wipe => wipe(&rig).await,
            Fault::CutOff => proxy.cut(),
        }
    }
    let _relief = Teller::start(&rig, &rig.redis_url, &seen);
    rig.until_drained().await;
    proxy.heal();
    eventually("a late payment", async || seen.lock().unwrap().refused.contains(&stalled)).await;
    drop(teller);

    let cents = "SELECT array_agg(cents ORDER BY id) FROM forebay.accounts";
    assert_eq!(rig.value::<Vec<i64>>(cents).await, balances);
    let books = "SELECT count(*), count(DISTINCT number) FROM forebay.books GROUP BY what";
    assert_eq!(rig.rows::<(i64, i64)>(books).await, [(total, total); 2]);
    assert_eq!((completed(&rig).await, rig.count("dead").await), (2 * total, 0));
}
