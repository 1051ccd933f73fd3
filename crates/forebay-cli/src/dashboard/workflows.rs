//! What the pages of workflows read and change.

use std::sync::Arc;

use axum::extract::{Path, Query, State};
use axum::http::Uri;
use axum::response::Response;
use axum::routing::get;
use axum::{Json, Router};
use forebay::WorkflowFilter;
use serde::Deserialize;
use sqlx::Connection;

use super::changes::{BEGIN, change};
use super::reads::{After, ask};
use super::refusal::Refusal;
use super::{App, Shared};

pub(super) fn routes() -> Router<Arc<Shared>> {
    Router::new().route("/workflows", get(list)).route("/workflows/{id}", get(show).post(act))
}

#[derive(Debug, Deserialize)]
#[serde(tag = "action", rename_all = "lowercase")]
enum Action {
    Close,
    Cancel,
    Retry,
}

async fn list(
    State(app): App,
    uri: Uri,
    Query(filter): Query<WorkflowFilter>,
    Query(after): Query<After>,
) -> Result<Response, Refusal> {
    let paging = after.to_paging();
    ask(&app, uri, async move |client, db| Ok(client.search_workflows(db, &filter, paging).await?))
        .await
}

async fn show(State(app): App, uri: Uri, Path(id): Path<i64>) -> Result<Response, Refusal> {
    let missing = move || Refusal::not_found(format!("no workflow has the id {id}"));
    ask(&app, uri, async move |client, db| client.workflow_graph(db, id).await?.ok_or_else(missing))
        .await
}

/// Answers with how many jobs were retried, or else with 1 if the workflow was changed.
async fn act(
    State(app): App,
    Path(id): Path<i64>,
    Json(action): Json<Action>,
) -> Result<Json<u64>, Refusal> {
    change(&app, async move |client, db| {
        let mut tx = db.begin_with(BEGIN).await?;
        let changed = match action {
            Action::Close => client.close_workflow(&mut tx, id).await.map(u64::from),
            Action::Cancel => client.cancel_workflow(&mut tx, id).await.map(u64::from),
            Action::Retry => client.retry_workflow(&mut tx, id).await,
        }?;
        tx.commit().await?;
        tracing::info!(id, ?action, changed, "a workflow was changed from the dashboard");
        Ok(changed)
    })
    .await
}
