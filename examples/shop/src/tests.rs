//! The shop's own tests. Only the one whose handler commits a transaction needs a server.

use std::time::Duration;

use axum::http::StatusCode;
use forebay::{Client, Job, Memory, NewJob, run_batch_handler_on, run_handler};
use forebay_local::Postgres;
use sqlx::PgPool;
use tokio::net::TcpListener;

use crate::orders::{self, OrderPlaced, Receipt, Sale, Webhook};
use crate::services::Services;

fn order(cents: i32) -> OrderPlaced {
    OrderPlaced { order_id: 7, cents }
}

#[tokio::test]
async fn an_order_reaches_each_subscriber_with_its_tenant() {
    let (jobs, mut memory) = (Client::new(), Memory::new());
    orders::subscribe(&mut memory).await.unwrap();
    assert_eq!(jobs.publish(&mut memory, order(500)).tenant("acme").await.unwrap(), 3);
    for job in
        [NewJob::from(Receipt(order(500))), Sale(order(500)).into(), Webhook(order(500)).into()]
    {
        jobs.assert_enqueued(&mut memory, job.tenant("acme")).await;
    }
    assert_eq!(memory.counts(Webhook::QUEUE).staged(), 1);
}

#[tokio::test]
async fn a_tenant_that_answers_429_is_paused_for_as_long_as_it_asks() {
    let socket = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", socket.local_addr().unwrap());
    let busy = async || (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "90")]);
    let routes = axum::Router::new().route("/acme", axum::routing::post(busy));
    tokio::spawn(axum::serve(socket, routes).into_future());

    let unused = PgPool::connect_lazy_with(Default::default());
    let job = NewJob::from(Webhook(order(500))).tenant("acme");
    let failure = run_handler(orders::webhook, job, Services::new(unused, url)).await.unwrap_err();
    assert_eq!((failure.is_pause(), failure.delay()), (true, Some(Duration::from_secs(90))));
}

#[tokio::test]
async fn a_batch_of_sales_commits_with_its_jobs_and_leaves_out_a_bad_one() {
    let folder = tempfile::tempdir().unwrap();
    let postgres = Postgres::builder(folder.path().join("postgres")).start().unwrap();
    let pool = PgPool::connect(&postgres.url()).await.unwrap();
    crate::set_up(&pool).await.unwrap();

    let sales = [("acme", 500), ("", 1), ("zenith", 30), ("acme", 70)];
    let jobs = sales.map(|(tenant, cents)| NewJob::from(Sale(order(cents))).tenant(tenant));
    let services = Services::new(pool.clone(), String::new());
    let runs = run_batch_handler_on(&pool, orders::add_sales, jobs, services).await;
    assert_eq!(Vec::from_iter(runs.iter().map(|run| run.is_committed)), [true, false, true, true]);
    let totals =
        sqlx::query_as::<_, (String, i64)>("SELECT tenant, cents FROM sales ORDER BY tenant")
            .fetch_all(&pool);
    assert_eq!(totals.await.unwrap(), [("acme".to_owned(), 570), ("zenith".into(), 30)]);
}
