//! Postgres as the [`AttemptStore`]. A job that succeeds makes no call here unless it is private,
//! is tracked, has a deadline, uses `complete_in`, or reads or writes a workflow's outputs.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use sqlx::{PgConnection, Row};

use crate::client::driver::Connection;
use crate::client::workflow::status::{read_members, read_status};
use crate::client::workflow::{WorkflowJob, WorkflowStatus};
use crate::error::{Error, Result};
use crate::postgres::database::Database;
use crate::postgres::schema::Schema;
use crate::runtime::delivery::attempt_calls::AttemptCalls;
use crate::runtime::delivery::attempts::{FailureKind, FailureRecorder, Outcome};
use crate::runtime::delivery::entry::EntryId;
use crate::runtime::delivery::postgres_pool::{LIMIT, Pool};
use crate::runtime::delivery::store::{AttemptId, AttemptStore, Completion, Started};
use crate::runtime::outage::Outage;
use crate::runtime::postgres::session::Session;
use crate::runtime::servers::Servers;

/// How long a handler's read of its workflow may take, and how much it may hold.
const WORKFLOW_READ: (Duration, usize) = (Duration::from_secs(60), 256 << 20);
/// The most that the outputs of jobs that complete together may hold. Postgres drops a connection
/// that sends it a gigabyte.
const OUTPUT_BYTES: usize = 256 << 20;

/// Records failures through the recorder's connection. All else uses a small pool.
pub(crate) struct PostgresStore {
    recorder: Arc<FailureRecorder>,
    outage: Outage,
    calls: AttemptCalls,
    pool: Pool,
    database: Database,
}

impl PostgresStore {
    pub(crate) fn new(servers: &Servers, recorder: Arc<FailureRecorder>) -> Self {
        let (database, outage) = (servers.database.clone(), servers.postgres_outage.clone());
        let pool = Pool::new(&database);
        Self { recorder, outage, calls: AttemptCalls::new(&pool), pool, database }
    }
}

async fn read_dependencies(
    schema: Schema,
    db: &mut PgConnection,
    workflow: i64,
    job: i64,
) -> Result<Vec<WorkflowJob>> {
    // A callback is not in this view, and so wants every member.
    let find = schema.sql("SELECT depends_on FROM forebay.workflow_jobs WHERE id = $1");
    let wanted: Option<Vec<i64>> =
        sqlx::query_scalar(find).bind(job).fetch_optional(&mut *db).await?;
    let (mut jobs, mut bytes, mut after) = (Vec::new(), 0, None);
    loop {
        let page =
            read_members(&schema, Connection::Sqlx(db), workflow, wanted.as_deref(), after).await?;
        bytes += page.jobs.iter().map(WorkflowJob::bytes).sum::<usize>();
        if bytes > WORKFLOW_READ.1 {
            return Err(Error::invalid("these dependencies and their outputs hold over 256 MiB")
                .with_remedy("read them a page at a time, with Client::workflow_jobs"));
        }
        jobs.extend(page.jobs);
        after = page.next;
        if after.is_none() {
            return Ok(jobs);
        }
    }
}

#[async_trait]
impl AttemptStore for PostgresStore {
    fn outage(&self) -> &Outage {
        &self.outage
    }

    // This does not use the pool, which would keep a connection open for every idle worker.
    async fn has_leader(&self) -> Result<bool> {
        let mut session = Session::open(&self.database, LIMIT).await?;
        let row = session.row(session.query("SELECT EXISTS (SELECT FROM forebay.leader)")).await?;
        session.close().await;
        Ok(row.try_get(0)?)
    }

    async fn end(&self, batch: &[(EntryId, &FailureKind)]) -> Result<Vec<Outcome>> {
        self.recorder.end(batch).await
    }

    async fn start(&self, attempt: AttemptId) -> Result<Option<Started>> {
        self.calls.start(attempt).await
    }

    async fn report(
        &self,
        attempt: AttemptId,
        progress: Option<&str>,
        output: Option<&str>,
    ) -> Result<bool> {
        self.calls.report(attempt, progress, output).await
    }

    async fn workflow(&self, id: i64) -> Result<Option<WorkflowStatus>> {
        let schema = self.database.client().schema.clone();
        self.pool
            .call(WORKFLOW_READ.0, |db| {
                Box::pin(async move { read_status(&schema, Connection::Sqlx(db), id).await })
            })
            .await
    }

    async fn dependencies(&self, workflow: i64, job: i64) -> Result<Vec<WorkflowJob>> {
        let schema = self.database.client().schema.clone();
        self.pool
            .call(WORKFLOW_READ.0, |db| Box::pin(read_dependencies(schema, db, workflow, job)))
            .await
    }

    async fn complete_in(&self, tx: &mut Connection<'_>, jobs: &[Completion]) -> Result<()> {
        let schema = &self.database.client().schema;
        if let [((id, entry), output)] = jobs {
            let complete = "SELECT 'null' AS answer FROM forebay.complete($1, $2, $3::jsonb)";
            return tx
                .query(schema, complete)
                .bind(id)
                .bind(entry.text())
                .bind(output)
                .answer()
                .await;
        }
        let (ids, (entries, outputs)): (Vec<_>, (Vec<_>, Vec<_>)) = jobs
            .iter()
            .map(|((id, entry), output)| (*id, (entry.text(), output.as_deref())))
            .collect();
        if outputs.iter().flatten().map(|output| output.len()).sum::<usize>() > OUTPUT_BYTES {
            return Err(Error::invalid("jobs that complete together can have 256 MiB of outputs"));
        }
        let complete = "SELECT 'null' AS answer FROM forebay.complete_many($1, $2, $3::jsonb[])";
        tx.query(schema, complete).bind(ids).bind(entries).bind(outputs).answer().await
    }
}
