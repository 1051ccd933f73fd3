//! What the page asks for. Nothing here changes anything.

use std::sync::Arc;
use std::time::{Instant, SystemTime};

use axum::extract::{Path, Query, State};
use axum::http::Uri;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use forebay::{Client, DeadFilter, JobFilter, Paging, Precision, ScheduleStatus};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use sqlx::PgConnection;

use super::figures::Figures;
use super::history::Series;
use super::refusal::Refusal;
use super::{App, Shared};
use crate::output;

const MOST_SCHEDULES: usize = 1000;
const SUBSCRIPTIONS_SHOWN: usize = 100;
/// How much is shown of a payload, and of each of a job's other JSON values.
const SHOWN_BYTES: usize = 64 << 10;

type Answer = Result<Response, Refusal>;

pub(super) fn routes() -> Router<Arc<Shared>> {
    Router::new()
        .route("/snapshot", get(snapshot))
        .route("/history", get(history))
        .route("/jobs", get(jobs))
        .route("/jobs/{id}", get(job))
        .route("/dead", get(dead_jobs))
        .route("/dead/groups", get(dead_groups))
        .route("/schedules", get(schedules))
        .route("/subscriptions", get(subscriptions))
}

#[derive(Serialize)]
struct Snapshot<'a> {
    read_only: bool,
    schema: &'a str,
    /// The age of the figures, in seconds.
    age: Option<f64>,
    error: Option<&'a str>,
    #[serde(flatten)]
    figures: &'a Figures,
}

#[derive(Deserialize)]
struct Of {
    queue: Option<String>,
}

#[derive(Deserialize)]
pub(super) struct After {
    after: Option<i64>,
}

#[derive(Deserialize)]
struct AfterName {
    after: Option<String>,
}

impl After {
    pub(super) fn to_paging(&self) -> Paging {
        let mut paging = Paging::default();
        paging.after = self.after;
        paging
    }
}

async fn snapshot(State(app): App) -> Response {
    let sample = app.sampler.latest().await;
    let snapshot = Snapshot {
        read_only: app.access.read_only,
        schema: &app.schema,
        age: sample.read_at.map(|time| time.elapsed().as_secs_f64()),
        error: sample.error.as_deref(),
        figures: &sample.figures,
    };
    Json(snapshot).into_response()
}

async fn history(State(app): App, Query(of): Query<Of>) -> Response {
    let history = app.sampler.history.lock();
    let points = history.series(of.queue.as_deref()).map(Series::points);
    Json(points.cloned().unwrap_or_default()).into_response()
}

async fn jobs(
    State(app): App,
    uri: Uri,
    Query(filter): Query<JobFilter>,
    Query(after): Query<After>,
) -> Answer {
    let paging = after.to_paging();
    ask(&app, uri, async move |client, db| Ok(client.search_jobs(db, &filter, paging).await?)).await
}

async fn job(State(app): App, uri: Uri, Path(id): Path<i64>) -> Answer {
    let inspector = app.inspector.clone();
    ask(&app, uri, async move |_, db| {
        let Some(mut job) = inspector.job(db, id).await? else {
            return Err(Refusal::not_found(format!("no job has the id {id}")));
        };
        let values = json!({
            "payload": job.payload.take().as_deref().map(shown),
            "headers": job.headers.take().as_deref().map(shown),
            "progress": job.progress.take().as_deref().map(shown),
            "output": job.output.take().as_deref().map(shown),
        });
        Ok(json!({ "job": job, "values": values, "as_of": job.as_of }))
    })
    .await
}

/// Sends JSON as text, since a browser would round its large numbers.
fn shown(json: &RawValue) -> Value {
    let text = json.get();
    json!({ "text": text[..text.floor_char_boundary(SHOWN_BYTES)], "is_cut": text.len() > SHOWN_BYTES })
}

async fn dead_jobs(
    State(app): App,
    uri: Uri,
    Query(filter): Query<DeadFilter>,
    Query(after): Query<After>,
) -> Answer {
    let paging = after.to_paging();
    ask(&app, uri, async move |client, db| {
        let page = client.search_dead_jobs(db, &filter, paging).await?;
        let mut answer = json!(page);
        for (index, job) in page.jobs.iter().enumerate() {
            answer["jobs"][index]["as_of"] = job.as_of.into();
        }
        Ok(answer)
    })
    .await
}

async fn dead_groups(State(app): App, uri: Uri, Query(filter): Query<DeadFilter>) -> Answer {
    ask(&app, uri, async move |client, db| {
        let summary = client.dead_summary(db, &filter, Precision::Quick).await?;
        let mut answer = json!(summary);
        answer["as_of"] = summary.as_of.into();
        Ok(answer)
    })
    .await
}

async fn schedules(State(app): App, uri: Uri) -> Answer {
    ask(&app, uri, async |client, db| {
        let all = client.schedules(db).await?;
        let first: Vec<_> = all.iter().take(MOST_SCHEDULES).map(schedule).collect();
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
        "last_tick": time(schedule.last_tick()),
        "next_tick": time(schedule.next_ticks().first().copied()),
        "error": schedule.error(),
    })
}

async fn subscriptions(State(app): App, uri: Uri, Query(page): Query<AfterName>) -> Answer {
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
                "options": output::subscription_options(it),
            })
        });
        Ok(json!({ "subscriptions": Vec::from_iter(shown), "next": next }))
    })
    .await
}

/// Reads from Postgres, unless the same was asked a moment ago.
pub(super) async fn ask<T: Serialize>(
    app: &Shared,
    uri: Uri,
    read: impl AsyncFnOnce(&Client, &mut PgConnection) -> Result<T, Refusal>,
) -> Answer {
    let question = uri.to_string();
    let answer = 'found: {
        if let Some(answer) = app.answers.get(&question) {
            break 'found answer;
        }
        let mut turn = app.reading.turn().await?;
        // Whoever had the turn before may have asked it.
        if let Some(answer) = app.answers.get(&question) {
            break 'found answer;
        }
        let started = Instant::now();
        let answer = turn.run(read).await.and_then(|data| Ok(serde_json::to_vec(&data)?.into()));
        app.answers.keep(&question, started, answer.clone());
        answer
    };
    Ok(([(CONTENT_TYPE, "application/json")], answer?).into_response())
}
