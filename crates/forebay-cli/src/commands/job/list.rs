//! `forebay job list`

use anyhow::Result;
use forebay::{Inspector, JobFilter, JobPage, JobPreview};

use crate::commands::{suggest_on_timeout, with_postgres};
use crate::flags::{JobFlags, Pages};
use crate::output::{self, Cell, Format};
use crate::settings::Settings;

/// How much of a payload or an error fits in the table.
const CELL_CHARS: usize = 50;

#[derive(clap::Args)]
#[group(id = "list")]
pub(super) struct Args {
    #[command(flatten)]
    filter: JobFlags,
    #[command(flatten)]
    pages: Pages,
}

pub(super) async fn run(args: Args, format: Format, settings: &Settings) -> Result<()> {
    let (filter, paging) = (JobFilter::from(args.filter), args.pages.to_paging());
    let inspector = Inspector::new(&settings.backend_to_inspect()?)?;
    let search =
        with_postgres(settings, async |_, db| inspector.search_jobs(db, &filter, paging).await);
    let page = search.await.map_err(suggest_on_timeout("--search-timeout 5m"))?;
    let next = page.next;
    format.print(page, table)?;
    Pages::note_next(next.filter(|_| !format.is_json()));
    Ok(())
}

fn table(page: JobPage<JobPreview>) -> String {
    if page.jobs.is_empty() {
        return "No jobs.".into();
    }
    let short = |text: Option<String>| output::shorten(&text.unwrap_or_default(), CELL_CHARS);
    output::table(page.jobs.into_iter().map(|job| {
        // An attempt counts once a worker has read the job, which may be unknown without Redis.
        let attempts = match job.unread {
            None if job.state == "in_flight" => format!("{} or {}", job.attempt - 1, job.attempt),
            _ => job.attempt.to_string(),
        };
        [
            Cell::number("ID", job.id),
            Cell::text("STATE", job.state),
            Cell::text("QUEUE", job.queue),
            Cell::text("KIND", job.kind),
            Cell::number("ATTEMPTS", attempts),
            Cell::text("ENQUEUED", job.enqueued_at.unwrap_or_default()),
            Cell::text("ENDED", job.ended_at.unwrap_or_default()),
            Cell::text("PAYLOAD", short(job.payload_preview)),
            Cell::text("LAST ERROR", short(job.error_line)),
        ]
    }))
}
