//! `forebay publish`

use anyhow::Result;
use forebay::NewEvent;
use serde_json::json;

use super::with_postgres;
use crate::flags::{Payload, Routing, Timing, Uniqueness};
use crate::output::{self, Format};
use crate::settings::Settings;

#[derive(clap::Args)]
#[command(mut_arg("unique_key", |flag| flag.help(
    "Make no job for a subscription that has an unfinished one with this topic and key"
)))]
pub(crate) struct Args {
    /// The event's topic, such as order.placed
    topic: String,
    #[command(flatten)]
    payload: Payload,
    #[command(flatten)]
    routing: Routing,
    #[command(flatten)]
    timing: Timing,
    #[command(flatten)]
    uniqueness: Uniqueness,
    #[command(flatten)]
    format: Format,
}

pub(super) async fn run(args: Args, settings: &Settings) -> Result<()> {
    let event = args.routing.apply(NewEvent::json(args.topic, args.payload.read()?))?;
    let event = args.timing.apply(args.uniqueness.apply(event))?;
    let jobs = with_postgres(settings, async |client, db| client.publish(db, event).await).await?;
    args.format.print(json!({ "jobs": jobs }), |_| {
        // This goes to standard error, because scripts read standard output as the number.
        if jobs == 0 {
            output::note("No subscription made a job of it; see `forebay subscription list`.");
        }
        jobs.to_string()
    })
}
