//! Concurrent producers and handlers that write down what they see, on one clock.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use fastrand::Rng;
use forebay::{Context, Failure, NewJob, Worker};
use forebay_tests::rig::{Rig, start_worker};
use forebay_tests::wait::eventually;
use fred::prelude::{ClientLike, Config, Value};
use fred::types::{ClusterHash, CustomCommand};
use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use tokio::task::JoinSet;
use tokio::time::sleep;

const PRODUCERS: usize = 4;
/// Handlers in all: more than any limit here.
const HANDLERS: usize = 12;
const RETRY_IN: Duration = Duration::from_millis(5);

#[derive(Clone, Copy)]
pub(super) enum Workers {
    Rust,
    /// `XREADGROUP` loops, which cannot snooze and so retry instead.
    Plain,
}

/// A job's options, and what its handler is to do.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub(super) struct Script {
    pub(super) priority: i32,
    pub(super) tenant: Option<String>,
    pub(super) key: Option<String>,
    pub(super) millis: u64,
    /// How many runs end in a retry or a snooze.
    pub(super) setbacks: usize,
    pub(super) snoozes: bool,
}

/// A committed job.
#[derive(Debug)]
pub(super) struct Made {
    pub(super) id: i64,
    pub(super) script: Script,
    /// Before it was enqueued.
    pub(super) asked: Instant,
    /// After the commit. The jobs of one transaction share it.
    pub(super) committed: Instant,
}

#[derive(Clone, Debug)]
pub(super) struct Run {
    pub(super) id: i64,
    pub(super) script: Script,
    pub(super) start: Instant,
    pub(super) end: Instant,
}

#[derive(Clone, Default)]
struct Journal(Arc<Mutex<BTreeMap<i64, Vec<Run>>>>);

impl Journal {
    /// Returns whether the job is done.
    async fn run(&self, id: i64, script: &Script) -> bool {
        let start = Instant::now();
        sleep(Duration::from_millis(script.millis)).await;
        let mut jobs = self.0.lock().unwrap();
        let runs = jobs.entry(id).or_default();
        runs.push(Run { id, script: script.clone(), start, end: Instant::now() });
        runs.len() > script.setbacks
    }
}

pub(super) struct Trial {
    pub(super) rig: Rig,
    seed: u64,
    journal: Journal,
}

impl Trial {
    /// `SEED` in the environment repeats the jobs, though not how the tasks interleave.
    pub(super) async fn new() -> Self {
        let seed = std::env::var("SEED").map_or(fastrand::u64(..), |seed| seed.parse().unwrap());
        println!("SEED={seed}");
        Self { rig: Rig::new().await, seed, journal: Journal::default() }
    }

    /// Commits about this many jobs, in overlapping transactions of which some roll back.
    pub(super) async fn produce(&self, jobs: usize, script: fn(&mut Rng) -> Script) -> Vec<Made> {
        let mut rng = Rng::with_seed(self.seed);
        let producers = (0..PRODUCERS).map(|_| self.producer(jobs / PRODUCERS, rng.fork(), script));
        join_all(producers).await.into_iter().flatten().collect()
    }

    async fn producer(&self, jobs: usize, mut rng: Rng, next: fn(&mut Rng) -> Script) -> Vec<Made> {
        let mut made = Vec::new();
        while made.len() < jobs {
            let (mut tx, mut batch) = (self.rig.pool.begin().await.unwrap(), Vec::new());
            // Its xid comes early, so that other transactions overtake it.
            sqlx::query("SELECT txid_current()").execute(&mut *tx).await.unwrap();
            for _ in 0..rng.usize(1..=4) {
                sleep(Duration::from_millis(rng.u64(0..8))).await;
                let (script, asked) = (next(&mut rng), Instant::now());
                let mut job = NewJob::json("test", &script).priority(script.priority);
                if let Some(tenant) = &script.tenant {
                    job = job.tenant(tenant);
                }
                if let Some(key) = &script.key {
                    job = job.order_key(key);
                }
                let id = self.rig.client.enqueue(&mut tx, job).await.unwrap().id();
                batch.push((id, script, asked));
            }
            if rng.u8(0..10) == 0 {
                tx.rollback().await.unwrap();
                continue;
            }
            tx.commit().await.unwrap();
            let committed = Instant::now();
            made.extend(batch.into_iter().map(|(id, script, asked)| Made {
                id,
                script,
                asked,
                committed,
            }));
        }
        made
    }

    /// Starts the workers, which run until the result is dropped.
    pub(super) fn start(&self, workers: Workers) -> Box<dyn Send> {
        let (rig, journal) = (&self.rig, &self.journal);
        match workers {
            Workers::Rust => Box::new([(); 3].map(|()| {
                let worker = Worker::builder(rig.backend(), journal.clone()).queues(["default"]);
                start_worker(worker.concurrency(HANDLERS / 3).fallback(handle))
            })),
            Workers::Plain => Box::new(JoinSet::from_iter(
                (0..HANDLERS).map(|n| consume(rig, format!("plain-{n}"), journal.clone())),
            )),
        }
    }

    pub(super) async fn until_run(&self, jobs: usize) {
        let have_run = async || self.journal.0.lock().unwrap().len() >= jobs;
        eventually(&format!("{jobs} jobs to run"), have_run).await;
    }

    /// Leads, and crashes the leader as each of these numbers of jobs has run.
    pub(super) async fn lead(&self, crashes: &[usize]) -> impl Send + use<> {
        for &jobs in crashes {
            let (_doomed, health) = self.rig.enqueuer();
            eventually("it to lead", async || health.is_leader()).await;
            self.until_run(jobs).await;
        }
        self.rig.enqueuer()
    }

    /// Waits for the end, checks that each job ran as scripted, and returns the runs by start.
    pub(super) async fn finish(&self, made: &[Made]) -> Vec<Run> {
        self.rig.until_drained().await;
        let jobs = self.journal.0.lock().unwrap();
        assert_eq!(
            BTreeMap::from_iter(jobs.iter().map(|(id, runs)| (*id, runs.len()))),
            BTreeMap::from_iter(made.iter().map(|job| (job.id, job.script.setbacks + 1))),
            "runs of each job"
        );
        let mut runs: Vec<_> = jobs.values().flatten().cloned().collect();
        runs.sort_by_key(|run| run.start);
        runs
    }
}

async fn handle(script: Script, cx: Context<Journal>) -> Result<(), Failure> {
    match cx.state().run(cx.id(), &script).await {
        true => Ok(()),
        false if script.snoozes => Err(Failure::snooze(RETRY_IN)),
        false => Err(Failure::retry_in(RETRY_IN, "scripted")),
    }
}

/// The loop of the manual, with no library.
fn consume(rig: &Rig, name: String, journal: Journal) -> impl Future<Output = ()> + use<> {
    let config = Config::from_url(&rig.redis_url).unwrap();
    let (pool, stream) = (rig.pool.clone(), rig.stream("default"));
    let fail = rig.sql("SELECT forebay.fail($1, $2, 'scripted', retry_in => $3)").0;
    async move {
        let redis = fred::prelude::Client::new(config, None, None, None);
        redis.init().await.unwrap();
        let call = async |command: &'static str, words: String| {
            let command = CustomCommand::new_static(command, ClusterHash::FirstKey, false);
            let words: Vec<String> = words.split(' ').map(Into::into).collect();
            redis.custom::<Value, _>(command, words).await
        };
        loop {
            let read = format!("GROUP workers {name} COUNT 1 BLOCK 1000 STREAMS {stream} >");
            let entries = match call("XREADGROUP", read).await {
                Ok(found) if found.is_null() => continue,
                Ok(found) => found.into_array().remove(0).into_array().remove(1),
                Err(error) => {
                    assert!(error.details().starts_with("NOGROUP"), "{error}");
                    sleep(RETRY_IN).await;
                    continue;
                }
            };
            let mut entry = entries.into_array().remove(0).into_array();
            let (fields, entry) = (entry.remove(1).into_map().unwrap(), entry[0].as_string());
            let (id, entry) = (fields[&"id".into()].as_i64().unwrap(), entry.unwrap());
            let payload = fields[&"payload".into()].as_string().unwrap();
            if !journal.run(id, &serde_json::from_str(&payload).unwrap()).await {
                let fail = sqlx::query(sqlx::AssertSqlSafe(fail.clone()));
                fail.bind(id).bind(&entry).bind(RETRY_IN).execute(&pool).await.unwrap();
            }
            call("XACK", format!("{stream} workers {entry}")).await.unwrap();
        }
    }
}
