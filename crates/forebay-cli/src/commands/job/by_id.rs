//! `forebay job run`, `move` and `cancel`, for jobs that are given by id.

use std::collections::BTreeMap;
use std::time::Instant;

use anyhow::{Result, bail};
use forebay::{Cancellation, Client, JobChange, MoveOutcome, RunOutcome};
use serde::Serialize;
use sqlx::{Connection, PgConnection};

use super::by_filter::{ANSWER_TIMEOUT, POLL, until_recalled};
use crate::output::{self, Format};

const BATCH_JOBS: usize = 10_000;
/// The outcome of a job in flight, until the enqueuer has acted.
const REQUESTED: &str = "requested";

#[derive(Serialize)]
struct Outcome {
    id: i64,
    outcome: &'static str,
    #[serde(skip)]
    meaning: String,
    #[serde(skip)]
    has_failed: bool,
}

impl From<(i64, Cancellation)> for Outcome {
    fn from((id, answer): (i64, Cancellation)) -> Self {
        let (outcome, meaning) = match answer {
            Cancellation::Withdrawn => ("withdrawn", "no handler will see it again"),
            Cancellation::Signalled => {
                ("signalled", "a worker has it and is told to stop; it will not be retried")
            }
            Cancellation::NotFound => ("not_found", "it has already ended, or never was"),
            _ => (REQUESTED, "it is in flight, and no enqueuer has answered yet; ask again later"),
        };
        Self { id, outcome, meaning: meaning.into(), has_failed: answer == Cancellation::NotFound }
    }
}

impl From<(i64, RunOutcome)> for Outcome {
    fn from((id, answer): (i64, RunOutcome)) -> Self {
        let is_due =
            matches!(answer, RunOutcome::Staged | RunOutcome::AlreadyDue | RunOutcome::InFlight);
        let meaning = match answer {
            RunOutcome::Dead => format!("it has failed for good; use `forebay dead retry {id}`"),
            _ => answer.to_string(),
        };
        Self { id, outcome: answer.name(), meaning, has_failed: !is_due }
    }
}

impl From<(i64, MoveOutcome)> for Outcome {
    fn from((id, answer): (i64, MoveOutcome)) -> Self {
        let has_failed = matches!(answer, MoveOutcome::Refused(_) | MoveOutcome::NotFound);
        Self { id, outcome: answer.name(), meaning: answer.to_string(), has_failed }
    }
}

pub(super) async fn run(
    client: &Client,
    db: &mut PgConnection,
    mut ids: Vec<i64>,
    change: &JobChange,
    dry_run: bool,
    format: Format,
) -> Result<()> {
    ids.sort_unstable();
    ids.dedup();
    let mut tx = db.begin().await?;
    let mut outcomes = apply(client, &mut tx, &ids, change).await?;
    if dry_run {
        tx.rollback().await?;
        let is_cancel = *change == JobChange::Cancel;
        for it in outcomes.values_mut().filter(|it| is_cancel && it.outcome == REQUESTED) {
            it.meaning =
                "it is in flight, so it would be withdrawn, or its worker told to stop".into();
        }
    } else {
        tx.commit().await?;
        await_answers(client, db, change, &mut outcomes).await?;
    }

    format.print(Vec::from_iter(outcomes.values()), |outcomes| {
        let line = |it: &&Outcome| {
            format!("Job {} {}: {}.", it.id, it.outcome.replace('_', " "), it.meaning)
        };
        let note = dry_run.then(|| "That is what would happen. Nothing was changed.".into());
        outcomes.iter().map(line).chain(note).collect::<Vec<_>>().join("\n")
    })?;
    let failed = Vec::from_iter(outcomes.values().filter(|it| it.has_failed).map(|it| it.id));
    if !failed.is_empty() {
        let done = match change {
            JobChange::Run => "run now",
            JobChange::Move(_) => "moved there",
            _ => "cancelled",
        };
        bail!("no job that can be {done} has the id {}", output::ids(&failed));
    }
    Ok(())
}

async fn apply(
    client: &Client,
    db: &mut PgConnection,
    ids: &[i64],
    change: &JobChange,
) -> Result<BTreeMap<i64, Outcome>> {
    fn keyed<T>(answers: Vec<(i64, T)>) -> impl Iterator<Item = (i64, Outcome)>
    where
        Outcome: From<(i64, T)>,
    {
        answers.into_iter().map(|answer| (answer.0, answer.into()))
    }
    let mut outcomes = BTreeMap::new();
    for ids in ids.chunks(BATCH_JOBS) {
        match change {
            JobChange::Run => outcomes.extend(keyed(client.run_now(db, ids).await?)),
            JobChange::Move(to) => outcomes.extend(keyed(client.move_jobs(db, ids, to).await?)),
            _ => outcomes.extend(keyed(client.cancel_many(db, ids).await?)),
        }
    }
    Ok(outcomes)
}

/// Gives the enqueuer a moment to take back the jobs in flight, and learns what became of them.
async fn await_answers(
    client: &Client,
    db: &mut PgConnection,
    change: &JobChange,
    outcomes: &mut BTreeMap<i64, Outcome>,
) -> Result<()> {
    let deadline = Instant::now() + ANSWER_TIMEOUT;
    loop {
        let open = outcomes.values().filter(|it| it.outcome == REQUESTED).map(|it| it.id);
        let open = Vec::from_iter(open);
        if open.is_empty() || Instant::now() >= deadline {
            return Ok(());
        } else if *change == JobChange::Cancel {
            tokio::time::sleep(POLL).await;
            outcomes.extend(apply(client, db, &open, change).await?);
            continue;
        }
        // Moving a running job again would only ask for it again, so this looks once and rolls back.
        until_recalled(client, db).await?;
        let mut tx = db.begin().await?;
        for (id, now) in apply(client, &mut tx, &open, change).await? {
            if now.outcome == MoveOutcome::Unchanged.name() {
                outcomes.insert(id, (id, MoveOutcome::Moved).into());
            }
        }
        return Ok(tx.rollback().await?);
    }
}
