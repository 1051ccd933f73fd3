//! Which jobs in flight no worker has read yet. A job's row counts an attempt from when it is sent,
//! but to an operator the attempt starts when a worker has it.

use std::collections::HashMap;
use std::time::Duration;

use sqlx::{PgConnection, Row};

use super::stream::{Stream, last_read};
use super::transit_probe::Probe;
use crate::error::Result;

const REDIS_TIMEOUT: Duration = Duration::from_secs(1);

/// Says whether each of these jobs, given by id and attempt, is unread. One whose attempt has ended
/// is left out, and so is a stream's while Redis does not answer.
pub(crate) async fn find(
    probe: &Probe,
    db: &mut PgConnection,
    jobs: &[(i64, i32)],
) -> Result<HashMap<i64, bool>> {
    let (ids, attempts): (Vec<i64>, Vec<i32>) = jobs.iter().copied().unzip();
    let read = probe.query(include_str!("unread.sql")).bind(ids).bind(attempts);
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
