//! Reads from Postgres all that a new leader must know. It assumes nothing of any outlet.

use sqlx::Row;

use super::history::History;
use crate::error::Result;
use crate::runtime::enqueuer::flow::LaneId;
use crate::runtime::enqueuer::queue::{Queue, Queues};
use crate::runtime::enqueuer::session::LeaderSession;

/// The most in-flight rows in one statement.
const PAGE: usize = 20_000;

/// It can be called again after an error. `prefix` is that of this leader's keys, if it has a Redis.
pub(crate) async fn take_over(
    db: &mut LeaderSession,
    queues: &mut Queues,
    history: &mut History,
    prefix: Option<&str>,
) -> Result<()> {
    // This comes before any seq is spent, which would hide from the next leader that the counter went back.
    let vouch = db.query(include_str!("sql/vouch.sql")).bind(&db.identity.boot);
    db.execute(vouch.bind(history.intact_boots()).bind(prefix)).await?;
    history.was_recorded();

    queues.refresh(db).await?;
    // Only the leader adds in-flight rows, so pages read at different times miss none.
    let mut after = queues.active().flat_map(last_in_flight).max().unwrap_or(i64::MIN);
    while let Some(last) = load_page(db, queues, after).await? {
        after = last;
    }
    db.spend_seqs(after.saturating_sub(db.last_seq()).max(0) as usize);
    // The last leader may have stopped just after a rule changed.
    for index in 0..queues.all().len() {
        if queues[index].flow.usage.has_rules() || queues[index].is_switching() {
            queues[index].recall_unread();
        }
    }
    Ok(())
}

fn last_in_flight(queue: &Queue) -> Option<i64> {
    queue.in_flight.current.last().max(queue.in_flight.stale.last())
}

/// Returns the last seq that it read, if it read any.
async fn load_page(db: &mut LeaderSession, queues: &mut Queues, after: i64) -> Result<Option<i64>> {
    let page =
        db.query(include_str!("sql/in_flight.sql")).bind(after).bind(db.batch_rows(PAGE) as i64);
    let (groups, mut last) = (db.rows(page).await?, None);
    let names: Vec<String> =
        groups.iter().map(|group| group.try_get("queue")).collect::<Result<_, _>>()?;
    for (group, index) in groups.iter().zip(queues.register(db, &names).await?) {
        let Queue { in_flight, flow, epoch, .. } = &mut queues[index];
        let (seqs, epochs): (Vec<i64>, Vec<i64>) =
            (group.try_get("seqs")?, group.try_get("epochs")?);
        let (sizes, priorities): (Vec<i32>, Vec<i32>) =
            (group.try_get("sizes")?, group.try_get("priorities")?);
        let (tenants, keys): (Vec<String>, Vec<Option<String>>) =
            (group.try_get("tenants")?, group.try_get("keys")?);
        last = last.max(seqs.last().copied());
        for (i, seq) in seqs.into_iter().enumerate() {
            let list = if epochs[i] == epoch.number {
                &mut in_flight.current
            } else {
                &mut in_flight.stale
            };
            list.push(seq, sizes[i].unsigned_abs());
            let lane = LaneId { priority: priorities[i], tenant: tenants[i].as_str().into() };
            flow.usage.hold(seq, &lane, keys[i].as_deref().map(Into::into).as_ref());
        }
    }
    Ok(last)
}
