//! The helpers for an application's own tests, and that they fail when they should.

use std::panic::AssertUnwindSafe;
use std::time::{Duration, SystemTime};

use forebay::{
    Backoff, Batch, Callback, Client, Context, ErrorKind, Failure, Job, Memory, NewJob,
    NewWorkflow, Outbox, run_batch_handler_on, run_handler_on,
};
use forebay_tests::rig::Rig;
use futures_util::FutureExt;
use serde::{Deserialize, Serialize};
use sqlx::{Connection, PgPool};

const HOUR: Duration = Duration::from_secs(3600);
const UNCOMMITTED: &str = "the transaction given to complete_in did not commit";

#[derive(Deserialize, Serialize)]
struct Charge {
    cents: i64,
}

impl Job for Charge {
    const KIND: &'static str = "charge";
}

fn charge(cents: i64) -> NewJob {
    Charge { cents }.into()
}

/// The message with which the assertion fails.
async fn complaint(client: &Client, tx: &mut impl Outbox, job: NewJob) -> String {
    let assertion = AssertUnwindSafe(client.assert_enqueued(tx, job)).catch_unwind();
    *assertion.await.expect_err("the assertion passed").downcast().unwrap()
}

/// A job that expects each setting must match one that has it, and neither a bare job nor one
/// that has another value.
async fn check_every_setting(client: &Client, tx: &mut impl Outbox) {
    fn hours(n: u32) -> Duration {
        HOUR * n + Duration::from_nanos(1)
    }
    fn time(n: u32) -> SystemTime {
        SystemTime::UNIX_EPOCH + hours(1_000_000 + n)
    }
    type Set = fn(NewJob, u32) -> NewJob;
    let settings: [(&str, Set); _] = [
        ("tenant", |job, n| job.tenant(n.to_string())),
        ("priority", |job, n| job.priority(n as i32)),
        ("order_key", |job, n| job.order_key(n.to_string())),
        ("header \"a\"", |job, n| job.header("a", n.to_string())),
        ("max_attempts", |job, n| job.max_attempts(11 + n)),
        ("delay", |job, n| job.delay(hours(n))),
        ("run_at", |job, n| job.run_at(time(n))),
        ("expires_in", |job, n| job.expires_in(hours(n))),
        ("expires_at", |job, n| job.expires_at(time(n))),
        ("timeout", |job, n| job.timeout(hours(n))),
        ("backoff", |job, n| job.backoff(Backoff::new(HOUR).factor(n.into()))),
        ("track_for", |job, n| job.track_for(hours(n))),
        ("unique_key", |job, n| job.unique_key(n.to_string())),
        ("unique_for", |job, n| job.unique_for("held", hours(n))),
        ("debounce", |job, n| job.debounce(format!("debounced {n}"))),
        ("private", |job, n| job.private().header("n", n.to_string())),
    ];
    for (name, set) in settings {
        let job = || NewJob::json(name.replace([' ', '"'], ""), ());
        client.enqueue(tx, job()).await.unwrap();
        let message = complaint(client, tx, set(job(), 1)).await;
        assert!(message.contains(&format!("\n    {name}: expected")), "{message}");

        client.enqueue(tx, set(job(), 1)).await.unwrap();
        client.assert_enqueued(tx, set(job(), 1)).await;
        complaint(client, tx, set(job(), 2)).await;
    }
}

async fn check_defaults_and_message(client: &Client, tx: &mut impl Outbox) {
    let dressed = charge(5).tenant("b").priority(3).delay(HOUR).header("a", "1").header("b", "2");
    client.enqueue_many(tx, [charge(6), dressed]).await.unwrap();
    client.assert_enqueued(tx, charge(5)).await;
    client.assert_enqueued(tx, charge(5).header("b", "2")).await;
    let defaults = |job: NewJob| job.tenant("").priority(0).delay(Duration::ZERO);
    client.assert_enqueued(tx, defaults(charge(6))).await;

    // Postgres prints JSON with spaces.
    let message = complaint(client, tx, defaults(charge(5))).await.replace("\": ", "\":");
    let lines: Vec<_> = message.lines().collect();
    let expected = [
        r#"charge on default: {"cents":5} was not enqueued; 2 other jobs were"#,
        r#"  charge on default: {"cents":6}"#,
        "    payload.cents: expected 5, found 6",
        r#"  charge on default: {"cents":5}"#,
        "    delay: expected 0.0, found 3600.0",
        "    priority: expected 0, found 3",
        r#"    tenant: expected "", found "b""#,
    ];
    assert_eq!(lines, expected);
}

async fn check_workflow(client: &Client, tx: &mut impl Outbox) {
    let mut workflow = NewWorkflow::new("test");
    let (first, second) = (workflow.add(charge(1)), workflow.add(charge(2)));
    workflow.add_after([first], charge(3).even_if_failed());
    workflow.on(Callback::Ended, charge(4));
    let created = client.create_workflow(tx, workflow).await.unwrap();
    let (first, second) = (created.job(first).id(), created.job(second).id());

    client.assert_enqueued(tx, charge(1).workflow(created.id())).await;
    client.assert_enqueued(tx, charge(3).depends_on([first]).even_if_failed()).await;
    client.assert_enqueued(tx, charge(4).callback(Callback::Ended)).await;
    complaint(client, tx, charge(1).workflow(created.id() + 1)).await;
    complaint(client, tx, charge(3).depends_on([second])).await;
    complaint(client, tx, charge(2).even_if_failed()).await;
    complaint(client, tx, charge(4).callback(Callback::Failed)).await;
}

#[tokio::test]
async fn an_assertion_checks_all_that_it_is_given_in_memory() {
    check_every_setting(&Client::new(), &mut Memory::new()).await;
    check_defaults_and_message(&Client::new(), &mut Memory::new()).await;
    check_workflow(&Client::new(), &mut Memory::new()).await;
}

#[tokio::test]
async fn an_assertion_checks_all_that_it_is_given_in_a_transaction() {
    let rig = Rig::without_redis().await;
    check_every_setting(&rig.client, &mut rig.pool.begin().await.unwrap()).await;
    check_defaults_and_message(&rig.client, &mut rig.pool.begin().await.unwrap()).await;

    // Blocked jobs count if they come from a savepoint, but not from a later transaction.
    let mut tx = rig.pool.begin().await.unwrap();
    let mut nested = tx.begin().await.unwrap();
    check_workflow(&rig.client, &mut nested).await;
    nested.commit().await.unwrap();
    let mut other = rig.pool.begin().await.unwrap();
    check_workflow(&rig.client, &mut other).await;
    other.commit().await.unwrap();
    assert_eq!(rig.client.enqueued::<Charge>(&mut tx).await.unwrap().len(), 4);
}

/// Runs a handler that writes a row and then goes on in one of these ways. Returns the run's error,
/// whether it completed and committed, and whether the row is there.
async fn outcome(rig: &Rig, way: &'static str) -> (Option<String>, bool, bool, bool) {
    let handler = async |_: Charge, cx: Context<PgPool>| {
        assert_eq!((cx.tenant(), cx.order_key(), cx.priority()), (Some("acme"), Some("key"), 4));
        let mut tx = cx.state().begin().await?;
        let insert = sqlx::query(rig.sql("INSERT INTO forebay.writes VALUES ($1)"));
        insert.bind(way).execute(&mut *tx).await?;
        match way {
            "without complete_in" => {}
            "nested" => {
                let error = cx.complete_in(&mut tx.begin().await?).await.unwrap_err();
                assert!(error.to_string().contains("savepoint"), "{error}");
            }
            _ => cx.complete_in(&mut tx).await?,
        }
        match way {
            "forgets to commit" => return Ok(()),
            "swallows an error" => drop(sqlx::query("SELECT 1 / 0").execute(&mut *tx).await),
            "twice" => {
                assert_eq!(cx.complete_in(&mut tx).await.unwrap_err().kind(), ErrorKind::LeaseLost)
            }
            _ => {}
        }
        tx.commit().await.ok();
        if way == "fails afterwards" { Err(Failure::permanent("late")) } else { Ok(()) }
    };
    let job = charge(1).tenant("acme").order_key("key").priority(4);
    let run = run_handler_on(&rig.pool, handler, job, rig.pool.clone()).await;
    let is_written = rig.value(&format!("SELECT '{way}' IN (TABLE forebay.writes)")).await;
    let error = run.result.err().map(|failure| failure.to_string());
    (error, run.is_completed, run.is_committed, is_written)
}

#[tokio::test]
async fn a_handler_on_a_real_pool_completes_only_if_its_transaction_commits() {
    let rig = Rig::without_redis().await;
    rig.execute("CREATE TABLE forebay.writes (way text)").await;
    assert_eq!(outcome(&rig, "commits").await, (None, true, true, true));
    assert_eq!(outcome(&rig, "without complete_in").await, (None, true, false, true));
    assert_eq!(outcome(&rig, "fails afterwards").await, (Some("late".into()), true, true, true));
    for way in ["forgets to commit", "swallows an error", "nested", "twice"] {
        let failed = (Some(UNCOMMITTED.into()), false, false, false);
        assert_eq!(outcome(&rig, way).await, failed, "{way}");
    }
}

#[tokio::test]
async fn a_batch_handler_on_a_real_pool_answers_for_each_job() {
    let rig = Rig::without_redis().await;
    for commits in [true, false] {
        let handler = async |batch: Batch<Charge, PgPool>| {
            for (_, cx) in batch.iter().filter(|(job, _)| job.cents < 0) {
                batch.fail(cx, Failure::permanent("negative"));
            }
            let mut tx = batch.state().begin().await?;
            batch.complete_in(&mut tx).await?;
            Ok(if commits { tx.commit().await } else { tx.rollback().await }?)
        };
        let jobs = [1, -1, 2].map(charge);
        let runs = run_batch_handler_on(&rig.pool, handler, jobs, rig.pool.clone()).await;
        let completed: Vec<_> = runs.iter().map(|run| run.is_completed).collect();
        assert_eq!(completed, [commits, false, commits]);
        assert!(runs[1].result.as_ref().unwrap_err().is_permanent());
    }
}
