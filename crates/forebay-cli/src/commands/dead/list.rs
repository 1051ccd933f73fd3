//! `forebay dead list`

use anyhow::Result;
use forebay::{DeadJobPreview, JobPage};

use super::{ERROR_CHARS, Filter};
use crate::commands::{suggest_on_timeout, with_postgres};
use crate::flags::Pages;
use crate::output::{self, Cell, Format};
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
    let (filter, paging) = (args.filter.into(), args.pages.to_paging());
    let search = with_postgres(settings, async |client, db| {
        client.search_dead_jobs(db, &filter, paging).await
    });
    let page = search.await.map_err(suggest_on_timeout("--search-timeout 5m"))?;
    let next = page.next;
    args.format.print(page, table)?;
    Pages::note_next(next.filter(|_| !args.format.is_json()));
    Ok(())
}

fn table(page: JobPage<DeadJobPreview>) -> String {
    if page.jobs.is_empty() {
        return "No dead jobs.".into();
    }
    output::table(page.jobs.into_iter().map(|job| {
        let whole = job.last_error.filter(|error| error.chars().count() <= ERROR_CHARS);
        let error = output::shorten(&whole.or(job.error_line).unwrap_or_default(), ERROR_CHARS);
        [
            Cell::number("ID", job.id),
            Cell::text("QUEUE", job.queue),
            Cell::text("KIND", job.kind),
            Cell::number("ATTEMPTS", job.attempt),
            Cell::text("DIED", job.died_at.unwrap_or_default()),
            Cell::text("LAST ERROR", error),
        ]
    }))
}
