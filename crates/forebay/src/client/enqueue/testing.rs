//! What an application's tests can ask about the jobs that it has enqueued.

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::outbox::{Outbox, Target};
use crate::client::Client;
use crate::error::{Error, Result};
use crate::job::{Job, NewJob, decode_payload};

const MOST_JOBS: usize = 10_000;
/// How many jobs a failed assertion shows, and how many characters of each.
const SHOWN: (usize, usize) = (20, 200);

#[derive(serde::Deserialize)]
pub(crate) struct Listed {
    pub(crate) queue: String,
    pub(crate) kind: String,
    pub(crate) payload: String,
}

impl Client {
    /// The jobs of `J`'s kind that this open transaction has enqueued, or that wait in this
    /// `Memory`, oldest first. It is for tests, and fails above 10,000 jobs.
    pub async fn enqueued<J: Job + DeserializeOwned>(
        &self,
        tx: &mut impl Outbox,
    ) -> Result<Vec<J>> {
        let decode = |job: Listed| {
            let wrong = |_| Error::invalid(format!("a job of kind {} does not decode", J::KIND));
            decode_payload(job.payload.as_bytes()).map_err(wrong)
        };
        self.list(tx).await?.into_iter().filter(|job| job.kind == J::KIND).map(decode).collect()
    }

    /// Checks that this open transaction has enqueued a job of this queue, kind and payload, or that
    /// one waits in this `Memory`. It is for tests.
    ///
    /// # Panics
    ///
    /// If there is none, with a list of the jobs that there are.
    pub async fn assert_enqueued(&self, tx: &mut impl Outbox, job: impl Into<NewJob>) {
        let NewJob { queue, kind, payload, .. } = job.into();
        let payload = payload.unwrap_or_else(|why| panic!("payload must serialize to JSON: {why}"));
        let json = |text: &str| serde_json::from_str::<Value>(text).ok();
        let jobs = self.list(tx).await.unwrap_or_else(|error| panic!("{error}"));
        if jobs.iter().any(|job| {
            job.queue == queue && job.kind == kind && json(&job.payload) == json(&payload)
        }) {
            return;
        }
        let line = |job: &Listed| {
            format!("\n  {} on {}: {:.most$}", job.kind, job.queue, job.payload, most = SHOWN.1)
        };
        let found: String = jobs.iter().take(SHOWN.0).map(line).collect();
        panic!(
            "{kind} on {queue}: {payload} was not enqueued; {} other jobs were{found}",
            jobs.len()
        );
    }

    async fn list(&self, tx: &mut impl Outbox) -> Result<Vec<Listed>> {
        let jobs: Vec<_> = match tx.target() {
            Target::Postgres(mut db) => {
                let list = db.query(&self.schema, include_str!("list.sql"));
                list.bind(MOST_JOBS as i64 + 1).answer().await?
            }
            #[cfg(feature = "runtime")]
            Target::Memory(memory) => memory.waiting(),
        };
        match jobs.len() <= MOST_JOBS {
            true => Ok(jobs),
            false => Err(Error::invalid(
                "more than 10,000 jobs were enqueued, which is too many to list",
            )),
        }
    }
}
