//! Importing a price list as a batch: one job for each chunk, and a report once they have all ended.

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::Html;
use forebay::{Callback, Client, Context, Failure, Job, NewWorkflow, WorkflowState};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sqlx::PgPool;

use crate::refusal::Refusal;
use crate::services::Services;

const NAME: &str = "import prices";
const CHUNK_LINES: usize = 100;

/// Lines of `PRODUCT,CENTS`.
#[derive(Deserialize, Serialize)]
pub(crate) struct Chunk(Vec<String>);

impl Job for Chunk {
    const KIND: &'static str = "prices.chunk";
}

#[derive(Deserialize, Serialize)]
pub(crate) struct Report;

impl Job for Report {
    const KIND: &'static str = "prices.report";
}

pub(crate) async fn start(State(pool): State<PgPool>, csv: String) -> Result<Json<Value>, Refusal> {
    let lines: Vec<String> = csv.lines().filter(|line| !line.is_empty()).map(Into::into).collect();
    let mut import = NewWorkflow::new(NAME);
    import.add_many(lines.chunks(CHUNK_LINES).map(|lines| Chunk(lines.to_vec())));
    import.on(Callback::Ended, Report);
    let created = Client::new().create_workflow(&mut pool.acquire().await?, import).await?;
    Ok(Json(json!({ "import": created.id() })))
}

/// A page with a progress bar, which reloads itself until the import has ended.
pub(crate) async fn show(
    State(pool): State<PgPool>,
    Path(id): Path<i64>,
) -> Result<Html<String>, Refusal> {
    let import = Client::new().workflow(&mut pool.acquire().await?, id).await?;
    let import =
        import.filter(|import| import.name == NAME).ok_or(Refusal(StatusCode::NOT_FOUND))?;
    let (state, done, total, dead) = (import.state, import.completed, import.total, import.dead);
    let reload =
        if state == WorkflowState::Running { "<meta http-equiv=refresh content=1>" } else { "" };
    Ok(Html(format!(
        "<!doctype html><title>Import {id}</title>{reload}<progress value={done} max={total}></progress> \
         {state}: {done} of {total} chunks imported, {dead} failed"
    )))
}

pub(crate) async fn chunk(Chunk(mut lines): Chunk, cx: Context<Services>) -> Result<(), Failure> {
    // Two chunks that took their rows in different orders could deadlock.
    lines.sort_by(|a, b| a.rsplit_once(',').map(|it| it.0).cmp(&b.rsplit_once(',').map(|it| it.0)));
    let mut tx = cx.state().pool.begin().await?;
    for line in &lines {
        let price = line
            .rsplit_once(',')
            .and_then(|(name, cents)| Some((name, cents.parse::<i32>().ok()?)));
        let (product, cents) =
            price.ok_or_else(|| Failure::permanent("a line is not PRODUCT,CENTS"))?;
        let store =
            "INSERT INTO prices VALUES ($1, $2) ON CONFLICT (product) DO UPDATE SET cents = $2";
        sqlx::query(store).bind(product).bind(cents).execute(&mut *tx).await?;
    }
    cx.set_output(lines.len())?;
    cx.complete_in(&mut tx).await?;
    Ok(tx.commit().await?)
}

/// It runs whatever became of the chunks, even if one died or was cancelled.
pub(crate) async fn report(_: Report, cx: Context<Services>) -> Result<(), Failure> {
    let mut prices = 0;
    for chunk in cx.dependencies().await? {
        prices += chunk.output::<usize>()?.unwrap_or(0);
    }
    let import = cx.workflow().await?;
    println!("import {} has {}, with {prices} prices", import.id, import.state);
    Ok(())
}
