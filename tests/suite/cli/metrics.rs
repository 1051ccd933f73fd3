//! What `/metrics` says, and the files in `config/` that read it.

mod config;
mod figures;
mod prometheus;

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::process::{Command, Stdio};
use std::time::Duration;

use forebay_tests::process::Process;
use forebay_tests::wait::{DEADLINE, eventually};

use super::{Site, get};

const MANUAL: &str = include_str!("../../../docs/metrics.md");
const LISTEN: &str = "--listen 127.0.0.1:0";
/// A worker's program that does what its job's kind says.
const OBEY: &str = "case $FOREBAY_JOB_KIND in fail) exit 1;; die) exit 65;; hold) while kill -0 $PPID; do sleep 0.2; done;; esac";

/// Each series's value, by its name and labels without `forebay_` or quotes: `jobs{queue=a,state=dead}`.
async fn scrape(process: &Process) -> BTreeMap<String, f64> {
    let text = get(process, "/metrics").await.1;
    let samples = text.lines().filter_map(|line| line.strip_prefix("forebay_")?.rsplit_once(' '));
    samples.map(|(series, value)| (series.replace('"', ""), value.parse().unwrap())).collect()
}

/// Waits for one scrape that has all these values, and returns it.
async fn shows(process: &Process, expected: &[(&str, f64)]) -> BTreeMap<String, f64> {
    let started = std::time::Instant::now();
    loop {
        let all = scrape(process).await;
        let wrong = expected.iter().filter(|(series, value)| all.get(*series) != Some(value));
        let wrong: Vec<_> =
            wrong.map(|(series, value)| (series, value, all.get(*series))).collect();
        if wrong.is_empty() {
            return all;
        }
        assert!(started.elapsed() < DEADLINE, "(series, expected, found): {wrong:?}");
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}

/// Waits for a series to exceed a value.
async fn exceeds(process: &Process, series: &str, least: f64) -> f64 {
    let found = async || scrape(process).await.get(series).copied().filter(|&value| value > least);
    eventually(&format!("{series} to exceed {least}"), found).await
}

/// A leader and a worker that have emitted every metric.
async fn busy(site: &Site) -> [Process; 2] {
    let (leader, worker) = (site.enqueuer(), site.worker(LISTEN, OBEY));
    site.enqueue("die");
    site.enqueue("hold");
    site.completion(site.enqueue("pass")).await;
    site.run("queue resend");
    shows(&leader, &[("resends_total{queue=default,cause=requested}", 1.0)]).await;
    exceeds(&leader, "workers{queue=default}", 0.0).await;
    [leader, worker]
}

/// The manual's metrics: each one's name, type and labels.
fn documented() -> BTreeMap<&'static str, (&'static str, BTreeSet<&'static str>)> {
    let rows = MANUAL.lines().filter(|line| line.starts_with("| `forebay_"));
    rows.map(|row| {
        let cells: Vec<_> = row.split('|').map(|cell| cell.trim_matches([' ', '`', '}'])).collect();
        let mut words = cells[1].split(['{', ',']);
        (words.next().unwrap(), (cells[2], words.collect()))
    })
    .collect()
}

#[tokio::test]
async fn the_manual_lists_just_what_is_exported_and_promtool_finds_no_fault_in_it() {
    let [leader, worker] = busy(&Site::new()).await;
    let texts = [get(&leader, "/metrics").await.1, get(&worker, "/metrics").await.1];
    let mut exported = BTreeMap::new();
    for text in &texts {
        for family in text.split("# TYPE ").skip(1) {
            let mut lines = family.lines();
            let (name, kind) = lines.next().unwrap().split_once(' ').unwrap();
            let pairs = lines.next().unwrap().split(['{', ',']);
            let labels = pairs.filter_map(|pair| Some(pair.split_once('=')?.0));
            exported.insert(name, (kind, labels.filter(|&label| label != "le").collect()));
        }
        // Among its checks is that every metric has its help.
        let mut check = Command::new("promtool");
        let mut check = check.args(["check", "metrics"]).stdin(Stdio::piped()).spawn().unwrap();
        check.stdin.take().unwrap().write_all(text.as_bytes()).unwrap();
        assert!(check.wait().unwrap().success(), "{text}");
    }
    assert_eq!(exported, documented());
}

#[tokio::test]
async fn a_leader_that_steps_down_stops_exporting_the_backlog() {
    let site = Site::new();
    site.enqueue("later --delay 1h");
    let backlog =
        [("jobs{queue=default,state=scheduled}", 1.0), ("queue_paused{queue=default}", 0.0)];
    let first = site.enqueuer();
    shows(&first, &backlog).await;
    let second = site.enqueuer();
    shows(&second, &[("enqueuer_leader", 0.0)]).await;

    for (old, new) in [(&first, &second), (&second, &first)] {
        old.freeze();
        shows(new, &backlog).await;
        old.thaw();
        let left = shows(old, &[("enqueuer_leader", 0.0)]).await;
        let is_gauge = |series: &&String| {
            let name = format!("forebay_{}", series.split('{').next().unwrap());
            documented().get(&*name).is_some_and(|(kind, _)| *kind == "gauge")
        };
        let gauges: Vec<_> = left.keys().filter(is_gauge).collect();
        assert_eq!(gauges, ["enqueuer_last_progress_timestamp_seconds", "enqueuer_leader"]);
    }
}
