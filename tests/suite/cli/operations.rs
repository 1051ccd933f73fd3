//! `job run`, `job move`, `job cancel` by filter, `queue delete`, `cron run`, `kind list` and `uninstall`.

use std::process::Output;

use forebay_tests::wait::eventually;
use serde_json::json;

use super::{Site, answer, get};

/// What a command that succeeds says on standard error.
fn notes(site: &Site, words: &str) -> String {
    let Output { status, stderr, .. } = site.command(words).output().unwrap();
    assert!(status.success(), "{words}");
    String::from_utf8(stderr).unwrap()
}

#[tokio::test]
async fn jobs_are_run_and_moved_by_id() {
    let site = Site::new();
    let _enqueuer = site.enqueuer();
    let id = site.enqueue("report --delay 1h --queue mial");
    assert!(site.run(&format!("job run {id} --dry-run")).ends_with("Nothing was changed.\n"));
    assert_eq!(site.job(id).await.unwrap()["state"], "scheduled");
    assert_eq!(site.run(&format!("job run {id}")), format!("Job {id} staged: it is due now.\n"));
    site.job_in("in_flight", id).await;
    let moved =
        async || site.json(&format!("job move {id} --to mail"))[0]["outcome"] != "requested";
    eventually("the job to move", moved).await;
    assert_eq!(site.job_in("in_flight", id).await["queue"], "mail");
    assert!(site.error("job run 99", 1).ends_with("has the id 99\n"));
    assert!(site.error("job move 1 --to a/b", 2).contains("queue must be"));
    assert!(site.error("job cancel 1 --kind report", 2).contains("either ids or filters"));
}

#[tokio::test]
async fn a_filter_can_be_tried_first_and_a_purge_needs_consent() {
    let site = Site::new();
    for words in ["a --delay 1h", "a", "b --private", "a --queue other"] {
        site.enqueue(words);
    }
    assert_eq!(
        site.run("job cancel --queue default --kind a --dry-run"),
        "JOBS  QUEUE    KIND  STATE\n   1  default  a     scheduled\n   1  default  a     staged\n\nWould cancel 2 jobs.\n"
    );
    assert!(site.error("job cancel --queue default", 2).contains("add --yes"));
    assert_eq!(site.run("job run --all"), "Staged 1 job to run now.\n");

    site.run("queue set ruby --delivery sidekiq");
    let error = site.error("job move --queue default --to ruby --log-level off", 1);
    assert!(error.contains("1 job could not be moved, such as job 3: private needs"), "{error}");
    let log = notes(&site, "job cancel --queue ruby --yes");
    assert!(log.contains("cancelled jobs jobs=2 first_id=1 last_id=2"), "{log}");
    assert_eq!(
        site.json("job cancel --all -y"),
        json!({"cancelled": 2, "in_flight": 0, "refused": 0})
    );
}

#[tokio::test]
async fn a_misspelt_queue_gets_a_hint_and_is_deleted_with_its_jobs_and_its_metrics() {
    let site = Site::new();
    let enqueuer = site.enqueuer();
    site.run("queue pause mail --tenant acme");
    answer(&enqueuer, "/metrics", 200, "forebay_paused_tenants{queue=\"mail\"} 1").await;
    assert!(notes(&site, "queue pause mial").contains("did you mean mail?"));
    site.run("queue resume mial");
    site.job_in("in_flight", site.enqueue("a --queue mial")).await;
    let expired =
        "SELECT forebay.enqueue('a', queue => 'mial', expires_at => now() - interval '1 hour')";
    let expired = sqlx::Row::get(&site.sql(expired).await[0], 0);
    site.job_in("dead", expired).await;
    answer(&enqueuer, "/metrics", 200, "forebay_completed_jobs_total{queue=\"mial\"}").await;

    assert_eq!(
        site.run("queue delete mial --dry-run"),
        "Would delete queue mial and its 2 jobs (1 dead).\n"
    );
    assert!(site.error("queue delete mial", 2).contains("add --yes"));
    assert_eq!(site.json("queue delete mial --yes"), json!({"deleted": "mial", "jobs": 2}));
    assert!(!site.run("status").contains("mial"));
    assert!(site.error("queue delete mial --yes", 1).contains("did you mean mail?"));
    eventually("only the other queue's metrics", async || {
        let (_, metrics) = get(&enqueuer, "/metrics").await;
        !metrics.contains("mial") && metrics.contains("forebay_jobs{queue=\"mail\"")
    })
    .await;

    site.run("cron set nightly @daily report --queue mail");
    site.enqueue("a --queue mail");
    assert!(site.error("queue delete mail --yes", 1).contains("schedule nightly feeds queue mail"));
    assert_eq!(site.json("job list")["jobs"].as_array().unwrap().len(), 1);
}

#[test]
fn a_schedule_is_paused_run_and_resumed_and_kinds_are_listed() {
    let site = Site::new();
    site.run("cron set nightly @daily report 7 --timeout 90s --tenant acme");
    assert_eq!(site.run("cron pause nightly"), "Schedule nightly is paused.\n");
    let listed = site.run("cron list");
    assert!(
        listed.ends_with("none: it is paused  7        tenant acme, timeout 1m 30s\n"),
        "{listed}"
    );
    assert_eq!(site.run("cron run nightly"), "1\n");
    assert_eq!(site.json("cron resume nightly"), json!({"name": "nightly", "paused": false}));
    assert!(site.error("cron run daily", 1).contains("no schedule is named daily"));

    assert_eq!(site.run("kind list"), "No kind has a policy.\n");
    site.run("kind set report --max-attempts 3");
    assert!(site.run("kind list").ends_with("report  max-attempts 3  -         -\n"));
}

#[test]
fn uninstall_needs_consent() {
    let site = Site::new();
    site.enqueue("a");
    assert!(site.error("uninstall", 2).contains("add --yes"));
    assert!(site.run("uninstall --dry-run").ends_with("with 1 job in 1 queue.\n"));
    assert!(notes(&site, "uninstall --yes").contains("none of the installation's keys"));
    assert!(site.error("status", 1).contains("not installed"));
}

#[test]
fn a_wrong_subcommand_suggests_the_right_one() {
    let site = Site::empty();
    for (words, meant) in [
        ("job retry 5", "`forebay dead retry ID`"),
        ("--schema s job --json cancle 5", "`forebay job cancel`"),
        ("queue purge mail", "`forebay job cancel --queue QUEUE`"),
        ("pause mail", "`forebay queue pause` or `forebay cron pause`"),
        ("stauts", "`forebay status`"),
    ] {
        let error = site.error(words, 2);
        assert!(error.contains("did you mean") && error.contains(meant), "{error}");
    }
}

#[tokio::test]
async fn a_dry_run_of_uninstall_refuses_as_the_real_one_does_which_counts_the_keys() {
    let site = Site::new();
    let enqueuer = site.enqueuer();
    site.job_in("in_flight", site.enqueue("a")).await;
    assert!(site.error("uninstall --dry-run", 1).contains("an enqueuer is running"));
    drop(enqueuer);
    site.sql("CREATE VIEW forebay.backlog AS SELECT count(*) FROM forebay.jobs").await;
    assert!(site.error("uninstall --dry-run", 1).contains("depend on Forebay"));
    site.sql("DROP VIEW forebay.backlog").await;
    assert!(site.run("uninstall --yes").ends_with(", and 3 keys from Redis.\n"));
}

#[tokio::test]
async fn a_running_job_shows_its_move_and_keeps_its_old_queue_from_being_deleted() {
    let site = Site::new();
    let (_enqueuer, _worker) =
        (site.enqueuer(), site.worker("", "while kill -0 $PPID; do sleep 1; done"));
    site.job_in("in_flight", site.enqueue("a")).await;
    eventually("the attempt", async || site.json("job 1")["unread"] == false).await;
    assert!(site.run("job cancel 1 --dry-run").contains("would be withdrawn"));
    let listed = super::printed(site.command("job list").env_remove("REDIS_URL"));
    assert!(listed.contains("0 or 1"), "{listed}");

    site.run("job move 1 --to new");
    assert!(site.run("job 1").contains("in_flight (moving to new)"));
    assert_eq!(site.json("job 1")["moving_to"], "new");
    for flag in ["--dry-run", "--yes"] {
        let error = site.error(&format!("queue delete default {flag}"), 1);
        assert!(error.contains("1 job in flight and moving to another queue"), "{error}");
    }
}

#[tokio::test]
async fn a_setting_for_a_misspelt_queue_gets_a_hint_and_a_deleted_queue_leaves_no_counts() {
    let site = Site::new();
    site.run("queue set mail");
    assert_eq!(notes(&site, "queue set mail --lease 5s"), "");
    for words in ["queue set mial --lease 5s", "queue limit mial --concurrency 1"] {
        assert!(notes(&site, words).contains("did you mean mail?"), "{words}");
        site.sql("INSERT INTO forebay.minute_completions VALUES ('mial', now(), 1)").await;
        site.run("queue delete mial --yes");
        assert!(site.sql("SELECT FROM forebay.minute_completions").await.is_empty());
    }
}
