//! Lets the jobs run out once the faults are over, and looks at what that leaves behind.

use std::fs;
use std::time::Duration;

use anyhow::{Result, ensure};
use forebay_tests::rig;
use sqlx::PgConnection;
use tokio::time::{Instant, sleep};

use crate::queues::{QUEUES, stream_key};
use crate::stage::Stage;
use crate::{poll, producers};

/// How long the drain may go with no run, before what is left counts as stranded.
const PATIENCE: Duration = Duration::from_secs(45);
const DRAIN_LIMIT: Duration = Duration::from_secs(180);

/// Removes the schedules once they have caught up. Returns the effect that each tick must have.
pub(super) async fn end_schedules(postgres: &mut PgConnection) -> Result<Vec<String>> {
    const BEHIND: &str = "SELECT EXISTS (SELECT FROM forebay.cron_entries WHERE due_at <= now())";
    const END: &str = r#"
        WITH ended AS (DELETE FROM forebay.cron_entries RETURNING name, due_at)
        SELECT format('tick %s of %s', to_char(tick AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS"Z"'), name)
        FROM ended JOIN backdated USING (name), generate_series(since, due_at, '1 minute') AS tick
        WHERE tick > since AND tick < due_at"#;
    let deadline = poll::deadline();
    while sqlx::query_scalar(BEHIND).fetch_one(&mut *postgres).await? {
        ensure!(poll::again(deadline).await, "a schedule has stopped ticking");
    }
    Ok(sqlx::query_scalar(END).fetch_all(postgres).await?)
}

/// Returns when both stores are empty, or nothing is emptying them. The rules tell which.
pub(super) async fn drain(stage: &Stage, postgres: &mut PgConnection) -> Result<()> {
    // A producer's session may yet finish a commit whose answer was lost.
    const PRODUCING: &str =
        "SELECT EXISTS (SELECT FROM pg_stat_activity WHERE application_name = $1)";
    const UNFINISHED: &str = "SELECT EXISTS (
        SELECT FROM forebay.jobs WHERE state IN ('staged', 'scheduled', 'in_flight'))
        OR EXISTS (SELECT FROM forebay.workflows WHERE state = 'running')";
    // After a few expired leases, the backoff is minutes long.
    const WAITING: &str = "SELECT EXISTS (
        SELECT FROM forebay.scheduled_jobs WHERE run_at > now() + interval '1 second')";
    const SKIP_WAITS: &str = "UPDATE forebay.scheduled_jobs SET run_at = now() WHERE id IN (
        SELECT id FROM forebay.scheduled_jobs WHERE run_at > now() + interval '1 second'
        FOR UPDATE SKIP LOCKED)";

    let (began, mut progress) = (Instant::now(), (0, Instant::now()));
    while began.elapsed() < DRAIN_LIMIT && progress.1.elapsed() < PATIENCE {
        let producing = sqlx::query_scalar(PRODUCING).bind(producers::NAME);
        let busy = producing.fetch_one(&mut *postgres).await?
            || sqlx::query_scalar(UNFINISHED).fetch_one(&mut *postgres).await?;
        if !busy && leftovers(stage, postgres).await?.is_empty() {
            break;
        }
        // An update rings the doorbell, which would hide an enqueuer that has overslept.
        if sqlx::query_scalar(WAITING).fetch_one(&mut *postgres).await? {
            sqlx::query(SKIP_WAITS).execute(&mut *postgres).await?;
        }
        sleep(Duration::from_millis(200)).await;
        let end = stage.journal.end()?;
        if end > progress.0 {
            progress = (end, Instant::now());
        }
    }
    Ok(())
}

/// The entries, leases and large payloads that are still there.
pub(super) async fn leftovers(stage: &Stage, postgres: &mut PgConnection) -> Result<Vec<String>> {
    const COUNT: &str = "local pending = redis.pcall('XPENDING', KEYS[1], 'workers')[1]
        return { redis.call('XLEN', KEYS[1]), pending or 0 }";
    let (url, mut found) = (stage.redis.lock().await.url(), Vec::new());
    for queue in QUEUES {
        let key = stream_key(queue);
        let (entries, pending): (u64, u64) =
            rig::redis(&url, &["EVAL", COUNT, "1", &key]).await?.convert()?;
        if entries + pending > 0 {
            found.push(format!("{key} holds {entries} entries, and {pending} are pending"));
        }
    }
    const ROWS: &str = "
        SELECT format('%s has %s leases', queue, count(*)) FROM forebay.leases GROUP BY queue
        UNION ALL
        SELECT format('the payload of job %s is still stored', job_id) FROM forebay.payloads";
    found.extend(sqlx::query_scalar::<_, String>(ROWS).fetch_all(postgres).await?);
    Ok(found)
}

/// The files that hold a private payload, among Redis's logs of all that it was sent.
pub(super) async fn leaks(stage: &Stage) -> Result<Vec<String>> {
    let folder = stage.redis.lock().await.data_dir().join("appendonlydir");
    let files = fs::read_dir(folder)?.flatten().map(|file| file.path());
    let leaking = files.filter(|file| {
        // A rewrite may have just removed it.
        let bytes = fs::read(file).unwrap_or_default();
        String::from_utf8_lossy(&bytes).contains(r#""secret": true"#)
    });
    Ok(leaking.map(|file| format!("{} holds a private payload", file.display())).collect())
}
