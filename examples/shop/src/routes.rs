//! The shop's HTTP side.

use std::time::Duration;

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router};
use forebay::{Client, Job};
use serde::Deserialize;
use serde_json::{Value, json};
use sqlx::PgPool;

use crate::export::Export;
use crate::import;
use crate::orders::OrderPlaced;
use crate::refusal::Refusal;

const KEEP_EXPORTS: Duration = Duration::from_secs(24 * 3600);

pub(crate) fn router(pool: PgPool) -> Router {
    Router::new()
        .route("/orders", post(order))
        .route("/exports", post(start_export))
        .route("/exports/{id}", get(show_export))
        .route("/imports", post(import::start))
        .route("/imports/{id}", get(import::show))
        .with_state(pool)
}

#[derive(Deserialize)]
struct Order {
    tenant: String,
    email: String,
    cents: i32,
}

async fn order(
    State(pool): State<PgPool>,
    Json(order): Json<Order>,
) -> Result<Json<Value>, Refusal> {
    let (jobs, mut tx) = (Client::new(), pool.begin().await?);
    let insert = sqlx::query_scalar(
        "INSERT INTO orders (tenant, email, cents) VALUES ($1, $2, $3) RETURNING id",
    );
    let order_id =
        insert.bind(&order.tenant).bind(&order.email).bind(order.cents).fetch_one(&mut *tx).await?;
    jobs.publish(&mut tx, OrderPlaced { order_id, cents: order.cents })
        .tenant(order.tenant)
        .await?;
    // If the payment is declined, the subscribers' jobs roll back with the order.
    sqlx::query("INSERT INTO payments VALUES ($1, $2)")
        .bind(order_id)
        .bind(order.cents)
        .execute(&mut *tx)
        .await?;
    tx.commit().await?;
    Ok(Json(json!({ "order": order_id })))
}

async fn start_export(State(pool): State<PgPool>) -> Result<Json<Value>, Refusal> {
    let mut connection = pool.acquire().await?;
    // A second click joins the export that is under way.
    let job = Client::new()
        .enqueue(&mut connection, Export)
        .track_for(KEEP_EXPORTS)
        .unique_key("all")
        .await?;
    Ok(Json(json!({ "export": job.id() })))
}

async fn show_export(
    State(pool): State<PgPool>,
    Path(id): Path<i64>,
) -> Result<Json<Value>, Refusal> {
    let job = Client::new().job(&mut *pool.acquire().await?, id).await?;
    let job = job.filter(|job| job.kind() == Export::KIND).ok_or(Refusal(StatusCode::NOT_FOUND))?;
    let (progress, csv) = (job.progress::<Value>()?, job.output::<String>()?);
    Ok(Json(json!({ "state": job.state().to_string(), "progress": progress, "csv": csv })))
}
