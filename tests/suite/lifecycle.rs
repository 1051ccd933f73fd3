//! A job's whole life: exactly-once effects, uniqueness, cancel, tracking, deadlines and cron.

mod bank;
mod cancel;
mod completing;
mod cron;
mod deadlines;
mod hooks;
mod kinds;
mod policies;
mod private;
mod starting;
mod tracking;
mod unique;

use std::collections::BTreeMap;
use std::time::Duration;

use forebay::{Cancellation, Enqueued, JobStatus, NewJob};
use forebay_tests::rig::Rig;
use forebay_tests::wait::{eventually, in_time};
use sqlx::PgConnection;

const HOUR: Duration = Duration::from_secs(3600);
const TRACKED: &str = "track_for => '1 hour'";

fn job() -> NewJob {
    NewJob::json("test", ())
}

/// Commits a job from Rust.
async fn enqueue(rig: &Rig, job: NewJob) -> Enqueued {
    let mut tx = rig.pool.begin().await.unwrap();
    let enqueued = rig.client.enqueue(&mut tx, job).await.unwrap();
    tx.commit().await.unwrap();
    enqueued
}

async fn cancel(rig: &Rig, id: i64) -> Cancellation {
    rig.client.cancel(&mut rig.pool.acquire().await.unwrap(), id).await.unwrap()
}

async fn status(rig: &Rig, id: i64) -> Option<JobStatus> {
    rig.client.job(&mut rig.pool.acquire().await.unwrap(), id).await.unwrap()
}

async fn wait_for(rig: &Rig, id: i64) -> JobStatus {
    in_time("a tracked job to end", rig.client.wait_for(&rig.pool, id)).await.unwrap()
}

async fn run(rig: &Rig, on: &mut PgConnection, sql: &str) -> sqlx::Result<()> {
    sqlx::raw_sql(rig.sql(sql)).execute(on).await.map(drop)
}

/// The message with which Postgres refuses a statement.
async fn refusal(rig: &Rig, sql: &str) -> String {
    let error = sqlx::raw_sql(rig.sql(sql)).execute(&rig.pool).await.expect_err(sql);
    error.as_database_error().unwrap().message().to_owned()
}

async fn until(rig: &Rig, condition: &str) {
    eventually(condition, async || rig.value::<bool>(&format!("SELECT {condition}")).await).await;
}

/// Waits until this many of the sessions that use this schema wait for a lock.
async fn until_blocked(rig: &Rig, sessions: usize) {
    let blocked = format!(
        "count(*) = {sessions} FROM pg_locks WHERE NOT granted AND pid IN (
             SELECT pid FROM pg_locks JOIN pg_class ON oid = relation
             WHERE relnamespace = '{}'::regnamespace)",
        rig.schema
    );
    until(rig, &blocked).await;
}

/// Like [`Rig::until_drained`], where tracked jobs leave records.
async fn until_ended(rig: &Rig) {
    until(rig, "NOT EXISTS (SELECT FROM forebay.job_rows WHERE state <> 'dead')").await;
    until_length(rig, 0).await;
}

async fn until_length(rig: &Rig, entries: i64) {
    let what = format!("{entries} entries in the stream");
    eventually(&what, async || rig.stream_length("default").await == entries).await;
}

async fn completed(rig: &Rig) -> i64 {
    rig.value("SELECT coalesce(sum(jobs), 0)::bigint FROM forebay.completed_counts").await
}

/// Loses what Redis has of the default queue, and nothing of other tests'.
async fn wipe(rig: &Rig) {
    rig.redis(&["UNLINK", &rig.stream("default"), &watermark(rig)]).await;
}

fn watermark(rig: &Rig) -> String {
    format!("{}:{{default}}:mark", rig.schema)
}

/// The fields of each entry in the default queue's stream.
async fn entries(rig: &Rig) -> Vec<BTreeMap<String, String>> {
    let all = rig.redis(&["XRANGE", &rig.stream("default"), "-", "+"]).await.into_array();
    all.into_iter().map(|entry| entry.into_array().remove(1).convert().unwrap()).collect()
}
