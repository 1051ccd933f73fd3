//! `forebay work`, with shell scripts for programs.

use forebay_tests::process::Process;
use forebay_tests::servers::scratch_dir;
use forebay_tests::wait::{eventually, in_time};
use nix::sys::signal::Signal;
use serde_json::json;
use tempfile::TempDir;
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;

use super::{Site, answer};

/// The largest payload: its quotes make it 1 MiB.
const ENQUEUE_LARGEST: &str = "SELECT forebay.enqueue('big', to_jsonb(repeat('x', 1048574)))";

fn running_site() -> (Site, Process) {
    let site = Site::new();
    let enqueuer = site.enqueuer();
    (site, enqueuer)
}

/// A named pipe that a script's background process holds open for as long as it lives.
struct Lifeline {
    dir: TempDir,
    reader: pipe::Receiver,
}

impl Lifeline {
    fn new() -> Self {
        let dir = scratch_dir();
        let path = dir.path().join("lifeline");
        nix::unistd::mkfifo(&path, nix::sys::stat::Mode::S_IRWXU).unwrap();
        Self { reader: pipe::OpenOptions::new().open_receiver(path).unwrap(), dir }
    }

    /// Starts that process, which outlasts any wait of a test, and then runs `rest`.
    fn script(&self, rest: &str) -> String {
        let path = self.dir.path().join("lifeline");
        format!("exec 3>'{}'; sleep 120 & echo child-is-up; {rest}", path.display())
    }

    /// Call it only once the script has started: a pipe that nobody has opened looks the same.
    async fn end(mut self) {
        let read = in_time("the program's child to die", self.reader.read(&mut [0])).await;
        assert_eq!(read.unwrap(), 0);
    }
}

#[tokio::test]
async fn the_program_gets_the_job_and_its_arguments_untouched() {
    let (site, _enqueuer) = running_site();
    let elsewhere = site.enqueue("other");
    let id = site.enqueue(r#"email.welcome {"user":7} --queue mail --header trace=abc"#);
    let script = r#"set -e; read -r payload; echo "$payload|$0|$FOREBAY_JOB_ID|$FOREBAY_JOB_KIND"
                    echo "$FOREBAY_JOB_QUEUE|$FOREBAY_JOB_ATTEMPT|$FOREBAY_JOB_HEADERS"
                    echo progress >&2"#;
    let mut command = site.command("work --queue reports mail -- sh -c");
    let worker = Process::spawn(command.args([script, "$(id) *"]));
    site.completion(id).await;
    worker.terminate();
    assert!(worker.wait().await.success());
    let expected =
        format!("{{\"user\": 7}}|$(id) *|{id}|email.welcome\nmail|1|{{\"trace\":\"abc\"}}\n");
    assert_eq!(worker.stdout(), expected);
    assert!(worker.stderr().contains("progress\n"));
    site.job_in("in_flight", elsewhere).await;
}

#[tokio::test]
async fn the_program_knows_its_tenant_order_key_priority_and_enqueue_time() {
    let (site, _enqueuer) = running_site();
    site.sql(
        "INSERT INTO forebay.staged_jobs (kind, tenant, order_key, priority, enqueued_at) VALUES
            ('full', 'acme', 'order:7', -3, '2024-05-06 07:08:09.123Z'),
            ('bare', DEFAULT, DEFAULT, DEFAULT, '2024-05-06 07:08:10Z')",
    )
    .await;
    let script = r#"echo "$FOREBAY_JOB_KIND|$FOREBAY_JOB_TENANT|$FOREBAY_JOB_ORDER_KEY|\
$FOREBAY_JOB_PRIORITY|$FOREBAY_JOB_ENQUEUED_AT""#;
    let worker = site.worker("", script);
    assert_eq!(worker.line("full|").await, "full|acme|order:7|-3|2024-05-06T07:08:09.123Z");
    assert_eq!(worker.line("bare|").await, "bare|||0|2024-05-06T07:08:10.000Z");
}

#[tokio::test]
async fn the_exit_status_decides_the_outcome() {
    let (site, _enqueuer) = running_site();
    let flaky = site.enqueue("flaky");
    let invalid = site.enqueue("invalid");
    let broken = site.enqueue("broken --max-attempts 2");
    let killed = site.enqueue("killed --max-attempts 1");
    let script = r#"case $FOREBAY_JOB_KIND in
        flaky) test $FOREBAY_JOB_ATTEMPT = 2 && echo recovered ;;
        invalid) exit 65 ;;
        broken) echo "fault $FOREBAY_JOB_ATTEMPT" >&2; exit 3 ;;
        killed) kill -KILL $$ ;;
    esac"#;
    let worker = site.worker("", script);

    let job = site.job_in("dead", invalid).await;
    assert_eq!((&job["attempt"], &job["last_error"]), (&json!(1), &json!("exit status: 65")));
    assert_eq!(site.job_in("dead", killed).await["last_error"], "signal: 9 (SIGKILL)");
    let errors = &site.job_in("dead", broken).await["errors"];
    assert_eq!(errors[0]["error"], "fault 1 (exit status: 3)");
    assert_eq!(errors[1]["error"], "fault 2 (exit status: 3)");
    worker.line("recovered").await;
    site.completion(flaky).await;
}

#[tokio::test]
async fn the_largest_payload_reaches_a_program_that_first_fills_stderr() {
    let (site, _enqueuer) = running_site();
    site.sql(ENQUEUE_LARGEST).await;
    let script = r"head -c 300000 /dev/zero >&2; echo got $(wc -c) bytes >&2; exit 65";
    let _worker = site.worker("", script);
    let job = site.job_in("dead", 1).await;
    let error = job["last_error"].as_str().unwrap();
    assert!(error.ends_with("got 1048577 bytes (exit status: 65)"), "{error}");
}

#[tokio::test]
async fn a_program_need_not_read_its_input() {
    let (site, _enqueuer) = running_site();
    site.sql(ENQUEUE_LARGEST).await;
    let worker = site.worker("", "exec <&-; echo attempt $FOREBAY_JOB_ATTEMPT");
    site.completion(1).await;
    worker.terminate();
    assert!(worker.wait().await.success());
    assert_eq!(worker.stdout(), "attempt 1\n");
}

#[tokio::test]
async fn a_child_left_holding_the_pipes_is_killed_and_holds_nothing_up() {
    let ((site, _enqueuer), lifeline) = (running_site(), Lifeline::new());
    site.sql(ENQUEUE_LARGEST).await;
    // A shell gives its background processes no standard input, hence the copy.
    let _worker = site.worker("", &format!("exec 4<&0; {}", lifeline.script("exit 0")));
    site.completion(1).await;
    lifeline.end().await;
}

#[tokio::test]
async fn concurrency_bounds_the_programs_that_run_at_once() {
    let ((site, _enqueuer), dir) = (running_site(), scratch_dir());
    site.sql("SELECT forebay.enqueue('alone') FROM generate_series(1, 30)").await;
    let lock = dir.path().join("lock");
    let script =
        format!("mkdir '{0}' && rmdir '{0}' && echo alone || echo crowded", lock.display());
    let worker = site.worker("--concurrency 1", &script);
    eventually("every job to run", async || worker.stdout().lines().count() == 30).await;
    assert_eq!(worker.stdout(), "alone\n".repeat(30));
}

#[tokio::test]
async fn a_timeout_kills_the_whole_group() {
    let ((site, _enqueuer), lifeline) = (running_site(), Lifeline::new());
    let id = site.enqueue("stuck --max-attempts 1");
    let worker = site.worker("--timeout 3s", &lifeline.script("wait"));
    worker.line("child-is-up").await;
    let job = site.job_in("dead", id).await;
    assert!(job["last_error"].as_str().unwrap().contains("time"), "{job}");
    lifeline.end().await;
}

#[tokio::test]
async fn cancelling_kills_the_whole_group_and_logs_no_payload() {
    let ((site, _enqueuer), lifeline) = (running_site(), Lifeline::new());
    let id = site.enqueue(r#"stuck "hunter2" --track-for 1h --private"#);
    let worker = site.worker("--log-level trace", &lifeline.script("wait"));
    worker.line("child-is-up").await;
    let cancel = format!("job cancel {id}");
    eventually("an answer", async || site.json(&cancel)[0]["outcome"] == "signalled").await;
    lifeline.end().await;
    assert_eq!(site.job_in("cancelled", id).await["attempt"], 1);
    assert!(!worker.stderr().contains("hunter2"));
}

/// The queues of 80 jobs, half in `a` and half in `b`, in the order that one worker runs them.
async fn order_with(options: &str) -> String {
    let (site, _enqueuer) = running_site();
    let fill = "SELECT forebay.enqueue('k', queue => q) FROM unnest('{a,b}'::text[]) AS q, \
                generate_series(1, 40)";
    site.sql(fill).await;
    let waiting = "SELECT FROM forebay.jobs WHERE state <> 'in_flight'";
    eventually("every job to be sent", async || site.sql(waiting).await.is_empty()).await;
    let worker = site.worker(&format!("--concurrency 1 {options}"), "echo $FOREBAY_JOB_QUEUE");
    eventually("every job to run", async || worker.stdout().lines().count() == 80).await;
    worker.stdout().replace('\n', "")
}

#[tokio::test]
async fn strict_queues_are_emptied_in_the_order_given() {
    let order = order_with("--strict --queue b a").await;
    assert_eq!(order, "b".repeat(40) + &"a".repeat(40));
}

#[tokio::test]
async fn weighted_queues_share_the_worker_in_proportion() {
    let order = order_with("--queue a --queue b=3").await;
    assert!((26..=34).contains(&order[..40].matches('b').count()), "{order}");
}

#[tokio::test]
async fn a_signal_lets_a_running_job_finish() {
    let ((site, _enqueuer), dir) = (running_site(), scratch_dir());
    let id = site.enqueue("short");
    let gate = dir.path().join("gate");
    let script = format!(
        "echo running-now; until test -e '{}'; do kill -0 $PPID || exit; sleep 0.05; done",
        gate.display()
    );
    let worker = site.worker("--grace 1h --listen 127.0.0.1:0", &script);
    worker.line("running-now").await;
    worker.signal(Signal::SIGINT);
    answer(&worker, "/readyz", 503, "stopping").await;
    std::fs::write(gate, "").unwrap();
    assert!(worker.wait().await.success());
    site.completion(id).await;
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_hangup_or_a_quit_leaves_no_program_behind() {
    for signal in [Signal::SIGHUP, Signal::SIGQUIT] {
        let ((site, _enqueuer), lifeline) = (running_site(), Lifeline::new());
        site.enqueue("long");
        // The tests may themselves run under nohup.
        let mut command = site.command("work --grace 0s -- sh -c");
        let mut plain = std::process::Command::new("env");
        plain.env_clear().envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
        command.arg(lifeline.script("wait"));
        plain.arg("--default-signal=HUP").arg(command.get_program()).args(command.get_args());
        let worker = Process::spawn(&mut plain);
        worker.line("child-is-up").await;
        worker.signal(signal);
        assert!(worker.wait().await.success(), "{signal}");
        lifeline.end().await;
    }
}

#[tokio::test]
async fn a_job_that_outlasts_the_grace_is_killed_and_handed_back_uncharged() {
    let ((site, _enqueuer), lifeline) = (running_site(), Lifeline::new());
    site.enqueue("long --max-attempts 1");
    let worker = site.worker("--grace 10ms", &lifeline.script("wait"));
    worker.line("child-is-up").await;
    worker.terminate();
    assert!(worker.wait().await.success());
    lifeline.end().await;
    let next = site.worker("", "echo resumed as $FOREBAY_JOB_ATTEMPT");
    assert_eq!(next.line("resumed").await, "resumed as 1");
}

#[tokio::test]
async fn a_program_that_dies_of_the_workers_own_signal_is_handed_back_uncharged() {
    let (site, _enqueuer) = running_site();
    site.enqueue("struck --max-attempts 1");
    // With one slot, no read is under way that could bring the job back to this worker.
    assert!(site.worker("--concurrency 1", "kill -TERM $PPID $$").wait().await.success());
    let next = site.worker("", "echo resumed as $FOREBAY_JOB_ATTEMPT; kill -TERM $$");
    assert_eq!(next.line("resumed").await, "resumed as 1");
    eventually("its own signal to be charged", async || site.in_state("dead").await == 1).await;
}

#[tokio::test]
async fn a_second_signal_exits_at_once_and_leaves_no_program_behind() {
    let ((site, _enqueuer), lifeline) = (running_site(), Lifeline::new());
    site.enqueue("long");
    let worker = site.worker("--grace 1h", &lifeline.script("wait"));
    worker.line("child-is-up").await;
    worker.terminate();
    worker.line("a second signal").await;
    worker.signal(Signal::SIGINT);
    assert_eq!(worker.wait().await.code(), Some(1));
    lifeline.end().await;
}

/// A wrapper that dies of SIGTERM at once, around a program that takes a while to clean up.
const TIDY: &str = r#"echo attempt-starts
    (trap 'sleep 1.5; echo cleaning >&2; echo cleaned-up; exit 0' TERM
     echo child-is-up; sleep 120 & wait) & wait"#;

#[tokio::test]
async fn at_a_timeout_the_group_cleans_up_before_the_next_attempt() {
    let (site, _enqueuer) = running_site();
    let id = site.enqueue("stuck --max-attempts 2 --backoff 1ms");
    let worker = site.worker("--timeout 2s", TIDY);
    assert_eq!(site.job_in("dead", id).await["last_error"], "timed out after 2s");
    eventually("all its output", async || worker.stdout().lines().count() == 6).await;
    assert_eq!(worker.stdout(), "attempt-starts\nchild-is-up\ncleaned-up\n".repeat(2));
}

#[tokio::test]
async fn at_shutdown_the_group_cleans_up_and_the_job_is_handed_back_uncharged() {
    let (site, _enqueuer) = running_site();
    site.enqueue("long --max-attempts 1");
    let worker = site.worker("--grace 10ms", TIDY);
    worker.line("child-is-up").await;
    worker.terminate();
    assert!(worker.wait().await.success());
    assert!(worker.stdout().contains("cleaned-up") && worker.stderr().contains("cleaning"));
    let next = site.worker("", "echo resumed as $FOREBAY_JOB_ATTEMPT");
    assert_eq!(next.line("resumed").await, "resumed as 1");
}

#[tokio::test]
async fn a_program_that_exits_cleanly_when_cancelled_has_not_completed() {
    let (site, _enqueuer) = running_site();
    let id = site.enqueue("long --track-for 1h");
    let worker =
        site.worker("", "trap 'echo cleaned-up; exit 0' TERM; echo is-up; sleep 120 & wait");
    worker.line("is-up").await;
    site.run(&format!("job cancel {id}"));
    worker.line("cleaned-up").await;
    site.job_in("cancelled", id).await;
}

#[tokio::test]
async fn when_the_lease_is_lost_the_group_cleans_up() {
    let (site, _enqueuer) = running_site();
    site.enqueue("long");
    let worker = site.worker("--concurrency 1", TIDY);
    worker.line("child-is-up").await;
    site.run("queue resend default");
    worker.line("cleaned-up").await;
}

#[tokio::test]
async fn a_group_that_ignores_sigterm_is_killed() {
    let ((site, _enqueuer), lifeline) = (running_site(), Lifeline::new());
    let id = site.enqueue("stubborn --track-for 1h");
    let worker = site.worker("", &format!("trap '' TERM; {}", lifeline.script("wait")));
    worker.line("child-is-up").await;
    site.run(&format!("job cancel {id}"));
    lifeline.end().await;
    site.job_in("cancelled", id).await;
}

/// Leaves an orphan, and fails with its own status once that is gone. A zombie would answer `kill`.
#[cfg(target_os = "linux")]
const ORPHANING: &str = r#"orphan=$(sleep 120 >/dev/null 2>&1 & echo $!)
    grep -q "^PPid:.$PPID$" /proc/$orphan/status || exit 1
    kill $orphan
    while kill -0 $orphan 2>/dev/null; do sleep 0.02; done
    exit 7"#;

#[cfg(target_os = "linux")]
#[tokio::test]
async fn orphans_are_reaped_and_no_program_loses_its_exit_status() {
    use std::process::Command;

    let as_pid_1 = ["--map-root-user", "--pid", "--mount-proc", "--kill-child"];
    let tried = Command::new("unshare").args(as_pid_1).arg("true").output();
    let mut workers = vec![false];
    // Some systems give an ordinary user no namespace. The worker adopts orphans there too.
    workers.extend(tried.is_ok_and(|tried| tried.status.success()).then_some(true));
    for is_pid_1 in workers {
        let (site, _enqueuer) = running_site();
        site.sql("SELECT forebay.enqueue('k', max_attempts => 1) FROM generate_series(1, 60)")
            .await;
        let (mut work, mut contained) = (site.command("work -- sh -c"), Command::new("unshare"));
        work.arg(ORPHANING);
        contained.args(as_pid_1).arg(work.get_program()).args(work.get_args()).env_clear();
        contained.envs(work.get_envs().filter_map(|(name, value)| Some((name, value?))));
        let _worker = Process::spawn(if is_pid_1 { &mut contained } else { &mut work });
        eventually("every job to end", async || site.in_state("dead").await == 60).await;
        let expected = "SELECT FROM forebay.dead_jobs WHERE last_error = 'exit status: 7'";
        assert_eq!(site.sql(expected).await.len(), 60, "as PID 1: {is_pid_1}");
    }
}
