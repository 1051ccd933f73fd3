//! `forebay dashboard` over plain HTTP: its guards and its limits. tests/browser has the pages.

use std::collections::HashSet;
use std::process::Command;

use forebay_tests::process::Process;
use forebay_tests::proxy::Proxy;
use forebay_tests::servers::{private_postgres, scratch_dir, shared_postgres};
use forebay_tests::wait::{eventually, in_time};
use futures_util::future::join_all;
use serde_json::Value;
use sqlx::{AssertSqlSafe, Connection, PgConnection, Row};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::Site;

const TOKEN: &str = "correct-horse-battery";
const PAUSE: &str = r#"{"queue": "mail", "paused": true}"#;
const READS: [&str; 13] = [
    "snapshot",
    "history",
    "minutes?minutes=1440",
    "queue?name=default",
    "queue/usage?name=default",
    "jobs",
    "jobs/1",
    "matching/count?action=cancel&queue=default",
    "dead",
    "dead/groups",
    "schedules",
    "subscriptions",
    "kinds",
];
const CHANGES: [&str; 13] = [
    "pause",
    "limits",
    "retention",
    "queue/delete",
    "cancel",
    "run",
    "move",
    "matching?action=cancel",
    "schedules/run",
    "dead/retry/job",
    "dead/delete/job",
    "dead/retry/group",
    "dead/delete/group",
];

/// Someone who sends these headers with every request.
#[derive(Clone)]
pub(super) struct Visitor {
    address: String,
    headers: Vec<(&'static str, String)>,
}

pub(super) struct Reply {
    pub(super) status: u16,
    head: String,
    body: String,
}

impl Visitor {
    /// Someone who opens the link in a line of output, and so has the token if the link carries one.
    pub(super) fn by(line: &str) -> Self {
        let link = line.split_once("http://").unwrap().1;
        match link.split_once("/#token=") {
            Some((address, token)) => {
                Self::at(address).with("Authorization", &format!("Bearer {token}"))
            }
            None => Self::at(link),
        }
    }

    fn at(address: &str) -> Self {
        let headers = vec![("Host", address.into()), ("Content-Type", "application/json".into())];
        Self { address: address.into(), headers }
    }

    pub(super) fn with(&self, name: &'static str, value: &str) -> Self {
        let mut visitor = self.clone();
        visitor.headers.retain(|(other, _)| *other != name);
        visitor.headers.push((name, value.into()));
        visitor
    }

    async fn send(&self, method: &str, route: &str, body: &str) -> Reply {
        let mut request =
            format!("{method} {route} HTTP/1.1\r\nContent-Length: {}\r\n", body.len());
        request.extend(self.headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")));
        let mut link = TcpStream::connect(&self.address).await.unwrap();
        link.write_all(format!("{request}\r\n{body}").as_bytes()).await.unwrap();
        let mut reply = Vec::new();
        // A request that is refused unread ends in a reset, after the reply.
        let _ = in_time("an HTTP response", link.read_to_end(&mut reply)).await;
        let reply = String::from_utf8(reply).unwrap();
        let (head, body) = reply.split_once("\r\n\r\n").unwrap();
        Reply { status: head[9..12].parse().unwrap(), head: head.into(), body: body.into() }
    }

    pub(super) async fn get(&self, route: &str) -> Reply {
        self.send("GET", &format!("/api/{route}"), "").await
    }

    async fn post(&self, route: &str, body: &str) -> Reply {
        self.send("POST", &format!("/api/{route}"), body).await
    }

    pub(super) async fn json(&self, route: &str) -> Value {
        let reply = self.get(route).await;
        assert_eq!(reply.status, 200, "{route}: {}", reply.body);
        serde_json::from_str(&reply.body).unwrap()
    }

    pub(super) async fn snapshot_where(&self, what: &str, test: impl Fn(&Value) -> bool) -> Value {
        eventually(what, async || Some(self.json("snapshot").await).filter(&test)).await
    }
}

fn dashboard(site: &Site, options: &str) -> Command {
    site.command(&format!("dashboard --listen 127.0.0.1:0 {options}"))
}

async fn visit(command: &mut Command) -> (Process, Visitor) {
    let process = Process::spawn(command);
    let visitor = Visitor::by(&process.line("Dashboard: ").await);
    (process, visitor)
}

async fn is_paused(site: &Site) -> bool {
    !site.sql("SELECT FROM forebay.flow_rules WHERE paused").await.is_empty()
}

/// Dead jobs of one kind and error, which died an hour ago.
async fn bury(site: &Site, kind: &str, jobs: u32) {
    site.sql(&format!(
        r#"INSERT INTO forebay.dead_jobs (id, queue, kind, payload, run_at, max_attempts, priority, tenant,
               attempt, errors, enqueued_at, payload_bytes, died_at)
           SELECT nextval('forebay.staged_jobs_id_seq'), 'mail', '{kind}', '{{}}', now(), 1, 0, '', 1,
               '[{{"attempt": 1, "error": "refused"}}]', now(), 2, now() - interval '1 hour'
           FROM generate_series(1, {jobs})"#
    ))
    .await;
}

#[test]
fn an_address_beyond_loopback_is_refused_without_a_token() {
    // No machine has this address, so even a broken guard would not listen on it.
    for words in ["dashboard --listen 192.0.2.1:0", "dev --dashboard 192.0.2.1:0"] {
        assert!(Site::empty().error(words, 2).contains("needs a token"));
    }
}

#[tokio::test]
async fn by_default_it_makes_a_token_that_only_the_printed_link_holds() {
    let (site, mut tokens) = (Site::new(), HashSet::new());
    for _ in 0..2 {
        let process = Process::spawn(&mut dashboard(&site, "--log-level trace"));
        let stranger = Visitor::by(&process.line("listening on").await);
        for route in READS {
            assert_eq!(stranger.get(route).await.status, 401, "{route}");
        }
        for route in CHANGES {
            assert_eq!(stranger.post(route, PAUSE).await.status, 401, "{route}");
        }
        let link = process.line("Dashboard: ").await;
        Visitor::by(&link).json("jobs").await;
        process.terminate();
        assert!(process.wait().await.success());
        let token = link.split_once("#token=").unwrap().1.to_owned();
        assert!(!process.stderr().contains(&token) && tokens.insert(token));
    }
}

#[tokio::test]
async fn with_a_token_every_call_needs_it_and_no_log_shows_it() {
    let (site, dir) = (Site::new(), scratch_dir());
    let file = dir.path().join("token");
    std::fs::write(&file, "hunter2").unwrap();
    let error = site.error(&format!("dashboard --token-file {}", file.display()), 2);
    assert!(error.contains("16 to 512") && !error.contains("hunter2"), "{error}");

    std::fs::write(&file, format!("\u{feff}{TOKEN}\r\n")).unwrap();
    let mut by_file =
        dashboard(&site, &format!("--log-level trace --token-file {}", file.display()));
    let mut by_variable = dashboard(&site, "--log-level trace");
    for command in [&mut by_file, by_variable.env("FOREBAY_DASHBOARD_TOKEN", TOKEN)] {
        let (process, nobody) = visit(command).await;
        let bearer = |token: &str| nobody.with("Authorization", &format!("Bearer {token}"));
        for stranger in [nobody.clone(), bearer(&TOKEN[..16]), bearer(&TOKEN.to_uppercase())] {
            for route in READS {
                assert_eq!(stranger.get(route).await.status, 401, "{route}");
            }
            for route in CHANGES {
                assert_eq!(stranger.post(route, PAUSE).await.status, 401, "{route}");
            }
        }
        assert!(!is_paused(&site).await);
        assert_eq!(bearer(TOKEN).get("jobs").await.status, 200);
        process.terminate();
        assert!(process.wait().await.success());
        assert!(!(process.stderr() + &process.stdout()).contains(TOKEN));
    }
}

#[tokio::test]
async fn only_its_own_page_can_use_it() {
    let site = Site::new();
    let (_process, page) = visit(&mut dashboard(&site, "--allow-host Jobs.example")).await;
    for host in ["other.example", "localhost.example:80", "127.0.0.1.example", ""] {
        assert_eq!(page.with("Host", host).send("GET", "/", "").await.status, 403, "{host}");
        assert_eq!(page.with("Host", host).post("pause", PAUSE).await.status, 403, "{host}");
    }
    for host in ["localhost:1", "[::1]:1", "jobs.example"] {
        let reply = page.with("Host", host).send("GET", "/", "").await;
        assert_eq!(reply.status, 200, "{host}");
        assert!(reply.head.contains("content-security-policy: default-src 'none';"));
    }
    for origin in ["http://other.example", "http://127.0.0.1:1", "null"] {
        assert_eq!(page.with("Origin", origin).post("pause", PAUSE).await.status, 403, "{origin}");
    }
    assert_eq!(page.with("Sec-Fetch-Site", "cross-site").get("jobs").await.status, 403);
    assert_eq!(page.with("Content-Type", "text/plain").post("pause", PAUSE).await.status, 415);
    for route in CHANGES {
        assert_eq!(page.send("GET", &format!("/api/{route}"), PAUSE).await.status, 405, "{route}");
    }
    assert!(!is_paused(&site).await);

    let own = page.with("Origin", &format!("http://{}", page.address));
    assert_eq!(own.post("pause", PAUSE).await.status, 200);
    assert!(is_paused(&site).await);
}

#[tokio::test]
async fn read_only_refuses_every_change() {
    let site = Site::new();
    site.enqueue("mail");
    let (_process, page) = visit(&mut dashboard(&site, "--read-only")).await;
    for route in CHANGES {
        assert_eq!(page.post(route, PAUSE).await.body, "this dashboard is read-only\n", "{route}");
    }
    for route in READS {
        page.json(route).await;
    }
    assert!(!is_paused(&site).await);
}

#[tokio::test]
async fn a_wrong_request_is_told_why_and_changes_nothing() {
    let site = Site::new();
    bury(&site, "mail", 1).await;
    let (_process, page) = visit(&mut dashboard(&site, "")).await;
    for (route, why) in [
        ("jobs?state=done", "state must be one of"),
        ("jobs?payload=%7Bx", "is not JSON"),
        ("jobs?kind=%00", "must not contain NUL"),
        ("jobs?after=x", "after: invalid digit"),
        ("jobs/99999999999999999999", "Cannot parse"),
    ] {
        let reply = page.get(route).await;
        assert!(reply.status == 400 && reply.body.contains(why), "{route}: {}", reply.body);
    }
    let huge = format!(r#"{{"id": "1"{}}}"#, " ".repeat(33 << 10));
    for (route, body, status) in [
        ("dead/delete/job", &*huge, 413),
        ("dead/delete/group", "{}", 422),
        ("dead/delete/group", r#"{"group": "", "as_of": 0}"#, 400),
        ("pause", r#"{"queue": "no such name", "paused": true}"#, 400),
        ("pause", r#"{"queue": "mail", "paused": true, "span": "soon"}"#, 400),
        ("limits", r#"{"queue": "mail", "concurrency": 0, "per": "1s"}"#, 400),
        ("retention", r#"{"queue": "mail", "keep_dead": "0"}"#, 400),
        ("queue/delete", r#"{"name": "mail"}"#, 400),
        ("matching?action=cancel&state=dead", r#"{"rest": ""}"#, 400),
        ("matching?action=move&state=dead", r#"{"rest": "1:1"}"#, 400),
        ("schedules/run", r#"{"name": "gone"}"#, 404),
    ] {
        assert_eq!(page.post(route, body).await.status, status, "{route}");
    }
    assert_eq!(site.job(1).await.unwrap()["state"], "dead");
}

#[tokio::test]
async fn deleting_a_group_spares_other_groups_and_later_deaths() {
    let site = Site::new();
    bury(&site, "doomed", 2500).await;
    bury(&site, "spared", 1).await;
    let (_process, page) = visit(&mut dashboard(&site, "")).await;
    let shown = page.json("dead/groups").await;
    site.sql("UPDATE forebay.dead_jobs SET died_at = now() WHERE id = 7").await;
    let body =
        format!(r#"{{"group": {}, "as_of": {}}}"#, shown["groups"][0]["group"], shown["as_of"]);
    let is_finished = async || page.post("dead/delete/group", &body).await.body.contains(":null}");
    eventually("the last batch", is_finished).await;
    let left = site.sql("SELECT id FROM forebay.dead_jobs ORDER BY id").await;
    assert_eq!(left.iter().map(|row| row.get(0)).collect::<Vec<i64>>(), [7, 2501]);
    assert_eq!(page.json("dead/groups").await["jobs"], 2);
}

#[tokio::test]
async fn a_job_that_dies_while_it_is_being_cancelled_is_kept() {
    let site = Site::new();
    let id = site.enqueue("mail");
    let (_process, page) = visit(&mut dashboard(&site, "")).await;
    let mut dying = PgConnection::connect(&site.database_url).await.unwrap();
    let die = format!(
        "BEGIN; WITH job AS (DELETE FROM {0}.staged_jobs RETURNING *)
         INSERT INTO {0}.dead_jobs (id, queue, kind, payload, run_at, max_attempts, priority, tenant,
             attempt, errors, enqueued_at, payload_bytes)
         SELECT id, queue, kind, payload, now(), 1, 0, '', 1, '[]', now(), 2 FROM job",
        site.schema
    );
    sqlx::raw_sql(AssertSqlSafe(die)).execute(&mut dying).await.unwrap();
    let commit = async {
        let blocks = "SELECT EXISTS (SELECT FROM pg_locks
            WHERE NOT granted AND pg_backend_pid() = ANY (pg_blocking_pids(pid)))";
        let is_waiting =
            async || sqlx::query_scalar::<_, bool>(blocks).fetch_one(&mut dying).await.unwrap();
        eventually("the cancel to wait for the job", is_waiting).await;
        sqlx::raw_sql("COMMIT").execute(&mut dying).await.unwrap();
    };
    let body = format!(r#"{{"id": "{id}"}}"#);
    let (reply, ()) = tokio::join!(page.post("cancel", &body), commit);
    assert_eq!(reply.body, r#""dead""#);
    assert_eq!(site.job(id).await.unwrap()["state"], "dead");
}

#[tokio::test]
async fn many_tabs_share_connections_and_answers() {
    let mut site = Site::new();
    // Each reading of this view gives another answer.
    site.run("cron set nightly @daily report");
    site.sql(
        "ALTER VIEW forebay.schedules RENAME TO real_schedules;
         ALTER VIEW forebay.real_schedules RENAME name TO real_name;
         CREATE VIEW forebay.schedules AS SELECT random()::text AS name, real_schedules.*
             FROM forebay.real_schedules, pg_sleep(0.5)",
    )
    .await;
    let proxy = Proxy::start(shared_postgres().port()).await;
    site.database_url = via(&proxy);
    let (_process, page) = visit(&mut dashboard(&site, "")).await;
    let answers = join_all((0..200).map(async |_| {
        page.json("snapshot").await;
        page.json("schedules").await
    }))
    .await;
    // One reading and two connections, unless the machine is so busy that they lapse.
    let readings: HashSet<_> =
        answers.iter().map(|answer| answer["schedules"][0]["name"].as_str().unwrap()).collect();
    assert!(readings.len() < 10 && proxy.connections() < 10, "{readings:?}");
}

#[tokio::test]
async fn it_starts_without_postgres_and_recovers() {
    let mut site = Site::new();
    site.enqueue("mail");
    let proxy = Proxy::start(shared_postgres().port()).await;
    proxy.cut();
    site.database_url = via(&proxy).replace('@', ":hunter2@");
    let (process, page) = visit(&mut dashboard(&site, "")).await;
    let down = page.snapshot_where("the outage", |snapshot| snapshot["error"].is_string()).await;
    assert!(down["error"].as_str().unwrap().starts_with("cannot reach Postgres"), "{down}");
    assert_eq!(page.get("jobs").await.status, 503);
    assert!(!format!("{down} {}", process.stderr()).contains("hunter2"));

    proxy.heal();
    let up = page.snapshot_where("the recovery", |snapshot| snapshot["error"].is_null()).await;
    assert_eq!(up["queues"][0]["staged"], 1);
}

#[tokio::test]
async fn it_leaves_a_host_that_turns_read_only_for_the_next() {
    let (second, first) = (Site::new(), private_postgres(&[]));
    let hosts = format!("@127.0.0.1:{},", first.port());
    let both = Site { database_url: second.database_url.replace('@', &hosts), ..second.clone() };
    let first_site = Site { database_url: first.url(), ..second.clone() }.migrated();
    let (_process, page) = visit(&mut dashboard(&both, "")).await;
    let is_paused_on = async |site: &Site| {
        page.post("pause", PAUSE).await;
        !site.sql("SELECT FROM forebay.flow_overrides WHERE paused").await.is_empty()
    };
    assert!(is_paused_on(&first_site).await && !is_paused_on(&second).await);
    first_site.sql("ALTER SYSTEM SET default_transaction_read_only = on").await;
    first_site.sql("SELECT pg_reload_conf()").await;
    eventually("a change to reach the second host", async || is_paused_on(&second).await).await;
}

fn via(proxy: &Proxy) -> String {
    let postgres = shared_postgres();
    postgres.url().replace(&format!(":{}/", postgres.port()), &format!(":{}/", proxy.port()))
}
