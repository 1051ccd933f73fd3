//! `forebay bench producers`

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::future::try_join_all;
use serde::Serialize;
use sqlx::types::Json;
use sqlx::{Connection, PgConnection};

use super::child::Pair;
use super::load::{Load, MOST_JOBS};
use super::role::WorkerSpec;
use super::scratch::Scratch;
use super::{print, progress_bar, rate, two_places};
use crate::output::Format;

/// The two kinds of transaction take turns of this length, so that noise hits both alike.
const TURN: Duration = Duration::from_secs(1);

/// What an application would write for itself.
const PLAIN_TABLE: &str = "
    CREATE TABLE forebay.plain (
        id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, queue text NOT NULL, kind text NOT NULL,
        payload jsonb NOT NULL, run_at timestamptz NOT NULL DEFAULT now());
    CREATE INDEX ON forebay.plain (queue, run_at)";
const PLAIN_INSERT: &str =
    "INSERT INTO forebay.plain (queue, kind, payload) VALUES ($1, 'noop', $2) RETURNING id";

#[derive(clap::Args)]
pub(crate) struct Args {
    /// How many connections commit at once
    #[arg(long, value_name = "N", default_value_t = 32, value_parser = clap::value_parser!(u32).range(1..=1000))]
    producers: u32,
    /// How many one-second turns each kind of transaction gets
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..=100))]
    turns: u32,
    #[command(flatten)]
    load: Load,
    #[command(flatten)]
    format: Format,
}

#[derive(Serialize)]
struct Report {
    producers: u32,
    jobs_per_second: u64,
    plain_rows_per_second: u64,
    ratio: f64,
}

#[derive(Default)]
struct Total {
    commits: AtomicU64,
    time: Duration,
}

/// The enqueuer and a worker run throughout, since it is the enqueuer that makes producers notify.
pub(super) async fn run(
    Args { producers, turns, load, format }: Args,
    scratch: &Scratch,
) -> Result<()> {
    sqlx::raw_sql(scratch.sql(PLAIN_TABLE)).execute(&scratch.pool).await?;
    let mut connections =
        try_join_all((0..producers).map(|_| scratch.backend.database().connect())).await?;
    let spec =
        WorkerSpec { jobs: MOST_JOBS, queues: load.queues, concurrency: 1000, fail_half: false };
    let mut pair = Pair::start(scratch, spec)?;
    load.enqueue(scratch, 0..load.queues, drop).await?;
    pair.until(|done| done == load.queues).await?;

    let (mut jobs, mut plain) = (Total::default(), Total::default());
    let bar = progress_bar("committing", u64::from(turns) * 2);
    for is_job in (0..turns).flat_map(|_| [false, true]) {
        let (total, start) = (if is_job { &mut jobs } else { &mut plain }, Instant::now());
        let produce = async |connection: &mut PgConnection| {
            while start.elapsed() < TURN {
                let i = load.queues + total.commits.fetch_add(1, Relaxed);
                commit_one(scratch, connection, load, i, is_job).await?;
            }
            anyhow::Ok(())
        };
        try_join_all(connections.iter_mut().map(produce)).await?;
        total.time += start.elapsed();
        // So that no job's work falls into the plain table's turn.
        pair.until(|done| done == load.queues + jobs.commits.load(Relaxed)).await?;
        bar.inc(1);
    }
    drop(bar);
    scratch.until_settled().await?;
    pair.finish(load.queues + jobs.commits.load(Relaxed)).await?;

    let [jobs_per_second, plain_rows_per_second] =
        [jobs, plain].map(|total| rate(total.commits.into_inner(), total.time));
    let ratio = two_places(jobs_per_second as f64 / plain_rows_per_second as f64);
    print(format, Report { producers, jobs_per_second, plain_rows_per_second, ratio })
}

async fn commit_one(
    scratch: &Scratch,
    connection: &mut PgConnection,
    load: Load,
    i: u64,
    is_job: bool,
) -> Result<()> {
    let mut tx = connection.begin().await?;
    if is_job {
        scratch.client().enqueue(&mut tx, load.job(i, 0)).await?;
    } else {
        let insert = sqlx::query(scratch.sql(PLAIN_INSERT))
            .bind(load.queue(i))
            .bind(Json(load.payload(i, 0)));
        insert.fetch_one(&mut *tx).await?;
    }
    Ok(tx.commit().await?)
}
