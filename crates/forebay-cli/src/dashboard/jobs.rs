//! What the pages of jobs read and change.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Instant;

use axum::extract::{Path, Query, State};
use axum::http::Uri;
use axum::routing::{get, post};
use axum::{Json, Router};
use forebay::{Cancellation, JobChange, JobFilter};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use sqlx::Connection;

use super::changes::{Answer, BEGIN, BULK_TIME, Progress, change, id_ranges, parse_id};
use super::reads::{After, Reply, ask};
use super::refusal::Refusal;
use super::{App, Shared};

/// How much is shown of a payload, and of each of a job's other JSON values.
const SHOWN_BYTES: usize = 64 << 10;

pub(super) fn routes() -> Router<Arc<Shared>> {
    Router::new()
        .route("/jobs", get(list))
        .route("/jobs/{id}", get(show))
        .route("/cancel", post(cancel))
        .route("/run", post(run))
        .route("/move", post(move_job))
        .route("/matching/count", get(count_matching))
        .route("/matching", post(change_matching))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Job {
    id: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Move {
    id: String,
    to: String,
}

/// What to do with the jobs that pass a filter. It and the filter are in the query string, which
/// is the same for the count and for the change.
#[derive(Deserialize)]
#[serde(tag = "action", rename_all = "lowercase")]
enum Action {
    Run,
    Move { to: String },
    Cancel,
}

/// The ids that are left, as the count or the last request gave them. They keep a job that is newer
/// than the count out of the change.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Rest {
    rest: String,
}

impl Action {
    fn into_change(self) -> JobChange {
        match self {
            Self::Run => JobChange::Run,
            Self::Move { to } => JobChange::Move(to),
            Self::Cancel => JobChange::Cancel,
        }
    }

    fn past_tense(&self) -> String {
        match self {
            Self::Run => "made due".into(),
            Self::Move { to } => format!("moved to queue {to}"),
            Self::Cancel => "cancelled".into(),
        }
    }
}

impl Rest {
    fn text(ids: RangeInclusive<i64>) -> String {
        format!("{}:{}", ids.start(), ids.end())
    }

    fn ids(&self) -> Result<RangeInclusive<i64>, Refusal> {
        let (first, last) = self.rest.split_once(':').unwrap_or_default();
        Ok(parse_id(first)?..=parse_id(last)?)
    }
}

async fn list(
    State(app): App,
    uri: Uri,
    Query(filter): Query<JobFilter>,
    Query(after): Query<After>,
) -> Reply {
    let (inspector, paging) = (app.inspector.clone(), after.to_paging());
    ask(&app, uri, async move |_, db| Ok(inspector.search_jobs(db, &filter, paging).await?)).await
}

async fn show(State(app): App, uri: Uri, Path(id): Path<i64>) -> Reply {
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

async fn cancel(State(app): App, Json(job): Json<Job>) -> Answer<&'static str> {
    let id = parse_id(&job.id)?;
    change(&app, async move |client, db| {
        let outcome = match client.cancel_unless_dead(db, id).await? {
            None => "dead",
            Some(Cancellation::Withdrawn) => "withdrawn",
            Some(Cancellation::Signalled) => "signalled",
            Some(Cancellation::NotFound) => "not_found",
            Some(_) => "requested",
        };
        tracing::info!(id, outcome, "the dashboard was asked to cancel a job");
        Ok(outcome)
    })
    .await
}

async fn run(State(app): App, Json(job): Json<Job>) -> Answer<Value> {
    let id = parse_id(&job.id)?;
    change(&app, async move |client, db| {
        let mut tx = db.begin_with(BEGIN).await?;
        let (_, it) =
            client.run_now(&mut tx, &[id]).await?.pop().ok_or(sqlx::Error::RowNotFound)?;
        tx.commit().await?;
        tracing::info!(id, outcome = it.name(), "the dashboard was asked to run a job now");
        Ok(json!({ "outcome": it.name(), "why": it.to_string() }))
    })
    .await
}

async fn move_job(State(app): App, Json(Move { id, to }): Json<Move>) -> Answer<Value> {
    let id = parse_id(&id)?;
    change(&app, async move |client, db| {
        let mut tx = db.begin_with(BEGIN).await?;
        let moved = client.move_jobs(&mut tx, &[id], &to).await?.pop();
        let (_, it) = moved.ok_or(sqlx::Error::RowNotFound)?;
        tx.commit().await?;
        tracing::info!(id, to, outcome = it.name(), "the dashboard was asked to move a job");
        Ok(json!({ "outcome": it.name(), "why": it.to_string() }))
    })
    .await
}

async fn count_matching(
    State(app): App,
    uri: Uri,
    Query(filter): Query<JobFilter>,
    Query(action): Query<Action>,
) -> Reply {
    ask(&app, uri, async move |client, db| {
        let cursor = client.job_cursor(db, filter, action.into_change()).await?;
        let mut summary = json!(cursor.summary(db).await?);
        summary["rest"] = Rest::text(cursor.ids()).into();
        Ok(summary)
    })
    .await
}

async fn change_matching(
    State(app): App,
    Query(filter): Query<JobFilter>,
    Query(action): Query<Action>,
    Json(rest): Json<Rest>,
) -> Answer<Progress> {
    let (ids, verb) = (rest.ids()?, action.past_tense());
    change(&app, async move |client, db| {
        let (started, mut progress) = (Instant::now(), Progress::default());
        let mut cursor = client.job_cursor(db, filter, action.into_change()).await?.within(ids);
        while let Some(mut batch) = cursor.next(db).await? {
            progress.done += batch.done.len();
            progress.skipped += batch.refused.len();
            progress.why_skipped = batch.refused.pop().map(|(_, why)| why).or(progress.why_skipped);
            if !batch.done.is_empty() {
                let (jobs, ids) = (batch.done.len(), id_ranges(&batch.done));
                tracing::info!(jobs, ids, "jobs were {verb} from the dashboard");
            }
            if started.elapsed() >= BULK_TIME {
                progress.rest = Some(Rest::text(cursor.ids()));
                break;
            }
        }
        Ok(progress)
    })
    .await
}
