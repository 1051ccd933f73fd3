//! `forebay status`

use std::time::Duration;

use anyhow::Result;
use forebay::QueueStatus;
use serde::Serialize;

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
    oldest_age_seconds: Option<f64>,
}

impl<'a> From<&'a QueueStatus> for Queue<'a> {
    fn from(queue: &'a QueueStatus) -> Self {
        Self {
            name: queue.name(),
            staged: queue.staged(),
            scheduled: queue.scheduled(),
            in_flight: queue.in_flight(),
            dead: queue.dead(),
            oldest_age_seconds: queue.oldest_age().map(|age| age.as_secs_f64()),
        }
    }
}

pub(super) async fn run(args: Args, settings: &Settings) -> Result<()> {
    let status = with_postgres(settings, async |client, db| client.status(db).await).await?;
    let queues = status.queues().iter().map(Queue::from).collect();
    args.format.print(Report { leader: status.leader(), queues }, text)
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
        Number("OLDEST"),
    ];
    let rows = report.queues.iter().map(|queue| {
        [
            queue.name.into(),
            queue.staged.to_string(),
            queue.scheduled.to_string(),
            queue.in_flight.to_string(),
            queue.dead.to_string(),
            queue.oldest_age_seconds.map_or("-".into(), age),
        ]
    });
    format!("{leader}\n\n{}", output::table(columns, rows))
}

/// The two largest units, such as `3h 12m`.
fn age(seconds: f64) -> String {
    let exact = humantime::format_duration(Duration::from_secs(seconds as u64)).to_string();
    exact.split(' ').take(2).collect::<Vec<_>>().join(" ")
}
