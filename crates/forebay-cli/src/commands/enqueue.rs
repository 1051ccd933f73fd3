//! `forebay enqueue`

use std::io::{self, Read};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use forebay::NewJob;
use serde_json::json;
use serde_json::value::RawValue;

use super::with_postgres;
use crate::exit::usage;
use crate::output::Format;
use crate::settings::Settings;

/// More than a payload's 1 MiB, since indentation does not count towards that.
const LARGEST_INPUT: u64 = 8 << 20;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The job's kind, such as email.welcome
    kind: String,
    /// The payload, or - to read it from standard input
    #[arg(value_name = "JSON", default_value = "{}", allow_negative_numbers = true)]
    payload: String,
    /// The queue
    #[arg(long, value_name = "NAME", default_value = "default")]
    queue: String,
    /// Run it no sooner than this long from now, such as 90s or 2h
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    delay: Option<Duration>,
    /// Run it no sooner than this, such as 2030-01-31T09:00:00+01:00
    #[arg(long, value_name = "TIME", value_parser = parse_time, conflicts_with = "delay")]
    run_at: Option<SystemTime>,
    /// How many attempts it gets [default: 12]
    #[arg(long, value_name = "N")]
    max_attempts: Option<u32>,
    /// A header; repeat the flag for more
    #[arg(long, value_name = "NAME=VALUE")]
    header: Vec<String>,
    #[command(flatten)]
    format: Format,
}

pub(super) async fn run(args: Args, settings: &Settings) -> Result<()> {
    let format = args.format;
    let job = new_job(args)?;
    let id = with_postgres(settings, async |client, db| client.enqueue(db, job).await).await?.id();
    format.print(json!({ "id": id }), |_| id.to_string())
}

fn new_job(args: Args) -> Result<NewJob> {
    let text = if args.payload == "-" { read_stdin()? } else { args.payload };
    // Raw, so that numbers keep every digit.
    let payload: &RawValue =
        serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(|error| {
            usage(format!("the payload is not JSON ({error}); write it like '{{\"user_id\": 7}}'"))
        })?;
    let mut job = NewJob::json(args.kind, payload).queue(args.queue);
    if let Some(delay) = args.delay {
        job = job.delay(delay);
    }
    if let Some(time) = args.run_at {
        job = job.run_at(time);
    }
    if let Some(max_attempts) = args.max_attempts {
        job = job.max_attempts(max_attempts);
    }
    // Split here and not by clap, which would print a wrong one: it may hold a token.
    for header in &args.header {
        let (name, value) = header
            .split_once('=')
            .filter(|(name, _)| !name.is_empty())
            .ok_or_else(|| usage("a header has no name; write --header NAME=VALUE"))?;
        job = job.header(name, value);
    }
    Ok(job)
}

fn read_stdin() -> Result<String> {
    let mut bytes = Vec::new();
    let mut input = io::stdin().take(LARGEST_INPUT + 1);
    input.read_to_end(&mut bytes).context("cannot read standard input")?;
    if bytes.len() as u64 > LARGEST_INPUT {
        return Err(usage(
            "standard input is over 8 MiB, and a payload may be at most 1 MiB of JSON; store the \
             data elsewhere and enqueue its key",
        ));
    }
    String::from_utf8(bytes).map_err(|_| usage("standard input is not UTF-8; convert it to UTF-8"))
}

fn parse_time(text: &str) -> Result<SystemTime, &'static str> {
    let time = text.parse::<jiff::Timestamp>().ok().and_then(|time| time.try_into().ok());
    time.ok_or("write a date, time and offset, such as 2030-01-31T09:00:00Z")
}
