//! Each figure, in a situation where its right value is known.

use std::time::{SystemTime, UNIX_EPOCH};

use forebay::{Context, Failure, Worker};
use forebay_tests::rig::{Rig, start_worker};
use forebay_tests::servers::{private_postgres, private_redis};
use forebay_tests::wait::eventually;
use sqlx::{Connection, PgConnection};

use super::{LISTEN, OBEY, Site, exceeds, scrape, shows};

fn now() -> f64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs_f64()
}

async fn stage(site: &Site, kind: &str, jobs: u32, due: &str) {
    site.sql(&format!(
        "INSERT INTO forebay.staged_jobs (queue, kind, run_at)
         SELECT 'q', '{kind}', now() + interval '{due}' FROM generate_series(1, {jobs})"
    ))
    .await;
}

async fn a_backlog_is_worked_off(delivery: &str) {
    let (site, began) = (Site::new(), now());
    site.run(&format!("queue set q --delivery {delivery} --window 8"));
    site.run("kind set fail --backoff 1h");
    for (kind, jobs) in [("pass", 6), ("fail", 3), ("die", 1)] {
        stage(&site, kind, jobs, "-1000 s").await;
    }
    stage(&site, "later", 1, "1 day").await;
    let leader = site.enqueuer();
    let waiting = [
        ("jobs{queue=q,state=staged}", 2.0),
        ("jobs{queue=q,state=scheduled}", 1.0),
        ("jobs{queue=q,state=in_flight}", 8.0),
        ("jobs{queue=q,state=dead}", 0.0),
        ("undelivered_jobs{queue=q}", 8.0),
        ("running_jobs{queue=q}", 0.0),
        ("window_used_ratio{queue=q}", 1.0),
        ("workers{queue=q}", 0.0),
        ("queue_paused{queue=q}", 0.0),
        ("queue_blocked{queue=q,cause=failing}", 0.0),
        ("completed_jobs_total{queue=q}", 0.0),
        ("reclaimed_jobs_total{queue=q}", 0.0),
        ("enqueuer_leader", 1.0),
        ("enqueuer_batch_jobs_sum", 8.0),
        ("enqueuer_batch_jobs_bucket{le=3}", 0.0),
        ("enqueuer_batch_jobs_bucket{le=10}", 1.0),
        ("enqueuer_batch_duration_seconds_count", 1.0),
        ("enqueuer_delay_seconds_bucket{le=900}", 0.0),
        ("enqueuer_delay_seconds_bucket{le=3600}", 8.0),
    ];
    let all = shows(&leader, &waiting).await;
    let age = all["oldest_ready_job_age_seconds{queue=q}"];
    assert!((1000.0..=1000.0 + now() - began).contains(&age), "{age}");

    let worker = site.worker(&format!("{LISTEN} --queue q --concurrency 3"), OBEY);
    let ended = [
        ("attempts_total{queue=q,kind=pass,outcome=completed}", 6.0),
        ("attempts_total{queue=q,kind=pass,outcome=dead}", 0.0),
        ("attempts_total{queue=q,kind=fail,outcome=retried}", 3.0),
        ("attempts_total{queue=q,kind=die,outcome=dead}", 1.0),
        ("job_run_seconds_count{queue=q,kind=pass}", 6.0),
        ("job_wait_seconds_bucket{queue=q,le=900}", 0.0),
        ("job_wait_seconds_bucket{queue=q,le=3600}", 10.0),
        ("reclaimed_jobs_total{queue=q}", 0.0),
        ("errors_total{server=postgres}", 0.0),
        ("errors_total{server=redis}", 0.0),
        ("worker_slots", 3.0),
        ("worker_busy_slots", 0.0),
    ];
    let started = shows(&worker, &ended).await["worker_start_timestamp_seconds"];
    assert!((began..=now()).contains(&started), "{started}");

    let (before_holding, held) =
        (now(), site.enqueue("hold --queue q --run-at 2020-01-01T00:00:00Z"));
    stage(&site, "hold", 3, "-2000 s").await;
    shows(&worker, &[("worker_busy_slots", 3.0)]).await;
    let running = [
        ("jobs{queue=q,state=staged}", 0.0),
        ("jobs{queue=q,state=scheduled}", 4.0),
        ("jobs{queue=q,state=in_flight}", 4.0),
        ("jobs{queue=q,state=dead}", 1.0),
        ("undelivered_jobs{queue=q}", 1.0),
        ("running_jobs{queue=q}", 3.0),
        ("workers{queue=q}", 1.0),
        ("window_used_ratio{queue=q}", 0.5),
        ("completed_jobs_total{queue=q}", 6.0),
    ];
    shows(&leader, &running).await;
    eventually("the age to be the undelivered job's, not the older running one's", async || {
        let age = scrape(&leader).await["oldest_ready_job_age_seconds{queue=q}"];
        (2000.0..=2000.0 + now() - before_holding).contains(&age)
    })
    .await;

    site.run("queue pause q");
    let paused = [
        ("queue_paused{queue=q}", 1.0),
        ("jobs{queue=q,state=staged}", 1.0),
        ("undelivered_jobs{queue=q}", 0.0),
    ];
    shows(&leader, &paused).await;
    site.run(&format!("job cancel {held}"));
    let all = shows(&worker, &[("attempts_total{queue=q,kind=hold,outcome=cancelled}", 1.0)]).await;
    let ran = all["job_run_seconds_sum{queue=q,kind=hold}"];
    assert!(ran > 0.0 && ran < now() - before_holding, "{ran}");
    let progress = "enqueuer_last_progress_timestamp_seconds";
    assert!(exceeds(&leader, progress, before_holding).await <= now());
}

#[tokio::test]
async fn a_backlog_is_worked_off_a_stream() {
    a_backlog_is_worked_off("stream").await;
}

#[tokio::test]
async fn a_backlog_is_worked_off_postgres() {
    a_backlog_is_worked_off("postgres").await;
}

async fn a_lease_expires(delivery: &str) {
    let site = Site::new();
    site.run(&format!("queue set q --delivery {delivery} --lease 1s"));
    let (leader, worker) = (site.enqueuer(), site.worker(&format!("{LISTEN} --queue q"), OBEY));
    site.enqueue("hold --queue q --backoff 1h");
    shows(&worker, &[("worker_busy_slots", 1.0)]).await;
    worker.freeze();
    shows(&leader, &[("reclaimed_jobs_total{queue=q}", 1.0), ("running_jobs{queue=q}", 0.0)]).await;
    let suspects = include_str!("../../../../docs/runbook.md").split("```sql").nth(1).unwrap();
    assert_eq!(site.sql(suspects.split_once("```").unwrap().0).await.len(), 1);
    worker.thaw();
    let lost = "attempts_total{queue=q,kind=hold,outcome=lease_lost}";
    shows(&worker, &[(lost, 1.0), ("worker_busy_slots", 0.0)]).await;
}

#[tokio::test]
async fn an_expired_lease_is_counted_on_both_sides() {
    tokio::join!(a_lease_expires("stream"), a_lease_expires("postgres"));
}

#[tokio::test]
async fn the_backlog_stays_true_while_redis_is_down_or_full() {
    let mut redis = private_redis(&[("appendonly", "no")]);
    let site = Site { redis_url: redis.url(), ..Site::new() };
    let leader = site.enqueuer();
    stage(&site, "pass", 3, "0").await;
    let well = [
        ("jobs{queue=q,state=in_flight}", 3.0),
        ("undelivered_jobs{queue=q}", 3.0),
        ("workers{queue=q}", 0.0),
        ("queue_blocked{queue=q,cause=failing}", 0.0),
    ];
    shows(&leader, &well).await;

    redis.stop().unwrap();
    shows(&leader, &[("queue_blocked{queue=q,cause=failing}", 1.0)]).await;
    stage(&site, "pass", 5, "-1000 s").await;
    let all = shows(&leader, &[("jobs{queue=q,state=staged}", 5.0), well[0], well[1]]).await;
    assert!(all["oldest_ready_job_age_seconds{queue=q}"] >= 1000.0);
    assert!(all["errors_total{server=redis}"] > 0.0);
    assert_eq!(all.get("workers{queue=q}"), None, "unknown is not none");

    redis.restart().unwrap();
    let resent = ("resends_total{queue=q,cause=missing}", 1.0);
    shows(&leader, &[resent, ("undelivered_jobs{queue=q}", 8.0), well[2], well[3]]).await;

    let fill = ["CONFIG", "SET", "maxmemory", "1"];
    forebay_tests::rig::redis(&redis.url(), &fill).await.unwrap();
    stage(&site, "pass", 1, "0").await;
    let full = ("queue_blocked{queue=q,cause=redis_full}", 1.0);
    shows(&leader, &[full, ("jobs{queue=q,state=in_flight}", 9.0)]).await;
}

#[tokio::test]
async fn a_stream_with_no_redis_is_blocked() {
    let site = Site { redis_url: String::new(), ..Site::new() };
    stage(&site, "pass", 2, "0").await;
    let blocked = ("queue_blocked{queue=q,cause=no_redis}", 1.0);
    shows(&site.enqueuer(), &[blocked, ("jobs{queue=q,state=staged}", 2.0)]).await;
}

#[tokio::test]
async fn completions_count_from_a_new_queues_first_and_not_from_an_earlier_leaders() {
    let site = Site::new();
    let (first, _worker) = (site.enqueuer(), site.worker("--queue q", OBEY));
    exceeds(&first, "oldest_snapshot_age_seconds", -1.0).await;
    stage(&site, "pass", 3, "0").await;
    shows(&first, &[("completed_jobs_total{queue=q}", 3.0)]).await;
    drop(first);
    let second = site.enqueuer();
    shows(&second, &[("completed_jobs_total{queue=q}", 0.0)]).await;
    stage(&site, "pass", 2, "0").await;
    shows(&second, &[("completed_jobs_total{queue=q}", 2.0)]).await;
}

#[tokio::test]
async fn an_old_snapshot_shows_until_it_ends() {
    // Other tests hold transactions open on the shared server.
    let postgres = private_postgres(&[]);
    let site = Site { database_url: postgres.url(), ..Site::empty() }.migrated();
    let (mut report, began) = (PgConnection::connect(&postgres.url()).await.unwrap(), now());
    let begin = "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1";
    sqlx::raw_sql(begin).execute(&mut report).await.unwrap();
    let leader = site.enqueuer();
    let age = exceeds(&leader, "oldest_snapshot_age_seconds", 1.0).await;
    assert!(age < now() - began, "{age}");
    report.close().await.unwrap();
    let has_fallen = async || scrape(&leader).await["oldest_snapshot_age_seconds"] < age;
    eventually("the age to fall", has_fallen).await;
}

/// In this process, since a program for each of so many jobs would take long.
#[test]
fn ten_thousand_kinds_tenants_and_errors_make_no_more_series_than_a_hundred() {
    let recorder = metrics_exporter_prometheus::PrometheusBuilder::new().build_recorder();
    let series_after = async |rig: &Rig, first: u32, last: u32| {
        rig.execute(&format!(
            "INSERT INTO forebay.staged_jobs (kind, tenant, payload)
             SELECT 'kind.' || n, 'tenant ' || n, to_jsonb(n) FROM generate_series({first}, {last}) AS n"
        ))
        .await;
        // Each step has its own deadline, since so many failures are slow beside other tests.
        for dead in (first..last).step_by(500) {
            let enough = format!("SELECT count(*) >= {dead} FROM forebay.dead_jobs");
            eventually("more to be dead", async || rig.value::<bool>(&enough).await).await;
        }
        let counted = format!("forebay_jobs{{queue=\"default\",state=\"dead\"}} {last}\n");
        let has_counted =
            async || Some(recorder.handle().render()).filter(|it| it.contains(&counted));
        let text = eventually("all to be dead", has_counted).await;
        assert!(text.contains(r#"kind="(other)""#));
        text.lines().count()
    };
    let test = async {
        let rig = Rig::new().await;
        let fail = async |n: u32, _: Context<()>| Err(Failure::permanent(format!("error {n}")));
        let worker = Worker::builder(rig.backend(), ()).queues(["default"]).concurrency(1000);
        let _running = (rig.enqueuer(), start_worker(worker.fallback(fail)));
        assert_eq!(series_after(&rig, 1, 100).await, series_after(&rig, 101, 10_000).await);
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    ::metrics::with_local_recorder(&recorder, || runtime.block_on(test));
}
