//! Gathers what the audit judges, once the faults are over and the jobs have drained.

use std::collections::HashSet;
use std::fmt;
use std::time::Duration;

use anyhow::Result;
use forebay_tests::rig;
use serde::Deserialize;
use sqlx::types::Json;
use sqlx::{Connection, PgConnection};
use tokio::time::{Instant, sleep};

use crate::job::{QUEUES, Spec, Workload};
use crate::journal::{Event, Record};
use crate::producers::{self, Order};
use crate::stage::{Stage, stream_key};

/// How long the drain may go with no run, before what is left counts as stranded.
const PATIENCE: Duration = Duration::from_secs(45);
const DRAIN_LIMIT: Duration = Duration::from_secs(180);

pub(crate) struct Evidence {
    workload: Workload,
    pub(super) orders: Vec<Order>,
    /// The orders that have a row, by their first serial.
    pub(super) stored_orders: HashSet<u64>,
    /// Both by serial. One job's records stay in the order of their writing.
    pub(super) records: Vec<Record>,
    pub(super) rows: Vec<Row>,
    /// What is left in Redis.
    pub(super) leftovers: Vec<String>,
}

/// A row of `forebay.jobs`.
#[derive(Debug, Deserialize)]
pub(super) struct Row {
    pub(super) id: i64,
    pub(super) payload: Spec,
    pub(super) state: String,
    pub(super) attempt: u32,
    pub(super) errors: Vec<StoredError>,
}

#[derive(Debug, Deserialize)]
pub(super) struct StoredError {
    pub(super) attempt: u32,
    pub(super) error: String,
}

/// All that is known of one job.
pub(super) struct Job<'a> {
    pub(super) spec: Spec,
    /// As its producer was told.
    pub(super) id: Option<i64>,
    pub(super) committed: bool,
    pub(super) records: &'a [Record],
    pub(super) rows: &'a [Row],
}

impl Evidence {
    pub(crate) async fn gather(stage: &Stage, orders: Vec<Order>) -> Result<Self> {
        let mut postgres =
            PgConnection::connect(&stage.postgres.lock().await.primary.url()).await?;
        drain(stage, &mut postgres).await?;
        let stored = sqlx::query_scalar("SELECT first_serial FROM orders");
        let stored: Vec<i64> = stored.fetch_all(&mut postgres).await?;
        let rows = sqlx::query_scalar("SELECT to_jsonb(job) FROM forebay.jobs AS job");
        let rows: Vec<Json<Row>> = rows.fetch_all(&mut postgres).await?;
        let mut rows: Vec<_> = rows.into_iter().map(|row| row.0).collect();
        rows.sort_by_key(|row| row.payload.serial);
        let mut records = stage.journal.read_from(0)?;
        records.sort_by_key(|record| record.serial);
        Ok(Self {
            workload: stage.workload,
            orders,
            stored_orders: stored.into_iter().map(i64::cast_unsigned).collect(),
            records,
            rows,
            leftovers: leftovers(stage).await?,
        })
    }

    pub(super) fn jobs(&self) -> impl Iterator<Item = Job<'_>> {
        self.orders.iter().flat_map(move |order| {
            let committed = self.stored_orders.contains(&order.serials.start);
            order.serials.clone().enumerate().map(move |(place, serial)| Job {
                spec: self.workload.job(serial),
                id: order.ids.get(place).copied(),
                committed,
                records: of_job(&self.records, serial, |record| record.serial),
                rows: of_job(&self.rows, serial, |row| row.payload.serial),
            })
        })
    }
}

fn of_job<T>(sorted: &[T], serial: u64, key: fn(&T) -> u64) -> &[T] {
    let rest = &sorted[sorted.partition_point(|item| key(item) < serial)..];
    &rest[..rest.iter().take_while(|item| key(item) == serial).count()]
}

/// Returns when both stores are empty, or nothing is emptying them. The rules tell which.
async fn drain(stage: &Stage, postgres: &mut PgConnection) -> Result<()> {
    // A producer's session may yet finish a commit whose answer was lost.
    const PRODUCING: &str =
        "SELECT EXISTS (SELECT FROM pg_stat_activity WHERE application_name = $1)";
    const UNFINISHED: &str = "SELECT EXISTS (SELECT FROM forebay.jobs WHERE state <> 'dead')";
    // After a few expired leases, the backoff is minutes long.
    const WAITING: &str = "SELECT EXISTS (
        SELECT FROM forebay.scheduled_jobs WHERE run_at > now() + interval '1 second')";
    const SKIP_WAITS: &str = "UPDATE forebay.scheduled_jobs SET run_at = now() WHERE id IN (
        SELECT id FROM forebay.scheduled_jobs WHERE run_at > now() + interval '1 second'
        FOR UPDATE SKIP LOCKED)";

    let (began, mut progress) = (Instant::now(), (0, Instant::now()));
    while began.elapsed() < DRAIN_LIMIT && progress.1.elapsed() < PATIENCE {
        let producing = sqlx::query_scalar(PRODUCING).bind(producers::NAME);
        let busy = producing.fetch_one(&mut *postgres).await?
            || sqlx::query_scalar(UNFINISHED).fetch_one(&mut *postgres).await?;
        if !busy && leftovers(stage).await?.is_empty() {
            break;
        }
        // An update rings the doorbell, which would hide an enqueuer that has overslept.
        if sqlx::query_scalar(WAITING).fetch_one(&mut *postgres).await? {
            sqlx::query(SKIP_WAITS).execute(&mut *postgres).await?;
        }
        sleep(Duration::from_millis(200)).await;
        let end = stage.journal.end()?;
        if end > progress.0 {
            progress = (end, Instant::now());
        }
    }
    Ok(())
}

async fn leftovers(stage: &Stage) -> Result<Vec<String>> {
    const COUNT: &str = "local pending = redis.pcall('XPENDING', KEYS[1], 'workers')[1]
        return { redis.call('XLEN', KEYS[1]), pending or 0 }";
    let (url, mut found) = (stage.redis.lock().await.url(), Vec::new());
    for queue in QUEUES {
        let key = stream_key(queue);
        let (entries, pending): (u64, u64) =
            rig::redis(&url, &["EVAL", COUNT, "1", &key]).await?.convert()?;
        if entries + pending > 0 {
            found.push(format!("{key} holds {entries} entries, and {pending} are pending"));
        }
    }
    Ok(found)
}

impl Job<'_> {
    pub(super) fn count(&self, event: Event) -> usize {
        self.records.iter().filter(|record| record.event == event).count()
    }

    pub(super) fn count_in(&self, attempt: u32, event: Event) -> usize {
        let wanted = |record: &&Record| record.attempt == attempt && record.event == event;
        self.records.iter().filter(wanted).count()
    }

    pub(super) fn dead_rows(&self) -> impl Iterator<Item = &Row> {
        self.rows.iter().filter(|row| row.state == "dead")
    }
}

impl fmt::Display for Job<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Spec { serial, behaviour, queue } = self.spec;
        write!(f, "job {serial} ({behaviour:?} on {}, id {:?})", QUEUES[queue], self.id)?;
        for Record { attempt, event, worker, .. } in self.records {
            write!(f, "; attempt {attempt} {event:?} in process {worker}")?;
        }
        self.rows.iter().try_for_each(|row| write!(f, "; {} with {:?}", row.state, row.errors))
    }
}
