//! `examples/shop`, over HTTP, with each delivery.

use axum::extract::{Path, State};
use forebay_tests::process::{Process, forebay_bin};
use forebay_tests::rig::Rig;
use forebay_tests::servers::private_redis;
use forebay_tests::wait::{eventually, in_time};
use serde_json::{Value, json};
use sqlx::{Connection, PgConnection};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, oneshot};

/// A webhook that has arrived: its tenant, and what lets it be answered.
type Call = (String, oneshot::Sender<()>);

async fn receive_webhooks() -> (String, mpsc::UnboundedReceiver<Call>) {
    let hold = async |State(calls): State<mpsc::UnboundedSender<Call>>, Path(tenant)| {
        let (answer, answered) = oneshot::channel();
        calls.send((tenant, answer)).unwrap();
        answered.await.ok();
    };
    let ((sender, calls), socket) =
        (mpsc::unbounded_channel(), TcpListener::bind("127.0.0.1:0").await.unwrap());
    let url = format!("http://{}", socket.local_addr().unwrap());
    let routes = axum::Router::new().route("/{tenant}", axum::routing::post(hold));
    tokio::spawn(axum::serve(socket, routes.with_state(sender)).into_future());
    (url, calls)
}

async fn request(shop: &Process, line: &str, body: Value) -> (u16, Value) {
    let (address, body) = (shop.line("listening on").await, body.to_string());
    let mut link = TcpStream::connect(address.split_once("http://").unwrap().1).await.unwrap();
    let head = format!(
        "{line} HTTP/1.0\r\ncontent-type: application/json\r\ncontent-length: {}",
        body.len()
    );
    link.write_all(format!("{head}\r\n\r\n{body}").as_bytes()).await.unwrap();
    let mut response = String::new();
    in_time("a response", link.read_to_string(&mut response)).await.unwrap();
    let body = response.split_once("\r\n\r\n").unwrap().1;
    (response[9..12].parse().unwrap(), serde_json::from_str(body).unwrap_or_default())
}

async fn trade(redis_url: Option<String>) {
    let rig = Rig::new().await;
    rig.execute(&format!("CREATE DATABASE {}_shop", rig.schema)).await;
    let url = format!("{}/{}_shop", rig.postgres_url.rsplit_once('/').unwrap().0, rig.schema);
    let (webhook_url, mut calls) = receive_webhooks().await;
    let mut command = std::process::Command::new(forebay_bin().with_file_name("shop"));
    command.env_clear().envs([
        ("DATABASE_URL", &*url),
        ("WEBHOOK_URL", &webhook_url),
        ("LISTEN", "127.0.0.1:0"),
    ]);
    let shop = Process::spawn(command.envs(redis_url.map(|url| ("REDIS_URL", url))));

    for (tenant, cents, status) in [
        ("slow", 1, 200),
        ("slow", 2, 200),
        ("rich", 999_999, 402),
        ("*", 3, 400),
        ("fast", 4, 200),
    ] {
        let order = json!({ "tenant": tenant, "email": "ada@example.com", "cents": cents });
        assert_eq!(request(&shop, "POST /orders", order).await.0, status, "{tenant}");
    }
    let mut next = async || in_time("a webhook", calls.recv()).await.unwrap();
    let (first, second) = (next().await, next().await);
    assert!(first.0 != second.0 && first.0 != "rich" && second.0 != "rich", "{first:?} {second:?}");
    drop((first, second));
    assert_eq!(next().await.0, "slow");
    eventually("three receipts", async || shop.stdout().matches("mail to").count() == 3).await;
    assert!(!shop.stdout().contains("999999"));

    // The export stands still for as long as the payments are locked.
    let mut lock = PgConnection::connect(&url).await.unwrap();
    sqlx::raw_sql("BEGIN; LOCK payments").execute(&mut lock).await.unwrap();
    let export = request(&shop, "POST /exports", Value::Null).await.1;
    assert_eq!(request(&shop, "POST /exports", Value::Null).await.1, export);
    let show =
        async || request(&shop, &format!("GET /exports/{}", export["export"]), Value::Null).await.1;
    eventually("progress", async || show().await["progress"] == json!({ "done": 0, "of": 3 }))
        .await;
    lock.close().await.unwrap();
    let done = eventually("the export", async || {
        Some(show().await).filter(|it| it["state"] == "completed")
    })
    .await;
    assert_eq!(
        (&done["progress"]["done"], &done["csv"]),
        (&json!(3), &json!("order,cents\n1,1\n2,2\n5,4\n"))
    );

    shop.signal(nix::sys::signal::Signal::SIGINT);
    assert!(shop.wait().await.success());
}

#[tokio::test]
async fn with_postgres_alone() {
    trade(None).await;
}

#[tokio::test]
async fn with_redis() {
    let redis = private_redis(&[]);
    trade(Some(redis.url())).await;
}
