//! `forebay kind`

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use forebay::{KindPolicy, KindStatus};
use serde_json::json;

use super::with_postgres;
use crate::exit::usage;
use crate::flags::{IfGiven, Policy};
use crate::output::{self, Cell, Format};
use crate::settings::Settings;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// List the policies that are stored, and those that workers' handlers declare
    List(Format),
    /// Replace a kind's attempts, timeout, backoff and tracking; what is not given goes back to its default
    Set(Set),
    /// Remove a kind's policy
    Reset(Reset),
    /// Replace the sidekiq_options that a kind's jobs are handed to Sidekiq with
    Sidekiq(Sidekiq),
}

#[derive(clap::Args)]
pub(crate) struct Set {
    /// The kind, such as email.welcome
    kind: String,
    #[command(flatten)]
    policy: KindFlags,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Args, Clone, Copy, Default, PartialEq)]
struct KindFlags {
    /// How many attempts each job gets [default: 12]
    #[arg(long, value_name = "N")]
    max_attempts: Option<u32>,
    #[command(flatten)]
    timing: Policy,
    /// Keep a record of each job for this long after it ends
    #[arg(long, value_name = "DURATION", value_parser = crate::duration::parse)]
    track_for: Option<Duration>,
}

#[derive(clap::Args)]
pub(crate) struct Reset {
    /// The kind, such as email.welcome
    kind: String,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Args)]
pub(crate) struct Sidekiq {
    /// The Ruby class, which may be an ActiveJob class
    kind: String,
    /// The options, such as retry=false or tags=billing,urgent
    #[arg(value_name = "NAME=VALUE", required_unless_present = "reset")]
    options: Vec<String>,
    /// Remove the kind's options
    #[arg(long, conflicts_with = "options")]
    reset: bool,
    #[command(flatten)]
    format: Format,
}

pub(super) async fn run(command: Command, settings: &Settings) -> Result<()> {
    match command {
        Command::List(format) => {
            let kinds = with_postgres(settings, async |client, db| client.kinds(db).await).await?;
            format.print(kinds, table)
        }
        Command::Set(args) if args.policy == KindFlags::default() => Err(usage(
            "give --timeout, --backoff, --backoff-factor, --max-backoff, --max-attempts or \
             --track-for; `forebay kind reset` restores the defaults",
        )),
        Command::Set(args) => replace(&args.kind, args.policy, args.format, settings).await,
        Command::Reset(args) => {
            replace(&args.kind, KindFlags::default(), args.format, settings).await
        }
        Command::Sidekiq(args) => replace_sidekiq_options(args, settings).await,
    }
}

fn table(kinds: Vec<KindStatus>) -> String {
    if kinds.is_empty() {
        return "No kind has a policy.".into();
    }
    let words = |policy| {
        output::or_dash(Some(output::job_options(policy).join(", ")).filter(|it| !it.is_empty()))
    };
    output::table(kinds.iter().map(|kind| {
        [
            Cell::text("KIND", &kind.kind),
            Cell::text("STORED", words(&kind.stored)),
            Cell::text("DECLARED", words(&kind.declared)),
            Cell::text("SIDEKIQ OPTIONS", output::or_dash(kind.sidekiq_options.as_ref())),
        ]
    }))
}

async fn replace_sidekiq_options(args: Sidekiq, settings: &Settings) -> Result<()> {
    let options = args.options.iter().map(|option| {
        let pair = option.split_once('=').filter(|(name, _)| !name.is_empty());
        pair.ok_or_else(|| usage("an option has no name; write NAME=VALUE, such as retry=false"))
    });
    let (kind, options) = (&args.kind, options.collect::<Result<BTreeMap<_, _>>>()?);
    let stored = with_postgres(settings, async |client, db| {
        client.set_sidekiq_options(db, kind, &options).await
    })
    .await?;
    args.format.print(json!({"kind": kind, "sidekiq_options": stored}), |_| {
        output::table([[Cell::text("KIND", kind), Cell::text("SIDEKIQ OPTIONS", &stored)]])
    })
}

async fn replace(kind: &str, flags: KindFlags, format: Format, settings: &Settings) -> Result<()> {
    let KindFlags { max_attempts, timing: given, track_for } = flags;
    let policy = KindPolicy::new()
        .if_given(max_attempts, KindPolicy::max_attempts)
        .if_given(track_for, KindPolicy::track_for)
        .if_given(given.timeout, KindPolicy::timeout)
        .if_given(given.to_backoff(), KindPolicy::backoff);
    with_postgres(settings, async |client, db| client.set_kind(db, kind, policy).await).await?;
    let seconds = |span: Option<Duration>| span.map(|span| span.as_secs_f64());
    let data = json!({
        "kind": kind,
        "timeout_seconds": seconds(given.timeout),
        "backoff_seconds": seconds(given.backoff),
        "backoff_factor": given.backoff_factor,
        "max_backoff_seconds": seconds(given.max_backoff),
        "max_attempts": max_attempts,
        "track_for_seconds": seconds(track_for),
    });
    let span = |span: Option<Duration>| span.map_or("default".into(), crate::duration::text);
    let factor = given.backoff_factor.map_or("default".into(), |factor| factor.to_string());
    let row = [
        Cell::text("KIND", kind),
        Cell::number("TIMEOUT", span(given.timeout)),
        Cell::number("BACKOFF", span(given.backoff)),
        Cell::number("FACTOR", factor),
        Cell::number("MAX BACKOFF", span(given.max_backoff)),
        Cell::number("ATTEMPTS", max_attempts.map_or("default".into(), |it| it.to_string())),
        Cell::number("TRACK FOR", output::or_dash(track_for.map(crate::duration::text))),
    ];
    format.print(data, |_| output::table([row]))
}
