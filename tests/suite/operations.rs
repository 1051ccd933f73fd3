//! What operators do: run, move and cancel jobs, delete queues, steer schedules, and uninstall.

mod cancelling;
mod moving;
mod queues;
mod running;
mod schedules;
mod uninstalling;

use forebay::{JobBatch, JobChange, JobCursor, JobFilter};
use forebay_tests::rig::Rig;
use forebay_tests::wait::eventually;

/// Streams, and delivery from Postgres.
async fn both_deliveries(test: impl AsyncFn(Rig)) {
    test(Rig::with_redis().await).await;
    test(Rig::without_redis().await).await;
}

fn in_queue(queue: &str) -> JobFilter {
    let mut filter = JobFilter::default();
    filter.queue = Some(queue.into());
    filter
}

async fn cursor(rig: &Rig, filter: JobFilter, change: JobChange) -> JobCursor {
    rig.client.job_cursor(&mut rig.pool.acquire().await.unwrap(), filter, change).await.unwrap()
}

async fn finish(rig: &Rig, mut cursor: JobCursor) -> Vec<JobBatch> {
    let (mut db, mut batches) = (rig.pool.acquire().await.unwrap(), Vec::new());
    while let Some(batch) = cursor.next(&mut db).await.unwrap() {
        batches.push(batch);
    }
    batches
}

/// Makes a whole pass, and returns how many jobs it changed.
async fn change_all(rig: &Rig, filter: JobFilter, change: JobChange) -> usize {
    finish(rig, cursor(rig, filter, change).await).await.iter().map(|it| it.done.len()).sum()
}

async fn until(rig: &Rig, condition: &str) {
    eventually(condition, async || rig.value::<bool>(&format!("SELECT {condition}")).await).await;
}

async fn until_length(rig: &Rig, queue: &str, entries: i64) {
    let what = format!("{entries} entries in {queue}");
    eventually(&what, async || rig.stream_length(queue).await == entries).await;
}

/// The message with which Postgres refuses a statement.
async fn refusal(rig: &Rig, sql: &str) -> String {
    let error = sqlx::raw_sql(rig.sql(sql)).execute(&rig.pool).await.expect_err(sql);
    error.as_database_error().unwrap().message().to_owned()
}

/// The keys in Redis under a prefix, without it.
async fn keys(rig: &Rig, prefix: &str) -> Vec<String> {
    let keys: Vec<String> = rig.redis(&["KEYS", &format!("{prefix}:*")]).await.convert().unwrap();
    let mut keys = Vec::from_iter(keys.iter().map(|key| key[prefix.len() + 1..].to_owned()));
    keys.sort();
    keys
}
