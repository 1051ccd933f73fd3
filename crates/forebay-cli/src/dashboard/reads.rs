//! The figures that every page reads, and the way in which all other reads reach Postgres.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::extract::{Query, State};
use axum::http::Uri;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use forebay::{Client, Paging};
use serde::{Deserialize, Serialize};
use sqlx::PgConnection;

use super::figures::Figures;
use super::history::{Series, from_minutes};
use super::refusal::Refusal;
use super::{App, Shared};

const LONGEST_SPAN: Duration = Duration::from_secs(24 * 60 * 60);

pub(super) type Reply = Result<Response, Refusal>;

pub(super) fn routes() -> Router<Arc<Shared>> {
    Router::new()
        .route("/snapshot", get(snapshot))
        .route("/history", get(history))
        .route("/minutes", get(minutes))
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
struct Minutes {
    queue: Option<String>,
    minutes: u16,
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

async fn minutes(State(app): App, uri: Uri, Query(of): Query<Minutes>) -> Reply {
    // One minute more is read, since each rate needs the minute before it.
    let span = Duration::from_secs(60 * (u64::from(of.minutes) + 1)).min(LONGEST_SPAN);
    ask(&app, uri, async move |client, db| {
        Ok(from_minutes(&client.minute_counts(db, of.queue.as_deref(), span).await?))
    })
    .await
}

/// Reads from Postgres, unless the same was asked a moment ago.
pub(super) async fn ask<T: Serialize>(
    app: &Shared,
    uri: Uri,
    read: impl AsyncFnOnce(&Client, &mut PgConnection) -> Result<T, Refusal>,
) -> Reply {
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
