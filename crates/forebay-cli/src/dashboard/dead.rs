//! What the page of dead jobs reads and changes.

use std::sync::Arc;
use std::time::Instant;

use axum::extract::{Path, Query, State};
use axum::http::Uri;
use axum::routing::{get, post};
use axum::{Json, Router};
use forebay::{DeadFilter, Precision};
use serde::Deserialize;
use serde_json::json;

use super::changes::{Answer, BULK_TIME, Progress, change, id_ranges, parse_id};
use super::reads::{After, Reply, ask};
use super::{App, Shared};

const KEY_HELD: &str = "another job holds the unique key, or the workflow is cancelled";

pub(super) fn routes() -> Router<Arc<Shared>> {
    Router::new()
        .route("/dead", get(list))
        .route("/dead/groups", get(groups))
        .route("/dead/{action}/job", post(change_job))
        .route("/dead/{action}/group", post(change_group))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Job {
    id: String,
    /// The time of the death that the page showed. A job that has died again since is left alone.
    as_of: f64,
}

/// Unlike a [`DeadFilter`] it must name a group, so that no mistake can mean every dead job.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Group {
    group: String,
    queue: Option<String>,
    kind: Option<String>,
    tenant: Option<String>,
    payload: Option<String>,
    error: Option<String>,
    /// The time of the summary that the page showed. Jobs that died since are left alone.
    as_of: f64,
    /// A job that is done has left the group, so each request can start from the top.
    #[serde(rename = "rest")]
    _rest: Option<String>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Action {
    Retry,
    Delete,
}

async fn list(
    State(app): App,
    uri: Uri,
    Query(filter): Query<DeadFilter>,
    Query(after): Query<After>,
) -> Reply {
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

async fn groups(State(app): App, uri: Uri, Query(filter): Query<DeadFilter>) -> Reply {
    ask(&app, uri, async move |client, db| {
        let summary = client.dead_summary(db, &filter, Precision::Quick).await?;
        let mut answer = json!(summary);
        answer["as_of"] = summary.as_of.into();
        Ok(answer)
    })
    .await
}

async fn change_job(
    State(app): App,
    Path(action): Path<Action>,
    Json(Job { id, as_of }): Json<Job>,
) -> Answer<Progress> {
    let mut filter = DeadFilter::new();
    filter.ids.push(parse_id(&id)?);
    change_dead(&app, action, filter, as_of).await
}

async fn change_group(
    State(app): App,
    Path(action): Path<Action>,
    Json(group): Json<Group>,
) -> Answer<Progress> {
    let mut filter = DeadFilter::new();
    (filter.group, filter.queue, filter.kind) = (Some(group.group), group.queue, group.kind);
    (filter.tenant, filter.payload, filter.error) = (group.tenant, group.payload, group.error);
    change_dead(&app, action, filter, group.as_of).await
}

async fn change_dead(
    app: &Shared,
    action: Action,
    filter: DeadFilter,
    as_of: f64,
) -> Answer<Progress> {
    change(app, async move |client, db| {
        let (started, mut progress) = (Instant::now(), Progress::default());
        let mut cursor = client.dead_cursor(db, filter).await?.as_of(as_of);
        while progress.done == 0 || started.elapsed() < BULK_TIME {
            let (batch, verb) = match action {
                Action::Retry => (cursor.retry(db).await?, "retried"),
                Action::Delete => (cursor.delete(db).await?, "deleted"),
            };
            let Some(batch) = batch else {
                return Ok(Progress { why_skipped: Some(KEY_HELD.into()), ..progress });
            };
            progress.done += batch.done.len();
            progress.skipped += batch.key_held.len();
            if !batch.done.is_empty() {
                let (jobs, ids) = (batch.done.len(), id_ranges(&batch.done));
                tracing::info!(jobs, ids, "dead jobs were {verb} from the dashboard");
            }
        }
        // The next request meets the skipped jobs again, and counts them then.
        Ok(Progress { skipped: 0, rest: Some(String::new()), ..progress })
    })
    .await
}
