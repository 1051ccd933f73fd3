//! `forebay dead list`

use anyhow::Result;

use super::{ERROR_CHARS, Filter};
use crate::commands::inquiry::inquire;
use crate::flags::Pages;
use crate::output::Column::{Number, Text};
use crate::output::{self, Format};
use crate::queries::{self, DeadJob, Page};
use crate::settings::Settings;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    filter: Filter,
    #[command(flatten)]
    pages: Pages,
    #[command(flatten)]
    format: Format,
}

pub(super) async fn run(args: Args, settings: &Settings) -> Result<()> {
    let filter = args.filter.into();
    let page = inquire(settings, Some("--search-timeout 5m"), async |client, db| {
        Ok(queries::dead_jobs(client, db, &filter, args.pages.to_paging()).await?)
    })
    .await?;
    let next = page.next;
    args.format.print(page, table)?;
    Pages::note_next(next.filter(|_| !args.format.is_json()));
    Ok(())
}

fn table(page: Page<DeadJob>) -> String {
    if page.jobs.is_empty() {
        return "No dead jobs.".into();
    }
    let columns = [
        Number("ID"),
        Text("QUEUE"),
        Text("KIND"),
        Number("ATTEMPTS"),
        Text("DIED"),
        Text("LAST ERROR"),
    ];
    let rows = page.jobs.into_iter().map(|job| {
        [
            job.id.to_string(),
            job.queue,
            job.kind,
            job.attempt.to_string(),
            job.died_at.unwrap_or_default(),
            output::shorten(&job.last_error.unwrap_or_default(), ERROR_CHARS),
        ]
    });
    output::table(columns, rows)
}
