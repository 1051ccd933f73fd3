//! What the command logs, in either format, and what it never does.

use forebay_tests::process::Process;
use forebay_tests::proxy::Proxy;
use forebay_tests::servers::{private_redis, shared_postgres, shared_redis};
use forebay_tests::wait::eventually;
use serde_json::{Value, json};

use super::Site;

fn json_lines(log: &str) -> Vec<Value> {
    let parse = |line| serde_json::from_str(line).unwrap_or_else(|_| panic!("not JSON: {line}"));
    log.lines().map(parse).collect()
}

#[tokio::test]
async fn a_failed_job_is_logged_with_its_id_kind_queue_and_attempt() {
    let site = Site::new();
    let _enqueuer = site.enqueuer();
    for format in ["text", "json"] {
        let id = site.enqueue(&format!("welcome --queue {format} --max-attempts 1"));
        let worker = site.worker(&format!("--queue {format} --log-format {format}"), "exit 1");
        let line = worker.line("job is dead").await;
        let fields = json!({ "id": id, "kind": "welcome", "queue": format, "attempt": 1 });
        for (name, value) in fields.as_object().unwrap() {
            match format {
                "text" => assert!(line.contains(&format!("{name}={value}")), "{line}"),
                _ => assert_eq!(&json_lines(&line)[0][name], value, "{line}"),
            }
        }
    }
}

#[tokio::test]
async fn an_outage_of_either_server_is_logged_when_it_starts_and_not_at_each_try() {
    let postgres = Proxy::start(shared_postgres().port()).await;
    let redis = Proxy::start(shared_redis().port()).await;
    let site = Site::new();
    let words = format!(
        "enqueuer --listen 127.0.0.1:0 --log-format json \
         --database-url postgres://postgres@127.0.0.1:{} --redis-url redis://127.0.0.1:{}",
        postgres.port(),
        redis.port()
    );
    let (enqueuer, started) =
        (Process::spawn(&mut site.command(&words)), std::time::Instant::now());
    site.job_in("in_flight", site.enqueue("before")).await;
    for link in [&redis, &postgres] {
        let before = link.connections();
        link.cut();
        eventually("many tries to connect", async || link.connections() > before + 10).await;
        link.heal();
        site.job_in("in_flight", site.enqueue("after")).await;
    }
    enqueuer.line("working again").await;

    let lines = json_lines(&enqueuer.stderr());
    // It may warn again after half a minute, on a slow machine.
    let allowed = 1..=1 + started.elapsed().as_secs() as usize / 30;
    for server in ["redis", "postgres"] {
        let warnings =
            lines.iter().filter(|line| line["level"] == "warn" && line["server"] == server);
        assert!(allowed.contains(&warnings.count()), "{server}: {lines:#?}");
    }
    assert!(lines.len() <= 14 * allowed.end(), "{lines:#?}");
}

#[tokio::test]
async fn no_command_shows_the_password_of_a_wrong_url_in_either_format() {
    let (site, redis) = (Site::new(), private_redis(&[("requirepass", "another")]));
    let closed = Proxy::start(redis.port()).await;
    closed.cut();
    let (postgres, redis, closed) = (shared_postgres().port(), redis.port(), closed.port());
    let postgres_urls = [
        format!("postgres://nobody:hunter2@127.0.0.1:{postgres}/postgres?sslpassword=hunter2"),
        format!("postgres://127.0.0.1:{closed}/postgres?password=hunter2"),
        format!("postgres://app:12/hunter2@127.0.0.1:{closed}"),
        "host=127.0.0.1 password=hunter2".into(),
    ];
    let redis_urls = [
        format!("redis://:hunter2@127.0.0.1:{redis}"),
        format!("redis-cluster://app:hunter2@127.0.0.1:{closed}"),
        format!(
            "redis-sentinel://127.0.0.1:{redis}?sentinelServiceName=a&sentinelPassword=hunter2"
        ),
        format!("redis://app:12/hunter2@127.0.0.1:{closed}"),
    ];
    let with_both = ["doctor", "doctor --json", "enqueuer --listen 127.0.0.1:0", "work -- true"];
    let with_postgres = ["migrate", "status", "enqueue a", "job 1", "dead list", "cron list"];
    for (variable, urls, commands) in [
        ("DATABASE_URL", postgres_urls, [&with_both[..], &with_postgres].concat()),
        ("REDIS_URL", redis_urls, with_both.to_vec()),
    ] {
        for (url, words) in urls.iter().flat_map(|url| commands.iter().map(move |it| (url, it))) {
            for format in ["text", "json"] {
                let mut command =
                    site.command(&format!("--log-level trace --log-format {format} {words}"));
                let process = Process::spawn(command.env(variable, url));
                assert!(!process.wait().await.success(), "{words} with {url}");
                let (printed, log) = (process.stdout(), process.stderr());
                assert!(!format!("{printed}{log}").contains("hunter2"), "{words}: {printed}{log}");
                match format {
                    "text" => assert!(log.lines().last().unwrap().starts_with("error: "), "{log}"),
                    _ => assert_eq!(json_lines(&log).last().unwrap()["level"], "error", "{log}"),
                }
            }
        }
    }
}
