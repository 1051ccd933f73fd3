//! The statements that take rows out of staging, and that read jobs for a batch.
//!
//! A crash before a move commits leaves its jobs staged. After that they are in flight but not in
//! the outlet, which the next leader sees from the outlet's watermark, and mends by [`reload`].

use sqlx::Row;
use tokio::time::Instant;

use super::batch_builder::BatchBuilder;
use crate::error::Result;
use crate::runtime::delivery::entry::{Fields, unix_millis};
use crate::runtime::enqueuer::admission::{Action, Candidate, Selection};
use crate::runtime::enqueuer::faults::Faults;
use crate::runtime::enqueuer::flow::BATCH_JOBS;
use crate::runtime::enqueuer::queue::{Queue, Queues, runs};
use crate::runtime::enqueuer::session::{LeaderSession, ROW_BYTES};
use crate::runtime::postgres::session::STATEMENT_TIMEOUT;

const DIVERTING: &str = "setting aside future and expired jobs";

pub(crate) struct Mover {
    faults: Faults,
    /// The earliest time, in Unix microseconds, for which it has scheduled a job since it was asked.
    scheduled_for: Option<i64>,
}

impl Mover {
    pub(crate) fn new(faults: Faults) -> Self {
        Self { faults, scheduled_for: None }
    }

    pub(crate) fn take_scheduled(&mut self) -> Option<i64> {
        self.scheduled_for.take()
    }

    /// Returns for each selection whether all of its rows have left staging.
    pub(crate) async fn run(
        &mut self,
        db: &mut LeaderSession,
        queues: &mut Queues,
        selections: &[Selection],
    ) -> Result<Vec<bool>> {
        let diverted = selections.iter().flat_map(|selection| selection.taken(Action::Divert));
        let all_diverted =
            self.divert(db, &Vec::from_iter(diverted.map(|row| row.position.id))).await?;
        let all_moved = move_to_flight(db, queues, selections).await?;
        let has_left = |(selection, all_moved): (&Selection, bool)| {
            all_moved && (all_diverted || selection.taken(Action::Divert).next().is_none())
        };
        Ok(selections.iter().zip(all_moved).map(has_left).collect())
    }

    /// Moves future jobs to the schedule, and expired or oversized ones to the dead. Returns
    /// whether all went.
    pub(crate) async fn divert(&mut self, db: &mut LeaderSession, ids: &[i64]) -> Result<bool> {
        if ids.is_empty() {
            return Ok(true);
        }
        let divert = db.query(include_str!("sql/divert.sql")).bind(ids);
        let row = match db.row(divert).await {
            // Ready jobs do not need these tables, and go on without them.
            Err(error) if error.sqlstate() != Some(STATEMENT_TIMEOUT) => {
                self.faults
                    .note(DIVERTING, format!("{DIVERTING} fails: {}", db.survive(error).await?));
                return Ok(false);
            }
            row => row?,
        };
        self.faults.clear(DIVERTING);
        self.scheduled_for =
            self.scheduled_for.into_iter().chain(row.try_get::<Option<i64>, _>("earliest")?).min();
        if let Some(option) = row.try_get::<Option<&str>, _>("unknown_option")? {
            tracing::warn!(option, "jobs wait for a newer enqueuer, which knows their option");
        }
        let dead: Vec<i64> = row.try_get("dead")?;
        if let Some(id) = dead.first() {
            tracing::warn!(
                jobs = dead.len(),
                id,
                "jobs are dead: expired, over the payload limit, or unfit for their delivery"
            );
        }
        Ok(row.try_get::<i64, _>("taken")? == ids.len() as i64)
    }
}

/// Commits the move, and queues the batches. Returns for each selection whether all of it went.
async fn move_to_flight(
    db: &mut LeaderSession,
    queues: &mut Queues,
    selections: &[Selection],
) -> Result<Vec<bool>> {
    let by_queue = || selections.chunk_by(|a, b| a.queue == b.queue);
    let (mut tids, mut jobs, mut bytes, mut seq) = (Vec::new(), Vec::new(), 0, db.last_seq());
    // Each queue's builder comes with the last of its seqs.
    let (mut builders, mut offering) = (Vec::new(), Vec::new());
    let (mut sidekiq, mut handed_off) = (Vec::new(), Vec::new());
    for lanes in by_queue() {
        let (queue, before) = (&queues[lanes[0].queue], tids.len());
        let capabilities = queue.capabilities();
        for Candidate { tid, position, bytes: size, .. } in
            lanes.iter().flat_map(|lane| lane.taken(Action::Send))
        {
            tids.push(*tid);
            jobs.push((position.id, queue.epoch.number, seq + tids.len() as i64));
            bytes += ROW_BYTES + if capabilities.is_offered_by_move { 0 } else { *size };
        }
        offering.extend(
            (capabilities.is_offered_by_move && tids.len() > before).then_some(&*queue.name),
        );
        sidekiq.extend(capabilities.wants_sidekiq_keys.then_some(&*queue.name));
        handed_off.extend(capabilities.is_hand_off.then_some(&*queue.name));
        builders.push((
            seq + tids.len() as i64,
            lanes[0].queue,
            BatchBuilder::new(queue, tids.len() - before),
        ));
    }
    if jobs.is_empty() {
        return Ok(vec![true; selections.len()]);
    }
    mark_rates(db, queues, selections).await?;
    db.allow_for(bytes).await?;
    let (started, last_seq) = (Instant::now(), db.spend_seqs(jobs.len()));
    jobs.sort_unstable();
    let (ids, epochs, seqs): (Vec<_>, Vec<_>, Vec<_>) = jobs.into_iter().collect();
    let query =
        db.query(include_str!("sql/move.sql")).bind(tids).bind(&ids).bind(epochs).bind(&seqs);
    db.each(query.bind(last_seq).bind(offering).bind(sidekiq).bind(handed_off), |row| {
        let n = row.try_get_unchecked::<i32, _>(0)? as usize - 1;
        let owner = builders.partition_point(|&(last, ..)| last < seqs[n]);
        let (_, index, builder) = &mut builders[owner];
        builder.add(&queues[*index], seqs[n], &Fields::from_columns(ids[n], row, 1)?);
        Ok(())
    })
    .await?;
    db.speed.carried(bytes, started.elapsed());
    tracing::trace!(target: "forebay::step", step = "moved");

    let (delays, now) = (metrics::histogram!("forebay_enqueuer_delay_seconds"), unix_millis());
    let mut all_moved = Vec::new();
    for (lanes, (_, index, builder)) in by_queue().zip(builders) {
        let queue = &mut queues[index];
        let mut sent = builder.send(queue).into_iter().peekable();
        for selection in lanes {
            let mut is_whole = true;
            for row in selection.taken(Action::Send) {
                seq += 1;
                let Some(job) = sent.next_if(|job| job.seq == seq) else {
                    is_whole = false;
                    continue;
                };
                delays.record((now - job.run_at_ms).max(0) as f64 / 1e3);
                queue.in_flight.current.push(seq, row.bytes as u32);
                queue.flow.usage.send(seq, &selection.lane, row.key.as_ref());
            }
            all_moved.push(is_whole);
        }
    }
    Ok(all_moved)
}

/// Records that jobs are being sent under slow rates. It comes before the move, so that a crash
/// between the two costs a wait and never breaks a rate.
async fn mark_rates(
    db: &mut LeaderSession,
    queues: &Queues,
    selections: &[Selection],
) -> Result<()> {
    let mut marks: (Vec<&str>, Vec<&str>, Vec<f64>) = Default::default();
    for selection in selections.iter().filter(|it| it.taken(Action::Send).next().is_some()) {
        let (queue, tenant) = (&queues[selection.queue], &*selection.lane.tenant);
        let rules = &queue.flow.usage.rules;
        for (tenant, rule) in [("", rules.queue), (tenant, rules.of(tenant))] {
            marks.extend(rule.long_gap().map(|gap| (&*queue.name, tenant, gap)));
        }
    }
    if !marks.0.is_empty() {
        let mark = db.query(include_str!("sql/mark_rates.sql"));
        db.execute(mark.bind(marks.0).bind(marks.1).bind(marks.2)).await?;
    }
    Ok(())
}

/// When a queue can take a batch of the rows in flight that its outlet lacks, if there are any.
pub(crate) fn reload_at(queue: &Queue) -> Option<Instant> {
    let has_room = (queue.listed() as u64) < queue.settings.window();
    queue.outlet_state.accepts_at().filter(|_| has_room && queue.has_unsent_rows())
}

/// Queues one such batch, for one queue, so that healthy queues are served in between.
pub(crate) async fn reload(db: &mut LeaderSession, queues: &mut Queues) -> Result<()> {
    let Some(&index) =
        queues.due(|_, queue| reload_at(queue)).first().filter(|_| queues.can_batch())
    else {
        return Ok(());
    };
    let (queue, mut bytes) = (&queues[index], 0);
    let budget = queue.outlet_state.reload_bytes().min(queues.batch_bytes(db));
    let unsent =
        queue.in_flight.current.iter().skip_while(|&(seq, _)| seq <= queue.outlet_state.tail());
    let fits = |&(_, size): &(i64, u32)| {
        let has_room = bytes < budget;
        bytes += if has_room { u64::from(size) + ROW_BYTES } else { 0 };
        has_room
    };
    let mut wanted: Vec<_> = unsent.take(BATCH_JOBS).take_while(fits).map(|(seq, _)| seq).collect();
    db.allow_for(bytes).await?;
    let ((firsts, lasts), mut builder) = (runs(&wanted), BatchBuilder::new(queue, wanted.len()));
    let (started, reload) =
        (Instant::now(), db.query(include_str!("sql/reload.sql")).bind(firsts).bind(lasts));
    db.each(reload.bind(queue.capabilities().wants_sidekiq_keys), |row| {
        builder.add(&queues[index], row.try_get(0)?, &Fields::from_row(row)?);
        Ok(())
    })
    .await?;
    db.speed.carried(bytes, started.elapsed());

    // A missing row's attempt has already ended.
    let sent = builder.send(&mut queues[index]);
    wanted.retain(|seq| sent.binary_search_by_key(seq, |job| job.seq).is_err());
    queues[index].forget(&wanted);
    Ok(())
}
