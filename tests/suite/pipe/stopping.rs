//! Shutdown, and the death of the application.

use std::os::unix::process::CommandExt;

use forebay_tests::process::{Process, forebay_bin};
use forebay_tests::rig::Rig;
use forebay_tests::wait::eventually;
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;
use serde_json::json;
use tokio::io::AsyncWriteExt;

use super::{Pipe, hello, running_rig};

const DIED: &str = "its worker died, or closed the pipe";

/// Whether the job is back in its queue with no attempt charged.
async fn is_handed_back(rig: &Rig, id: i64) -> bool {
    Pipe::start(rig, "").await.job(id).await["attempt"] == 1
}

#[tokio::test]
async fn stop_lets_jobs_finish_and_hands_back_the_rest() {
    let (rig, _enqueuer) = running_rig().await;
    let mut pipe = Pipe::start(&rig, "--grace 2s").await;
    let (quick, slow) = (rig.enqueue("track_for => '1 h'").await, rig.enqueue("").await);
    let mut jobs = [pipe.expect("job").await, pipe.expect("job").await];
    jobs.sort_by_key(|job| job["tracked"].is_null());

    pipe.send(json!({"type": "stop"})).await;
    pipe.expect("stopping").await;
    pipe.done(&jobs[0]).await;
    // Ctrl-C brings both, and together they are not a second signal.
    kill(Pid::from_raw(pipe.child.id().unwrap().cast_signed()), Signal::SIGINT).unwrap();
    pipe.send(json!({"type": "stop"})).await;
    pipe.cancel(&jobs[1], "shutdown").await;
    pipe.answer(&jobs[1], json!({"type": "permanent", "error": "interrupted"})).await;
    assert!(pipe.exit().await.success());
    rig.until_state(quick, "completed").await;
    assert!(is_handed_back(&rig, slow).await);
}

#[tokio::test]
async fn closing_the_pipe_after_stop_skips_the_grace_period() {
    let (rig, _enqueuer) = running_rig().await;
    let (mut pipe, id) = (Pipe::start(&rig, "--grace 1h").await, rig.enqueue("").await);
    pipe.job(id).await;
    pipe.send(json!({"type": "stop"})).await;
    pipe.input = None;
    assert!(pipe.exit().await.success());
    assert!(is_handed_back(&rig, id).await);
}

#[tokio::test]
async fn a_stuck_handler_does_not_hold_up_shutdown() {
    let (rig, _enqueuer) = running_rig().await;
    let mut pipe = Pipe::start(&rig, "--grace 1h").await;
    let id = rig.enqueue("timeout => '1 ms', max_attempts => 1").await;
    rig.until_state(id, "dead").await;
    pipe.send(json!({"type": "stop"})).await;
    assert!(pipe.exit().await.success());
    assert!(pipe.log().contains("keeps one slot"));
}

#[tokio::test]
async fn a_closed_pipe_loses_the_attempts_that_have_no_whole_outcome() {
    let (rig, _enqueuer) = running_rig().await;
    let mut pipe = Pipe::start(&rig, "").await;
    let answered = rig.enqueue("track_for => '1 h'").await;
    let job = pipe.job(answered).await;
    let lost = rig.enqueue("max_attempts => 1").await;
    pipe.job(lost).await;
    pipe.done(&job).await;
    pipe.input.take().unwrap().write_all(br#"{"type":"done","ref":2"#).await.unwrap();
    assert_eq!(pipe.exit().await.code(), Some(1));
    assert_eq!(rig.until_state(lost, "dead").await.1.unwrap(), DIED);
    rig.until_state(answered, "completed").await;
}

/// An application that leaves a forked process holding both pipes, and prints the child's id.
const FORKING_APPLICATION: &str = r#"
    $stdout.sync = true
    pipe = IO.popen(ARGV.drop(1), "r+")
    pipe.puts JSON.generate(JSON.parse(ARGV[0]).merge(pid: Process.pid))
    pipe.gets && pipe.gets
    puts "holder #{fork { $stdout.close; $stderr.close; sleep 90 }}"
    sleep
"#;

#[tokio::test]
async fn the_child_exits_though_a_fork_of_the_dead_application_holds_the_pipe() {
    // The shell stays between the two processes, because it has a command left to run.
    for wrapper in [&[][..], &["sh", "-c", r#""$0" "$@"; true"#]] {
        let (rig, _enqueuer) = running_rig().await;
        let id = rig.enqueue("max_attempts => 1").await;
        let mut ruby = rig.command("ruby");
        ruby.args(["-rjson", "-e", FORKING_APPLICATION, &hello().to_string()]).args(wrapper);
        let application = Process::spawn(ruby.arg(forebay_bin()).args(["work", "--pipe"]));
        let holder = application.line("holder").await.replace("holder ", "").parse().unwrap();
        application.kill();
        eventually("the application to die", async || application.status()).await;
        assert_eq!(rig.until_state(id, "dead").await.1.unwrap(), DIED);
        // The child logs this as it exits.
        application.line("error: the application ended without stopping").await;
        kill(Pid::from_raw(holder), Signal::SIGKILL).unwrap();
    }
}

fn press_ctrl_c(application: &Process) {
    killpg(Pid::from_raw(application.pid().cast_signed()), Signal::SIGINT).unwrap();
}

#[tokio::test]
async fn ctrl_c_charges_no_attempt_though_it_kills_the_application() {
    let (rig, _enqueuer) = running_rig().await;
    let id = rig.enqueue("").await;
    let script = r#"trap("INT", "SYSTEM_DEFAULT")
        pipe = IO.popen(ARGV.drop(1), "r+"); pipe.puts ARGV[0]; pipe.each_line { warn _1 }"#;
    let mut ruby = rig.command("ruby");
    ruby.args(["-e", script, &hello().to_string()]).arg(forebay_bin()).args(["work", "--pipe"]);
    let application = Process::spawn(ruby.process_group(0));
    application.line(r#""type":"job""#).await;
    press_ctrl_c(&application);
    application.line("worker stopped").await;
    assert!(is_handed_back(&rig, id).await);
}

#[tokio::test]
async fn the_ruby_worker_on_the_page_runs_jobs_and_stops_on_ctrl_c() {
    let page = include_str!("../../../docs/pipe.md");
    let script = page.split_once("```ruby\n").unwrap().1.split_once("```").unwrap().0;
    let (rig, _enqueuer) = running_rig().await;
    let folder = forebay_bin().parent().unwrap().display().to_string();
    let path = format!("{folder}:{}", std::env::var("PATH").unwrap());
    let ruby = || {
        let mut ruby = rig.command("ruby");
        ruby.args(["-e", script]).env("PATH", &path).process_group(0);
        ruby
    };
    let worker = Process::spawn(&mut ruby());
    rig.execute(r#"SELECT forebay.enqueue('greet', '{"name": "ada 🙂"}')"#).await;
    let nameless = rig.value("SELECT forebay.enqueue('greet', max_attempts => 1)").await;
    assert!(rig.until_state(nameless, "dead").await.1.unwrap().starts_with("key not found"));
    rig.until_drained().await;
    press_ctrl_c(&worker);
    assert!(worker.wait().await.success());
    assert_eq!(worker.stdout(), "hello, ada 🙂\n");

    let misdirected = Process::spawn(ruby().env("FOREBAY_SCHEMA", "not_migrated"));
    assert!(!misdirected.wait().await.success());
}
