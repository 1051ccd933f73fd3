//! `forebay status`

use std::collections::HashMap;
use std::time::Duration;

use anyhow::Result;
use forebay::{Client, QueueStatus};
use serde::Serialize;
use sqlx::{AssertSqlSafe, PgConnection};

use super::with_postgres;
use crate::output::Column::{Number, Text};
use crate::output::{self, Format};
use crate::settings::Settings;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    format: Format,
}

#[derive(Serialize)]
struct Report<'a> {
    leader: Option<&'a str>,
    queues: Vec<Queue<'a>>,
}

#[derive(Serialize)]
struct Queue<'a> {
    name: &'a str,
    staged: u64,
    scheduled: u64,
    in_flight: u64,
    dead: u64,
    completed: u64,
    oldest_age_seconds: Option<f64>,
    paused: bool,
    paused_tenants: u64,
}

/// By queue: whether all of it is paused, and how many of its tenants are.
type Pauses = HashMap<String, (bool, u64)>;

impl<'a> Queue<'a> {
    fn new(queue: &'a QueueStatus, pauses: &Pauses) -> Self {
        let (paused, paused_tenants) = pauses.get(queue.name()).copied().unwrap_or_default();
        Self {
            name: queue.name(),
            staged: queue.staged(),
            scheduled: queue.scheduled(),
            in_flight: queue.in_flight(),
            dead: queue.dead(),
            completed: queue.completed(),
            oldest_age_seconds: queue.oldest_age().map(|age| age.as_secs_f64()),
            paused,
            paused_tenants,
        }
    }
}

pub(super) async fn run(args: Args, settings: &Settings) -> Result<()> {
    let (status, pauses) = with_postgres(settings, async |client, db| {
        Ok((client.status(db).await?, pauses(client, db).await?))
    })
    .await?;
    let queues = status.queues().iter().map(|queue| Queue::new(queue, &pauses)).collect();
    args.format.print(Report { leader: status.leader(), queues }, text)
}

/// One statement, where `flow_rules` would take one for each queue and read every tenant's limits.
async fn pauses(client: &Client, db: &mut PgConnection) -> Result<Pauses, sqlx::Error> {
    let read = format!(
        r#"SELECT queue, bool_or(tenant IS NULL), count(tenant) FROM "{}".limits
           WHERE paused GROUP BY queue"#,
        client.schema()
    );
    let rows: Vec<(String, bool, i64)> = sqlx::query_as(AssertSqlSafe(read)).fetch_all(db).await?;
    Ok(rows.into_iter().map(|(queue, all, some)| (queue, (all, some.unsigned_abs()))).collect())
}

fn text(report: Report<'_>) -> String {
    let leader = match report.leader {
        Some(name) => format!("Leader: {}", output::escape(name)),
        None => "No enqueuer leads, so no job is being moved. Run `forebay enqueuer`.".into(),
    };
    if report.queues.is_empty() {
        return format!("{leader}\n\nNo queue has had a job yet.");
    }
    let columns = [
        Text("QUEUE"),
        Number("STAGED"),
        Number("SCHEDULED"),
        Number("IN FLIGHT"),
        Number("DEAD"),
        Number("COMPLETED"),
        Number("OLDEST"),
        Text("PAUSED"),
    ];
    let rows = report.queues.iter().map(|queue| {
        [
            queue.name.into(),
            queue.staged.to_string(),
            queue.scheduled.to_string(),
            queue.in_flight.to_string(),
            queue.dead.to_string(),
            queue.completed.to_string(),
            queue.oldest_age_seconds.map_or("-".into(), age),
            match (queue.paused, queue.paused_tenants) {
                (true, _) => "yes".into(),
                (false, 0) => "no".into(),
                (false, tenants) => output::count(tenants, "tenant"),
            },
        ]
    });
    format!("{leader}\n\n{}", output::table(columns, rows))
}

/// The two largest units, such as `3h 12m`.
fn age(seconds: f64) -> String {
    let exact = output::duration(Duration::from_secs(seconds as u64));
    exact.split(' ').take(2).collect::<Vec<_>>().join(" ")
}
