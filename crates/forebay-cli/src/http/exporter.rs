//! Collects what the library emits, for Prometheus.

use std::convert::Infallible;
use std::time::Duration;

use anyhow::{Context, Result};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use metrics_util::MetricKindMask;

/// The library sets a gauge at least every 10 s while it holds, so an ex-leader's gauges vanish.
const GAUGE_LIFE: Duration = Duration::from_secs(30);
const UPKEEP_EVERY: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub(crate) struct Exporter(PrometheusHandle);

impl Exporter {
    /// Works once in a process.
    pub(crate) fn install() -> Result<Self> {
        PrometheusBuilder::new()
            .idle_timeout(MetricKindMask::GAUGE, Some(GAUGE_LIFE))
            .install_recorder()
            .map(Self)
            .context("cannot record metrics")
    }

    pub(crate) fn render(&self) -> String {
        self.0.render()
    }

    /// Keeps memory bounded and gauges fresh, however seldom anyone scrapes.
    pub(crate) async fn keep_up(&self) -> Infallible {
        loop {
            tokio::time::sleep(UPKEEP_EVERY).await;
            self.0.run_upkeep();
            // A gauge's idle time counts from the first rendering of its last value.
            self.render();
        }
    }
}
