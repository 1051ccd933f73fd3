//! A small web shop. `routes.rs` publishes events and enqueues jobs, `orders.rs` and `export.rs` run
//! them, and this file starts both sides. `import.rs` has both sides of a workflow.

mod export;
mod import;
mod orders;
mod refusal;
mod routes;
mod services;
#[cfg(test)]
mod tests;

use std::env::var;
use std::time::Duration;

use anyhow::{Context, Result};
use forebay::{Backend, Client, Enqueuer, Job, Limits, Scope, Worker};
use sqlx::PgPool;
use tokio::net::TcpListener;
use tokio::signal::ctrl_c;

use crate::orders::Webhook;
use crate::services::Services;

const TABLES: &str = "CREATE TABLE IF NOT EXISTS orders (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    tenant text NOT NULL,
    email text NOT NULL,
    cents integer NOT NULL
);
CREATE TABLE IF NOT EXISTS sales (tenant text PRIMARY KEY, cents bigint NOT NULL);
CREATE TABLE IF NOT EXISTS prices (product text PRIMARY KEY, cents integer NOT NULL);
CREATE TABLE IF NOT EXISTS payments (order_id bigint REFERENCES orders, cents integer CHECK (cents <= 100000))";

#[tokio::main]
async fn main() -> Result<()> {
    let pool = PgPool::connect(&var("DATABASE_URL").context("set DATABASE_URL")?).await?;
    let services = Services::new(pool.clone(), var("WEBHOOK_URL").context("set WEBHOOK_URL")?);
    set_up(&pool).await?;

    let backend = match var("REDIS_URL") {
        Ok(url) => Backend::redis(&pool, &url)?,
        Err(_) => Backend::postgres(&pool),
    };
    let enqueuer = Enqueuer::new(backend.clone());
    let worker = Worker::builder(backend, services)
        .handle(orders::receipt)
        .handle(orders::webhook)
        .handle_batch(20, Duration::from_millis(200), orders::add_sales)
        .handle(export::export)
        .handle(import::chunk)
        .handle(import::report);

    let socket = TcpListener::bind(var("LISTEN").unwrap_or("127.0.0.1:3000".into())).await?;
    println!("listening on http://{}", socket.local_addr()?);
    let web = axum::serve(socket, routes::router(pool))
        .with_graceful_shutdown(async { drop(ctrl_c().await) });
    tokio::try_join!(
        async { anyhow::Ok(web.await?) },
        async { Ok(enqueuer.run(ctrl_c()).await?) },
        async { Ok(worker.run(ctrl_c()).await?) },
    )?;
    Ok(())
}

/// Safe to repeat at every start.
async fn set_up(pool: &PgPool) -> Result<()> {
    let (client, mut connection) = (Client::new(), pool.acquire().await?);
    sqlx::raw_sql(TABLES).execute(&mut *connection).await?;
    client.migrate(&mut connection).await?;
    orders::subscribe(&mut connection).await?;
    let one_at_a_time = Limits::new().concurrency(1);
    client.set_limits(&mut connection, Webhook::QUEUE, Scope::EachTenant, one_at_a_time).await?;
    Ok(())
}
