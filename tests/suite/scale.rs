//! Large numbers of jobs, each run exactly once.

use std::time::{Duration, SystemTime};

use forebay::NewJob;
use forebay_tests::process::{Process, forebay_bin};
use forebay_tests::puppet::Tally;
use forebay_tests::rig::Rig;
use forebay_tests::servers::{private_postgres, private_redis, scratch_dir};
use forebay_tests::wait::eventually;

#[tokio::test]
async fn a_quarter_million_jobs_from_one_insert_run_once_each_under_an_old_snapshot() {
    const JOBS: i64 = 250_000;
    let (postgres, redis, dir) =
        (private_postgres(&[("autovacuum", "off")]), private_redis(&[]), scratch_dir());
    let rig = Rig::on(&postgres.url(), &redis.url()).await;
    // The statistics say, and go on saying, that the tables are empty.
    rig.execute("VACUUM ANALYZE").await;
    let mut old = rig.pool.begin_with("BEGIN ISOLATION LEVEL REPEATABLE READ").await.unwrap();
    let pid: i32 =
        sqlx::query_scalar("SELECT pg_backend_pid()").fetch_one(&mut *old).await.unwrap();
    let _enqueuer = rig.enqueuer();
    let files = ["a", "b"].map(|name| dir.path().join(name));
    let start = |file| {
        Process::spawn(rig.command(env!("CARGO_BIN_EXE_scripted-worker")).arg("500").arg(file))
    };
    let workers = files.each_ref().map(start);
    rig.enqueue_many("default", JOBS as usize).await;

    for moved in (1..=10).map(|tenth| tenth * JOBS / 10) {
        let progress = format!("SELECT last_value >= {moved} FROM forebay.entry_seq");
        eventually("another tenth to be moved", async || rig.value::<bool>(&progress).await).await;
    }
    rig.until_drained().await;
    let doctor = Process::spawn(rig.command(forebay_bin()).args(["doctor", "--old-after", "1ms"]));
    doctor.line(&format!("the transaction of pid {pid} ")).await;
    doctor.line("staged_jobs has about").await;
    assert!(doctor.wait().await.success(), "warnings are no fault");

    let mut ran = Vec::new();
    for (worker, file) in workers.iter().zip(files) {
        worker.terminate();
        assert!(worker.wait().await.success());
        let ids: Vec<i64> = serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap();
        assert!(!ids.is_empty());
        ran.extend(ids);
    }
    ran.sort_unstable();
    assert!(ran.iter().copied().eq(1..=JOBS), "{} runs", ran.len());
    assert_eq!(rig.count("dead").await, 0);
}

#[tokio::test]
async fn a_hundred_thousand_jobs_from_one_call_due_in_the_same_instant_all_run() {
    let rig = Rig::new().await;
    let due = SystemTime::now() + Duration::from_secs(86_400);
    let jobs = (0..100_000).map(|n| NewJob::json("test", n).run_at(due));
    rig.client.enqueue_many(&mut rig.pool.acquire().await.unwrap(), jobs).await.unwrap();
    let tally = Tally::default();
    let _running = (rig.enqueuer(), tally.worker(rig.backend(), &["default"]));
    let all_waiting = "SELECT NOT EXISTS (SELECT FROM forebay.staged_jobs)";
    eventually("all to be scheduled", async || rig.value::<bool>(all_waiting).await).await;
    tally.assert_each_ran_once(0);

    rig.skip_waits().await;
    tally.until(100_000).await;
    rig.until_drained().await;
    tally.assert_each_ran_once(100_000);
}

#[tokio::test]
async fn three_hundred_new_queues_are_all_found_and_drained() {
    let rig = Rig::new().await;
    let queues: Vec<_> = (0..300).map(|n| format!("q{n}")).collect();
    let tally = Tally::default();
    let _running = (
        rig.enqueuer(),
        tally.worker(rig.backend(), &queues.iter().map(String::as_str).collect::<Vec<_>>()),
    );
    rig.execute("INSERT INTO forebay.staged_jobs (queue, kind) SELECT 'q' || n % 300, 'test' FROM generate_series(1, 30000) AS n")
        .await;
    tally.until(30_000).await;
    rig.until_drained().await;
    tally.assert_each_ran_once(30_000);
}
