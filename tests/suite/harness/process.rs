//! Listening to child processes and signalling them.

use std::os::unix::process::ExitStatusExt;
use std::process::Command;

use forebay_tests::process::Process;
use forebay_tests::wait::eventually;
use nix::sys::signal::Signal;

fn shell(script: &str) -> Process {
    Process::spawn(Command::new("sh").args(["-c", script]))
}

#[tokio::test]
async fn both_streams_and_the_exit_code_are_kept() {
    let process = shell("echo one; echo two >&2; echo three; exit 3");
    assert_eq!(process.line("tw").await, "two");
    assert_eq!(process.wait().await.code(), Some(3));
    assert_eq!(process.line("one").await, "one");
    assert_eq!(process.stdout(), "one\nthree\n");
    assert_eq!(process.stderr(), "two\n");
}

#[tokio::test]
#[should_panic(expected = "the output ended without a line with \"ready\"")]
async fn waiting_for_a_line_fails_when_the_process_exits() {
    shell("echo broken").line("ready").await;
}

#[tokio::test]
async fn a_frozen_process_acts_on_a_signal_once_thawed() {
    let process = shell("trap 'exit 7' TERM; echo ready; while :; do sleep 0.05; done");
    process.line("ready").await;
    process.freeze();
    eventually("the process to stop", async || super::state_of(process.pid()) == Some('T')).await;
    process.terminate();
    assert_eq!(process.status(), None);
    process.thaw();
    assert_eq!(process.wait().await.code(), Some(7));
}

#[tokio::test]
async fn killing_and_dropping_both_end_a_process() {
    let killed = shell("exec sleep 600");
    killed.kill();
    assert_eq!(killed.wait().await.signal(), Some(Signal::SIGKILL as i32));

    let dropped = shell("exec sleep 600");
    let pid = dropped.pid();
    drop(dropped);
    assert_eq!(super::state_of(pid), None);
}
