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
    let (status, text) = request_text(shop, line, &body.to_string()).await;
    (status, serde_json::from_str(&text).unwrap_or_default())
}

async fn request_text(shop: &Process, line: &str, body: &str) -> (u16, String) {
    let address = shop.line("listening on").await;
    let mut link = TcpStream::connect(address.split_once("http://").unwrap().1).await.unwrap();
    let head = format!(
        "{line} HTTP/1.0\r\ncontent-type: application/json\r\ncontent-length: {}",
        body.len()
    );
    link.write_all(format!("{head}\r\n\r\n{body}").as_bytes()).await.unwrap();
    let mut response = String::new();
    in_time("a response", link.read_to_string(&mut response)).await.unwrap();
    let body = response.split_once("\r\n\r\n").unwrap().1;
    (response[9..12].parse().unwrap(), body.into())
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
    let mut db = PgConnection::connect(&url).await.unwrap();
    let sales = "SELECT string_agg(tenant || ' ' || cents, ', ' ORDER BY tenant) FROM sales";
    eventually("the sales", async || {
        let sales: Option<String> = sqlx::query_scalar(sales).fetch_one(&mut db).await.unwrap();
        sales.as_deref() == Some("fast 4, slow 3")
    })
    .await;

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

    // The first of three chunks has a bad line, and the others stand still while the prices are locked.
    let mut lock = PgConnection::connect(&url).await.unwrap();
    sqlx::raw_sql("BEGIN; LOCK prices").execute(&mut lock).await.unwrap();
    let prices = String::from_iter((1..250).map(|n| format!("product {n},{n}\r\n")));
    assert_eq!(
        request_text(&shop, "POST /imports", &format!("bad\n{prices}")).await.1,
        r#"{"import":1}"#
    );
    let shows = async |text| request_text(&shop, "GET /imports/1", "").await.1.contains(text);
    eventually("the bad chunk", async || shows("running: 0 of 3 chunks imported, 1 failed").await)
        .await;
    lock.close().await.unwrap();
    eventually("the report", async || {
        shop.stdout().contains("import 1 has failed, with 150 prices")
    })
    .await;
    assert!(shows("<progress value=2 max=3>").await);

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
