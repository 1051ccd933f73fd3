//! Order by key: a job goes only if it is the first of its key, and none of that key is in flight.
//!
//! The others stay in staging, and the cursor passes over them. A key's next job is looked up when
//! its last one leaves flight. A slow sweep finds keys that were freed in any other way, such as by
//! cancelling a retry.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use sqlx::Row;
use tokio::time::Instant;

use super::selection::{Action, Candidate, Selection};
use crate::error::Result;
use crate::runtime::enqueuer::flow::{Key, LaneId, Position, Scanned};
use crate::runtime::enqueuer::queue::{Queue, Queues};
use crate::runtime::postgres::session::Session;

const SWEEP_KEYS: usize = 1000;
const SWEEP_EVERY: Duration = Duration::from_millis(500);
/// A page of the sweep rests this many times as long as it took.
const SWEEP_REST: u32 = 20;
/// A scan that passed this many rows of one key, and nothing else, is taken to be in a long run.
const LONG_RUN: usize = 500;
/// The most ids that are skipped at once.
const SKIPPED_IDS: i64 = 100_000;

/// A queue's index, and one of its order keys.
type QueueKey = (usize, Key);

/// Adds the freed keys' jobs to each selection, and marks the rows that must wait.
pub(super) async fn apply(
    db: &mut Session,
    queues: &mut Queues,
    selections: &mut [Selection],
) -> Result<()> {
    let mut keys = Vec::new();
    for selection in &*selections {
        let scanned = selection.rows.iter().filter_map(|row| row.key.as_ref());
        keys.extend(
            selection.freed.iter().chain(scanned).map(|key| (selection.queue, key.clone())),
        );
    }
    let mut heads = heads(db, queues, keys).await?;
    for selection in selections {
        let (lanes, mut first) = (&mut queues[selection.queue].flow.lanes, Vec::new());
        for key in selection.freed.iter().map(|key| (selection.queue, key.clone())) {
            // A job that its lane's cursor has yet to reach keeps its place in the line.
            match heads.get(&key).filter(|(lane, row)| lanes.is_behind(lane, row.position)) {
                Some((lane, _)) if *lane != selection.lane => lanes.free(lane, key.1),
                Some(_) => first.extend(heads.remove(&key).map(|(_, row)| row)),
                None => {}
            }
        }
        for row in selection.rows.iter_mut().filter(|row| row.action == Action::Send) {
            let Some(key) = row.key.clone().map(|key| (selection.queue, key)) else { continue };
            match heads.get(&key) {
                Some((_, head)) if head.position == row.position => drop(heads.remove(&key)),
                _ => row.action = Action::Pass,
            }
        }
        selection.heads = first.len();
        selection.rows.splice(..0, first);
    }
    Ok(())
}

/// The job that is ready, for each of these keys that has one.
async fn heads(
    db: &mut Session,
    queues: &Queues,
    mut keys: Vec<QueueKey>,
) -> Result<HashMap<QueueKey, (LaneId, Candidate)>> {
    keys.retain(|(index, key)| !queues[*index].flow.usage.is_busy(key));
    keys.sort_unstable();
    keys.dedup();
    let mut heads = HashMap::new();
    if keys.is_empty() {
        return Ok(heads);
    }
    let owners = || keys.iter().map(|(index, _)| &queues[*index]);
    let query = db
        .query(include_str!("sql/heads.sql"))
        .bind(Vec::from_iter(owners().map(|queue| &*queue.name)))
        .bind(Vec::from_iter(keys.iter().map(|(_, key)| &**key)))
        .bind(Vec::from_iter(owners().map(|queue| queue.settings.dead_blocks_key())));
    for row in db.rows(query).await? {
        let (index, key) = &keys[row.try_get::<i64, _>(0)? as usize - 1];
        let position = Position { xid: row.try_get(2)?, id: row.try_get(3)? };
        let mut head =
            Candidate::new(row.try_get(1)?, position, Some(key.clone()), row.try_get(4)?);
        if queues[*index].capabilities().is_hand_off {
            head.action = Action::Divert;
        }
        heads.insert((*index, key.clone()), (LaneId::from_row(&row)?, head));
    }
    Ok(heads)
}

/// If a scan stopped within a long run of jobs that wait for one key, moves its end past the run
/// without fetching them.
pub(super) async fn skip_run(
    db: &mut Session,
    queue: &mut Queue,
    selection: &Selection,
    scanned: &mut Scanned,
) -> Result<()> {
    let key = selection.rows.first().and_then(|row| row.key.as_ref());
    let (Some(key), Some(span), Some(from)) = (key, selection.span, scanned.stopped_at) else {
        return Ok(());
    };
    let run = selection.taken(Action::Pass).take_while(|row| row.key.as_ref() == Some(key)).count();
    if run < LONG_RUN || run < selection.rows.len() {
        return Ok(());
    }
    // Later transactions may be open unnoticed, and later rows may need restamping.
    let (last_xid, lane) = (span.last_xid.min(scanned.xmax - 1), &selection.lane);
    let skip = db.query(include_str!("sql/skip_run.sql")).bind(&*queue.name).bind(lane.priority);
    let skip = skip.bind(&*lane.tenant).bind(from.xid).bind(from.id).bind(last_xid).bind(&**key);
    scanned.stopped_at = Some(match db.rows(skip.bind(SKIPPED_IDS)).await?.first() {
        Some(row) => Position { xid: row.try_get(0)?, id: row.try_get(1)? }.just_before(),
        None => Position { xid: last_xid, id: i64::MAX },
    });
    // The next scan need only be long enough to tell whether the run goes on.
    scanned.others = LONG_RUN / 4;
    // Ids are not in the order of the lane, so the key's first job may have been in the run.
    queue.flow.lanes.free(lane, key.clone());
    Ok(())
}

/// Walks through the order keys of the queues in which jobs wait behind a cursor.
#[derive(Default)]
pub(crate) struct KeySweep {
    /// By queue: when its next page is due, and the key after which that starts.
    walks: BTreeMap<usize, (Instant, String)>,
}

impl KeySweep {
    pub(crate) fn note_waiting(&mut self, index: usize, queue: &mut Queue) {
        queue.flow.lanes.has_passed = true;
        self.walks.entry(index).or_insert_with(|| (Instant::now() + SWEEP_EVERY, String::new()));
    }

    pub(crate) fn due_at(&self) -> Option<Instant> {
        self.walks.values().map(|(at, _)| *at).min()
    }

    /// Sweeps one page of the queue that has waited longest.
    pub(crate) async fn run(&mut self, db: &mut Session, queues: &mut Queues) -> Result<()> {
        let started = Instant::now();
        let Some((&index, (due_at, after))) = self.walks.iter_mut().min_by_key(|(_, walk)| walk.0)
        else {
            return Ok(());
        };
        let query = db.query(include_str!("sql/keys.sql")).bind(&*queues[index].name).bind(&*after);
        let keys: Vec<String> = db.row(query.bind(SWEEP_KEYS as i64)).await?.try_get(0)?;
        let wanted = keys.iter().map(|key| (index, key.as_str().into())).collect();
        let mut heads = Vec::from_iter(heads(db, queues, wanted).await?);
        heads.sort_by_key(|(_, (_, row))| row.position);

        let flow = &mut queues[index].flow;
        for ((_, key), (lane, row)) in heads {
            if flow.lanes.is_behind(&lane, row.position) {
                flow.lanes.free(&lane, key);
                flow.replan();
            }
        }
        flow.lanes.has_passed = !(keys.is_empty() && after.is_empty());
        let next = keys.get(SWEEP_KEYS - 1);
        let rest =
            (started.elapsed() * SWEEP_REST).max(next.map_or(SWEEP_EVERY, |_| Duration::ZERO));
        (*due_at, *after) = (Instant::now() + rest, next.cloned().unwrap_or_default());
        if !flow.lanes.has_passed {
            self.walks.remove(&index);
        }
        Ok(())
    }
}
