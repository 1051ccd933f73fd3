//! `forebay queue limit`, `pause`, `resume` and `show`.

use forebay_tests::process::Process;
use serde_json::json;

use super::{HOSTILE, SHOWN, Site, printed};

#[test]
fn a_limit_stays_until_it_is_given_as_none() {
    let site = Site::new();
    site.run("queue limit mail --concurrency 5");
    site.run("queue limit mail --rate 100/1m");
    site.run("queue limit mail --each-tenant --rate 5/s");
    site.run("queue pause mail --tenant acme");
    site.run("queue limit mail --tenant acme --concurrency 2");
    site.error("queue limit mail", 2);
    let rate = |attempts, seconds| json!({ "attempts": attempts, "per_seconds": seconds });
    assert_eq!(
        site.json("queue show mail")["limits"],
        json!([
            { "tenant": null, "concurrency": 5, "rate": rate(100, 60.0), "paused": false },
            { "tenant": "*", "concurrency": null, "rate": rate(5, 1.0), "paused": false },
            { "tenant": "acme", "concurrency": 2, "rate": null, "paused": true },
        ])
    );

    let text = site.run("queue limit mail --concurrency none");
    let row: Vec<_> = text.lines().last().unwrap().split_whitespace().collect();
    assert_eq!(row, ["whole", "queue", "-", "100/1m", "no"]);
    site.run("queue limit mail --rate none");
    site.run("queue limit mail --each-tenant --rate none");
    site.run("queue limit mail --tenant acme --concurrency none --rate none");
    site.run("queue resume mail --tenant acme");
    assert!(site.run("queue show mail").ends_with("No limits or pauses.\n"));
}

#[tokio::test]
async fn two_changes_at_once_both_hold() {
    let site = Site::new();
    for round in 1..=5 {
        let changes = [format!("--concurrency {round}"), format!("--rate {round}/s")]
            .map(|flag| Process::spawn(&mut site.command(&format!("queue limit mail {flag}"))));
        for change in changes {
            assert!(change.wait().await.success(), "{}", change.stderr());
        }
        let rule = &site.json("queue show mail")["limits"][0];
        assert_eq!([&rule["concurrency"], &rule["rate"]["attempts"]], [round, round]);
    }
}

#[tokio::test]
async fn a_limit_holds_a_job_back_until_it_is_removed() {
    let site = Site::new();
    site.run("queue limit default --concurrency 1");
    let _enqueuer = site.enqueuer();
    let (first, second) = (site.enqueue("a"), site.enqueue("b"));
    site.job_in("in_flight", first).await;
    let why = &site.json(&format!("job {second}"))["waiting"];
    assert_eq!(why, "limit: its queue is at its concurrency limit of 1");
    site.run("queue limit default --concurrency none");
    site.job_in("in_flight", second).await;
}

#[tokio::test]
async fn a_paused_tenant_waits_while_others_run() {
    let site = Site::new();
    site.run("queue pause default --tenant acme");
    let (_enqueuer, _worker) = (site.enqueuer(), site.worker("", "true"));
    let held = site.enqueue("a --tenant acme");
    site.completion(site.enqueue("a --tenant other")).await;
    assert_eq!(site.json(&format!("job {held}"))["waiting"], "pause: its tenant is paused");
    assert!(site.run("status").ends_with("1 tenant\n"));
    site.run("queue resume default --tenant acme");
    site.completion(held).await;
}

#[test]
fn pause_and_resume_say_what_may_surprise() {
    let site = Site::new();
    let said = |words: &str| {
        let output = site.command(words).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    };
    for words in ["queue show mail", "queue resume mail"] {
        assert!(site.error(words, 1).contains("neither a job nor a setting"));
    }
    assert!(said("queue pause mail").contains("neither a job nor a setting"));
    assert_eq!(said("queue pause mail --tenant a"), "Tenant a of queue mail is paused.\n");
    let queue = &site.json("status")["queues"][0];
    assert_eq!((&queue["paused"], &queue["paused_tenants"]), (&json!(true), &json!(1)));
    assert_eq!(
        said("queue resume mail --tenant b"),
        "Tenant b of queue mail was not paused.\nThe whole queue is still paused.\n"
    );
    assert!(said("queue resume mail").starts_with("Queue mail is resumed.\nIt still has 1 tenant"));
    assert_eq!(site.json("status")["queues"][0]["paused"], false);
}

#[test]
fn a_tenant_cannot_give_orders_to_the_terminal() {
    let site = Site::new();
    for words in ["pause mail", "resume mail", "limit mail --concurrency 1"] {
        let text = printed(site.command(&format!("queue {words} --tenant")).arg(HOSTILE));
        assert!(text.contains(SHOWN), "{text:?}");
    }
    assert!(site.run("queue show mail").contains(SHOWN));
    assert_eq!(site.json("queue show mail")["limits"][0]["tenant"], HOSTILE);
}
