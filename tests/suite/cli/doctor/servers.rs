//! Servers that are down, or set up wrongly.

use forebay_tests::pgbouncer::PgBouncer;
use forebay_tests::proxy::Proxy;
use forebay_tests::rig::redis;
use forebay_tests::servers::{private_redis, shared_postgres, shared_redis};

use super::{Report, Site};

#[tokio::test]
async fn one_server_is_examined_while_the_other_is_down() {
    let site = Site::new();
    site.sql("INSERT INTO forebay.streams (queue, delivery) VALUES ('mail', 'stream')").await;
    let link = Proxy::start(shared_redis().port()).await;
    link.cut();
    let address = format!("127.0.0.1:{}", link.port());

    let report = Report::of(&site, &format!("--redis-url redis://{address}")).await;
    report.has("redis", "fault", &address);
    report.has("workers", "skipped", "needs Redis for 1 queue");
    report.has("bloat", "ok", "");

    let report = Report::of(&site, &format!("--database-url postgres://{address}")).await;
    assert!(report.has("postgres", "fault", &address).contains("start it"));
    report.has("redis", "ok", "noeviction");
    assert_eq!(report.with("skipped").count(), 8);
}

#[tokio::test]
async fn an_evicting_redis_is_a_warning_and_a_full_one_a_fault() {
    let server = private_redis(&[("maxmemory", "1gb"), ("maxmemory-policy", "allkeys-lru")]);
    let site = Site { redis_url: server.url(), ..Site::new() };
    let _enqueuer = site.enqueuer();
    let report = Report::until(&site, "", "leader", "ok", "").await;
    assert!(report.has("redis", "warning", "allkeys-lru").contains("noeviction"));
    assert_eq!(report.0["faults"], 0);

    let run = async |words: &str| {
        redis(&server.url(), &words.split(' ').collect::<Vec<_>>()).await.unwrap();
    };
    run("SETRANGE ballast 92000000 x").await;
    let info = redis(&server.url(), &["INFO", "memory"]).await.unwrap().as_string().unwrap();
    let used = info.lines().find_map(|line| line.strip_prefix("used_memory:")).unwrap();
    let used: u64 = used.parse().unwrap();
    run(&format!("CONFIG SET maxmemory-policy noeviction maxmemory {}", used / 95 * 100)).await;
    Report::of(&site, "").await.has("redis", "warning", "nearly full");
    run("CONFIG SET maxmemory 10mb").await;
    Report::of(&site, "").await.has("redis", "fault", "is full");
}

#[tokio::test]
async fn a_pooler_is_a_fault_only_in_transaction_mode_and_is_left_clean() {
    let site = Site::new();
    for (mode, severity) in [("session", "ok"), ("transaction", "fault")] {
        let pooler = PgBouncer::start(shared_postgres(), &format!("pool_mode = {mode}")).await;
        let site = Site { database_url: pooler.url(), ..site.clone() };
        // A statement that the first run left prepared would fail the second.
        for _ in 0..2 {
            let report = Report::of(&site, "").await;
            report.has("pooler", severity, "");
            for check in ["postgres", "migrations", "grants", "transactions", "bloat"] {
                report.has(check, "ok", "");
            }
        }
    }
}

#[tokio::test]
async fn a_read_only_database_or_another_encoding_is_a_fault() {
    let site = Site::empty();
    let name = &site.schema;
    site.sql(&format!("CREATE DATABASE {name} ENCODING 'LATIN1' LOCALE 'C' TEMPLATE template0"))
        .await;
    site.sql(&format!("ALTER DATABASE {name} SET default_transaction_read_only = on")).await;
    let report =
        Report::of(&site, &format!("--database-url {}?dbname={name}", site.database_url)).await;
    report.has("postgres", "fault", "LATIN1");
    report.has("postgres", "fault", "read-only");
}
