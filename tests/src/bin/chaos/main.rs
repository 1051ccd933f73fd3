//! The fault suite: `chaos short|full|recovery [SEED [SCENARIO...]]`.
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
mod planted;
mod poll;
mod producers;
mod queues;
mod recovery;
mod report;
mod scenario;
mod schedule;
mod stage;
mod step;
mod topics;
mod workflows;
mod workload;

use std::fs::File;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tempfile::TempDir;

use plan::Wave;
use scenario::{Outcome, Scenario};

const USAGE: &str = "usage: chaos short|full|recovery [SEED [SCENARIO...]]";

fn main() -> Result<ExitCode> {
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
    let args: Vec<String> = std::env::args().skip(1).collect();
    let args: Vec<_> = args.iter().map(String::as_str).collect();
    let (mode, seed, only) = match &args[..] {
        ["actor", part] => {
            runtime.block_on(child::run(serde_json::from_str(part)?))?;
            bail!("the actor stopped");
        }
        [mode @ ("short" | "full" | "recovery")] => (*mode, fastrand::u32(..).into(), &[][..]),
        [mode @ ("short" | "full" | "recovery"), seed, only @ ..] => {
            (*mode, seed.parse().context(USAGE)?, only)
        }
        _ => bail!(USAGE),
    };
    allow_open_files()?;
    let _runtime = runtime.enter();
    let logs = std::env::var_os("CHAOS_LOGS").map_or_else(std::env::temp_dir, Into::into);
    let dir = TempDir::with_prefix_in("forebay-chaos-", logs)?;
    let log = File::create(dir.path().join("faults.log"))?;
    let log = tracing_subscriber::fmt().with_ansi(false).with_writer(log);
    log.with_env_filter("chaos=info").init();
    println!("chaos {mode} {seed}; follow it in {}/faults.log", dir.path().display());

    let mut failures = match mode {
        "short" => storm(&plan::short(), only, seed, dir.path())?.1,
        "full" => full(only, seed, dir.path())?,
        _ => Vec::new(),
    };
    if mode != "short" && only.is_empty() {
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

/// Every link of every actor takes two descriptors here, which is more than a shell usually allows.
fn allow_open_files() -> Result<()> {
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
    Ok(setrlimit(Resource::RLIMIT_NOFILE, soft.max(hard.min(8192)), hard)?)
}

/// Runs one wave of scenarios after another, or `only` the named ones if there are any. Returns
/// those that reached their audit, and what went wrong.
fn storm(
    waves: &[Wave],
    only: &[&str],
    seed: u64,
    dir: &Path,
) -> Result<(Vec<Outcome>, Vec<String>)> {
    for name in only {
        let is_known = waves.iter().flatten().any(|scenario| scenario.name == *name);
        ensure!(is_known, "there is no scenario \"{name}\"");
    }
    let (mut rng, mut results) = (fastrand::Rng::with_seed(seed), Vec::new());
    for wave in waves {
        // Seeded before they are chosen, so that a scenario is the same alone as among the others.
        let mut seeded: Vec<_> = wave.iter().map(|scenario| (scenario, rng.u64(..))).collect();
        seeded.retain(|(scenario, _)| only.is_empty() || only.contains(&scenario.name));
        let run = async |&(scenario, seed): &(&Scenario, u64)| scenario.run(seed, dir).await;
        results
            .extend(seeded.iter().map(|(scenario, _)| *scenario).zip(parallel::each(&seeded, run)));
    }
    let (mut outcomes, mut failures) = (Vec::new(), Vec::new());
    for (scenario, result) in results {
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
    Ok((outcomes, failures))
}

fn full(only: &[&str], seed: u64, dir: &Path) -> Result<Vec<String>> {
    let (outcomes, mut failures) = storm(&plan::full(), only, seed, dir)?;
    let faults: usize = outcomes.iter().flat_map(|outcome| outcome.fired.values()).sum();
    let jobs: u64 = outcomes.iter().map(|outcome| outcome.findings.totals.committed).sum();
    if only.is_empty() && (faults < plan::FULL_FAULTS || jobs < plan::FULL_JOBS) {
        failures.push(format!("only {faults} faults over {jobs} jobs were audited"));
    }
    Ok(failures)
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
