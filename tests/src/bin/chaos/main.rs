//! The fault suite: `chaos short|full|recovery [SEED]`.
//!
//! A `plan` has a few `scenario`s. Each sets a `stage` of private servers and real processes, its
//! `actor`s, which are this program again (`child`). While `producers` commit jobs, a `schedule` of
//! `faults` strikes. Handlers write every run to a `journal`, and the `audit` compares that with
//! what committed. A full run then measures `recovery`.
//!
//! A failed run keeps its logs, in `CHAOS_LOGS` or else the temporary folder.
//!
//! To cover a new feature, add it to `job` and the `workload`, and give it a rule in `audit`.

mod actor;
mod audit;
mod child;
mod clock;
mod effects;
mod faults;
mod handler;
mod job;
mod journal;
mod operator;
mod parallel;
mod plan;
mod poll;
mod producers;
mod queues;
mod recovery;
mod report;
mod scenario;
mod schedule;
mod stage;
mod step;
mod workload;

use std::fs::File;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use tempfile::TempDir;

use scenario::{Outcome, Scenario};

const USAGE: &str = "usage: chaos short|full|recovery [SEED]";

fn main() -> Result<ExitCode> {
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
    let args: Vec<String> = std::env::args().skip(1).collect();
    let (mode, seed) = match &args.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["actor", part] => {
            runtime.block_on(child::run(serde_json::from_str(part)?))?;
            bail!("the actor stopped");
        }
        [mode @ ("short" | "full" | "recovery")] => (*mode, fastrand::u32(..).into()),
        [mode @ ("short" | "full" | "recovery"), seed] => (*mode, seed.parse().context(USAGE)?),
        _ => bail!(USAGE),
    };
    let _runtime = runtime.enter();
    let logs = std::env::var_os("CHAOS_LOGS").map_or_else(std::env::temp_dir, Into::into);
    let dir = TempDir::with_prefix_in("forebay-chaos-", logs)?;
    let log = File::create(dir.path().join("faults.log"))?;
    let log = tracing_subscriber::fmt().with_ansi(false).with_writer(log);
    log.with_env_filter("chaos=info").init();
    println!("chaos {mode} {seed}; follow it in {}/faults.log", dir.path().display());

    let mut failures = match mode {
        "short" => storm(&plan::short(), seed, dir.path()).1,
        "full" => full(seed, dir.path()),
        _ => Vec::new(),
    };
    if mode != "short" {
        failures.extend(recover(seed, dir.path()));
    }
    println!();
    if failures.is_empty() {
        println!("PASSED with seed {seed}");
        return Ok(ExitCode::SUCCESS);
    }
    failures.iter().for_each(|failure| println!("{failure}"));
    println!("FAILED with seed {seed}; the logs are in {}", dir.keep().display());
    Ok(ExitCode::FAILURE)
}

/// Runs the scenarios side by side. Returns those that reached their audit, and what went wrong.
fn storm(scenarios: &[Scenario], seed: u64, dir: &Path) -> (Vec<Outcome>, Vec<String>) {
    let mut rng = fastrand::Rng::with_seed(seed);
    let seeded = scenarios.iter().map(|scenario| (scenario, rng.u64(..)));
    let run = async |(scenario, seed): (&Scenario, u64)| scenario.run(seed, dir).await;
    let (mut outcomes, mut failures) = (Vec::new(), Vec::new());
    for (scenario, result) in scenarios.iter().zip(parallel::each(seeded, run)) {
        let mut fail = |why: String| failures.push(format!("{}: {why}", scenario.name));
        match result {
            Ok(outcome) => {
                outcome
                    .findings
                    .violations
                    .keys()
                    .for_each(|rule| fail(format!("broke \"{rule}\"")));
                outcome.missed.iter().for_each(|fault| fail(format!("\"{fault}\" never fired")));
                outcomes.push(outcome);
            }
            Err(error) => fail(format!("{error:#}")),
        }
    }
    report::scenarios(&outcomes);
    (outcomes, failures)
}

fn full(seed: u64, dir: &Path) -> Vec<String> {
    let (outcomes, mut failures) = storm(&plan::full(), seed, dir);
    let faults: usize = outcomes.iter().flat_map(|outcome| outcome.fired.values()).sum();
    let jobs: u64 = outcomes.iter().map(|outcome| outcome.findings.totals.committed).sum();
    if faults < plan::FULL_FAULTS || jobs < plan::FULL_JOBS {
        failures.push(format!("only {faults} faults over {jobs} jobs were audited"));
    }
    failures
}

fn recover(seed: u64, dir: &Path) -> Vec<String> {
    match recovery::measure(seed, dir) {
        Ok(trials) => {
            report::recovery(&trials);
            let late = trials.iter().filter(|trial| !trial.is_in_time());
            late.map(|trial| format!("recovery: \"{}\" missed its bound", trial.name)).collect()
        }
        Err(error) => vec![format!("recovery: {error:#}")],
    }
}
