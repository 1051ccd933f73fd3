//! The event of a new order, and its three subscribers. The route that publishes it knows none of them.

use std::time::Duration;

use axum::http::Request;
use axum::http::header::RETRY_AFTER;
use forebay::{Batch, Client, Context, Error, Event, Failure, Job, Outbox, Subscription};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::services::Services;

/// For a 429 that does not say how long to wait.
const USUAL_PAUSE: Duration = Duration::from_secs(60);

#[derive(Deserialize, Serialize)]
pub(crate) struct OrderPlaced {
    pub(crate) order_id: i64,
    pub(crate) cents: i32,
}

impl Event for OrderPlaced {
    const TOPIC: &'static str = "order.placed";
}

/// Safe to repeat at every start.
pub(crate) async fn subscribe(tx: &mut impl Outbox) -> Result<(), Error> {
    let named = |name| Subscription::new(name, OrderPlaced::TOPIC);
    Client::new().subscribe(tx, named("receipt").job::<Receipt>()).await?;
    Client::new().subscribe(tx, named("sales").job::<Sale>()).await?;
    Client::new().subscribe(tx, named("webhook").job::<Webhook>()).await
}

#[derive(Deserialize, Serialize)]
pub(crate) struct Receipt(pub(crate) OrderPlaced);

impl Job for Receipt {
    const KIND: &'static str = "order.receipt";
    const QUEUE: &'static str = "mail";
}

pub(crate) async fn receipt(Receipt(order): Receipt, cx: Context<Services>) -> Result<(), Failure> {
    let email = sqlx::query_scalar("SELECT email FROM orders WHERE id = $1").bind(order.order_id);
    let email: String = email.fetch_one(&cx.state().pool).await?;
    // A real mailer would take `cx.id()` as its idempotency key, since a job can run twice.
    println!("mail to {email:?}: order {} cost {} cents", order.order_id, order.cents);
    Ok(())
}

#[derive(Deserialize, Serialize)]
pub(crate) struct Sale(pub(crate) OrderPlaced);

impl Job for Sale {
    const KIND: &'static str = "order.sale";
}

/// Adds many orders to their tenants' totals in one statement, each exactly once.
pub(crate) async fn add_sales(batch: Batch<Sale, Services>) -> Result<(), Failure> {
    let mut sales: (Vec<&str>, Vec<i32>) = Default::default();
    for (Sale(order), cx) in batch.iter() {
        match cx.tenant() {
            Some(tenant) => sales.extend([(tenant, order.cents)]),
            None => batch.fail(cx, Failure::permanent("the order has no tenant")),
        }
    }
    // Two batches that took their rows in different orders could deadlock.
    let add =
        "INSERT INTO sales SELECT tenant, sum(cents) FROM unnest($1, $2) AS sale (tenant, cents)
               GROUP BY tenant ORDER BY tenant
               ON CONFLICT (tenant) DO UPDATE SET cents = sales.cents + excluded.cents";
    let mut tx = batch.state().pool.begin().await?;
    sqlx::query(add).bind(sales.0).bind(sales.1).execute(&mut *tx).await?;
    batch.complete_in(&mut tx).await?;
    Ok(tx.commit().await?)
}

#[derive(Deserialize, Serialize)]
pub(crate) struct Webhook(pub(crate) OrderPlaced);

impl Job for Webhook {
    const KIND: &'static str = "order.webhook";
    const QUEUE: &'static str = "webhooks";
    const TIMEOUT: Option<Duration> = Some(Duration::from_secs(30));
}

pub(crate) async fn webhook(Webhook(order): Webhook, cx: Context<Services>) -> Result<(), Failure> {
    let Services { http, webhook_url, .. } = cx.state();
    let tenant = cx.tenant().filter(|name| name.bytes().all(|byte| byte.is_ascii_alphanumeric()));
    let tenant = tenant.ok_or_else(|| Failure::permanent("this tenant has no webhook"))?;
    let request =
        Request::post(format!("{webhook_url}/{tenant}")).header("idempotency-key", cx.id());
    let response =
        http.request(request.body(json!({ "order": order.order_id }).to_string())?).await?;
    let retry_after = || response.headers().get(RETRY_AFTER)?.to_str().ok()?.parse().ok();
    match response.status().as_u16() {
        200..300 => Ok(()),
        410 => Err(Failure::permanent("the tenant has removed its webhook")),
        // The tenant's other webhooks would be refused too, so they all wait.
        429 => Err(Failure::pause_tenant(retry_after().map_or(USUAL_PAUSE, Duration::from_secs))),
        status => Err(format!("the webhook answered {status}").into()),
    }
}
