//! Timeouts and backoffs: a job's own, its kind's, and the worker's.

use std::time::Duration;

use forebay::{Backoff, ErrorKind, Job, KindPolicy, NewJob};
use forebay_tests::puppet::Puppet;
use forebay_tests::rig::Rig;

use super::{HOUR, enqueue, entries, job, refusal, until_length};

const fn millis(n: u64) -> Duration {
    Duration::from_millis(n)
}

#[derive(serde::Serialize)]
struct Typed;

impl Job for Typed {
    const KIND: &'static str = "test";
    const TIMEOUT: Option<Duration> = Some(millis(50));
}

#[tokio::test]
async fn a_jobs_timeout_comes_before_its_kinds_and_that_before_the_workers() {
    let rig = Rig::with_redis().await;
    let (mut connection, policy) = (rig.pool.acquire().await.unwrap(), KindPolicy::new());
    rig.client.set_kind(&mut connection, "test", policy.timeout(millis(20))).await.unwrap();
    for job in [NewJob::json("other", ()), job(), job().timeout(millis(30)), Typed.into()] {
        enqueue(&rig, job.max_attempts(1)).await;
    }
    rig.enqueue("timeout => '40 ms', max_attempts => 1").await;
    let _enqueuer = rig.enqueuer();
    until_length(&rig, 5).await;
    let sent = entries(&rig).await;
    assert_eq!((sent[0].get("timeout_ms"), &*sent[1]["timeout_ms"]), (None, "20"));

    let _worker = Puppet::start_with(rig.backend(), |worker| worker.timeout(millis(10)));
    for (id, timeout) in (1..).zip([10, 20, 30, 50, 40]) {
        assert_eq!(
            rig.until_state(id, "dead").await.1,
            Some(format!("timed out after {timeout}ms"))
        );
    }
}

#[tokio::test]
async fn a_jobs_backoff_comes_before_its_kinds_and_grows_to_its_limit() {
    let rig = Rig::new().await;
    rig.execute("SELECT forebay.set_kind('test', backoff => '10h', backoff_factor => 1)").await;
    let (_enqueuer, mut puppet) = (rig.enqueuer(), Puppet::start(rig.backend()));
    let own = Backoff::new(HOUR).factor(2.0).max(HOUR * 4);
    let waited = "SELECT extract(epoch FROM run_at - (errors -> -1 ->> 'at')::timestamptz)::float8
                  / 3600 FROM forebay.scheduled_jobs";
    for (job, hours) in [
        (job(), [10.0..=10.0, 10.0..=10.0, 10.0..=10.0]),
        (job().backoff(own), [1.0..=1.5, 2.0..=3.0, 2.6..=4.0]),
    ] {
        let id = enqueue(&rig, job).await.id();
        for range in hours {
            puppet.next().await.fail("no");
            rig.until_state(id, "scheduled").await;
            let wait: f64 = rig.value(waited).await;
            assert!(range.contains(&wait), "{wait} h is not in {range:?}");
            rig.skip_waits().await;
        }
        puppet.next().await.complete();
    }
}

#[tokio::test]
async fn rust_and_sql_store_the_same_policy_and_refuse_the_same_mistakes() {
    let rig = Rig::new().await;
    let backoff = Backoff::new(millis(1500)).factor(2.0).max(HOUR);
    let sql = "timeout => '1h', backoff => '1.5 s', backoff_factor => 2, max_backoff => '1h'";
    let (mut connection, policy) = (rig.pool.acquire().await.unwrap(), KindPolicy::new());
    let both = policy.timeout(HOUR).backoff(backoff);
    rig.client.set_kind(&mut connection, "rust", both).await.unwrap();
    rig.execute(&format!("SELECT forebay.set_kind('sql', {sql})")).await;
    enqueue(&rig, job().timeout(HOUR).backoff(backoff)).await;
    rig.enqueue(sql).await;
    let stored = "SELECT count(*), count(DISTINCT options) FROM (SELECT options
        FROM forebay.kind_options UNION ALL SELECT options FROM forebay.staged_jobs) AS stored";
    assert_eq!(rig.rows::<(i64, i64)>(stored).await, [(4, 1)]);
    rig.client.set_kind(&mut connection, "rust", policy).await.unwrap();
    assert_eq!(rig.value::<String>("SELECT string_agg(kind, '') FROM forebay.kinds").await, "sql");

    for (job, sql) in [
        (job().timeout(Duration::ZERO), "timeout => '0'"),
        (job().timeout(Duration::MAX), "timeout => '2 years'"),
        (job().backoff(backoff.factor(f64::NAN)), "backoff_factor => 'NaN'"),
        (job().backoff(backoff.max(millis(1))), "backoff => '2 s', max_backoff => '1 s'"),
        (job().track_for(Duration::ZERO), "track_for => '-1 day'"),
    ] {
        let error = rig.client.enqueue(&mut connection, job).await.unwrap_err();
        let message = refusal(&rig, &format!("SELECT forebay.enqueue('test', {sql})")).await;
        assert_eq!(error.kind(), ErrorKind::Invalid);
        assert!(error.to_string().starts_with(&message), "{error} / {message}");
    }
}

#[tokio::test]
async fn no_view_or_odd_interval_gets_a_setting_past_its_checks() {
    let rig = Rig::new().await;
    rig.execute(
        "SELECT forebay.set_schedule('s', '@daily', 'test'), forebay.set_kind('test', '1 s')",
    )
    .await;
    for (sql, reason) in [
        ("UPDATE forebay.schedules SET next_tick = 'infinity'", "call set_schedule"),
        ("UPDATE forebay.kinds SET kind = 'bad kind'", "call set_kind"),
        ("SELECT forebay.enqueue('test', timeout => '-12 months 361 days')", "timeout must be"),
    ] {
        assert!(super::refusal(&rig, sql).await.contains(reason), "{sql}");
    }
}
