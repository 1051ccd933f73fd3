//! `forebay queue`

use std::time::Duration;

use anyhow::{Result, bail};
use bytesize::ByteSize;
use forebay::QueueChange;
use serde_json::json;

use super::with_postgres;
use crate::output::Column::{Number, Text};
use crate::output::{self, Format};
use crate::settings::Settings;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Change the settings that are given, and print all of them
    Set(Set),
    /// Rebuild streams from Postgres, after it was restored from a disk snapshot
    Resend(Resend),
}

#[derive(clap::Args)]
pub(crate) struct Set {
    /// The queue; it need not exist yet
    queue: String,
    /// How long a worker may be silent before its job is taken back: 1s to 24h, at first 30s
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    lease: Option<Duration>,
    /// The most jobs that Redis holds: 1 to 1000000, at first 20000
    #[arg(long, value_name = "JOBS")]
    window: Option<u64>,
    /// The most bytes that Redis holds: 1MiB to 64GiB, at first 64MiB
    #[arg(long, value_name = "SIZE")]
    window_bytes: Option<ByteSize>,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Args)]
pub(crate) struct Resend {
    /// The queue [default: all of them]
    queue: Option<String>,
    #[command(flatten)]
    format: Format,
}

pub(super) async fn run(command: Command, settings: &Settings) -> Result<()> {
    match command {
        Command::Set(args) => set(args, settings).await,
        Command::Resend(args) => resend(args, settings).await,
    }
}

async fn set(args: Set, settings: &Settings) -> Result<()> {
    let mut change = QueueChange::new();
    if let Some(lease) = args.lease {
        change = change.lease(lease);
    }
    if let Some(jobs) = args.window {
        change = change.window(jobs);
    }
    if let Some(size) = args.window_bytes {
        change = change.window_bytes(size.as_u64());
    }
    let queue = args.queue.as_str();
    let stored =
        with_postgres(settings, async |client, db| client.set_queue(db, queue, change).await)
            .await?;
    let data = json!({
        "queue": queue,
        "lease_seconds": stored.lease().as_secs_f64(),
        "window": stored.window(),
        "window_bytes": stored.window_bytes(),
    });
    args.format.print(data, |_| {
        let columns = [Text("QUEUE"), Number("LEASE"), Number("WINDOW"), Number("WINDOW BYTES")];
        let row = [
            queue.into(),
            humantime::format_duration(stored.lease()).to_string(),
            stored.window().to_string(),
            ByteSize(stored.window_bytes()).to_string(),
        ];
        output::table(columns, [row])
    })
}

async fn resend(args: Resend, settings: &Settings) -> Result<()> {
    let queue = args.queue.as_deref();
    let streams =
        with_postgres(settings, async |client, db| client.resend(db, queue).await).await?;
    if let (Some(queue), 0) = (queue, streams) {
        bail!("queue {queue} has no stream to rebuild; `forebay status` lists the queues");
    }
    args.format.print(json!({ "streams": streams }), |_| {
        format!("The enqueuer will rebuild {}.", output::count(streams, "stream"))
    })
}
