//! `forebay dead`: groups, filters, and changes in bulk.

use std::fs::File;
use std::io::Write;
use std::process::Stdio;

use forebay_tests::process::Process;
use forebay_tests::wait::eventually;
use serde_json::{Value, json};
use sqlx::{AssertSqlSafe, Connection, PgConnection};

use super::{HOSTILE, SHOWN, Site, printed};

impl Site {
    /// Makes every staged job dead, with an error that is SQL over its row.
    pub(super) async fn bury(&self, error: &str) {
        let columns = "id, queue, kind, payload, headers, run_at, max_attempts, priority, \
                       order_key, options, enqueued_at, payload_bytes";
        self.sql(&format!(
            "WITH gone AS (DELETE FROM forebay.staged_jobs RETURNING *)
             INSERT INTO forebay.dead_jobs ({columns}, tenant, attempt, errors)
             SELECT {columns}, nullif(tenant, ''), 1, forebay.add_error(NULL, 1, {error})
             FROM gone ORDER BY id"
        ))
        .await;
    }

    /// Stages jobs whose payloads are `{"n": 1}` and so on.
    pub(super) async fn stage(&self, queue: &str, kind: &str, jobs: u32) {
        self.sql(&format!(
            "INSERT INTO forebay.staged_jobs (queue, kind, payload)
             SELECT '{queue}', '{kind}', jsonb_build_object('n', n) FROM generate_series(1, {jobs}) AS n"
        ))
        .await;
    }

    /// The ids on a page.
    #[track_caller]
    pub(super) fn ids(&self, words: &str) -> Vec<i64> {
        let page = self.json(words);
        page["jobs"].as_array().unwrap().iter().map(|job| job["id"].as_i64().unwrap()).collect()
    }

    pub(super) async fn in_state(&self, state: &str) -> Value {
        self.value(&format!("SELECT count(*) FROM forebay.jobs WHERE state = '{state}'")).await
    }
}

#[tokio::test]
async fn errors_that_differ_only_in_numbers_and_ids_are_one_group() {
    let site = Site::new();
    site.stage("mail", "send", 30).await;
    site.stage("bulk", "send", 10).await;
    site.bury(
        "format('user %s (u%s@example.com) at 10.0.%s.1:25 lacks %s, ch_%sx, by %s.5s',
                id * 997, id, id, gen_random_uuid(), id, id - 9)",
    )
    .await;
    site.stage("mail", "send", 2).await;
    site.stage("mail", "other", 1).await;
    site.bury("'mailbox full'").await;

    let summary = site.json("dead summary");
    let groups = summary["groups"].as_array().unwrap();
    let seen = groups.iter().map(|g| json!([g["jobs"], g["kind"], g["queues"], g["error"]]));
    assert_eq!(
        Value::from_iter(seen),
        json!([
            [40, "send", ["bulk", "mail"], "user # (#) at # lacks #, #, by #"],
            [2, "send", ["mail"], "mailbox full"],
            [1, "other", ["mail"], "mailbox full"],
        ])
    );
    assert_eq!((&summary["jobs"], &summary["approximate"]), (&json!(43), &json!(false)));
    let group = groups[1]["group"].as_str().unwrap();
    assert!(site.run("dead summary").lines().nth(2).unwrap().starts_with(group));
    assert_eq!(site.ids(&format!("dead list --group {group}")), [41, 42]);
}

#[tokio::test]
async fn every_command_means_the_same_jobs_by_a_filter() {
    let site = Site::new();
    site.enqueue(r#"a {"user":7,"to":"ann"} --queue mail --tenant acme"#);
    site.enqueue(r#"b {"user":70,"to":"100%"} --queue mail"#);
    site.enqueue("a");
    site.bury("CASE id WHEN 3 THEN 'Timed Out' ELSE 'refused' END").await;
    site.sql("UPDATE forebay.dead_jobs SET died_at = now() - interval '2 days' WHERE id = 2").await;
    for (filter, ids) in [
        ("--queue mail", &[1, 2][..]),
        ("--kind a --queue default", &[3]),
        ("--tenant acme", &[1]),
        ("--error timed", &[3]),
        (r#"--payload {"user":7}"#, &[1]),
        ("--payload %", &[2]),
        ("--payload ';--", &[]),
        ("--older-than 1d", &[2]),
        ("--newer-than 1d", &[1, 3]),
    ] {
        assert_eq!(site.ids(&format!("dead list {filter}")), ids, "{filter}");
        for command in ["summary", "retry --dry-run", "delete --dry-run"] {
            assert_eq!(
                site.json(&format!("dead {command} {filter}"))["jobs"],
                ids.len(),
                "{filter}"
            );
        }
        let exported = site.run(&format!("dead export {filter}"));
        let id = |line| serde_json::from_str::<Value>(line).unwrap()["dead"]["id"].clone();
        assert_eq!(Vec::from_iter(exported.lines().map(id)), ids, "{filter}");
    }
    assert_eq!(site.run("dead export --dry-run"), "Would export 3 dead jobs.\n");
    for (words, cause) in [
        ("dead delete --yes", "or --all"),
        ("dead delete --yes --error=", "must not be empty"),
        ("dead delete --yes --payload {user:7}", "not JSON"),
        ("dead delete --yes --older-than 9000w", "100 years"),
        (r#"dead delete --yes --payload {"a":"\u0000"}"#, "NUL"),
        ("dead delete --all", "add --yes"),
    ] {
        assert!(site.error(words, 2).contains(cause), "{words}");
    }
    assert_eq!(site.in_state("dead").await, 3);

    assert_eq!(site.run("dead delete --yes --older-than 1d"), "Deleted 1 job.\n");
    assert!(site.error("dead delete 3 --queue mail", 1).contains("passes the filter has the id 3"));
    assert_eq!(site.run("dead retry --queue mail"), "Staged 1 job again.\n");
    assert_eq!(site.ids("job list --state staged"), [1]);
    assert_eq!(site.ids("dead list"), [3]);
}

#[tokio::test]
async fn a_bulk_retry_commits_each_batch_and_ends_though_its_jobs_die_again() {
    let site = Site::new();
    site.stage("default", "poison", 2500).await;
    site.bury("'bad'").await;
    let mut other = PgConnection::connect(&site.database_url).await.unwrap();
    let lock = format!("BEGIN; SELECT FROM {}.dead_jobs WHERE id = 1500 FOR UPDATE", site.schema);
    sqlx::raw_sql(AssertSqlSafe(lock)).execute(&mut other).await.unwrap();

    let retry = Process::spawn(&mut site.command("dead retry --all"));
    eventually("the first batch", async || site.in_state("staged").await == 1000).await;
    // Those die again, and so does one that is further on than the retry has come.
    site.stage("default", "poison", 1).await;
    site.bury("'bad'").await;
    other.close().await.unwrap();
    assert!(retry.wait().await.success(), "{}", retry.stderr());
    assert_eq!(retry.stdout(), "Staged 2500 jobs again.\n");
    assert_eq!(
        (site.in_state("staged").await, site.in_state("dead").await),
        (1500.into(), 1001.into())
    );
}

#[tokio::test]
async fn deleting_frees_a_unique_key_and_ends_a_record() {
    let site = Site::new();
    let id = site.enqueue("sync --unique-key k --track-for 1h");
    site.enqueue("sync");
    site.bury("'bad'").await;
    assert_eq!(site.json("dead delete --all --yes"), json!({ "deleted": 2, "not_dead_ids": [] }));
    assert_eq!(site.value("SELECT count(*) FROM forebay.unique_keys").await, 0);
    assert_eq!(site.value("SELECT state FROM forebay.records").await, "cancelled");
    assert_eq!(site.json(&format!("job {id}"))["errors"][0]["error"], "bad");
}

#[tokio::test]
async fn a_dead_job_with_no_tenant_has_null_however_it_died() {
    let site = Site::new();
    site.sql(
        "SELECT forebay.enqueue('failed'), forebay.enqueue('failed', tenant => 'acme'),
                forebay.enqueue('expired', expires_at => now() - interval '1 hour'),
                forebay.enqueue('unread', queue => 'idle', expires_at => now() + '2 seconds')",
    )
    .await;
    let (_enqueuer, _worker) = (site.enqueuer(), site.worker("", "exit 65"));
    eventually("all to die", async || site.in_state("dead").await == 4).await;
    site.sql("UPDATE forebay.dead_jobs SET payload = '1' WHERE id = 1").await;
    let tenants = site.value("SELECT jsonb_agg(tenant ORDER BY id) FROM forebay.dead_jobs").await;
    assert_eq!(tenants, json!([null, "acme", null, null]));
}

#[tokio::test]
async fn on_a_terminal_a_bulk_delete_asks_first() {
    let site = Site::new();
    site.stage("default", "a", 3).await;
    site.bury("'bad'").await;
    for (answer, code, left) in [("\n", 1, 3), ("yellow\n", 1, 3), ("Y\n", 0, 0)] {
        let terminal = nix::pty::openpty(None, None).unwrap();
        let mut keyboard = File::from(terminal.master);
        keyboard.write_all(answer.as_bytes()).unwrap();
        let end = || Stdio::from(terminal.slave.try_clone().unwrap());
        let output = site.command("dead delete --kind a").stdin(end()).stderr(end()).output();
        assert_eq!(output.unwrap().status.code(), Some(code), "{answer}");
        assert_eq!(site.in_state("dead").await, left);
        let mut screen = Vec::new();
        std::io::BufRead::read_until(&mut std::io::BufReader::new(&keyboard), b'?', &mut screen)
            .unwrap();
        assert!(screen.ends_with(b"Delete 3 dead jobs for good?"), "{screen:?}");
    }
}

#[tokio::test]
async fn terminal_escapes_in_any_field_are_shown_as_text() {
    let site = Site::new();
    let payload = json!({ HOSTILE: "<b>\u{202e}" }).to_string();
    let header = format!("h={HOSTILE}");
    let mut enqueue = site.command("enqueue a");
    printed(enqueue.args([
        &payload,
        "--tenant",
        HOSTILE,
        "--unique-key",
        HOSTILE,
        "--header",
        &header,
    ]));
    site.bury("tenant").await;
    // No check lets these in, but a restore runs none.
    site.sql(
        "SET session_replication_role = replica;
         UPDATE forebay.dead_jobs SET kind = tenant, queue = tenant",
    )
    .await;
    let views =
        ["status", "job 1", "job list", "dead list", "dead summary", "dead retry 1 --dry-run"];
    for words in views {
        assert!(site.run(words).contains(SHOWN), "{words}");
    }
    let as_json = views.map(|words| format!("{words} --json"));
    for words in as_json.iter().map(String::as_str).chain(views).chain(["dead export"]) {
        let shown = site.run(words);
        assert!(!shown.contains(['\x1b', '\u{9b}', '\u{202e}']), "{words}: {shown:?}");
    }
    let exported: Value = serde_json::from_str(&site.run("dead export")).unwrap();
    assert_eq!(exported["payload"].to_string(), payload);
}
