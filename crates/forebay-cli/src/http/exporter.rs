//! Collects what the library emits, for Prometheus.

use std::collections::HashSet;
use std::convert::Infallible;
use std::time::Duration;

use anyhow::{Context, Result};
use metrics_exporter_prometheus::{Matcher, PrometheusBuilder, PrometheusHandle};

/// The buckets range from a job that is sent at once to one that waits out the longest backoff.
const SECONDS: &[f64] = &[
    0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0,
    300.0, 900.0, 3600.0,
];
const JOBS: &[f64] = &[1.0, 3.0, 10.0, 30.0, 100.0, 300.0, 1000.0, 3000.0, 10_000.0];
const UPKEEP_EVERY: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub(crate) struct Exporter(PrometheusHandle);

impl Exporter {
    /// Installs the global recorder, which can be done only once in a process.
    pub(crate) fn install() -> Result<Self> {
        PrometheusBuilder::new()
            .set_buckets(SECONDS)?
            .set_buckets_for_metric(Matcher::Suffix("_jobs".into()), JOBS)?
            .install_recorder()
            .map(Self)
            .context("cannot record metrics")
    }

    /// Leaves out gauges that are NaN, which is how a leader withdraws its own. A queue whose gauges
    /// it has withdrawn while it still leads has been deleted, so that one's counters go too.
    pub(crate) fn render(&self) -> String {
        let text = self.0.render();
        let (withdrawn, shown): (Vec<_>, Vec<_>) =
            text.split_inclusive('\n').partition(|line| line.ends_with(" NaN\n"));
        let is_leader = shown.contains(&"forebay_enqueuer_leader 1\n");
        let deleted =
            withdrawn.iter().filter(|it| is_leader && it.starts_with("forebay_queue_paused{"));
        let deleted: HashSet<_> = deleted.filter_map(|line| queue_of(line)).collect();
        shown
            .into_iter()
            .filter(|line| queue_of(line).is_none_or(|it| !deleted.contains(it)))
            .collect()
    }

    /// Sorts samples into their buckets, so that memory is bounded however seldom anyone scrapes.
    pub(crate) async fn keep_up(&self) -> Infallible {
        loop {
            tokio::time::sleep(UPKEEP_EVERY).await;
            self.0.run_upkeep();
        }
    }
}

/// The value of a sample's label `queue`.
fn queue_of(line: &str) -> Option<&str> {
    line.split_once("queue=\"")?.1.split('"').next()
}
