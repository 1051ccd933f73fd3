//! What every driver must be able to do.

use std::time::Duration;

use forebay::{
    Backend, Backoff, Client, Context, Database, Enqueuer, ErrorKind, Failure, Job, NewJob,
    NewWorkflow, Subscription, Transaction, Worker,
};
use forebay_local::Postgres;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

pub(crate) const DAY: Duration = Duration::from_secs(24 * 3600);
/// Everything that means something in an array literal, in SQL or as a placeholder.
const AWKWARD: &str = r#"NULL, {"a"} \ \" 'b' $1 ? é"#;
const UNCOMMITTED: &str = "the transaction given to complete_in did not commit";

#[derive(Debug, Deserialize, PartialEq, Serialize)]
struct Note(String);

impl Job for Note {
    const KIND: &'static str = "note";
    const QUEUE: &'static str = "notes";
}

fn note() -> NewJob {
    Note(AWKWARD.into()).into()
}

/// What to do in one transaction.
pub(crate) enum Step {
    Produce {
        commits: bool,
    },
    /// The first attempt rolls back, the second completes twice, the third does so in a nested
    /// transaction, and only the fourth is right.
    Complete(Context<String>),
}

impl Step {
    fn number(&self) -> u32 {
        match self {
            Self::Produce { commits } => 100 + u32::from(*commits),
            Self::Complete(cx) => cx.attempt(),
        }
    }

    /// The application's own write, which comes first in the transaction.
    pub(crate) fn write(&self) -> String {
        format!("INSERT INTO writes VALUES ({})", self.number())
    }

    pub(crate) fn commits(&self) -> bool {
        !matches!(self.number(), 1 | 100)
    }

    pub(crate) fn is_nested(&self) -> bool {
        self.number() == 3
    }

    pub(crate) async fn run(&self, tx: &mut impl Transaction) {
        let Self::Complete(cx) = self else { return produce(tx).await };
        let result = cx.complete_in(tx).await;
        if self.is_nested() {
            let error = result.unwrap_err();
            assert!(error.kind() == ErrorKind::Invalid && error.to_string().contains("savepoint"));
            return;
        }
        result.unwrap();
        if cx.attempt() == 2 {
            let error = cx.complete_in(tx).await.unwrap_err();
            assert_eq!((error.kind(), error.sqlstate()), (ErrorKind::LeaseLost, Some("FB001")));
        }
    }
}

/// Enqueues nine notes, by each statement that can.
async fn produce(tx: &mut impl Transaction) {
    let client = Client::new();
    let first = client.enqueue(tx, note()).await.unwrap().id();
    let many = client.enqueue_many(tx, [note(), note()]).await.unwrap();
    assert_eq!((many[0].id(), many[1].id()), (first + 1, first + 2));

    let dressed = note().tenant(AWKWARD).header(AWKWARD, AWKWARD).delay(DAY).priority(-3);
    client.enqueue(tx, dressed.clone()).await.unwrap();
    client.assert_enqueued(tx, dressed).await;
    let twins = client.enqueue_many(tx, vec![note().unique_key(AWKWARD); 2]).await.unwrap();
    assert_eq!((twins[0].is_duplicate(), twins[1].is_duplicate()), (false, true));

    let subscription = Subscription::new("notes", "noted").job::<Note>();
    client.subscribe(tx, subscription).await.unwrap();
    assert_eq!(client.publish_json(tx, "noted", AWKWARD).tenant("acme").await.unwrap(), 1);
    client.assert_enqueued(tx, note().tenant("acme").header("topic", "noted")).await;

    let mut workflow = NewWorkflow::new(AWKWARD).open();
    let member = workflow.add(note());
    workflow.add_after([member], note());
    let created = client.create_workflow(tx, workflow).await.unwrap();
    client.enqueue(tx, note().workflow(created.id())).await.unwrap();
    assert!(client.close_workflow(tx, created.id()).await.unwrap());
    assert_eq!(client.workflow(tx, created.id()).await.unwrap().unwrap().name, AWKWARD);
    assert!(client.workflow(tx, created.id() + 1).await.unwrap().is_none());
    let members = client.workflow_jobs(tx, created.id(), None).await.unwrap().jobs;
    assert_eq!((members.len(), &members[1].depends_on), (3, &vec![created.job(member).id()]));
}

/// Checks a driver, given a function that runs a step in a new transaction at a URL.
pub(crate) async fn check<F>(transact: fn(String, Step) -> F)
where
    F: Future<Output = ()> + Send + 'static,
{
    let server = Server::start().await;
    let (reader, link) = tokio_postgres::connect(&server.url, tokio_postgres::NoTls).await.unwrap();
    tokio::spawn(link);
    reader.batch_execute("CREATE TABLE writes (step integer)").await.unwrap();

    for (commits, notes) in [(false, 0), (true, 9)] {
        transact(server.url.clone(), Step::Produce { commits }).await;
        let stored = reader.query("SELECT payload #>> '{}' FROM forebay.jobs", &[]).await.unwrap();
        let stored: Vec<&str> = stored.iter().map(|row| row.get(0)).collect();
        assert_eq!(stored, vec![AWKWARD; notes]);
    }

    let job = NewJob::json("test", ()).max_attempts(4).track_for(DAY);
    let job = job.backoff(Backoff::new(Duration::from_millis(1)));
    let mut connection = server.database.connect().await.unwrap();
    let id = server.client.enqueue(&mut connection, job).await.unwrap().id();
    let handler = move |(): (), cx: Context<String>| async move {
        cx.set_output(AWKWARD)?;
        transact(cx.state().clone(), Step::Complete(cx)).await;
        Ok(())
    };
    assert_eq!(server.run(handler, id).await, [UNCOMMITTED; 3]);
    let ending = "SELECT state, output #>> '{}', ARRAY(TABLE writes) FROM forebay.tracked_jobs";
    let row = reader.query_one(ending, &[]).await.unwrap();
    assert_eq!((row.get(0), row.get(1), row.get(2)), ("completed", AWKWARD, vec![101, 4]));
}

/// A migrated Postgres for one test.
pub(crate) struct Server {
    pub(crate) url: String,
    pub(crate) client: Client,
    database: Database,
    _running: (Postgres, TempDir),
}

impl Server {
    pub(crate) async fn start() -> Self {
        let dir = TempDir::with_prefix("forebay-test-").unwrap();
        let postgres = Postgres::builder(dir.path().join("postgres")).setting("fsync", "off");
        let postgres = postgres.without_password().start().unwrap();
        let (url, client) = (postgres.url(), Client::new());
        let database = Database::new(&url).unwrap();
        client.migrate(&mut database.connect().await.unwrap()).await.unwrap();
        Self { url, client, database, _running: (postgres, dir) }
    }

    /// Runs the default queue until this tracked job has ended, and returns its errors.
    pub(crate) async fn run<P, F>(
        &self,
        handler: impl Fn(P, Context<String>) -> F + Send + Sync + 'static,
        id: i64,
    ) -> Vec<String>
    where
        P: DeserializeOwned + Send + 'static,
        F: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        let backend = Backend::postgres(self.database.clone());
        let worker = Worker::builder(backend.clone(), self.url.clone()).queues(["default"]);
        let mut connection = self.database.connect().await.unwrap();
        let ended = async {
            loop {
                let job = self.client.job(&mut connection, id).await.unwrap().unwrap();
                if matches!(job.state(), forebay::JobState::Completed | forebay::JobState::Dead) {
                    return job.errors().iter().map(|error| error.message().into()).collect();
                }
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        };
        let never = std::future::pending::<()>;
        tokio::select! {
            stopped = Enqueuer::new(backend).run(never()) => panic!("{stopped:?}"),
            stopped = worker.fallback(handler).run(never()) => panic!("{stopped:?}"),
            errors = tokio::time::timeout(Duration::from_secs(60), ended) => errors.unwrap(),
        }
    }
}
