//! Order and limits as the handlers see them, with random jobs from concurrent producers.

use std::time::Instant;

use fastrand::Rng;

use super::trial::{Made, Run, Script, Trial, Workers};

const TENANTS: [Option<&str>; 5] = [None, Some("a"), Some("b"), Some("big"), Some("big")];

fn any_job(rng: &mut Rng) -> Script {
    Script {
        priority: rng.choice([-1, 0, 0, 0, 7]).unwrap(),
        tenant: rng.choice(TENANTS).unwrap().map(Into::into),
        key: None,
        millis: rng.u64(0..25),
        setbacks: rng.choice([0, 0, 0, 0, 0, 0, 1, 2]).unwrap(),
        snoozes: rng.bool(),
    }
}

/// A third of the keyed jobs share one key.
fn keyed_job(rng: &mut Rng) -> Script {
    let key = (rng.u8(0..8) > 0).then(|| format!("key-{}", rng.u8(0..12).saturating_sub(3)));
    Script { key, millis: rng.u64(0..4), ..any_job(rng) }
}

fn only_keyed_job(rng: &mut Rng) -> Script {
    Script { priority: 0, tenant: None, ..keyed_job(rng) }
}

fn of<'a>(runs: &'a [Run], tenant: &str) -> Vec<&'a Run> {
    runs.iter().filter(|run| run.script.tenant.as_deref() == Some(tenant)).collect()
}

#[track_caller]
fn assert_at_once(runs: &[&Run], most: usize) {
    for run in runs {
        let beside = runs.iter().filter(|other| other.start <= run.start && run.start < other.end);
        let ids: Vec<_> = beside.map(|other| other.id).collect();
        assert!(ids.len() <= most, "jobs {ids:?} ran at once, over the limit of {most}");
    }
}

fn assert_in_order(made: &[Made], runs: &[Run]) {
    let runs_of = |job: &Made| Vec::from_iter(runs.iter().filter(|run| run.id == job.id));
    for a in made.iter().filter(|job| job.script.key.is_some()) {
        let end = runs_of(a).last().unwrap().end;
        for b in made.iter().filter(|b| b.script.key == a.script.key) {
            if a.committed < b.asked || (a.committed == b.committed && a.asked < b.asked) {
                assert!(end <= runs_of(b)[0].start, "{b:?} started before the end of {a:?}");
            }
        }
    }
    for key in std::collections::BTreeSet::from_iter(made.iter().flat_map(|job| &job.script.key)) {
        let same = runs.iter().filter(|run| run.script.key.as_ref() == Some(key));
        assert_at_once(&Vec::from_iter(same), 1);
    }
}

/// Counted from a time before the workers came, since a late handler only makes that easier.
#[track_caller]
fn assert_rate(runs: &[&Run], since: Instant, rate: f64) {
    for (earlier, run) in runs.iter().enumerate() {
        let seconds = (run.start - since).as_secs_f64();
        assert!(earlier as f64 <= rate * (seconds + 0.1), "{earlier} in {seconds} s at {rate}/s");
    }
}

async fn order(workers: Workers, script: fn(&mut Rng) -> Script) {
    let trial = Trial::new().await;
    let _workers = trial.start(workers);
    let (made, _leader) = tokio::join!(trial.produce(200, script), trial.lead(&[40, 90, 140]));
    assert_in_order(&made, &trial.finish(&made).await);
}

async fn concurrency(workers: Workers) {
    let trial = Trial::new().await;
    let limits = "SELECT forebay.set_limits('default', concurrency => 6),
                         forebay.set_limits('default', '*', concurrency => 1),
                         forebay.set_limits('default', 'big', concurrency => 3)";
    trial.rig.execute(limits).await;
    let _workers = trial.start(workers);
    let (made, _leader) = tokio::join!(trial.produce(160, any_job), trial.lead(&[40, 100]));
    let runs = trial.finish(&made).await;
    assert_at_once(&Vec::from_iter(&runs), 6);
    for (tenant, most) in [("a", 1), ("b", 1), ("big", 3)] {
        assert_at_once(&of(&runs, tenant), most);
    }
}

/// Jobs wait for a second with no worker, and the leader changes as they are worked off.
async fn runs_after_an_outage(workers: Workers, limits: &str) -> (Vec<Run>, Instant) {
    let trial = Trial::new().await;
    trial.rig.execute(limits).await;
    let first = trial.rig.enqueuer();
    let timer = trial.rig.enqueue("queue => 'timer', run_at => now() + '1s'").await;
    let made = trial.produce(100, |rng| Script { millis: 0, ..any_job(rng) }).await;
    trial.rig.until_state(timer, "in_flight").await;
    trial.rig.execute(&format!("SELECT forebay.cancel({timer})")).await;

    let since = Instant::now();
    let _workers = trial.start(workers);
    trial.until_run(60).await;
    drop(first);
    let _leader = trial.rig.enqueuer();
    (trial.finish(&made).await, since)
}

async fn rates(workers: Workers) {
    let queue = "SELECT forebay.set_limits('default', rate => 6000, per => '1 minute')";
    let tenants = "SELECT forebay.set_limits('default', '*', rate => 20),
                          forebay.set_limits('default', 'big', rate => 40)";
    let ((runs, since), (tenants_runs, tenants_since)) =
        tokio::join!(runs_after_an_outage(workers, queue), runs_after_an_outage(workers, tenants));
    assert_rate(&Vec::from_iter(&runs), since, 100.0);
    for (tenant, rate) in [("a", 20.0), ("b", 20.0), ("big", 40.0)] {
        assert_rate(&of(&tenants_runs, tenant), tenants_since, rate);
    }
}

#[tokio::test]
async fn rust_workers_see_each_key_in_order() {
    order(Workers::Rust, only_keyed_job).await;
}

#[tokio::test]
async fn plain_consumers_see_each_key_in_order() {
    order(Workers::Plain, only_keyed_job).await;
}

#[tokio::test]
async fn rust_workers_see_a_key_in_order_across_priorities_and_tenants() {
    order(Workers::Rust, keyed_job).await;
}

#[tokio::test]
async fn plain_consumers_see_a_key_in_order_across_priorities_and_tenants() {
    order(Workers::Plain, keyed_job).await;
}

#[tokio::test]
async fn rust_workers_stay_within_concurrency_limits() {
    concurrency(Workers::Rust).await;
}

#[tokio::test]
async fn plain_consumers_stay_within_concurrency_limits() {
    concurrency(Workers::Plain).await;
}

#[tokio::test]
async fn rust_workers_stay_within_rates_and_get_no_burst_after_an_outage() {
    rates(Workers::Rust).await;
}

#[tokio::test]
async fn plain_consumers_stay_within_rates_and_get_no_burst_after_an_outage() {
    rates(Workers::Plain).await;
}

#[tokio::test]
async fn order_and_limits_hold_while_pauses_keep_taking_jobs_back() {
    let trial = Trial::new().await;
    let rig = &trial.rig;
    rig.execute("SELECT forebay.set_limits('default', '*', concurrency => 2)").await;
    let _workers = trial.start(Workers::Rust);
    let meddle = async {
        for (round, scope) in ["NULL", "'big'", "'a'"].iter().cycle().take(12).enumerate() {
            trial.until_run(round * 12).await;
            rig.execute(&format!("SELECT forebay.pause('default', {scope})")).await;
            super::let_the_leader_look(rig).await;
            rig.execute(&format!("SELECT forebay.resume('default', {scope})")).await;
        }
    };
    let lead = trial.lead(&[70]);
    let (made, _leader, ()) = tokio::join!(trial.produce(160, keyed_job), lead, meddle);
    let runs = trial.finish(&made).await;
    assert_in_order(&made, &runs);
    assert_at_once(&of(&runs, "big"), 2);
}
