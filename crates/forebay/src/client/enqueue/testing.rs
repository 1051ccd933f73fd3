//! What an application's tests can ask about the jobs that it has enqueued.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;

use super::description::Description;
use super::outbox::{Outbox, Target};
use crate::client::Client;
use crate::client::driver::Connection;
use crate::error::{Error, Result};
use crate::job::{Job, NewJob, decode_payload};

const MOST_JOBS: usize = 10_000;
/// How many jobs a failed assertion shows, and how many differences of each.
const SHOWN: (usize, usize) = (20, 20);

const STAGED: &str = concat!(include_str!("list.sql"), include_str!("describe.sql"));
const BLOCKED: &str = concat!(include_str!("list_blocked.sql"), include_str!("describe.sql"));
const MAY_READ_BLOCKED: &str = "SELECT (has_table_privilege('forebay.blocked_jobs', 'SELECT') \
    AND has_table_privilege('forebay.workflow_dependencies', 'SELECT'))::text AS answer";

impl Client {
    /// The jobs of `J`'s kind that this open transaction has enqueued, or that wait in this
    /// `Memory`, oldest first. It is for tests, and fails above 10,000 jobs.
    pub async fn enqueued<J: Job + DeserializeOwned>(
        &self,
        tx: &mut impl Outbox,
    ) -> Result<Vec<J>> {
        let decode = |job: Description| {
            let wrong = |_| Error::invalid(format!("a job of kind {} does not decode", J::KIND));
            decode_payload(job.payload.as_bytes()).map_err(wrong)
        };
        self.list(tx).await?.into_iter().filter(|job| job.kind == J::KIND).map(decode).collect()
    }

    /// Checks that this open transaction has enqueued such a job, or that one waits in this
    /// `Memory`. It is for tests.
    ///
    /// The job must have this queue, kind and payload, and everything else that is set on `job`,
    /// such as a tenant, a delay or a header. What is not set on `job` is not checked.
    ///
    /// # Panics
    ///
    /// If there is none, with a list of the jobs that there are and how they differ.
    pub async fn assert_enqueued(&self, tx: &mut impl Outbox, job: impl Into<NewJob>) {
        let expected = Description::given(job.into()).unwrap_or_else(|error| panic!("{error}"));
        let jobs = self.list(tx).await.unwrap_or_else(|error| panic!("{error}"));
        let mut jobs: Vec<_> = jobs.iter().map(|job| (job, expected.differences(job))).collect();
        if jobs.iter().any(|(_, differences)| differences.is_empty()) {
            return;
        }
        jobs.sort_by_key(|(job, differences)| (job.kind != expected.kind, differences.len()));
        let mut message = format!("{expected} was not enqueued; {} other jobs were", jobs.len());
        for (job, differences) in jobs.iter().take(SHOWN.0) {
            message += &format!("\n  {job}");
            for difference in differences.iter().take(SHOWN.1).filter(|_| job.kind == expected.kind)
            {
                message += &format!("\n    {difference}");
            }
        }
        panic!("{message}");
    }

    async fn list(&self, tx: &mut impl Outbox) -> Result<Vec<Description>> {
        let jobs = match tx.target() {
            Target::Postgres(db) => self.list_in_postgres(db).await?,
            #[cfg(feature = "runtime")]
            Target::Memory(memory) => {
                memory.waiting_jobs().into_iter().map(Description::stored).collect::<Result<_>>()?
            }
        };
        match jobs.len() <= MOST_JOBS {
            true => Ok(jobs),
            false => Err(Error::invalid(
                "more than 10,000 jobs were enqueued, which is too many to list",
            )),
        }
    }

    async fn list_in_postgres(&self, mut db: Connection<'_>) -> Result<Vec<Description>> {
        // Only a test of workflows needs the grants on their tables.
        let may_read_blocked = db.query(&self.schema, MAY_READ_BLOCKED).answer::<bool>().await?;
        let mut by_id = BTreeMap::new();
        for list in [STAGED].into_iter().chain(may_read_blocked.then_some(BLOCKED)) {
            let list = db.query(&self.schema, list).bind(MOST_JOBS as i64 + 1);
            by_id.extend(list.answer::<Vec<(i64, Description)>>().await?);
        }
        Ok(by_id.into_values().collect())
    }
}
