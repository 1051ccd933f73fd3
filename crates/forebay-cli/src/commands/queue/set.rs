//! `forebay queue set`

use std::time::Duration;

use anyhow::Result;
use bytesize::ByteSize;
use forebay::{Delivery, QueueChange, QueueSettings};
use serde::Serialize;
use serde_json::json;

use crate::commands::bulk::Consent;
use crate::commands::queue_names::{hint_if_unknown, note_if_new};
use crate::commands::with_postgres;
use crate::flags::IfGiven;
use crate::output::{self, Cell, Format};
use crate::settings::Settings;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The queue; it need not exist yet
    queue: String,
    /// How its jobs reach workers: stream, postgres, list or sidekiq; it can be changed under load
    #[arg(long, value_name = "NAME")]
    delivery: Option<Delivery>,
    /// The Redis list to hand jobs off to, in place of PREFIX:{QUEUE}:list or queue:QUEUE
    #[arg(long, value_name = "KEY", requires = "delivery")]
    list_key: Option<String>,
    /// How long a worker may be silent before its job is taken back: 1s to 24h, at first 30s
    #[arg(long, value_name = "DURATION", value_parser = crate::duration::parse)]
    lease: Option<Duration>,
    /// The most jobs in flight, or in its list: 1 to 1000000, at first 20000
    #[arg(long, value_name = "JOBS")]
    window: Option<u64>,
    /// The most bytes in flight: 1MiB to 64GiB, at first 64MiB
    #[arg(long, value_name = "SIZE")]
    window_bytes: Option<ByteSize>,
    /// Whether a dead job holds up the later jobs of its order key: at first false
    #[arg(long, value_name = "BOOL")]
    dead_blocks_key: Option<bool>,
    /// How long to keep a record of each job that ends: 1s to 3650d, or off, as at first
    #[arg(long, value_name = "DURATION|off", value_parser = |text: &str| Kept::parse(text, "off"))]
    keep_history: Option<Kept>,
    /// How long to keep dead jobs, those that are dead already too: 1s to 3650d, or forever, as at first
    #[arg(long, value_name = "DURATION|forever", value_parser = |text: &str| Kept::parse(text, "forever"))]
    keep_dead: Option<Kept>,
    /// Change nothing, and count the dead jobs and the history that would go
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    format: Format,
}

/// A retention, or `None` for the default.
#[derive(Clone)]
struct Kept(Option<Duration>);

impl Kept {
    fn parse(text: &str, default: &str) -> Result<Self, String> {
        if text == default {
            return Ok(Self(None));
        }
        let time = crate::duration::parse(text).map_err(|why| format!("{why}; or write {default}"));
        Ok(Self(Some(time?)))
    }
}

/// A queue's settings, as they are printed.
#[derive(Serialize)]
pub(super) struct Stored<'a> {
    queue: &'a str,
    delivery: String,
    list_key: Option<String>,
    lease_seconds: f64,
    window: u64,
    window_bytes: u64,
    dead_blocks_key: bool,
    keep_history_seconds: Option<f64>,
    keep_dead_seconds: Option<f64>,
}

impl<'a> Stored<'a> {
    pub(super) fn new(queue: &'a str, settings: QueueSettings) -> Self {
        Self {
            queue,
            delivery: settings.delivery().to_string(),
            list_key: settings.list_key().map(Into::into),
            lease_seconds: settings.lease().as_secs_f64(),
            window: settings.window(),
            window_bytes: settings.window_bytes(),
            dead_blocks_key: settings.dead_blocks_key(),
            keep_history_seconds: settings.keep_history().map(|time| time.as_secs_f64()),
            keep_dead_seconds: settings.keep_dead().map(|time| time.as_secs_f64()),
        }
    }

    pub(super) fn table(self) -> String {
        let list = self.list_key.map(|key| format!(" {key}")).unwrap_or_default();
        let time = |seconds| crate::duration::text(Duration::from_secs_f64(seconds));
        output::table([[
            Cell::text("QUEUE", self.queue),
            Cell::text("DELIVERY", self.delivery + &list),
            Cell::number("LEASE", time(self.lease_seconds)),
            Cell::number("WINDOW", self.window),
            Cell::number("WINDOW BYTES", ByteSize(self.window_bytes)),
            Cell::text("DEAD BLOCKS KEY", self.dead_blocks_key),
            Cell::text("KEEP HISTORY", self.keep_history_seconds.map_or("off".into(), time)),
            Cell::text("KEEP DEAD", self.keep_dead_seconds.map_or("forever".into(), time)),
        ]])
    }
}

pub(super) async fn run(args: Args, settings: &Settings) -> Result<()> {
    let change = QueueChange::new()
        .if_given(args.delivery, QueueChange::delivery)
        .if_given(args.list_key, QueueChange::list_key)
        .if_given(args.lease, QueueChange::lease)
        .if_given(args.window, QueueChange::window)
        .if_given(args.window_bytes.map(|size| size.as_u64()), QueueChange::window_bytes)
        .if_given(args.dead_blocks_key, QueueChange::dead_blocks_key)
        .if_given(args.keep_history.map(|kept| kept.0), QueueChange::keep_history)
        .if_given(args.keep_dead.map(|kept| kept.0), QueueChange::keep_dead);
    let queue = args.queue.as_str();
    let (hint, (history, dead)) = with_postgres(settings, async |client, db| {
        let hint = hint_if_unknown(client, db, queue).await?;
        Ok((hint, client.retention_loss(db, queue, &change).await?))
    })
    .await?;
    let loss = format!(
        "{} and {} of history",
        output::count(dead, "dead job"),
        output::count(history, "record")
    );
    if args.dry_run {
        let data = json!({ "queue": queue, "dead": dead, "history": history });
        return args.format.print(data, |_| format!("Would delete {loss}."));
    }
    let action = format!("delete {loss}");
    if let Some(prompt) = Consent::prompt(Some(args.consent), history + dead > 0, &action)? {
        prompt.confirm(&format!("Delete {loss} for good?"), "changed")?;
    }
    let stored =
        with_postgres(settings, async |client, db| client.set_queue(db, queue, change).await)
            .await?;
    args.format.print(Stored::new(queue, stored), Stored::table)?;
    note_if_new(queue, hint);
    Ok(())
}
