//! Gathers what the audit judges, once the faults are over and the jobs have drained.

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use sqlx::types::Json;
use sqlx::{Connection, PgConnection};

use super::drain;
use super::workflows::Workflow;
use crate::clock::{Micros, SECOND};
use crate::faults::restore::Undone;
use crate::job::Spec;
use crate::journal::{Event, Record};
use crate::producers::{End, Order};
use crate::stage::Stage;
use crate::workflows::FIRST_SERIAL;
use crate::workload::Workload;

const ROWS: &str = "SELECT to_jsonb(job) FROM (
    SELECT *, (extract(epoch FROM (errors -> -1 ->> 'at')::timestamptz) * 1e6)::bigint AS failed_at
    FROM forebay.jobs WHERE kind IN ('chaos', 'chaos.batched')
        AND state NOT IN ('completed', 'cancelled')) AS job";
const TRACKED: &str = "SELECT to_jsonb(job) FROM (
    SELECT *, (extract(epoch FROM started_at) * 1e6)::bigint AS allowed_at
    FROM forebay.tracked_jobs) AS job";
const WORKFLOWS: &str = "SELECT jsonb_build_object('number', name::bigint, 'state', state,
    'counts', ARRAY[total, completed, dead, cancelled]) FROM forebay.workflows";
const CANCELS: &str = "SELECT to_jsonb(cancel) FROM (
    SELECT serial, answer, attempt, (extract(epoch FROM at) * 1e6)::bigint AS at FROM cancels
) AS cancel ORDER BY serial, at";

pub(crate) struct Evidence {
    pub(super) workload: Workload,
    /// By serial.
    pub(super) orders: Vec<Order>,
    /// The orders that have a row, by their first serial.
    pub(super) stored_orders: HashSet<u64>,
    /// All three by serial, and then in the order of their writing.
    pub(super) records: Vec<Record>,
    pub(super) rows: Vec<Row>,
    pub(super) cancels: Vec<Cancel>,
    /// By job id.
    pub(super) tracked: HashMap<i64, Tracked>,
    /// The cause of each effect.
    pub(super) effects: Vec<String>,
    /// The effects that the schedules were to have.
    pub(super) ticks: Vec<String>,
    pub(super) workflows: Vec<Workflow>,
    /// The runs of their jobs, and the serial of each effect of a callback.
    pub(super) task_records: Vec<Record>,
    pub(super) callbacks: Vec<u64>,
    /// By queue.
    pub(super) completed_counts: HashMap<String, i64>,
    /// The runs that a neighbour's workers began.
    pub(super) neighbours_runs: Vec<Record>,
    pub(super) undone: Vec<Undone>,
    /// What is left in Redis, or of leases.
    pub(super) leftovers: Vec<String>,
    pub(super) leaks: Vec<String>,
}

/// A row of `forebay.jobs` that is not just a record.
#[derive(Debug, Deserialize)]
pub(super) struct Row {
    pub(super) id: i64,
    pub(super) payload: Spec,
    pub(super) state: String,
    pub(super) attempt: u32,
    pub(super) errors: Vec<StoredError>,
    /// The time of the last error.
    pub(super) failed_at: Option<Micros>,
}

#[derive(Debug, Deserialize)]
pub(super) struct StoredError {
    pub(super) attempt: u32,
    pub(super) error: String,
    /// Whether the attempt was lost with its worker.
    #[serde(default)]
    pub(super) lost: bool,
}

/// A row of `forebay.tracked_jobs`.
#[derive(Debug, Deserialize)]
pub(super) struct Tracked {
    id: i64,
    pub(super) state: String,
    pub(super) attempt: u32,
    /// Handlers report their attempt, and give their serial and attempt as the output.
    pub(super) progress: Option<u32>,
    pub(super) output: Option<(u64, u32)>,
    pub(super) errors: Vec<StoredError>,
    /// When Postgres last let an attempt start.
    pub(super) allowed_at: Option<Micros>,
}

/// A call of `cancel` that committed.
#[derive(Debug, Deserialize)]
pub(super) struct Cancel {
    pub(super) serial: u64,
    pub(super) answer: Answer,
    /// The job's attempt just before the call.
    pub(super) attempt: u32,
    /// Just after the call.
    pub(super) at: Micros,
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq)]
pub(super) enum Answer {
    Withdrawn,
    Requested,
    Signalled,
    NotFound,
}

impl Evidence {
    pub(crate) async fn gather(stage: &Stage, mut orders: Vec<Order>) -> Result<Self> {
        orders.extend(stage.planter.orders());
        let url = stage.postgres.lock().await.primary.url();
        let postgres = &mut PgConnection::connect(&url).await?;
        let ticks = drain::end_schedules(postgres).await?;
        drain::drain(stage, postgres).await?;

        let mut rows: Vec<Row> = read(postgres, ROWS).await?;
        rows.sort_by_key(|row| row.payload.serial);
        let mut records = stage.journal.read_from(0)?;
        records.sort_by_key(|record| record.serial);
        let task_records =
            records.split_off(records.partition_point(|it| it.serial < FIRST_SERIAL));
        let stored = read::<u64>(postgres, "SELECT to_jsonb(first_serial) FROM orders").await?;
        let tracked: Vec<Tracked> = read(postgres, TRACKED).await?;
        let mut neighbours_runs = stage.neighbours.read_from(0)?;
        neighbours_runs.retain(|record| record.event == Event::Started);
        let counts = sqlx::query_as::<_, (String, i64)>("TABLE forebay.completed_counts");
        Ok(Self {
            workload: stage.workload,
            orders,
            stored_orders: stored.into_iter().collect(),
            records,
            rows,
            cancels: read(postgres, CANCELS).await?,
            tracked: tracked.into_iter().map(|record| (record.id, record)).collect(),
            effects: read(postgres, "SELECT to_jsonb(cause) FROM effects").await?,
            ticks,
            workflows: read(postgres, WORKFLOWS).await?,
            task_records,
            callbacks: read(postgres, "SELECT to_jsonb(serial) FROM callbacks").await?,
            completed_counts: counts.fetch_all(&mut *postgres).await?.into_iter().collect(),
            neighbours_runs,
            undone: stage.undone.lock().await.clone(),
            leftovers: drain::leftovers(stage, postgres).await?,
            leaks: drain::leaks(stage).await?,
        })
    }

    /// The effects that the events of committed orders were to have.
    pub(super) fn notices(&self) -> impl Iterator<Item = String> {
        self.stored_orders.iter().copied().flat_map(crate::topics::effects_of)
    }

    /// Whether this order's row is missing, and its commit came between a snapshot and its restore.
    pub(super) fn took_back(&self, order: &Order) -> bool {
        let is_within = |undone: &Undone| {
            // A commit that got no answer was sent within moments of the enqueue.
            let by = order.committed_at.unwrap_or(order.enqueued_at + SECOND);
            order.enqueued_at <= undone.to && by >= undone.from
        };
        order.end != End::RolledBack
            && !self.stored_orders.contains(&order.serials.start)
            && self.undone.iter().any(is_within)
    }
}

async fn read<T: DeserializeOwned + Send + Unpin + 'static>(
    postgres: &mut PgConnection,
    sql: &'static str,
) -> Result<Vec<T>> {
    let rows: Vec<Json<T>> = sqlx::query_scalar(sql).fetch_all(postgres).await?;
    Ok(rows.into_iter().map(|row| row.0).collect())
}

impl Row {
    pub(super) fn has_expired(&self) -> bool {
        self.errors.last().is_some_and(StoredError::is_expiry)
    }
}

impl StoredError {
    pub(super) fn names_a_suspect(&self) -> bool {
        self.lost && self.error.starts_with("lease expired") && self.error.contains("suspected")
    }

    pub(super) fn is_expiry(&self) -> bool {
        self.error.starts_with("expired")
    }
}
