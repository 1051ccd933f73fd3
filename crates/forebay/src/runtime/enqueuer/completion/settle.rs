//! Deletes the rows of acknowledged entries, and then has the entries freed.
//!
//! After a crash before the delete, the next leader finds the same entries acknowledged. After a
//! crash before the freeing, it finds entries without rows, and frees those.

use sqlx::Row;

use crate::error::Result;
use crate::runtime::enqueuer::queue::{Queues, runs};
use crate::runtime::postgres::session::Session;

/// Once a statement has this many rows, no more queues are added to it.
const BATCH: usize = 10_000;

pub(crate) async fn settle(db: &mut Session, queues: &mut Queues) -> Result<()> {
    let (mut indexes, mut seqs) = (Vec::new(), Vec::new());
    let (mut names, mut ends, mut firsts, mut lasts): (Vec<_>, Vec<_>, Vec<_>, Vec<_>) =
        Default::default();
    for index in queues.indexes() {
        let queue = &queues[index];
        let acknowledged = &queue.in_flight.acknowledged;
        if !acknowledged.is_empty() && seqs.len() < BATCH {
            indexes.push(index);
            seqs.extend_from_slice(acknowledged);
            let own = runs(acknowledged);
            firsts.extend(own.0);
            lasts.extend(own.1);
            names.push(&*queue.name);
            ends.push(firsts.len() as i32);
        }
    }
    if seqs.is_empty() {
        return Ok(());
    }
    tracing::trace!(target: "forebay::step", step = "looked");
    seqs.sort_unstable();
    let settle = db.query("SELECT forebay.settle($1, $2, $3, $4)").bind(names).bind(ends);
    let deleted: i64 = db.row(settle.bind(firsts).bind(lasts)).await?.try_get(0)?;
    tracing::trace!(target: "forebay::step", step = "settled");

    // A row that was not deleted here has either failed, and so is gone already, or is locked or
    // recalled, and comes up again at the next look.
    let gone = if deleted == seqs.len() as i64 { seqs } else { without_rows(db, &seqs).await? };
    for index in indexes {
        let queue = &mut queues[index];
        let mut settled = std::mem::take(&mut queue.in_flight.acknowledged);
        let acknowledged = settled.len();
        settled.retain(|seq| gone.binary_search(seq).is_ok());
        queue.forget(&settled);
        queue.outlet_state.free(queue.keep_from(), &settled);
        if settled.len() < acknowledged {
            queue.outlet_state.keep_looking();
        }
    }
    Ok(())
}

/// Those of these ascending seqs that are not in flight any more.
pub(super) async fn without_rows(db: &mut Session, seqs: &[i64]) -> Result<Vec<i64>> {
    let (firsts, lasts) = runs(seqs);
    let query = db.query(include_str!("sql/remaining.sql")).bind(firsts).bind(lasts);
    let mut remaining: Vec<i64> = db.row(query).await?.try_get(0)?;
    remaining.sort_unstable();
    Ok(seqs.iter().copied().filter(|seq| remaining.binary_search(seq).is_err()).collect())
}
