//! The tools agree on what holds a queue up, and an export comes back whole or not at all.

use forebay_tests::process::Process;
use forebay_tests::proxy::Proxy;
use forebay_tests::rig::redis;
use forebay_tests::servers::{scratch_dir, shared_postgres};
use forebay_tests::wait::eventually;

use super::{Site, get};

async fn assert_all_say(site: &Site, id: i64, words: &str) {
    let doctor = || String::from_utf8(site.command("doctor").output().unwrap().stdout).unwrap();
    eventually(words, async || doctor().contains(&format!("default ({words}"))).await;
    let status = site.run("status");
    assert!(status.contains(&format!("Held up: default ({words}")), "{status}");
    let job = site.run(&format!("job {id}"));
    assert!(job.contains(words) || job.contains("in_flight"), "{job}");
}

#[tokio::test]
async fn a_leader_without_redis_is_named_by_tools_that_have_one() {
    let site = Site::new();
    let leader =
        Process::spawn(site.command("enqueuer --listen 127.0.0.1:0").env_remove("REDIS_URL"));
    let id = site.enqueue("a");
    assert_all_say(&site, id, "the leader has no Redis URL").await;

    drop(leader);
    let _successor = site.enqueuer();
    site.job_in("in_flight", id).await;
    eventually("it to be forgotten", async || !site.run("status").contains("no Redis URL")).await;
}

#[tokio::test]
async fn a_list_that_is_of_the_wrong_type_or_full_is_named() {
    let site = Site::new();
    let key = format!("{}-list", site.schema);
    redis(&site.redis_url, &["SET", &key, "text"]).await.unwrap();
    site.run(&format!("queue set default --delivery list --list-key {key} --window 2"));
    let (_leader, ids) = (site.enqueuer(), [(); 3].map(|()| site.enqueue("a")));
    assert_all_say(&site, ids[2], "the leader's calls for it fail").await;

    redis(&site.redis_url, &["DEL", &key]).await.unwrap();
    assert_all_say(&site, ids[2], "its list is full").await;
    assert!(site.run("status").contains("list, 2 unread"));
}

#[tokio::test]
async fn a_paused_tenants_jobs_are_not_late() {
    let site = Site::new();
    site.sql("SELECT forebay.pause('default', 'held'), forebay.enqueue('a', tenant => 'held', run_at => '2001-01-01')").await;
    let leader = site.enqueuer();
    let gauge = r#"forebay_oldest_ready_job_age_seconds{queue="default"} "#;
    let age = async || {
        Some(
            get(&leader, "/metrics")
                .await
                .1
                .split_once(gauge)?
                .1
                .lines()
                .next()?
                .parse::<f64>()
                .unwrap(),
        )
    };
    assert_eq!(eventually("the gauge", age).await, 0.0);
}

#[tokio::test]
async fn a_scrape_asks_postgres_nothing_and_so_costs_the_same_for_any_backlog() {
    let (site, link) = (Site::new(), Proxy::start(shared_postgres().port()).await);
    let words = format!(
        "enqueuer --listen 127.0.0.1:0 --database-url postgres://postgres@127.0.0.1:{}",
        link.port()
    );
    let (leader, id) = (Process::spawn(&mut site.command(&words)), site.enqueue("a"));
    site.job_in("in_flight", id).await;
    // The move is visible a moment before the leader hears that it has committed.
    let counted = "forebay_enqueuer_batch_jobs_count 1";
    super::answer(&leader, "/metrics", 200, counted).await;
    link.silence();
    let (status, text) = get(&leader, "/metrics").await;
    assert!(status == 200 && text.contains(counted), "{text}");
}

#[tokio::test]
async fn an_exported_job_takes_back_its_own_key_and_never_yields_to_a_twin() {
    let (site, dir) = (Site::new(), scratch_dir());
    let running = (site.enqueuer(), site.worker("", "printf oops >&2; exit 65"));
    let own = site.enqueue("a 1 --unique-key k --unique-for 1h");
    let old = site.enqueue("b 1 --unique-key k --debounce");
    for id in [own, old] {
        site.job_in("dead", id).await;
    }
    running.1.line("job is dead").await;
    assert!(
        running
            .1
            .stderr()
            .lines()
            .all(|line| !line.contains("oops") || line.replace("oops", "").is_empty())
    );
    drop(running);
    assert!(site.run("job list --error OOPS --kind a").contains("oops"));
    assert_eq!(site.run("job list --error other").trim(), "No jobs.");
    assert!(site.error("dead delete --yes --payload {}", 2).contains("would match every job"));
    assert_eq!(
        site.command(&format!("dead export {own} 999")).output().unwrap().status.code(),
        Some(1)
    );

    let file = dir.path().join("dead.jsonl");
    std::fs::write(&file, site.run("dead export")).unwrap();
    let (newer, import) = (
        site.enqueue("b 2 --unique-key k --debounce"),
        format!("enqueue --file {}", file.display()),
    );
    assert!(site.error(&import, 2).contains("line 2: the unique key of this exported job is held"));
    assert_eq!(site.job(newer).await.unwrap()["payload"], 2);

    site.run(&format!("job cancel {newer}"));
    assert_eq!(site.run(&import).trim(), "Enqueued 2 jobs.");
}
