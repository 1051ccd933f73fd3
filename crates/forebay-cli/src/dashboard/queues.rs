//! What a queue's page reads and changes.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Query, State};
use axum::http::Uri;
use axum::routing::{get, post};
use axum::{Json, Router};
use forebay::{FlowRule, Limits, QueueChange, QueueDeletion, QueueSettings, Scope};
use serde::Deserialize;
use serde_json::{Value, json};
use sqlx::Connection;

use super::changes::{Answer, BEGIN, change};
use super::reads::{Reply, ask};
use super::refusal::Refusal;
use super::{App, Shared};
use crate::{duration, output};

const MOST_RULES: usize = 200;
/// How often, and how many times, it looks whether the leader has deleted a queue.
const DELETION_CHECKS: (Duration, usize) = (Duration::from_millis(50), 60);

pub(super) fn routes() -> Router<Arc<Shared>> {
    Router::new()
        .route("/queue", get(show))
        .route("/queue/usage", get(usage))
        .route("/queue/delete", post(delete))
        .route("/pause", post(pause))
        .route("/limits", post(set_limits))
        .route("/retention", post(set_retention))
}

#[derive(Deserialize)]
struct Named {
    name: String,
}

/// Here and below, no tenant means the whole queue, and a duration is text as flags take it.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Pause {
    queue: String,
    tenant: Option<String>,
    paused: bool,
    span: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NewLimits {
    queue: String,
    tenant: Option<String>,
    concurrency: Option<u32>,
    rate: Option<u32>,
    per: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Retention {
    queue: String,
    keep_dead: Option<String>,
    keep_history: Option<String>,
}

async fn show(State(app): App, uri: Uri, Query(Named { name }): Query<Named>) -> Reply {
    ask(&app, uri, async move |client, db| {
        let settings = client.queue_settings(db, &name).await?;
        let mut rules = client.flow_rules(db, &name).await?;
        // If there are too many to show, the paused tenants must not be among those left out.
        rules.sort_by_key(|rule| (matches!(rule.scope(), Scope::Tenant(_)), !rule.is_paused()));
        Ok(json!({
            "settings": settings.as_ref().map(settings_shown),
            "rules": Vec::from_iter(rules.iter().take(MOST_RULES).map(rule_shown)),
            "more_rules": rules.len().saturating_sub(MOST_RULES),
        }))
    })
    .await
}

fn settings_shown(settings: &QueueSettings) -> Value {
    json!({
        "delivery": settings.delivery().to_string(),
        "lease": duration::text(settings.lease()),
        "window": settings.window(),
        "keep_dead": settings.keep_dead().map(duration::text),
        "keep_history": settings.keep_history().map(duration::text),
    })
}

fn rule_shown(rule: &FlowRule) -> Value {
    let tenant = match rule.scope() {
        Scope::Tenant(name) => Some(name),
        Scope::EachTenant => Some("*"),
        _ => None,
    };
    json!({
        "tenant": tenant,
        "concurrency": rule.concurrency(),
        "rate": rule.rate().map(|(attempts, _)| attempts),
        "per": rule.rate().map(|(_, per)| duration::text(per)),
        "paused": rule.is_paused(),
        "paused_until": rule.paused_until().map(output::time),
    })
}

fn scope(tenant: Option<&str>) -> Scope<'_> {
    match tenant {
        None => Scope::Queue,
        Some("*") => Scope::EachTenant,
        Some(name) => Scope::Tenant(name),
    }
}

fn parse_span(text: &str) -> Result<Duration, Refusal> {
    duration::parse(text).map_err(|why| Refusal::invalid(format!("“{text}” is no duration; {why}")))
}

async fn pause(State(app): App, Json(request): Json<Pause>) -> Answer<()> {
    let Pause { queue, tenant, paused, span } = request;
    let length = span.as_deref().map(parse_span).transpose()?;
    change(&app, async move |client, db| {
        let (mut tx, scope) = (db.begin_with(BEGIN).await?, scope(tenant.as_deref()));
        match (paused, length) {
            (true, Some(length)) => client.pause_for(&mut tx, &queue, scope, length).await?,
            (true, None) => client.pause(&mut tx, &queue, scope).await?,
            (false, _) => client.resume(&mut tx, &queue, scope).await?,
        }
        tx.commit().await?;
        tracing::info!(queue, tenant, paused, span, "a pause was changed from the dashboard");
        Ok(())
    })
    .await
}

async fn set_limits(State(app): App, Json(request): Json<NewLimits>) -> Answer<()> {
    let NewLimits { queue, tenant, concurrency, rate, per } = request;
    let mut limits = concurrency.map_or(Limits::new(), |jobs| Limits::new().concurrency(jobs));
    if let Some(attempts) = rate {
        limits = limits.rate(attempts, parse_span(&per)?);
    }
    change(&app, async move |client, db| {
        let mut tx = db.begin_with(BEGIN).await?;
        client.set_limits(&mut tx, &queue, scope(tenant.as_deref()), limits).await?;
        tx.commit().await?;
        tracing::info!(queue, tenant, ?limits, "limits were changed from the dashboard");
        Ok(())
    })
    .await
}

async fn set_retention(State(app): App, Json(request): Json<Retention>) -> Answer<()> {
    let Retention { queue, keep_dead, keep_history } = request;
    let settings = QueueChange::new()
        .keep_dead(keep_dead.as_deref().map(parse_span).transpose()?)
        .keep_history(keep_history.as_deref().map(parse_span).transpose()?);
    change(&app, async move |client, db| {
        let mut tx = db.begin_with(BEGIN).await?;
        client.set_queue(&mut tx, &queue, settings).await?;
        tx.commit().await?;
        tracing::info!(queue, keep_dead, keep_history, "retention was changed from the dashboard");
        Ok(())
    })
    .await
}

async fn usage(State(app): App, uri: Uri, Query(Named { name }): Query<Named>) -> Reply {
    ask(&app, uri, async move |client, db| {
        let usage = client.queue_usage(db, &name).await?;
        let usage = usage.ok_or_else(|| Refusal::not_found("there is no such queue"))?;
        Ok(json!({ "jobs": usage.jobs, "dead": usage.dead, "leaving": usage.leaving,
                   "history": usage.history, "feeder": usage.feeder }))
    })
    .await
}

/// Answers whether the queue is gone. It stays if a job arrives before the leader gets to it.
async fn delete(State(app): App, Json(Named { name: queue }): Json<Named>) -> Answer<bool> {
    change(&app, async move |client, db| {
        let mut tx = db.begin_with(BEGIN).await?;
        let deletion = client.delete_queue(&mut tx, &queue).await?;
        tx.commit().await?;
        tracing::info!(queue, ?deletion, "the dashboard was asked to delete a queue");
        let (pause, checks) = DELETION_CHECKS;
        for _ in 0..checks {
            if deletion != QueueDeletion::Requested
                || client.queue_usage(db, &queue).await?.is_none()
            {
                return Ok(true);
            }
            tokio::time::sleep(pause).await;
        }
        Ok(false)
    })
    .await
}
