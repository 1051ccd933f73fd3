//! Workers that are stopped, blocked or killed.

use std::process::Command;

use forebay_tests::wait::eventually;
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;

use super::{Language, Stage};
use crate::pipe::outlast_a_short_lease;

/// Every living process, with its parent.
fn processes() -> Vec<(i32, u32)> {
    let list = Command::new("ps").args(["-A", "-o", "pid=,ppid=,stat="]).output().unwrap();
    let living = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [id, parent, state] if !state.starts_with('Z') => {
            Some((id.parse().unwrap(), parent.parse().unwrap()))
        }
        _ => None,
    };
    String::from_utf8_lossy(&list.stdout).lines().filter_map(living).collect()
}

/// The `forebay` process of a package's worker. A Rust worker has none.
fn child(stage: &Stage) -> Option<i32> {
    let child = processes().into_iter().find(|&(_, parent)| parent == stage.worker.pid());
    assert_eq!(child.is_none(), stage.language == Language::Rust);
    child.map(|(id, _)| id)
}

async fn until_gone(child: Option<i32>) {
    let is_gone = async || processes().iter().all(|&(id, _)| Some(id) != child);
    eventually("the child to exit", is_gone).await;
}

pub(super) async fn ctrl_c_lets_jobs_finish_and_hands_back_the_rest(mut stage: Stage) {
    let quick = stage.start_behind("soon", "wait", "").await;
    let slow = stage.start_behind("later", "wait", ", max_attempts => 1").await;
    let child = child(&stage);
    killpg(Pid::from_raw(stage.worker.pid().cast_signed()), Signal::SIGINT).unwrap();
    stage.open("soon");
    assert!(stage.worker.wait().await.success());
    stage.until_stopped(slow, "shutdown").await;
    stage.expect(quick, "completed", 1, "").await;
    until_gone(child).await;

    stage.open("later");
    stage.replace_worker();
    stage.expect(slow, "completed", 1, "").await;
    stage.worker.terminate();
    assert!(stage.worker.wait().await.success());
}

pub(super) async fn a_blocking_handler_keeps_its_lease_until_its_worker_is_killed(
    mut stage: Stage,
) {
    let rig = &stage.rig;
    rig.shorten_lease().await;
    let id = stage.start_behind("gate", "block", ", backoff => '1 h'").await;
    outlast_a_short_lease(rig).await;
    assert_eq!(rig.until_state(id, "in_flight").await, (1, None));

    let child = child(&stage);
    stage.worker.kill();
    // A package's child outlives the application for long enough to report the loss.
    let error = if stage.language == Language::Rust { "lease expired" } else { "its worker died" };
    stage.expect(id, "scheduled", 1, error).await;
    until_gone(child).await;

    stage.open("gate");
    stage.replace_worker();
    stage.rig.skip_waits().await;
    stage.expect(id, "completed", 2, "").await;
}

pub(super) async fn a_killed_child_ends_the_application_and_loses_no_job(mut stage: Stage) {
    stage.rig.shorten_lease().await;
    let id = stage.start_behind("gate", "wait", ", backoff => '1 ms'").await;
    let reported = "SELECT progress IS NOT NULL FROM forebay.tracked_jobs";
    eventually("the progress", async || stage.rig.value::<bool>(reported).await).await;
    kill(Pid::from_raw(child(&stage).unwrap()), Signal::SIGKILL).unwrap();
    assert!(!stage.worker.wait().await.success());

    stage.open("gate");
    stage.replace_worker();
    stage.expect(id, "completed", 2, "").await;
}
