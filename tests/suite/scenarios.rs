//! One list of scenarios for the Rust, Python and Node workers, on streams and on Postgres alone.
//!
//! Each language has a worker that uses only its public API, with a concurrency of 3 and a grace
//! period of 2 seconds. Its middleware prints `job ID attempt N started, trace TRACEPARENT`.
//!
//! | Kind | Its handler |
//! |---|---|
//! | `echo` | Gives its payload as its output |
//! | `describe` | Gives what it knows of its job |
//! | `end` | Fails, snoozes or pauses, as the payload's `how` says |
//! | `wait` | Reports progress, and waits for the file at `path`. If it is stopped, it prints why |
//! | `strict` | Does the same, and declares 2 attempts, a timeout of a second and a backoff of an hour |
//! | `block` | Waits for the file without yielding |
//! | `print` | Prints its payload, and fails for good |
//! | `charge` | Inserts a row and completes in one transaction, which it commits if `how` is `commit` |
//! | `gather` | Gives its workflow's name and its dependencies' outputs |
//! | `batch` | Takes 3 jobs, fails those whose `how` is `permanent`, and gives the others its size |

mod deaths;
mod handlers;

use std::os::unix::process::CommandExt;
use std::path::Path;

use forebay_tests::process::{Process, forebay_bin};
use forebay_tests::rig::{Rig, Running};
use forebay_tests::servers::scratch_dir;
use serde_json::{Value, json};
use tempfile::TempDir;

#[derive(Clone, Copy, PartialEq)]
enum Language {
    Rust,
    Python,
    Node,
}

/// An installation with an enqueuer, and a worker in one language.
struct Stage {
    language: Language,
    rig: Rig,
    worker: Process,
    folder: TempDir,
    _enqueuer: Running,
}

impl Stage {
    fn new(language: Language, rig: Rig) -> Self {
        let (worker, (_enqueuer, _)) = (spawn_worker(language, &rig), rig.enqueuer());
        Self { language, rig, worker, folder: scratch_dir(), _enqueuer }
    }

    /// Kills the worker if it still runs, and starts another.
    fn replace_worker(&mut self) {
        self.worker = spawn_worker(self.language, &self.rig);
    }

    /// Commits a tracked job. `options` are further arguments to `forebay.enqueue`, each after a comma.
    async fn enqueue(&self, kind: &str, payload: impl ToString, options: &str) -> i64 {
        let payload = payload.to_string();
        let call = format!(
            "forebay.enqueue('{kind}', $json${payload}$json$, track_for => '1 h'{options})"
        );
        self.rig.value(&format!("SELECT {call}")).await
    }

    /// Commits a job that waits until the gate of this name opens, and waits for it to start.
    async fn start_behind(&self, gate: &str, kind: &str, options: &str) -> i64 {
        let id = self.enqueue(kind, json!({"path": self.folder.path().join(gate)}), options).await;
        self.until_started(id, 1).await;
        id
    }

    fn open(&self, gate: &str) {
        std::fs::write(self.folder.path().join(gate), "").unwrap();
    }

    async fn until_started(&self, id: i64, attempt: u32) -> String {
        self.worker.line(&format!("job {id} attempt {attempt} started")).await
    }

    async fn until_stopped(&self, id: i64, reason: &str) {
        let line = self.worker.line(&format!("job {id} stopped")).await;
        assert_eq!(line, format!("job {id} stopped: {reason}"));
    }

    /// Waits for a job to complete, and returns its output as Postgres prints it.
    async fn output_text(&self, id: i64) -> String {
        self.rig.until_state(id, "completed").await;
        self.rig
            .value(&format!("SELECT output::text FROM forebay.tracked_jobs WHERE id = {id}"))
            .await
    }

    async fn output(&self, id: i64) -> Value {
        serde_json::from_str(&self.output_text(id).await).unwrap()
    }

    /// Waits for a job to be in this state, and checks its charged attempts and its last error.
    async fn expect(&self, id: i64, state: &str, attempts: i32, error: &str) {
        let (charged, stored) = self.rig.until_state(id, state).await;
        let stored = stored.unwrap_or_default();
        assert!(charged == attempts && stored.contains(error), "job {id}: {charged}, {stored:?}");
    }
}

fn spawn_worker(language: Language, rig: &Rig) -> Process {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let installed = |path| {
        let path = root.join(path);
        assert!(path.exists(), "{} is missing; run `make test`", path.display());
        path
    };
    let mut command = match language {
        Language::Rust => rig.command(env!("CARGO_BIN_EXE_scenario-worker")),
        Language::Python => {
            let mut python = rig.command(installed("clients/python/.venv/bin/python"));
            python.arg("-u").arg(root.join("tests/suite/scenarios/worker.py"));
            python.env("PYTHONPATH", root.join("clients/python/src"));
            python
        }
        Language::Node => {
            installed("clients/node/dist");
            let mut node = rig.command("node");
            node.arg(root.join("tests/suite/scenarios/worker.cjs"));
            node
        }
    };
    // Its own group stands for a terminal's, which Ctrl-C signals as a whole.
    Process::spawn(command.env("FOREBAY_BIN", forebay_bin()).process_group(0))
}

/// Makes a test of a scenario for each of the languages, with each delivery.
macro_rules! scenario {
    ($file:ident::$name:ident) => {
        scenario!($file::$name: rust Rust, python Python, node Node);
    };
    ($file:ident::$name:ident: $($module:ident $language:ident),+) => {
        mod $name {$(
            mod $module {
                use crate::scenarios::{Language, Rig, Stage, $file::$name};

                #[tokio::test]
                async fn on_streams() {
                    $name(Stage::new(Language::$language, Rig::with_redis().await)).await;
                }

                #[tokio::test]
                async fn on_postgres() {
                    $name(Stage::new(Language::$language, Rig::without_redis().await)).await;
                }
            }
        )+}
    };
}

scenario!(handlers::a_handler_sees_its_job_exactly_and_may_print);
scenario!(handlers::a_handler_chooses_its_outcome);
scenario!(handlers::handlers_complete_in_transactions_batches_and_workflows);
scenario!(handlers::handlers_run_at_once_and_stop_when_cancelled_or_late);
scenario!(deaths::ctrl_c_lets_jobs_finish_and_hands_back_the_rest);
scenario!(deaths::a_blocking_handler_keeps_its_lease_until_its_worker_is_killed);
scenario!(deaths::a_killed_child_ends_the_application_and_loses_no_job: python Python, node Node);
