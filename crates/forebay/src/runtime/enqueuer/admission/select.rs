//! Picks the staged rows that may go, and moves each lane's cursor past them once they have gone.

use sqlx::Row;
use tokio::time::Instant;

use super::arrivals::restamp;
use super::order::{self, KeySweep};
use super::selection::{Action, Candidate, Selection};
use crate::error::Result;
use crate::runtime::enqueuer::flow::{BATCH_JOBS, Position, Snapshot};
use crate::runtime::enqueuer::queue::{Queue, Queues};
use crate::runtime::enqueuer::session::LeaderSession;

/// The most queues that one scan checks for new jobs.
const SCAN_QUEUES: usize = 256;
/// Once a scan has this many rows to read, each further lane reads only its quota.
const SCAN_ROWS: usize = 20_000;
/// How many of the newest jobs show which dormant queues to scan.
const NEWEST_JOBS: i64 = 256;

#[derive(Default)]
pub(crate) struct Admission {
    /// The queue whose backlog was served last, and the one that was last checked for new jobs.
    served: usize,
    probed: usize,
    /// The snapshot of the last scan.
    snapshot: Snapshot,
    /// The first xid that this turn's scan could not see.
    xmax: i64,
    /// The highest id that any scan has found.
    last_id: i64,
    is_woken: bool,
}

impl Admission {
    /// There may be new jobs.
    pub(crate) fn wake(&mut self) {
        self.is_woken = true;
    }

    pub(crate) fn due_at(queues: &Queues) -> Option<Instant> {
        let can_batch = queues.can_batch();
        let times =
            |queue: &Queue| [admit_at(queue).filter(|_| can_batch), queue.flow.revisit_at()];
        queues.active().flat_map(times).flatten().min()
    }

    /// The rows that are to leave staging now, by queue. It changes no job.
    pub(crate) async fn select(
        &mut self,
        db: &mut LeaderSession,
        queues: &mut Queues,
    ) -> Result<Vec<Selection>> {
        if std::mem::take(&mut self.is_woken) && queues.has_dormant() {
            self.activate_newest(db, queues).await?;
        }
        let mut selections = self.choose_lanes(db, queues);
        if selections.is_empty() {
            return Ok(selections);
        }
        self.xmax = self.scan(db, queues, &mut selections).await?;
        order::apply(db, queues, &mut selections).await?;
        let mut budget = queues.batch_bytes(db);
        for lanes in selections.chunk_by_mut(|a, b| a.queue == b.queue) {
            let index = lanes[0].queue;
            let queue = &mut queues[index];
            let mut window = queue.room().1;
            let too_large = lanes.iter_mut().filter_map(|lane| lane.take(&mut window, &mut budget));
            queue.flow.needs_bytes = too_large.max().unwrap_or(0);
            if queue.flow.lanes.has_backlog() && lanes.iter().any(|lane| lane.taken > 0) {
                self.served = index;
            }
        }
        let passed =
            selections.iter().flat_map(|lane| lane.taken(Action::Pass)).map(|row| row.position);
        let restored: Vec<_> =
            passed.filter(|row| row.xid >= self.xmax).map(|row| row.id).collect();
        if !restored.is_empty() {
            restamp(db, &restored, i64::MAX).await?;
        }
        Ok(selections)
    }

    /// Takes in, for each selection, whether all of its rows have left staging.
    pub(crate) async fn advance(
        &self,
        db: &mut LeaderSession,
        queues: &mut Queues,
        sweep: &mut KeySweep,
        results: impl IntoIterator<Item = (Selection, bool)>,
    ) -> Result<()> {
        for (selection, has_left) in results {
            let queue = &mut queues[selection.queue];
            if !selection.rows.is_empty() {
                queue.flow.replan();
            }
            if selection.taken(Action::Pass).next().is_some() {
                sweep.note_waiting(selection.queue, queue);
            }
            match has_left {
                true => selection
                    .unsettled_keys()
                    .for_each(|key| queue.flow.lanes.free(&selection.lane, key)),
                false => queue.flow.met_locks(Instant::now()),
            }
            let mut scanned = selection.progress(self.xmax, !has_left);
            if let Some(scanned) = &mut scanned {
                order::skip_run(db, queue, &selection, scanned).await?;
            }
            queue.flow.lanes.advance(&selection.lane, scanned.as_ref());
            if queue.flow.lanes.has_backlog() || queue.flow.is_waiting() {
                queue.outlet_state.hurry(queue.flow.is_waiting());
            }
        }
        Ok(())
    }

    /// A notification does not say which queue it is about, but the newest jobs mostly do. Ids are not
    /// in commit order, so this is only a short cut, and the survey comes to every queue in turn.
    async fn activate_newest(&self, db: &mut LeaderSession, queues: &mut Queues) -> Result<()> {
        let newest = db.query(include_str!("sql/newest.sql")).bind(self.last_id - NEWEST_JOBS);
        let names: Vec<String> = db.row(newest.bind(NEWEST_JOBS)).await?.try_get(0)?;
        queues.register(db, &names).await?;
        queues.activate_named(&names);
        Ok(())
    }

    /// The lanes to read: of some queues with a backlog, and of some that may have new jobs. Each
    /// sort has its own turn, so that neither can starve the other.
    fn choose_lanes(&mut self, db: &LeaderSession, queues: &mut Queues) -> Vec<Selection> {
        for index in queues.due(|_, queue| queue.flow.revisit_at()) {
            queues[index].flow.revisit();
        }
        let now = Instant::now();
        if !queues.can_batch() {
            return Vec::new();
        }
        let after = |last: usize, has_backlog: bool| -> Vec<usize> {
            let indexes = queues.indexes_after(last);
            let indexes =
                indexes.filter(|&index| queues[index].flow.lanes.has_backlog() == has_backlog);
            indexes.filter(|&index| admit_at(&queues[index]).is_some_and(|at| at <= now)).collect()
        };
        let (backlogged, mut maybe) = (after(self.served, true), after(self.probed, false));
        maybe.truncate(SCAN_QUEUES);
        self.probed = maybe.last().copied().unwrap_or(self.probed);

        // Few large batches cost less than many small ones.
        let (most_jobs, most_rows) = (db.batch_rows(BATCH_JOBS), db.batch_rows(SCAN_ROWS));
        let (mut selections, mut jobs, mut rows) = (Vec::new(), 0, 0);
        for index in backlogged.into_iter().chain(maybe) {
            let queue = &mut queues[index];
            if jobs >= most_jobs && queue.flow.lanes.has_backlog() {
                continue;
            }
            for (lane, quota) in queue.flow.plan(queue.room().0.min(most_jobs), queue.load(), now) {
                let (freed, mut span) = queue.flow.lanes.draw(&lane, quota);
                if let Some(span) = &mut span {
                    let most = if rows < most_rows { quota + most_rows } else { quota };
                    span.rows = span.rows.min(most + 1);
                    rows += span.rows;
                }
                jobs += quota;
                let blank = Selection::default();
                selections.push(Selection { queue: index, lane, quota, freed, span, ..blank });
            }
        }
        selections
    }

    /// Fills in each selection's rows, and returns the snapshot's `xmax`.
    async fn scan(
        &mut self,
        db: &mut LeaderSession,
        queues: &mut Queues,
        selections: &mut [Selection],
    ) -> Result<i64> {
        let (mut lanes, spans): (Vec<_>, Vec<_>) =
            selections.iter_mut().filter_map(|lane| lane.span.map(|span| (lane, span))).unzip();
        if lanes.is_empty() {
            return Ok(i64::MAX);
        }
        let names = |is_wanted: fn(&Queue) -> bool| -> Vec<_> {
            let wanted =
                lanes.iter().map(|lane| &queues[lane.queue]).filter(|queue| is_wanted(queue));
            wanted.map(|queue| &*queue.name).collect()
        };
        let scan = db
            .query(include_str!("sql/scan.sql"))
            .bind(names(|_| true))
            .bind(Vec::from_iter(lanes.iter().map(|it| it.lane.priority)))
            .bind(Vec::from_iter(lanes.iter().map(|it| &*it.lane.tenant)))
            .bind(Vec::from_iter(spans.iter().map(|span| span.after.xid)))
            .bind(Vec::from_iter(spans.iter().map(|span| span.after.id)))
            .bind(Vec::from_iter(spans.iter().map(|span| span.last_xid)))
            .bind(Vec::from_iter(spans.iter().map(|span| span.rows as i32)))
            .bind(&self.snapshot.open)
            .bind(names(|queue| queue.capabilities().is_hand_off))
            .bind(names(|queue| queue.capabilities().wants_sidekiq_keys));
        let mut snapshot = None;
        db.each(scan, |row| {
            let number = |column: usize| row.try_get_unchecked::<i64, _>(column);
            let Some(n) = row.try_get_unchecked::<Option<i64>, _>(0)? else {
                snapshot = Some(Snapshot::parse(row.try_get("snapshot")?)?);
                return Ok(());
            };
            let position = Position { xid: number(2)?, id: number(3)? };
            self.last_id = self.last_id.max(position.id);
            let key = row.try_get_unchecked::<Option<&str>, _>(5)?.map(Into::into);
            let found = Candidate::new(row.try_get_unchecked(1)?, position, key, number(4)?);
            lanes[n as usize - 1].rows.push(found);
            Ok(())
        })
        .await?;
        // They come in order, but SQL does not promise it.
        lanes.iter_mut().for_each(|lane| lane.rows.sort_by_key(|row| row.position));

        let snapshot = snapshot.ok_or(sqlx::Error::RowNotFound)?;
        // Every plain lane goes back, scanned or not, since this is the only time that it is told.
        if let Some(xid) = self.snapshot.first_ended(&snapshot) {
            queues.rewind_plain(xid);
        }
        self.snapshot = snapshot;
        Ok(self.snapshot.xmax)
    }
}

/// When a queue might next take staged jobs. It takes none while it is recalling entries, since
/// their jobs must go before any that are newer.
fn admit_at(queue: &Queue) -> Option<Instant> {
    let (jobs, bytes) = queue.room();
    let fits = jobs > 0 && queue.flow.needs_bytes <= bytes && !queue.has_unsent_rows();
    let is_recalling = queue.recall.to_mark.is_some() || !queue.recall.answer.withdrawn.is_empty();
    let is_ready = fits && !queue.is_switching() && !is_recalling;
    Some(queue.outlet_state.accepts_at().filter(|_| is_ready)?.max(queue.flow.plan_at()?))
}
