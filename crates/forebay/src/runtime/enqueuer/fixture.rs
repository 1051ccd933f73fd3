//! A leader without its loop, so that a test can run one pass of one part against real servers.
//!
//! All tests share one Postgres and one Redis, which end with the test process. Each fixture has a
//! schema and a key prefix of its own, with the one queue `default`.

use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use bytes::Bytes;
use sqlx::{AssertSqlSafe, PgConnection, Row};
use tokio_util::task::AbortOnDropHandle;

use super::admission::{Admission, Arrivals, Selection};
use super::dispatch::{Dispatcher, Mover};
use super::election::Elector;
use super::faults::Faults;
use super::queue::Queues;
use super::recovery::{Claim, History, Resender, take_over};
use super::session::LeaderSession;
use crate::postgres::database::Database;
use crate::runtime::delivery::outlets::Outlets;
use crate::runtime::link_speed::LinkSpeed;
use crate::runtime::redis::{Deployment, Redis, Reply};
use crate::runtime::servers::Servers;

/// A wait this long means that what a test waits for will never happen.
const PATIENCE: Duration = Duration::from_secs(60);

/// A static is never dropped, so this script removes the servers' folder. Its `read` returns when
/// the test process has gone, and it tries again while the servers are still writing.
const CLEAN_UP: &str =
    r#"read -r _; for _ in $(seq 12); do sleep 1; rm -rf -- "$0" && break; done"#;

static SERVERS: LazyLock<(forebay_local::Postgres, forebay_local::Redis, Child)> =
    LazyLock::new(|| {
        let dir = tempfile::TempDir::with_prefix("forebay-test-").unwrap().keep();
        let mut cleaner = Command::new("/bin/sh");
        cleaner.args(["-c", CLEAN_UP]).arg(&dir);
        let cleaner =
            cleaner.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn();
        let postgres =
            forebay_local::Postgres::builder(dir.join("postgres")).setting("fsync", "off");
        let redis = forebay_local::Redis::builder(dir.join("redis")).setting("appendonly", "no");
        (
            postgres.without_password().start().unwrap(),
            redis.without_password().start().unwrap(),
            cleaner.unwrap(),
        )
    });

pub(super) struct Fixture {
    pub(super) servers: Servers,
    pub(super) db: LeaderSession,
    pub(super) queues: Queues,
    pub(super) claim: Claim,
    history: History,
    dispatcher: Dispatcher,
    /// The connections of the application and its workers.
    postgres: PgConnection,
    redis: Redis,
    _claim_renewal: AbortOnDropHandle<()>,
}

impl Fixture {
    /// Wins the election in a new installation, and gives the queue an empty stream.
    pub(super) async fn new() -> Self {
        static INSTALLATIONS: AtomicUsize = AtomicUsize::new(0);
        let schema = format!("part_{}", INSTALLATIONS.fetch_add(1, Ordering::Relaxed));
        let database = Database::new(&SERVERS.0.url()).unwrap().in_schema(&schema).unwrap();
        let mut postgres = database.connect().await.unwrap();
        database.client().migrate(&mut postgres).await.unwrap();
        let servers = Servers::new(database, Some(Deployment::parse(&SERVERS.1.url()).unwrap()));

        let (faults, mut history) = (Faults::default(), History::default());
        let session = Elector::new(&servers, &faults).stand(&mut history, &mut || ()).await;
        let mut db = LeaderSession::new(session.unwrap(), LinkSpeed::default()).await.unwrap();
        // This also puts off the timeout that would end the session between two passes.
        db.allow(PATIENCE).await.unwrap();
        let claim = Claim::new(&servers);
        claim.lead(&db.identity, None);
        let (renewed, redis) = (claim.clone(), servers.redis());
        let renewal = tokio::spawn(async move { match renewed.keep(redis, &faults).await {} });

        let mut it = Self {
            queues: Queues::new(Outlets::new(&servers, None)),
            dispatcher: Dispatcher::new(servers.redis_outage.clone(), Faults::default()),
            redis: servers.redis().unwrap(),
            _claim_renewal: AbortOnDropHandle::new(renewal),
            servers,
            db,
            claim,
            history,
            postgres,
        };
        it.add_queues(&["default".into()]).await;
        it
    }

    /// Gives each of these new queues an empty stream.
    pub(super) async fn add_queues(&mut self, names: &[String]) {
        self.queues.register(&mut self.db, names).await.unwrap();
        self.exchange().await;
        self.start_epoch().await;
        self.exchange().await;
        assert!(self.queues.all().iter().all(|queue| queue.outlet_state.is_sound()));
    }

    /// Runs statements as the application, and returns the first column of their rows as text.
    pub(super) async fn sql(&mut self, sql: &str) -> Vec<String> {
        let sql = AssertSqlSafe(self.servers.database.client().schema.rewrite(sql));
        let rows = sqlx::raw_sql(sql).fetch_all(&mut self.postgres).await.unwrap();
        rows.iter().map(|row| row.get_unchecked(0)).collect()
    }

    /// Enqueues a job of each of these kinds, in this order.
    pub(super) async fn enqueue(&mut self, kinds: &[&str]) {
        for kind in kinds {
            self.sql(&format!("SELECT forebay.enqueue('{kind}')")).await;
        }
    }

    /// Lists the kinds of the jobs in one of Forebay's tables, oldest first.
    pub(super) async fn kinds_in(&mut self, table: &str) -> Vec<String> {
        self.sql(&format!("SELECT kind FROM forebay.{table} ORDER BY id")).await
    }

    /// Lists the entry ids that Postgres has given to the jobs in flight, oldest job first.
    pub(super) async fn entries_in_postgres(&mut self) -> Vec<String> {
        self.sql("SELECT epoch || '-' || seq FROM forebay.in_flight_jobs ORDER BY id").await
    }

    pub(super) async fn entries_in_redis(&self) -> Vec<String> {
        let entries = self.redis("XRANGE", "STREAM - +").await.list().unwrap();
        entries.into_iter().map(|entry| entry.list().unwrap().remove(0).text().unwrap()).collect()
    }

    /// Sends a command as a worker would. The word `STREAM` stands for the queue's key.
    pub(super) async fn redis(&self, command: &'static str, words: &str) -> Reply {
        let key = format!("{}:{{default}}:jobs", self.servers.prefix);
        let words = words
            .split(' ')
            .map(|word| Bytes::from(if word == "STREAM" { &key } else { word }.to_owned()));
        self.redis.call(key.as_bytes(), command, words.collect()).await.unwrap()
    }

    /// Runs one pass of admission, with no memory of an earlier one.
    pub(super) async fn select(&mut self) -> Vec<Selection> {
        self.queues.refresh(&mut self.db).await.unwrap();
        self.queues.wake();
        Arrivals::new().run(&mut self.db, &mut self.queues).await.unwrap();
        Admission::default().select(&mut self.db, &mut self.queues).await.unwrap()
    }

    /// Takes the jobs that admission selects out of staging, but sends nothing to Redis.
    pub(super) async fn move_selected(&mut self) {
        let (selections, mut mover) = (self.select().await, Mover::new(Faults::default()));
        mover.run(&mut self.db, &mut self.queues, &selections).await.unwrap();
    }

    /// Runs one pass of the dispatcher with a look at the stream, and waits for Redis's answer.
    pub(super) async fn exchange(&mut self) {
        self.queues[0].outlet_state.look_now();
        self.dispatcher.run(&mut self.db, &mut self.queues).await.unwrap();
        while self.queues.active().any(|queue| queue.outlet_state.is_running()) {
            self.dispatcher.until_finished(&self.db, &mut self.queues).await;
        }
    }

    /// Puts a job of each of these kinds in the stream, and returns their entry ids.
    pub(super) async fn send(&mut self, kinds: &[&str]) -> Vec<String> {
        self.enqueue(kinds).await;
        self.move_selected().await;
        self.exchange().await;
        self.entries_in_redis().await
    }

    /// Runs the resender, until it has the claim and every broken stream has a new epoch.
    pub(super) async fn start_epoch(&mut self) {
        let mut resender = Resender::new(self.claim.clone());
        assert!(resender.due_at(&self.queues).is_some(), "no stream is broken");
        let passes = async {
            while self.queues.active().any(|queue| queue.outlet_state.broken().is_some()) {
                let due_at = resender.due_at(&self.queues).expect("the stream is broken");
                tokio::time::sleep_until(due_at).await;
                resender.run(&mut self.db, &mut self.queues).await.unwrap();
            }
        };
        tokio::time::timeout(PATIENCE, passes).await.expect("the claim is granted");
    }

    /// Forgets all that the leader remembers of the queue, as a crash would, and takes over again.
    pub(super) async fn take_over(&mut self) {
        self.queues = Queues::new(Outlets::new(&self.servers, None));
        let prefix = self.claim.prefix();
        take_over(&mut self.db, &mut self.queues, &mut self.history, prefix).await.unwrap();
    }
}
