//! `forebay dead summary`

use anyhow::Result;
use forebay::DeadSummary;

use super::Filter;
use crate::commands::{suggest_on_timeout, with_postgres};
use crate::flags::Counting;
use crate::output::{self, Cell, Format};
use crate::settings::Settings;

/// A group's line may be two lines of its error. `--json` gives all of it.
const LINE_CHARS: usize = 2 * super::ERROR_CHARS;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    filter: Filter,
    #[command(flatten)]
    counting: Counting,
    #[command(flatten)]
    format: Format,
}

pub(super) async fn run(args: Args, settings: &Settings) -> Result<()> {
    let (filter, precision) = (args.filter.into(), args.counting.precision());
    let summary = with_postgres(settings, async |client, db| {
        client.dead_summary(db, &filter, precision).await
    });
    args.format.print(summary.await.map_err(suggest_on_timeout("--exact"))?, text)
}

pub(super) fn text(summary: DeadSummary) -> String {
    if summary.groups.is_empty() {
        return "No dead jobs.".into();
    }
    let rows = summary.groups.into_iter().map(|group| {
        [
            Cell::text("GROUP", group.group),
            Cell::number("JOBS", output::figure(group.jobs, summary.approximate)),
            Cell::text("KIND", group.kind),
            Cell::text("QUEUES", output::shorten(&group.queues.join(","), 40)),
            Cell::text("LAST DIED", group.last_died_at.unwrap_or_default()),
            Cell::number("EXAMPLE", group.example_id),
            Cell::text("ERROR", output::shorten(&group.line, LINE_CHARS)),
        ]
    });
    let mut parts = vec![output::table(rows)];
    if summary.more_groups > 0 {
        let more = output::count(summary.more_groups, "smaller group");
        parts.push(format!("And {more}; --kind or --error narrows the list."));
    }
    parts.extend(summary.approximate.then(|| Counting::FOOTNOTE.into()));
    parts.join("\n\n")
}
