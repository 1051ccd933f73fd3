//! The store behind a handler that a test runs against a real Postgres.
//!
//! The job has no row there, so no enqueuer or other test that shares the database can touch it,
//! and a test that panics leaves nothing behind. `complete_in` notes the id of the handler's
//! transaction instead, and Postgres can say afterwards whether that one committed.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;

use super::attempts::{FailureKind, Outcome};
use super::entry::EntryId;
use super::store::{AttemptId, AttemptStore, Completion};
use crate::client::driver::Connection;
use crate::client::workflow::{WorkflowJob, WorkflowStatus};
use crate::error::{Error, Result};
use crate::postgres::schema::Schema;
use crate::runtime::outage::Outage;

/// Returns the transaction's id, and whether it or a committed one is among the ids `$1`. Postgres
/// exports no snapshot inside a savepoint, which is how this refuses one without writing a row.
const WITNESS: &str = "SELECT json_build_array(txid_current(), EXISTS (
        SELECT FROM unnest($1) AS earlier WHERE earlier = txid_current() OR txid_status(earlier) = 'committed'
    ))::text AS answer FROM pg_export_snapshot()";
const IN_SAVEPOINT: &str = "25001";

pub(crate) struct TestStore {
    /// The store in memory that holds the jobs.
    jobs: Arc<dyn AttemptStore>,
    /// For each job, the transactions in which it has been completed.
    transactions: Mutex<HashMap<i64, Vec<i64>>>,
}

impl TestStore {
    pub(crate) fn new(jobs: Arc<dyn AttemptStore>) -> Self {
        Self { jobs, transactions: Mutex::default() }
    }

    /// Asks Postgres whether a transaction that completed this job has committed.
    pub(crate) async fn has_committed(&self, db: &mut Connection<'_>, job: i64) -> Result<bool> {
        let ask =
            "SELECT ('committed' IN (SELECT txid_status(unnest($1))) IS TRUE)::text AS answer";
        db.query(&Schema::default(), ask).bind(self.transactions_of([job])).answer().await
    }

    fn transactions_of(&self, jobs: impl IntoIterator<Item = i64>) -> Vec<i64> {
        let transactions = self.transactions.lock();
        jobs.into_iter().filter_map(|job| transactions.get(&job)).flatten().copied().collect()
    }
}

#[async_trait]
impl AttemptStore for TestStore {
    fn outage(&self) -> &Outage {
        self.jobs.outage()
    }

    async fn end(&self, batch: &[(EntryId, &FailureKind)]) -> Result<Vec<Outcome>> {
        self.jobs.end(batch).await
    }

    async fn report(
        &self,
        attempt: AttemptId,
        progress: Option<&str>,
        output: Option<&str>,
    ) -> Result<bool> {
        self.jobs.report(attempt, progress, output).await
    }

    async fn workflow(&self, id: i64) -> Result<Option<WorkflowStatus>> {
        self.jobs.workflow(id).await
    }

    async fn dependencies(&self, workflow: i64, job: i64) -> Result<Vec<WorkflowJob>> {
        self.jobs.dependencies(workflow, job).await
    }

    async fn complete_in(&self, tx: &mut Connection<'_>, jobs: &[Completion]) -> Result<()> {
        let ids: Vec<_> = jobs.iter().map(|((id, _), _)| *id).collect();
        let witness = tx.query(&Schema::default(), WITNESS).bind(self.transactions_of(ids.clone()));
        let transaction = match witness.answer::<(i64, bool)>().await {
            Ok((transaction, false)) => transaction,
            Ok((_, true)) => return Err(Error::lease_lost(ids[0])),
            Err(error) if error.sqlstate() == Some(IN_SAVEPOINT) => {
                let nested = "a job cannot be completed inside a savepoint or a nested transaction";
                return Err(Error::invalid(nested));
            }
            Err(error) => return Err(error),
        };
        let mut transactions = self.transactions.lock();
        for id in ids {
            transactions.entry(id).or_default().push(transaction);
        }
        Ok(())
    }
}
