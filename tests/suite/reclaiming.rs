//! Taking jobs back from workers that have died or frozen.

use forebay_tests::process::Process;
use forebay_tests::puppet::Puppet;
use forebay_tests::rig::Rig;
use forebay_tests::servers::scratch_dir;
use forebay_tests::wait::eventually;
use serde_json::json;

fn scripted_worker(rig: &Rig, concurrency: &str) -> Process {
    Process::spawn(rig.command(env!("CARGO_BIN_EXE_scripted-worker")).arg(concurrency))
}

#[tokio::test]
async fn a_worker_reclaims_stale_entries_behind_many_live_ones() {
    let rig = Rig::new().await;
    rig.set_queue("default", forebay::QueueChange::new().lease(std::time::Duration::from_secs(3)))
        .await;
    let (enqueuer, _) = rig.enqueuer();
    let mut live = Puppet::start_with(rig.backend(), |worker| worker.concurrency(500));
    rig.enqueue_many("default", 500).await;
    let mut running = Vec::new();
    for _ in 0..500 {
        running.push(live.next().await);
    }
    rig.enqueue_many("default", 20).await;
    let mut doomed = Puppet::start(rig.backend());
    for _ in 0..20 {
        doomed.next().await;
    }
    // With no enqueuer, only the live worker can reclaim, and retries stay where they land.
    enqueuer.stop().await;
    drop(doomed);

    eventually("all twenty to be reclaimed", async || rig.count("scheduled").await >= 20).await;
    let reclaimed =
        "SELECT min(id), count(*) FROM forebay.jobs WHERE last_error LIKE 'lease expired%'";
    assert_eq!(rig.rows::<(i64, i64)>(reclaimed).await, [(501, 20)]);
    running.into_iter().for_each(|attempt| attempt.complete());
}

#[tokio::test]
async fn a_worker_that_is_idle_on_many_queues_still_reclaims_and_takes_jobs_from_each() {
    let rig = Rig::with_redis().await;
    rig.shorten_lease().await;
    let names = (0..60).map(|n| format!("q{n}")).chain(["default".into()]);
    let names: Vec<_> = names.collect();
    let (enqueuer, _) = rig.enqueuer();
    let mut doomed = Puppet::start(rig.backend());
    let id = rig.enqueue("").await;
    let _running = doomed.next().await;
    let mut idle = Puppet::start_with(rig.backend(), |worker| worker.queues(&names));
    for name in &names[..60] {
        rig.enqueue_many(name, 1).await;
        idle.next().await.complete();
    }
    eventually("the others to be settled", async || rig.count("in_flight").await == 1).await;
    // With no enqueuer, only the idle worker can reclaim.
    enqueuer.stop().await;
    drop(doomed);

    let (_, error) = rig.until_state(id, "scheduled").await;
    assert!(error.unwrap().starts_with("lease expired"));
    let _enqueuer = rig.enqueuer();
    let retry = idle.next().await;
    assert_eq!((retry.id, retry.number), (id, 2));
}

#[tokio::test]
async fn a_job_that_kills_its_process_ends_dead_and_its_neighbours_finish() {
    let (rig, dir) = (Rig::new().await, scratch_dir());
    rig.shorten_lease().await;
    let _enqueuer = rig.enqueuer();
    let (fuse, neighbours_end) = (dir.path().join("fuse"), dir.path().join("end"));
    let killer = rig
        .enqueue(&format!("'{}', max_attempts => 2", json!({"wait_for": fuse, "abort": true})))
        .await;
    for _ in 0..5 {
        rig.enqueue(&format!("'{}'", json!({"wait_for": neighbours_end}))).await;
    }
    let mut worker = scripted_worker(&rig, "10");
    eventually("all six to start", async || worker.stdout().lines().count() == 6).await;
    std::fs::write(fuse, "").unwrap();
    assert!(!worker.wait().await.success());
    std::fs::write(neighbours_end, "").unwrap();

    // Restarted as a supervisor would. A neighbour that dies with it again has attempts left.
    eventually("every job to end", async || {
        if worker.status().is_some() {
            worker = scripted_worker(&rig, "10");
        }
        rig.value::<bool>("SELECT bool_and(state = 'dead') FROM forebay.jobs").await
    })
    .await;
    let dead: Vec<(i64, i32, String)> =
        rig.rows("SELECT id, attempt, left(last_error, 13) FROM forebay.dead_jobs").await;
    assert_eq!(dead, [(killer, 2, "lease expired".into())]);
    rig.until_drained().await;
}

#[tokio::test]
async fn a_frozen_worker_that_wakes_cannot_fail_a_job_that_was_taken_from_it() {
    let (rig, dir) = (Rig::new().await, scratch_dir());
    rig.shorten_lease().await;
    let _enqueuer = rig.enqueuer();
    let go = dir.path().join("go");
    let id = rig.enqueue(&format!("'{}'", json!({"wait_for": go, "fail": true}))).await;
    let frozen = scripted_worker(&rig, "1");
    frozen.line("start 1 ").await;
    frozen.freeze();

    let mut heir = Puppet::start(rig.backend());
    let attempt = heir.next().await;
    assert_eq!((attempt.id, attempt.number), (id, 2));
    // It wakes while the job has a row again, which is when a loose match would do harm.
    std::fs::write(go, "").unwrap();
    frozen.thaw();
    frozen.line("LeaseLost").await;
    attempt.complete();
    rig.until_drained().await;
    assert!(rig.count("dead").await == 0 && heir.try_next().is_none());
}
