//! What the pages of schedules, subscriptions and kinds read and change.

use std::sync::Arc;
use std::time::SystemTime;

use axum::extract::{Path, Query, State};
use axum::http::Uri;
use axum::routing::{get, post};
use axum::{Json, Router};
use forebay::{KindStatus, ScheduleStatus};
use serde::Deserialize;
use serde_json::{Value, json};
use sqlx::Connection;

use super::changes::{Answer, BEGIN, change};
use super::reads::{Reply, ask};
use super::refusal::Refusal;
use super::{App, Shared};
use crate::output;

/// The most schedules, or kinds, that are listed.
const MOST_LISTED: usize = 1000;
const SUBSCRIPTIONS_SHOWN: usize = 100;
const PAYLOAD_CHARS: usize = 200;

pub(super) fn routes() -> Router<Arc<Shared>> {
    Router::new()
        .route("/schedules", get(schedules))
        .route("/schedules/{action}", post(change_schedule))
        .route("/subscriptions", get(subscriptions))
        .route("/kinds", get(kinds))
}

#[derive(Deserialize)]
struct AfterName {
    after: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Named {
    name: String,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Action {
    Run,
    Pause,
    Resume,
}

async fn schedules(State(app): App, uri: Uri) -> Reply {
    ask(&app, uri, async |client, db| {
        let all = client.schedules(db).await?;
        let first: Vec<_> = all.iter().take(MOST_LISTED).map(schedule).collect();
        Ok(json!({ "schedules": first, "total": all.len() }))
    })
    .await
}

fn schedule(schedule: &ScheduleStatus) -> Value {
    let time = |time: Option<SystemTime>| time.map(output::time);
    json!({
        "name": schedule.name(),
        "cron": schedule.cron(),
        "time_zone": schedule.time_zone(),
        "missed": schedule.missed().to_string(),
        "queue": schedule.queue(),
        "kind": schedule.kind(),
        "payload": output::shorten(schedule.payload(), PAYLOAD_CHARS),
        "options": output::job_options(schedule.options()),
        "paused": schedule.is_paused(),
        "last_tick": time(schedule.last_tick()),
        "next_tick": time(schedule.next_ticks().first().copied()),
        "error": schedule.error(),
    })
}

/// Answers with the id of the job that a run enqueued.
async fn change_schedule(
    State(app): App,
    Path(action): Path<Action>,
    Json(Named { name }): Json<Named>,
) -> Answer<Option<i64>> {
    change(&app, async move |client, db| {
        let mut tx = db.begin_with(BEGIN).await?;
        let found = match action {
            Action::Run => client.run_schedule(&mut tx, &name).await?.map(Some),
            Action::Pause => client.pause_schedule(&mut tx, &name).await?.then_some(None),
            Action::Resume => client.resume_schedule(&mut tx, &name).await?.then_some(None),
        };
        tx.commit().await?;
        let id = found.ok_or_else(|| Refusal::not_found("that schedule has been removed"))?;
        tracing::info!(name, ?action, id, "a schedule was changed from the dashboard");
        Ok(id)
    })
    .await
}

async fn subscriptions(State(app): App, uri: Uri, Query(page): Query<AfterName>) -> Reply {
    ask(&app, uri, async move |client, db| {
        let found = client.subscriptions(db, page.after.as_deref()).await?;
        let next = found.get(SUBSCRIPTIONS_SHOWN).map(|_| found[SUBSCRIPTIONS_SHOWN - 1].name());
        let shown = found.iter().take(SUBSCRIPTIONS_SHOWN).map(|it| {
            json!({
                "name": it.name(),
                "topic": it.topic(),
                "queue": it.queue(),
                "kind": it.kind(),
                "filter": it.filter(),
                "options": output::job_options(it.options()),
            })
        });
        Ok(json!({ "subscriptions": Vec::from_iter(shown), "next": next }))
    })
    .await
}

async fn kinds(State(app): App, uri: Uri) -> Reply {
    ask(&app, uri, async |client, db| {
        let all = client.kinds(db).await?;
        let first: Vec<_> = all.iter().take(MOST_LISTED).map(kind).collect();
        Ok(json!({ "kinds": first, "total": all.len() }))
    })
    .await
}

fn kind(kind: &KindStatus) -> Value {
    json!({
        "name": kind.kind,
        "stored": output::job_options(&kind.stored),
        "declared": output::job_options(&kind.declared),
        "sidekiq_options": kind.sidekiq_options.as_ref().map(Value::to_string),
    })
}
