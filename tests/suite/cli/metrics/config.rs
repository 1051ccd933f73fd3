//! The alert rules, the Grafana dashboard and the query that scales workers.

use std::collections::BTreeSet;
use std::process::Command;

use forebay_tests::wait::eventually;
use serde_json::Value;

use super::prometheus::Prometheus;
use super::{Site, busy, documented};

const ALERTS: &str = include_str!("../../../../config/alerts.yml");
const ALERT_TESTS: &str = include_str!("../../../../config/alerts.test.yml");
const GRAFANA: &str = include_str!("../../../../config/grafana.json");
const SCALING: &str = include_str!("../../../../config/kubernetes/scaling.yaml");
const RUNBOOK: &str = include_str!("../../../../docs/runbook.md");

/// The rest of each line that has this key.
fn values<'a>(text: &'a str, key: &str) -> Vec<&'a str> {
    text.lines().filter_map(|line| Some(line.split_once(key)?.1)).collect()
}

#[test]
fn promtool_passes_the_settings_and_the_tests_of_the_alerts() {
    for words in [["check", "config", "prometheus.yml"], ["test", "rules", "alerts.test.yml"]] {
        let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../config");
        let output = Command::new("promtool").args(words).current_dir(folder).output().unwrap();
        let said = [output.stdout, output.stderr].concat();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&said));
    }
}

#[test]
fn every_alert_is_tested_and_links_to_its_section_of_the_runbook() {
    let alerts = values(ALERTS, "- alert: ");
    let sections = values(RUNBOOK, "### ");
    assert!(!alerts.is_empty());
    assert_eq!(alerts, sections);
    let anchors: Vec<_> = sections.iter().map(|name| name.to_lowercase()).collect();
    assert_eq!(values(ALERTS, "docs/runbook.md#"), anchors);
    let tested = BTreeSet::from_iter(values(ALERT_TESTS, "alertname: "));
    assert_eq!(tested, BTreeSet::from_iter(alerts));
}

#[test]
fn the_alerts_and_the_runbook_name_only_real_metrics() {
    let words =
        [ALERTS, RUNBOOK].map(|text| text.split(|c: char| c != '_' && !c.is_alphanumeric()));
    for name in words.into_iter().flatten().filter(|word| word.starts_with("forebay_")) {
        assert!(documented().contains_key(name.trim_end_matches("_bucket")), "{name}");
    }
}

#[tokio::test]
async fn every_query_of_the_dashboard_and_the_scaler_returns_data() {
    let site = Site::new();
    let processes = busy(&site).await;
    let prometheus = Prometheus::start(&processes).await;
    let dashboard: Value = serde_json::from_str(GRAFANA).unwrap();
    let panels = dashboard["panels"].as_array().unwrap().iter();
    let targets = panels.filter_map(|panel| panel["targets"].as_array()).flatten();
    let mut queries: Vec<_> = targets.map(|target| target["expr"].as_str().unwrap()).collect();
    assert_eq!(queries.len(), GRAFANA.matches("\"expr\"").count());
    for variable in dashboard["templating"]["list"].as_array().unwrap() {
        let values = variable["query"].as_str().unwrap().strip_prefix("label_values(");
        queries.extend(values.map(|values| values.rsplit_once(',').unwrap().0));
    }

    for query in queries {
        let query = query.replace("$__rate_interval", "1m");
        let query = query.replace("$namespace", "").replace("$queue", ".*");
        eventually(&format!("data for {query}"), async || {
            let has_data = !prometheus.ask(&query).await.is_empty();
            if !has_data {
                // A quantile needs events between two scrapes.
                site.enqueue("pass");
                tokio::time::sleep(std::time::Duration::from_millis(250)).await;
            }
            has_data
        })
        .await;
    }

    let scaling = SCALING.split_once("query: |").unwrap().1;
    let scaling = scaling.replace(r#"namespace="default","#, "");
    site.run("queue limit default --concurrency 1");
    site.enqueue("behind.the.running.job");
    site.enqueue("later --delay 1h");
    eventually("two due jobs to count", async || prometheus.ask(&scaling).await == [2.0]).await;
    site.run("queue pause default");
    eventually("only the running one to", async || prometheus.ask(&scaling).await == [1.0]).await;
}
