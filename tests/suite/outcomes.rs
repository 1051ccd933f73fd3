//! What becomes of a job after each way that a handler can end.

use std::time::Duration;

use forebay::{Context, DeadFilter, Failure, Job, Worker};
use forebay_tests::puppet::Puppet;
use forebay_tests::rig::{Rig, start_worker};
use forebay_tests::wait::eventually;

const HOUR: Duration = Duration::from_secs(3600);

#[derive(serde::Deserialize)]
struct Known {}

impl Job for Known {
    const KIND: &'static str = "known";
}

#[tokio::test]
async fn a_job_retries_until_it_is_dead_with_every_error_and_can_be_revived() {
    let rig = Rig::new().await;
    let (_enqueuer, mut puppet) = (rig.enqueuer(), Puppet::start(rig.backend()));
    let id = rig.enqueue("'[7]', max_attempts => 3").await;

    // The first retry waits out the real backoff.
    puppet.next().await.fail(anyhow::anyhow!("refused").context("sending"));
    let second = puppet.next().await;
    let waited = "SELECT extract(epoch FROM run_at - (errors -> 0 ->> 'at')::timestamptz)::float8 FROM forebay.jobs";
    assert!((2.0..=3.0).contains(&rig.value::<f64>(waited).await));
    second.fail(Failure::retry_in(HOUR, "nul \0 and more ".repeat(500)));
    assert_eq!(rig.until_state(id, "scheduled").await.0, 2);
    assert!(rig.value::<bool>("SELECT run_at > now() + '59 minutes' FROM forebay.jobs").await);
    rig.skip_waits().await;
    puppet.next().await.fail("third");
    rig.until_drained().await;

    let mut connection = rig.pool.acquire().await.unwrap();
    let dead = rig.client.dead_jobs(&mut connection, DeadFilter::new()).await.unwrap();
    assert_eq!(
        (dead.len(), dead[0].id(), dead[0].attempt(), dead[0].payload().get()),
        (1, id, 3, "[7]")
    );
    let errors: Vec<_> =
        dead[0].errors().iter().map(|error| (error.attempt(), error.message())).collect();
    let cut: String = "nul \u{FFFD} and more ".repeat(500).chars().take(2000).collect();
    assert_eq!(errors, [(1, "sending: refused"), (2, &cut), (3, "third")]);

    assert_eq!(rig.client.retry_dead(&mut connection, &[id, 999]).await.unwrap(), [id]);
    let revived = puppet.next().await;
    assert_eq!((revived.id, revived.number), (id, 1));
    revived.complete();
    rig.until_drained().await;
    assert_eq!(rig.count("dead").await, 0);
}

#[tokio::test]
async fn a_snooze_is_not_charged_and_a_permanent_failure_is_final() {
    let rig = Rig::new().await;
    let (_enqueuer, mut puppet) = (rig.enqueuer(), Puppet::start(rig.backend()));
    let id = rig.enqueue("max_attempts => 2").await;
    for delay in [HOUR, Duration::MAX, HOUR] {
        puppet.next().await.fail(Failure::snooze(delay));
        assert_eq!(rig.until_state(id, "scheduled").await, (0, None));
        rig.skip_waits().await;
    }
    puppet.next().await.fail(Failure::permanent("no such user"));
    assert_eq!(rig.until_state(id, "dead").await, (1, Some("no such user".into())));
    rig.until_drained().await;
}

#[tokio::test]
async fn a_panic_fails_one_job() {
    let rig = Rig::new().await;
    let panic = async |_: Known, _: Context<_>| -> Result<(), Failure> { panic!("index {}", 7) };
    let (_enqueuer, mut puppet) =
        (rig.enqueuer(), Puppet::start_with(rig.backend(), |worker| worker.handle(panic)));
    rig.enqueue("").await;
    let neighbour = puppet.next().await;
    let id = rig.value("SELECT forebay.enqueue('known', max_attempts => 1)").await;
    assert_eq!(rig.until_state(id, "dead").await, (1, Some("panicked: index 7".into())));
    neighbour.complete();
    rig.until_drained().await;
}

#[tokio::test]
async fn handlers_that_never_return_time_out_and_the_next_job_runs() {
    let rig = Rig::new().await;
    let _enqueuer = rig.enqueuer();
    let hung = [rig.enqueue("max_attempts => 1").await, rig.enqueue("max_attempts => 1").await];
    let next = rig.enqueue("").await;
    let timeout = Duration::from_millis(700);
    let mut puppet =
        Puppet::start_with(rig.backend(), |worker| worker.concurrency(2).timeout(timeout));
    for attempt in [puppet.next().await, puppet.next().await] {
        attempt.dropped().await;
    }
    assert_eq!(puppet.next().await.id, next);
    for id in hung {
        assert_eq!(rig.until_state(id, "dead").await.1.unwrap(), "timed out after 700ms");
    }
}

#[tokio::test]
async fn an_unknown_kind_waits_uncharged_for_a_newer_worker_and_is_dead_after_a_day() {
    let rig = Rig::new().await;
    let _enqueuer = rig.enqueuer();
    let old = start_worker(Worker::builder(rig.backend(), ()).handle(async |_: Known, _| Ok(())));
    let (lucky, unlucky) =
        (rig.enqueue("max_attempts => 1").await, rig.enqueue("max_attempts => 1").await);
    let age = async |id, span| {
        let backdate = format!(
            "UPDATE forebay.scheduled_jobs SET run_at = now(),
                 errors = jsonb_set(errors, '{{0,at}}', to_jsonb(now() - interval '{span}'))
             WHERE id = {id} RETURNING id"
        );
        eventually("it to wait", async || rig.rows::<(i64,)>(&backdate).await.pop()).await;
    };

    age(lucky, "23 hours").await;
    let resting = format!(
        "SELECT attempt, jsonb_array_length(errors) FROM forebay.jobs WHERE id = {lucky} AND run_at > now() + '30s'"
    );
    assert_eq!(
        eventually("a longer wait", async || rig.rows::<(i32, i32)>(&resting).await.pop()).await,
        (0, 1)
    );
    age(unlucky, "25 hours").await;
    assert!(
        rig.until_state(unlucky, "dead").await.1.unwrap().contains("has a handler for this kind")
    );

    // Revived, it has a whole day again.
    let mut connection = rig.pool.acquire().await.unwrap();
    rig.client.retry_dead(&mut connection, &[unlucky]).await.unwrap();
    rig.until_state(unlucky, "scheduled").await;

    old.stop().await;
    let mut new = Puppet::start(rig.backend());
    rig.skip_waits().await;
    let mut attempts =
        [new.next().await, new.next().await].map(|attempt| (attempt.id, attempt.number));
    attempts.sort_unstable();
    assert_eq!(attempts, [(lucky, 1), (unlucky, 1)]);
}

#[tokio::test]
async fn backoff_triples_is_jittered_and_stays_within_an_hour() {
    let rig = Rig::new().await;
    let ranges: Vec<(i32, f64, f64)> = rig
        .rows(
            "SELECT attempt, min(wait), max(wait) FROM (
                 SELECT attempt, extract(epoch FROM forebay.backoff(attempt))::float8 AS wait
                 FROM (SELECT setseed(0.5)) AS seed, generate_series(1, 500),
                      unnest(ARRAY(SELECT generate_series(1, 400)) || 2147483647) AS attempt
             ) AS waits GROUP BY attempt",
        )
        .await;
    assert_eq!(ranges.len(), 401);
    for (attempt, shortest, longest) in ranges {
        let base = (2.0 * 3_f64.powi(attempt - 1)).min(2400.0);
        assert!(
            shortest >= base && longest <= base * 1.5 && longest <= 3600.0,
            "attempt {attempt}"
        );
        assert!(longest - shortest > base * 0.4, "attempt {attempt} is not jittered");
    }
}

#[tokio::test]
async fn the_last_possible_attempt_fails_cleanly_and_history_is_bounded() {
    let rig = Rig::new().await;
    let (_enqueuer, mut puppet) = (rig.enqueuer(), Puppet::start(rig.backend()));
    let id = rig
        .value(
            "INSERT INTO forebay.staged_jobs (kind, max_attempts, attempt, errors)
             SELECT 'test', 2147483647, 2147483645, jsonb_agg(jsonb_build_object('error', n))
             FROM generate_series(1, 100) AS n RETURNING id",
        )
        .await;
    puppet.next().await.fail("again");
    rig.until_state(id, "scheduled").await;
    assert!(rig.value::<bool>("SELECT run_at <= now() + '1 hour' FROM forebay.jobs").await);
    rig.skip_waits().await;
    puppet.next().await.fail("last");
    assert_eq!(rig.until_state(id, "dead").await, (i32::MAX, Some("last".into())));
    let history = "SELECT jsonb_array_length(errors) || ' from ' || (errors -> 0 ->> 'error') FROM forebay.dead_jobs";
    assert_eq!(rig.value::<String>(history).await, "100 from 3");
}

#[tokio::test]
async fn a_locked_row_is_neither_settled_nor_failed_until_it_is_free() {
    let rig = Rig::new().await;
    let (_enqueuer, mut puppet) = (rig.enqueuer(), Puppet::start(rig.backend()));
    rig.enqueue_many("default", 2).await;
    let (done, failed) = (puppet.next().await, puppet.next().await);
    let mut tx = rig.pool.begin().await.unwrap();
    sqlx::raw_sql(rig.sql("SELECT FROM forebay.in_flight_jobs FOR UPDATE"))
        .execute(&mut *tx)
        .await
        .unwrap();
    let failed_id = failed.id;
    done.complete();
    failed.fail(Failure::permanent("no"));

    // Later jobs pass through both paths meanwhile.
    let later = rig.enqueue("").await;
    puppet.next().await.fail(Failure::permanent("no"));
    rig.until_state(later, "dead").await;
    rig.enqueue("").await;
    puppet.next().await.complete();
    eventually("only the locked two to be left", async || {
        rig.count("in_flight").await == 2 && rig.stream_length("default").await <= 2
    })
    .await;

    tx.rollback().await.unwrap();
    rig.until_drained().await;
    assert_eq!(
        rig.rows::<(i64,)>("SELECT id FROM forebay.dead_jobs ORDER BY id").await,
        [(failed_id,), (later,)]
    );
}
