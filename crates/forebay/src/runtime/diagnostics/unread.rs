//! Which jobs in flight no worker has read yet. A job's row counts an attempt from when it is sent,
//! but to an operator the attempt starts when a worker has it.

use std::collections::HashMap;
use std::time::Duration;

use sqlx::{PgConnection, Row};

use crate::client::queries::{JobFilter, JobPage, JobPreview, Paging};
use crate::error::Result;
use crate::runtime::delivery::stream::{Stream, last_read};
use crate::runtime::delivery::transit_probe::Probe;

const REDIS_TIMEOUT: Duration = Duration::from_secs(1);

/// Says whether each of these jobs, given by id and attempt, is unread. One whose attempt has ended
/// is left out, and so is a stream's while Redis does not answer.
pub(super) async fn find(
    probe: &Probe,
    db: &mut PgConnection,
    jobs: &[(i64, i32)],
) -> Result<HashMap<i64, bool>> {
    let (ids, attempts): (Vec<i64>, Vec<i32>) = jobs.iter().copied().unzip();
    let read = probe.query(include_str!("sql/unread.sql")).bind(ids).bind(attempts);
    let (mut found, mut by_stream) = (HashMap::new(), HashMap::<String, Vec<_>>::new());
    for row in read.fetch_all(db).await? {
        let id: i64 = row.try_get("id")?;
        let entry: (i64, i64) = (row.try_get("epoch")?, row.try_get("seq")?);
        match row.try_get::<Option<bool>, _>("is_unread")? {
            Some(is_unread) => _ = found.insert(id, is_unread),
            None => by_stream.entry(row.try_get("queue")?).or_default().push((id, entry)),
        }
    }
    let streams = Vec::from_iter(by_stream.keys().map(|queue| Stream::new(&probe.servers, queue)));
    if let Some(redis) = probe.redis.as_ref().filter(|_| !streams.is_empty())
        && let Ok(Ok(lasts)) = tokio::time::timeout(REDIS_TIMEOUT, last_read(redis, &streams)).await
    {
        for (entries, last) in by_stream.values().zip(lasts) {
            found.extend(entries.iter().map(|&(id, entry)| (id, entry > (last.epoch, last.seq))));
        }
    }
    Ok(found)
}

/// Finds jobs, and leaves out of each one's count an attempt that no worker has read.
pub(super) async fn search(
    probe: &Probe,
    db: &mut PgConnection,
    filter: &JobFilter,
    paging: Paging,
) -> Result<JobPage<JobPreview>> {
    let mut page = probe.client().search_jobs(db, filter, paging).await?;
    let in_flight = page.jobs.iter().filter(|job| job.state == "in_flight");
    let in_flight = Vec::from_iter(in_flight.map(|job| (job.id, job.attempt)));
    if !in_flight.is_empty() {
        let found = find(probe, db, &in_flight).await?;
        for job in &mut page.jobs {
            job.unread = found.get(&job.id).copied();
            job.attempt -= i32::from(job.unread == Some(true));
        }
    }
    Ok(page)
}
