//! `forebay enqueue --file`: JSON Lines, a batch at a time, all in one transaction.

use std::fs::File;
use std::io::{self, BufRead, Read};
use std::path::Path;

use anyhow::{Context, Result};
use forebay::Client;
use serde::Serialize;
use sqlx::{Connection, PgConnection};

use super::line::Line;
use crate::commands::inquiry::inquire;
use crate::exit::usage;
use crate::output::{self, Format};
use crate::settings::Settings;
use crate::{queries, text};

/// More than a payload's 1 MiB, to leave room for escapes and for a dead job's errors.
const LONGEST_LINE: u64 = 8 << 20;
const BATCH_JOBS: usize = 1000;
/// A batch ends with the line that takes it past this.
const BATCH_BYTES: usize = 4 << 20;

#[derive(Default, Serialize)]
struct Outcome {
    enqueued: u64,
    /// Lines whose unique key was held.
    duplicates: u64,
}

struct Source {
    name: String,
    text: Box<dyn BufRead>,
    /// Of the line that was read last.
    number: u64,
    /// A terminal would wait for more after its end.
    has_ended: bool,
}

pub(super) async fn run(path: &Path, format: Format, settings: &Settings) -> Result<()> {
    let mut source = Source::open(path)?;
    let outcome = inquire(settings, None, async |client, db| load(client, db, &mut source).await);
    format.print(outcome.await?, |Outcome { enqueued, duplicates }| {
        let enqueued = format!("Enqueued {}", output::count(enqueued, "job"));
        match duplicates {
            0 => format!("{enqueued}."),
            _ => format!("{enqueued}; {} added none.", output::count(duplicates, "duplicate")),
        }
    })
}

async fn load(client: &Client, db: &mut PgConnection, source: &mut Source) -> Result<Outcome> {
    let (mut outcome, progress) = (Outcome::default(), output::progress("Read", None));
    let mut tx = db.begin().await.map_err(forebay::Error::from)?;
    loop {
        let batch = source.batch()?;
        if batch.is_empty() {
            break;
        }
        let duplicates = match insert(client, &mut tx, &batch).await {
            Ok(duplicates) => duplicates,
            Err(error) if refusal(&error).is_some() => {
                tx.rollback().await.map_err(forebay::Error::from)?;
                let culprit = blame(client, db, &batch).await.map_err(forebay::Error::from)?;
                return Err(match culprit {
                    Some((number, why)) => source.fault(number, &why),
                    None => forebay::Error::from(error).into(),
                });
            }
            Err(error) => return Err(forebay::Error::from(error)).context("nothing was enqueued"),
        };
        outcome.enqueued += batch.len() as u64 - duplicates;
        outcome.duplicates += duplicates;
        progress.inc(batch.len() as u64);
    }
    let unsure = "the commit failed, so either all of the jobs were enqueued or none";
    tx.commit().await.map_err(forebay::Error::from).context(unsure)?;
    Ok(outcome)
}

/// Returns how many were duplicates.
async fn insert(
    client: &Client,
    db: &mut PgConnection,
    batch: &[(u64, Line)],
) -> sqlx::Result<u64> {
    let lines = || batch.iter().map(|(_, line)| line);
    let holders =
        Vec::from_iter(lines().filter(|line| line.may_hold_key).map(|line| &*line.options));
    if !holders.is_empty() {
        let release = sqlx::query(queries::sql(client, include_str!("own_keys.sql")));
        release.bind(holders).execute(&mut *db).await?;
    }
    let duplicates = sqlx::query_scalar(queries::sql(client, include_str!("lines.sql")))
        .bind(Vec::from_iter(lines().map(|line| line.payload.as_str())))
        .bind(Vec::from_iter(lines().map(|line| line.headers.as_deref())))
        .bind(Vec::from_iter(lines().map(|line| line.options.as_str())));
    duplicates.fetch_one(db).await.map(i64::unsigned_abs)
}

/// Finds the line that a batch was refused for, by trying them one by one and keeping none.
async fn blame(
    client: &Client,
    db: &mut PgConnection,
    batch: &[(u64, Line)],
) -> sqlx::Result<Option<(u64, String)>> {
    let mut tx = db.begin().await?;
    for line in batch.chunks(1) {
        if let Err(error) = insert(client, &mut tx, line).await {
            return refusal(&error).map(|why| Some((line[0].0, why))).ok_or(error);
        }
    }
    Ok(None)
}

/// What is wrong with a job, if that is why Postgres failed.
fn refusal(error: &sqlx::Error) -> Option<String> {
    let error = error.as_database_error()?;
    Some(match &*error.code()? {
        "22P05" => r"its JSON holds \u0000 (NUL), which Postgres cannot store".into(),
        "22P02" => {
            r"its JSON holds half of a \u surrogate pair, which Postgres cannot store".into()
        }
        "54001" => "its JSON is nested too deeply for Postgres".into(),
        code if code.starts_with("22") => error.message().into(),
        _ => return None,
    })
}

impl Source {
    fn open(path: &Path) -> Result<Self> {
        let (name, bytes): (String, Box<dyn Read>) = if path == Path::new("-") {
            ("standard input".into(), Box::new(io::stdin()))
        } else {
            let name = path.display().to_string();
            let file =
                File::open(path).map_err(|why| usage(format!("{name} cannot be read: {why}")))?;
            (name, Box::new(file))
        };
        Ok(Self { name, text: Box::new(text::decode(bytes)), number: 0, has_ended: false })
    }

    /// The next jobs with their line numbers, and none at the end.
    fn batch(&mut self) -> Result<Vec<(u64, Line)>> {
        let (mut batch, mut bytes) = (Vec::new(), 0);
        while batch.len() < BATCH_JOBS && bytes < BATCH_BYTES && !self.has_ended {
            let line = self.line()?;
            // Files that were joined have byte order marks inside.
            let line = line.trim_start_matches('\u{feff}').trim_end();
            if !line.is_empty() {
                let job = Line::parse(line).map_err(|why| self.fault(self.number, &why))?;
                batch.push((self.number, job));
                bytes += line.len();
            }
        }
        Ok(batch)
    }

    fn line(&mut self) -> Result<String> {
        self.number += 1;
        let mut line = Vec::new();
        let read = self.text.by_ref().take(LONGEST_LINE + 1).read_until(b'\n', &mut line);
        if read.map_err(|why| self.fault(self.number, &why))? as u64 > LONGEST_LINE {
            return Err(self.fault(self.number, &"it is over 8 MiB; write one job to a line"));
        }
        self.has_ended = !line.ends_with(b"\n");
        Ok(String::from_utf8(line)?)
    }

    fn fault(&self, number: u64, why: &dyn std::fmt::Display) -> anyhow::Error {
        usage(format!("nothing was enqueued: {}, line {number}: {why}", self.name))
    }
}
