//! What became of a job, from the command: history, retention, and attempts that have not begun.

use forebay_tests::wait::eventually;
use serde_json::{Value, json};

use super::Site;

#[tokio::test]
async fn a_completed_job_is_found_by_its_payload_and_by_time() {
    let site = Site::new();
    let settings = site.json("queue set default --keep-history 7d --keep-dead 30d");
    assert_eq!(settings["keep_history_seconds"], 7.0 * 86400.0);
    assert!(site.run("queue show default").lines().nth(1).unwrap().ends_with("7d            30d"));
    for words in [r#"a {"customer_id":4711}"#, r#"a {"customer_id":47110}"#, "a 4711 --private"] {
        site.enqueue(words);
    }
    let running = (site.enqueuer(), site.worker("", "true"));
    for id in 1..=3 {
        site.job_in("completed", id).await;
    }
    drop(running);
    site.sql(
        "UPDATE forebay.history_entries SET ended_at = now() - interval '3 hours' WHERE id = 2",
    )
    .await;
    site.enqueue("b --queue other --delay 1h");

    for (filter, ids) in [
        ("", &[1, 2, 3, 4][..]),
        (r#"--payload "customer_id":4711"#, &[1]),
        ("--payload 4711 --state completed", &[1, 2]),
        ("--queue default --after 1", &[2, 3]),
        ("--since 2h", &[1, 3, 4]),
        ("--until 2h", &[2]),
        ("--since 2020-01-01T00:00Z --until 1h --queue default", &[2]),
        ("--state cancelled", &[]),
    ] {
        assert_eq!(site.ids(&format!("job list {filter}")), ids, "{filter}");
    }
    let job = site.json("job 1");
    assert_eq!(
        (&job["payload"], job["ended_at"].is_string()),
        (&json!({"customer_id": 4711}), true)
    );
    assert!(site.run("job 3").contains("Payload     private, so not kept"));

    assert!(site.error("job list --since 1h --until 2h", 2).contains("earlier than until"));
    assert!(site.error("queue set default --keep-dead 0s", 2).contains("from 1 second"));
    assert!(site.run("queue delete default --dry-run").contains("its history of 3 ended jobs"));
    site.run("queue set default --keep-history 6d");
    let error = site.error("queue set default --keep-history 1h", 2);
    assert!(error.contains("add --yes to delete 0 dead jobs and 1 record of history"), "{error}");
    assert_eq!(site.json("queue set default --keep-history off --dry-run")["history"], 3);
    let settings = site.json("queue set default --keep-history off --keep-dead forever --yes");
    assert!(settings["keep_history_seconds"].is_null() && settings["keep_dead_seconds"].is_null());
}

#[tokio::test]
async fn a_deleted_dead_job_says_that_it_died() {
    let site = Site::new();
    site.run("queue set default --keep-history 1h");
    site.enqueue("a");
    site.bury("'no such user'").await;
    site.run("dead delete 1");
    let shown = site.run("job 1");
    assert!(shown.contains("cancelled (dead, and then deleted)") && shown.contains("no such user"));
}

#[tokio::test]
async fn an_attempt_counts_once_a_worker_has_read_the_job() {
    for delivery in ["stream", "postgres"] {
        let site = Site::new();
        site.run(&format!("queue set default --delivery {delivery}"));
        let _enqueuer = site.enqueuer();
        site.job_in("in_flight", site.enqueue("a")).await;
        let seen = || {
            let of = |job: &Value| json!([job["attempt"], job["unread"]]);
            json!([of(&site.json("job 1")), of(&site.json("job list")["jobs"][0])])
        };
        assert_eq!(seen(), json!([[0, true], [0, true]]), "{delivery}");
        assert!(site.run("job 1").contains("Attempts    0 of 12"));

        let _worker = site.worker("", "while kill -0 $PPID; do sleep 1; done");
        eventually("the attempt", async || seen() == json!([[1, false], [1, false]])).await;
    }
}

#[tokio::test]
async fn a_setting_that_would_delete_dead_jobs_needs_consent() {
    let site = Site::new();
    site.run("queue set default --dead-blocks-key true");
    site.enqueue("a");
    site.enqueue("a --order-key k");
    site.bury("'no'").await;
    site.sql("UPDATE forebay.dead_jobs SET died_at = now() - interval '2 days'").await;
    site.run("queue set default --keep-dead 3d");
    assert!(site.error("queue set default --keep-dead 1d", 2).contains("delete 1 dead job "));
    site.run("queue set default --keep-dead 1d --yes");
    let error = site.error("queue set default --dead-blocks-key false", 2);
    assert!(error.contains("delete 1 dead job "), "{error}");

    let output = site.command("job run 1").output().unwrap();
    assert!(String::from_utf8(output.stdout).unwrap().contains("`forebay dead retry 1`"));
}
