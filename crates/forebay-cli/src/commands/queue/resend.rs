//! `forebay queue resend`

use anyhow::{Result, bail};
use serde_json::json;

use crate::commands::with_postgres;
use crate::output::{self, Format};
use crate::settings::Settings;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The queue [default: all of them]
    queue: Option<String>,
    #[command(flatten)]
    format: Format,
}

pub(super) async fn run(args: Args, settings: &Settings) -> Result<()> {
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
