//! `forebay bench`: every kind runs, reports, and leaves nothing behind. Its figures are not judged.

use forebay_tests::process::{Process, forebay_bin};
use forebay_tests::rig::Rig;
use forebay_tests::servers::{private_postgres, private_redis};
use forebay_tests::wait::eventually;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

const SCRATCH_SCHEMAS: &str =
    "SELECT count(*) FROM pg_namespace WHERE nspname LIKE 'forebay_bench%'";

async fn assert_untouched(rig: &Rig) {
    assert_eq!(rig.value::<i64>(SCRATCH_SCHEMAS).await, 0);
    assert_eq!(rig.redis(&["DBSIZE"]).await.as_i64(), Some(0));
    assert_eq!(rig.count("staged").await, 1);
}

#[tokio::test]
async fn each_benchmark_reports_and_cleans_up_even_when_interrupted() {
    let (postgres, redis) = (private_postgres(&[]), private_redis(&[]));
    let rig = Rig::on(&postgres.url(), &redis.url()).await;
    rig.enqueue("").await;
    let start = |words: &str| {
        Process::spawn(rig.command(forebay_bin()).arg("bench").args(words.split(' ')).arg("--json"))
    };

    for (words, counted, count, measure) in [
        (
            "drain --jobs 3000 --queues 3 --fail-half --hold-snapshot",
            "jobs",
            3000,
            "/jobs_per_second",
        ),
        (
            "drain --jobs 500 --order-keys 50 --waiting 500 --waiting-for key",
            "jobs",
            500,
            "/jobs_per_second",
        ),
        (
            "drain --jobs 500 --tenants 50 --waiting 500 --waiting-for pause",
            "jobs",
            500,
            "/jobs_per_second",
        ),
        (
            "drain --jobs 500 --track --private --expire --unique --output --progress",
            "jobs",
            500,
            "/jobs_per_second",
        ),
        (
            "drain --jobs 200 --payload-bytes 10000 --early-checkpoint",
            "jobs",
            200,
            "/wal_bytes_per_job",
        ),
        ("latency --jobs 20 --delay-ms 100 --waiting 500", "jobs", 20, "/p99_ms"),
        ("overtake --jobs 20000 --by tenant", "jobs", 20_000, "/max_ms"),
        ("enqueue --jobs 6000", "jobs", 6000, "/jobs_per_second"),
        ("latency --jobs 50", "jobs", 50, "/p99_ms"),
        ("producers --producers 4 --turns 1", "producers", 4, "/ratio"),
        ("producers --producers 4 --turns 1 --drain", "producers", 4, "/ratio"),
        ("steady --seconds 1 --rate 100 --burst 90", "jobs", 1000, "/burst_jobs_per_second/9"),
    ] {
        let bench = start(words);
        assert!(bench.wait().await.success(), "{words}");
        let report: serde_json::Value = serde_json::from_str(&bench.stdout()).unwrap();
        assert_eq!(report[counted], count, "{words}");
        assert!(report.pointer(measure).unwrap().as_f64().unwrap() > 0.0, "{words}: {report}");
        assert_untouched(&rig).await;
    }

    let bench = start("latency --jobs 100000");
    eventually("its stream", async || rig.redis(&["DBSIZE"]).await.as_i64() > Some(0)).await;
    bench.terminate();
    assert_eq!(bench.wait().await.code(), Some(1));
    assert_untouched(&rig).await;

    let terminal = nix::pty::openpty(None, None).unwrap();
    let mut command = rig.command(forebay_bin());
    let command = command.args(["bench", "latency", "--jobs", "100000"]).stderr(terminal.slave);
    // The progress bar would fill the terminal, which nobody reads.
    let mut bench = command.env("TERM", "dumb").spawn().unwrap();
    eventually("its stream", async || rig.redis(&["DBSIZE"]).await.as_i64() > Some(0)).await;
    kill(Pid::from_raw(bench.id().cast_signed()), Signal::SIGHUP).unwrap();
    let status = eventually("it to end", async || bench.try_wait().unwrap()).await;
    assert_eq!(status.code(), Some(1));
    assert_untouched(&rig).await;
}
