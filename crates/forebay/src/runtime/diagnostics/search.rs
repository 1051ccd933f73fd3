//! A search of jobs that agrees with what workers have read.

use sqlx::PgConnection;

use crate::client::queries::{JobFilter, JobPage, JobPreview, Paging};
use crate::error::Result;
use crate::runtime::delivery::transit_probe::Probe;
use crate::runtime::delivery::unread;

/// Finds jobs, and leaves out of each one's count an attempt that no worker has read.
pub(super) async fn search(
    probe: &Probe,
    db: &mut PgConnection,
    filter: &JobFilter,
    paging: Paging,
) -> Result<JobPage<JobPreview>> {
    let mut page = probe.client().search_jobs(db, filter, paging).await?;
    let in_flight = page.jobs.iter().filter(|job| job.state == "in_flight");
    let in_flight = Vec::from_iter(in_flight.map(|job| (job.id, job.attempt)));
    if !in_flight.is_empty() {
        let found = unread::find(probe, db, &in_flight).await?;
        for job in &mut page.jobs {
            job.unread = found.get(&job.id).copied();
            job.attempt -= i32::from(job.unread == Some(true));
        }
    }
    Ok(page)
}
