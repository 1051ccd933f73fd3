//! Starts attempts in Postgres and stores what they report, in calls that the attempts share.
//!
//! Both calls are safe to repeat. If the worker crashes after one, the leases expire as usual, and the
//! next attempt's start clears any output. A demoted server refuses both, since both write. It lacks
//! the newer jobs, and would otherwise answer that their attempts have ended.

use std::sync::Arc;
use std::time::Duration;

use sqlx::Row;
use tokio::time::Instant;

use super::batcher::Batcher;
use super::postgres_pool::Pool;
use super::store::{AttemptId, Started};
use crate::error::{Error, ErrorKind, Result};
use crate::runtime::outage::Backoff;
use crate::runtime::postgres::session::Query;

/// How long an attempt asks again while another transaction has locked its job.
const LOCK_LIMIT: Duration = Duration::from_secs(1);

/// In each answer, the outer `None` means that the job is locked.
pub(super) struct AttemptCalls {
    starts: Batcher<AttemptId, Option<Option<Started>>>,
    // These two are apart, since a batch stores only one report of an attempt, and no output may be lost.
    progress: Batcher<Report, Option<bool>>,
    outputs: Batcher<Report, Option<bool>>,
}

#[derive(Clone)]
struct Report {
    attempt: AttemptId,
    progress: Option<Arc<str>>,
    output: Option<Arc<str>>,
}

impl AttemptCalls {
    pub(super) fn new(pool: &Pool) -> Self {
        let reports = |pool: Pool| Batcher::spawn(move |batch| report_many(pool.clone(), batch));
        let (progress, outputs, pool) =
            (reports(pool.clone()), reports(pool.clone()), pool.clone());
        let starts = Batcher::spawn(move |batch| start_many(pool.clone(), batch));
        Self { starts, progress, outputs }
    }

    pub(super) async fn start(&self, attempt: AttemptId) -> Result<Option<Started>> {
        until_unlocked(attempt, || self.starts.ask(attempt)).await
    }

    pub(super) async fn report(
        &self,
        attempt: AttemptId,
        progress: Option<&str>,
        output: Option<&str>,
    ) -> Result<bool> {
        let batcher = if output.is_some() { &self.outputs } else { &self.progress };
        let report =
            Report { attempt, progress: progress.map(Into::into), output: output.map(Into::into) };
        until_unlocked(attempt, || batcher.ask(report.clone())).await
    }
}

async fn until_unlocked<T, Answer: Future<Output = Result<Option<T>>>>(
    (job, _): AttemptId,
    ask: impl Fn() -> Answer,
) -> Result<T> {
    let mut locked = None;
    loop {
        if let Some(answer) = ask().await? {
            return Ok(answer);
        }
        let (since, backoff) = locked.get_or_insert_with(|| (Instant::now(), Backoff::new()));
        if since.elapsed() >= LOCK_LIMIT {
            let why = format!("another transaction has locked job {job} for over {LOCK_LIMIT:?}");
            return Err(Error::new(ErrorKind::Postgres, why));
        }
        tokio::time::sleep(backoff.next()).await;
    }
}

async fn start_many(pool: Pool, batch: Vec<AttemptId>) -> Result<Vec<Option<Option<Started>>>> {
    let start = "SELECT answers, payloads FROM forebay.start_many($1, $2, $3, $4)";
    let row = pool.row(query(&pool, start, batch).bind(pool.batch_bytes() as i64)).await?;
    let (answers, payloads): (Vec<Option<bool>>, Vec<_>) = (row.try_get(0)?, row.try_get(1)?);
    let answer = |(may_run, private_payload): (Option<bool>, _)| {
        Some(may_run?.then_some(Started { private_payload }))
    };
    Ok(answers.into_iter().zip(payloads).map(answer).collect())
}

async fn report_many(pool: Pool, mut batch: Vec<Report>) -> Result<Vec<Option<bool>>> {
    let (mut bytes, most) = (0, pool.batch_bytes() as usize);
    let fits = |Report { progress, output, .. }: &&Report| {
        bytes += progress.iter().chain(output).map(|json| json.len()).sum::<usize>();
        bytes <= most
    };
    batch.truncate(batch.iter().take_while(fits).count().max(1));
    let (progress, outputs): (Vec<_>, Vec<_>) =
        batch.iter().map(|it| (it.progress.as_deref(), it.output.as_deref())).collect();
    let report = "SELECT forebay.report_many($1, $2, $3, $4::jsonb[], $5::jsonb[])";
    let report = query(&pool, report, batch.iter().map(|report| report.attempt));
    Ok(pool.row(report.bind(progress).bind(outputs)).await?.try_get(0)?)
}

/// Prepares a query whose `$1` to `$3` are the job ids, epochs and seqs of these attempts.
fn query(pool: &Pool, sql: &'static str, attempts: impl IntoIterator<Item = AttemptId>) -> Query {
    let (ids, epochs, seqs): (Vec<_>, Vec<_>, Vec<_>) =
        attempts.into_iter().map(|(id, entry)| (id, entry.epoch, entry.seq)).collect();
    sqlx::query(pool.schema.sql(sql)).bind(ids).bind(epochs).bind(seqs)
}
