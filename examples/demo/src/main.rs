//! A small shop: people sign up, and each gets a welcome mail if, and only if, the sign-up commits.
//!
//! `shop.rs` is what an application would write. This file runs it on private servers.

mod audit;
mod mailer;
mod shop;

use std::time::Duration;

use anyhow::{Context, Result, bail};
use forebay::{Backend, Client, Database, Enqueuer, Worker};
use forebay_local::{Postgres, Redis};
use sqlx::PgPool;
use tempfile::TempDir;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::audit::Fate;
use crate::shop::Shop;

/// Who signs up, with which invitation, and what should come of it.
const VISITORS: [(&str, &str, Fate); 6] = [
    ("first@example.com", "spring", Fate::Mailed { attempt: 1 }),
    ("second@example.com", "summer", Fate::Mailed { attempt: 1 }),
    ("copycat@example.com", "spring", Fate::RolledBack),
    ("busy@example.com", "autumn", Fate::Mailed { attempt: 2 }),
    ("guesser@example.com", "monsoon", Fate::RolledBack),
    ("typo@example.invalid", "winter", Fate::Dead),
];

const TIME_LIMIT: Duration = Duration::from_secs(60);

#[tokio::main]
async fn main() -> Result<()> {
    println!("Starting a private Postgres and Redis in a temporary folder.");
    let folder = TempDir::with_prefix("forebay-demo-")?;
    let postgres = Postgres::builder(folder.path().join("postgres")).start()?;
    let redis = Redis::builder(folder.path().join("redis")).start()?;
    let (database_url, redis_url) = (postgres.url() + "?sslmode=disable", redis.url());

    // However this ends, dropping stops the servers and removes the folder.
    tokio::select! {
        result = timeout(TIME_LIMIT, run(&database_url, &redis_url)) => {
            result.context("the jobs did not finish")?
        }
        _ = tokio::signal::ctrl_c() => bail!("interrupted"),
    }
}

async fn run(database_url: &str, redis_url: &str) -> Result<()> {
    let pool = PgPool::connect(database_url).await?;
    Client::new().migrate(&mut *pool.acquire().await?).await?;
    let shop = Shop::open(pool.clone()).await?;

    // Neither Redis nor a worker is needed yet: the jobs wait in Postgres.
    println!("\nSign-ups");
    for (email, invitation, _) in VISITORS {
        match shop.sign_up(email, invitation).await {
            Ok(()) => println!("  {email:<22}committed"),
            Err(why) => println!("  {email:<22}rolled back, job and all: {why}"),
        }
    }

    println!("\nJobs");
    let backend = Backend::redis(Database::from(&pool), redis_url)?;
    let done = CancellationToken::new();
    tokio::try_join!(
        Enqueuer::new(backend.clone()).run(done.clone().cancelled_owned()),
        Worker::builder(backend, shop).handle(shop::welcome).run(done.clone().cancelled_owned()),
        async {
            let unfinished = "SELECT EXISTS (SELECT FROM forebay.jobs WHERE state <> 'dead')";
            while sqlx::query_scalar(unfinished).fetch_one(&pool).await? {
                sleep(Duration::from_millis(50)).await;
            }
            done.cancel();
            Ok(())
        },
    )?;

    audit::check(&pool, &VISITORS.map(|(email, _, fate)| (email, fate))).await
}
