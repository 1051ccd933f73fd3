//! `forebay cron`

use std::time::SystemTime;

use anyhow::{Result, anyhow};
use forebay::{Missed, Schedule, ScheduleStatus};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};
use sqlx::Connection;

use super::with_postgres;
use crate::flags::Template;
use crate::output::{self, Cell, Format};
use crate::settings::Settings;

/// How much of a payload fits in the table. `--json` gives all of it.
const PAYLOAD_CHARS: usize = 40;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Create or replace a schedule, and print its next runs
    Set(Box<Set>),
    /// List the schedules, with the options and the next three runs of each
    List(Format),
    /// Remove a schedule; jobs that it has already enqueued stay
    Remove(Named),
    /// Enqueue a schedule's job now, and print its id; its other runs are not affected
    Run(Named),
    /// Skip a schedule's runs until it is resumed, even if it is set again
    Pause(Named),
    /// Undo a pause; the runs that fell within it are not made up
    Resume(Named),
}

#[derive(clap::Args)]
pub(crate) struct Set {
    /// The schedule's name, such as nightly-report
    name: String,
    /// Minute, hour, day, month and weekday in quotes, such as '30 2 * * mon-fri'; or @daily
    cron: String,
    /// The IANA zone in which to read it, such as Europe/Oslo
    #[arg(long, value_name = "ZONE", default_value = "UTC")]
    time_zone: String,
    /// Which runs to make up after no enqueuer was leading: none, the latest, or each
    #[arg(long, value_name = "skip|once|all", default_value_t)]
    missed: Missed,
    #[command(flatten)]
    template: Template,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Args)]
pub(crate) struct Named {
    /// The schedule's name
    name: String,
    #[command(flatten)]
    format: Format,
}

#[derive(Serialize)]
struct Entry<'a> {
    name: &'a str,
    cron: &'a str,
    time_zone: &'a str,
    missed: String,
    queue: &'a str,
    kind: &'a str,
    payload: Box<RawValue>,
    options: &'a Map<String, Value>,
    paused: bool,
    last_tick: Option<String>,
    next_ticks: Vec<String>,
    error: Option<&'a str>,
}

impl<'a> From<&'a ScheduleStatus> for Entry<'a> {
    fn from(schedule: &'a ScheduleStatus) -> Self {
        let local = |&time: &SystemTime| {
            time_in(schedule.time_zone(), time).unwrap_or_else(|| output::time(time))
        };
        Self {
            name: schedule.name(),
            cron: schedule.cron(),
            time_zone: schedule.time_zone(),
            missed: schedule.missed().to_string(),
            queue: schedule.queue(),
            kind: schedule.kind(),
            payload: RawValue::from_string(schedule.payload().into()).unwrap_or_default(),
            options: schedule.options(),
            paused: schedule.is_paused(),
            last_tick: schedule.last_tick().as_ref().map(local),
            next_ticks: schedule.next_ticks().iter().map(local).collect(),
            error: schedule.error(),
        }
    }
}

/// RFC 3339 with the zone's offset, so that the hour is the one in the expression.
fn time_in(zone: &str, time: SystemTime) -> Option<String> {
    let time = Timestamp::try_from(time).ok()?;
    Some(time.display_with_offset(TimeZone::get(zone).ok()?.to_offset(time)).to_string())
}

pub(super) async fn run(command: Command, settings: &Settings) -> Result<()> {
    match command {
        Command::Set(args) => set(*args, settings).await,
        Command::List(format) => list(format, settings).await,
        Command::Remove(args) => remove(args, settings).await,
        Command::Run(args) => run_now(args, settings).await,
        Command::Pause(args) => set_paused(args, true, settings).await,
        Command::Resume(args) => set_paused(args, false, settings).await,
    }
}

async fn set(args: Set, settings: &Settings) -> Result<()> {
    let schedule = Schedule::new(args.cron, args.template.into_job()?);
    let schedule = schedule.time_zone(args.time_zone).missed(args.missed);
    let stored = with_postgres(settings, async |client, db| {
        // One transaction sets the schedule and reads it back, so that nobody removes it between.
        let mut tx = db.begin().await?;
        client.set_schedule(&mut tx, &args.name, schedule).await?;
        let stored = client.schedules(&mut tx).await?.into_iter().find(|s| s.name() == args.name);
        tx.commit().await?;
        Ok(stored.ok_or(sqlx::Error::RowNotFound)?)
    })
    .await?;
    args.format.print(Entry::from(&stored), |entry| table(vec![entry]))
}

async fn list(format: Format, settings: &Settings) -> Result<()> {
    let schedules = with_postgres(settings, async |client, db| client.schedules(db).await).await?;
    format.print(schedules.iter().map(Entry::from).collect(), table)
}

async fn remove(Named { name, format }: Named, settings: &Settings) -> Result<()> {
    let remove =
        with_postgres(settings, async |client, db| client.remove_schedule(db, &name).await);
    remove.await?.then_some(()).ok_or_else(|| unknown(&name))?;
    format.print(json!({ "removed": name }), |_| format!("Removed schedule {name}."))
}

async fn run_now(Named { name, format }: Named, settings: &Settings) -> Result<()> {
    let run = with_postgres(settings, async |client, db| client.run_schedule(db, &name).await);
    let id = run.await?.ok_or_else(|| unknown(&name))?;
    format.print(json!({ "id": id }), |_| id.to_string())
}

async fn set_paused(
    Named { name, format }: Named,
    paused: bool,
    settings: &Settings,
) -> Result<()> {
    let set = with_postgres(settings, async |client, db| match paused {
        true => client.pause_schedule(db, &name).await,
        false => client.resume_schedule(db, &name).await,
    });
    set.await?.then_some(()).ok_or_else(|| unknown(&name))?;
    let text = format!("Schedule {name} is {}.", if paused { "paused" } else { "resumed" });
    format.print(json!({ "name": name, "paused": paused }), |_| text)
}

fn unknown(name: &str) -> anyhow::Error {
    anyhow!("no schedule is named {name}; see `forebay cron list`")
}

fn table(entries: Vec<Entry<'_>>) -> String {
    if entries.is_empty() {
        return "No schedules.".into();
    }
    let mut rows = Vec::new();
    for entry in entries {
        let mut runs = match entry.error {
            _ if entry.paused => vec!["none: it is paused".into()].into_iter(),
            Some(error) => vec![format!("none: {error}")].into_iter(),
            None => entry.next_ticks.into_iter(),
        };
        let payload = match entry.options.contains_key("private") {
            true => "-".into(),
            false => output::shorten(entry.payload.get(), PAYLOAD_CHARS),
        };
        rows.push([
            Cell::text("NAME", entry.name),
            Cell::text("CRON", entry.cron),
            Cell::text("TIME ZONE", entry.time_zone),
            Cell::text("MISSED", entry.missed),
            Cell::text("QUEUE", entry.queue),
            Cell::text("KIND", entry.kind),
            Cell::text("LAST RUN", output::or_dash(entry.last_tick)),
            Cell::text("NEXT RUNS", runs.next().unwrap_or("none".into())),
            Cell::text("PAYLOAD", payload),
            Cell::text("OPTIONS", output::job_options(entry.options).join(", ")),
        ]);
        rows.extend(
            runs.map(|run| ["", "", "", "", "", "", "", &run, "", ""].map(|it| Cell::text("", it))),
        );
    }
    output::table(rows)
}
