//! `forebay enqueuer`, and the HTTP routes.

use std::net::TcpListener;

use forebay_tests::process::Process;
use forebay_tests::servers::{private_postgres, private_redis};
use nix::sys::signal::Signal;

use super::{Site, answer, get};

#[tokio::test]
async fn the_leader_exports_the_backlog_and_a_standby_takes_over() {
    let site = Site::new();
    site.enqueue("later --queue mail --delay 1h");
    let backlog = r#"forebay_jobs{queue="mail",state="scheduled"} 1"#;
    let leader = site.enqueuer();
    answer(&leader, "/metrics", 200, backlog).await;
    answer(&leader, "/metrics", 200, "forebay_enqueuer_leader 1").await;
    assert_eq!(get(&leader, "/healthz").await.0, 200);
    assert_eq!(get(&leader, "/").await.0, 404);

    let standby = site.enqueuer();
    answer(&standby, "/readyz", 200, "ready").await;
    answer(&standby, "/metrics", 200, "forebay_enqueuer_leader 0").await;
    assert!(!get(&standby, "/metrics").await.1.contains("forebay_jobs{"));

    leader.terminate();
    assert!(leader.wait().await.success());
    answer(&standby, "/metrics", 200, backlog).await;
    standby.signal(Signal::SIGINT);
    assert!(standby.wait().await.success());
    assert_eq!(standby.stdout(), "");
    assert!(!standby.stderr().contains('\x1b'), "a pipe gets no colour");
}

#[tokio::test]
async fn readiness_names_the_server_that_is_down_and_health_stays() {
    let (mut postgres, mut redis) = (private_postgres(&[]), private_redis(&[]));
    let site = Site { database_url: postgres.url(), redis_url: redis.url(), ..Site::empty() };
    let site = site.migrated();
    let processes = [site.enqueuer(), site.worker("--listen 127.0.0.1:0", "true")];
    let all_answer = async |route, status, text| {
        for process in &processes {
            answer(process, route, status, text).await;
        }
    };
    all_answer("/readyz", 200, "ready").await;

    redis.stop().unwrap();
    all_answer("/readyz", 503, "Redis").await;
    redis.restart().unwrap();
    all_answer("/readyz", 200, "ready").await;

    postgres.stop().unwrap();
    all_answer("/readyz", 503, "Postgres").await;
    all_answer("/healthz", 200, "ok").await;
    postgres.restart().unwrap();
    all_answer("/readyz", 200, "ready").await;

    site.completion(site.enqueue("after")).await;
    all_answer("/metrics", 200, "forebay_").await;
}

#[test]
fn a_wrong_password_or_a_stopped_redis_is_one_line() {
    let mut redis = private_redis(&[("requirepass", "another")]);
    let address = format!("127.0.0.1:{}", redis.port());
    let site = Site { redis_url: format!("redis://:hunter2@{address}"), ..Site::new() };
    let assert_errors = |expected: &str| {
        for words in ["enqueuer --listen 127.0.0.1:0", "work -- true"] {
            let error = site.error(words, 1);
            assert!(error.contains("Redis") && error.contains(expected), "{error}");
            assert!(!error.contains("hunter2"), "{error}");
        }
    };
    assert_errors("password");
    redis.stop().unwrap();
    assert_errors(&address);
}

#[tokio::test]
async fn a_taken_port_is_one_line() {
    let (site, taken) = (Site::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let address = taken.local_addr().unwrap().to_string();
    let enqueuer = Process::spawn(site.command("enqueuer").env("FOREBAY_LISTEN", &address));
    assert_eq!(enqueuer.wait().await.code(), Some(1));
    let error = enqueuer.stderr();
    assert!(error.starts_with(&format!("error: cannot listen on {address}")), "{error}");
    assert_eq!(error.lines().count(), 1);
}

#[tokio::test]
async fn the_loudest_logs_hold_no_password_or_payload() {
    let redis = private_redis(&[("requirepass", "hunter2")]);
    let site = Site {
        database_url: Site::empty().database_url.replace('@', ":hunter2@"),
        redis_url: format!("redis://:hunter2@127.0.0.1:{}", redis.port()),
        ..Site::new()
    };
    let processes = ["enqueuer --listen 127.0.0.1:0", "work -- true"]
        .map(|words| Process::spawn(site.command(words).env("FOREBAY_LOG_LEVEL", "trace")));
    site.completion(site.enqueue(r#"mail "private""#)).await;
    for process in processes {
        process.terminate();
        assert!(process.wait().await.success());
        let log = process.stderr();
        assert!(log.contains("stopping on SIGTERM"), "{log}");
        assert!(!log.contains("hunter2") && !log.contains("private"), "{log}");
    }
}
