//! One OpenTelemetry trace from a request to the job that it enqueued, and to that job's retry.
//!
//! `propagate.rs` is what an application would copy. This file runs it on private servers, and
//! prints the spans.

mod propagate;

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Context as _, Result};
use forebay::{Backend, Client, Context, Database, Enqueuer, Failure, Job, Worker};
use forebay_local::{Postgres, Redis};
use opentelemetry::trace::TracerProvider;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::trace::{SdkTracerProvider, SpanData, SpanExporter};
use sqlx::PgPool;
use tempfile::TempDir;
use tokio::time::{sleep, timeout};
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::propagate::{continue_trace, traced};

const TIME_LIMIT: Duration = Duration::from_secs(60);

#[derive(serde::Serialize, serde::Deserialize)]
struct Welcome {
    user_id: i64,
}

impl Job for Welcome {
    const KIND: &'static str = "email.welcome";
}

#[tracing::instrument(skip_all)]
async fn sign_up(pool: &PgPool) -> Result<()> {
    let mut tx = pool.begin().await?;
    Client::new().enqueue(&mut tx, traced(Welcome { user_id: 7 })).await?;
    Ok(tx.commit().await?)
}

#[tracing::instrument(name = "send_mail", skip_all, fields(user_id = job.user_id))]
async fn welcome(job: Welcome, cx: Context<()>) -> Result<(), Failure> {
    if cx.attempt() == 1 {
        Err(std::io::Error::other("the mail server is busy"))?;
    }
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    println!("{:32}  {:16}  {:16}  NAME", "TRACE", "SPAN", "PARENT");
    for SpanData { span_context: span, parent_span_id, name, .. } in record().await? {
        println!("{}  {}  {parent_span_id}  {name}", span.trace_id(), span.span_id());
    }
    Ok(())
}

/// The spans of one sign-up, in the order that they began.
async fn record() -> Result<Vec<SpanData>> {
    let exporter = InMemory::default();
    let provider = SdkTracerProvider::builder().with_simple_exporter(exporter.clone()).build();
    // Forebay's own `job` span is for logs. Here it would be a second trace for every attempt.
    let spans = Targets::new().with_default(Level::INFO).with_target("forebay::", Level::WARN);
    let layer = tracing_opentelemetry::layer().with_tracer(provider.tracer("shop"));
    tracing_subscriber::registry().with(layer.with_filter(spans)).try_init()?;

    timeout(TIME_LIMIT, run()).await.context("the job did not finish")??;
    let mut spans = exporter.0.lock().unwrap_or_else(PoisonError::into_inner).clone();
    spans.sort_by_key(|span| span.start_time);
    Ok(spans)
}

async fn run() -> Result<()> {
    let folder = TempDir::with_prefix("forebay-tracing-")?;
    let postgres = Postgres::builder(folder.path().join("postgres")).start()?;
    let redis = Redis::builder(folder.path().join("redis")).start()?;
    let pool = PgPool::connect(&(postgres.url() + "?sslmode=disable")).await?;
    Client::new().migrate(&mut *pool.acquire().await?).await?;

    sign_up(&pool).await?;

    let backend = Backend::redis(Database::from(&pool), &redis.url())?;
    let done = || async {
        let unfinished = "SELECT EXISTS (SELECT FROM forebay.jobs)";
        while sqlx::query_scalar(unfinished).fetch_one(&pool).await.unwrap_or(true) {
            sleep(Duration::from_millis(50)).await;
        }
    };
    tokio::try_join!(
        Enqueuer::new(backend.clone()).run(done()),
        Worker::builder(backend, ()).wrap(continue_trace).handle(welcome).run(done()),
    )?;
    Ok(())
}

/// Stands where an application would put its OTLP exporter.
#[derive(Clone, Debug, Default)]
struct InMemory(Arc<Mutex<Vec<SpanData>>>);

impl SpanExporter for InMemory {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).extend(batch);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use opentelemetry::trace::Status;

    #[tokio::test]
    async fn every_attempt_is_a_child_of_the_span_that_enqueued_its_job() {
        let spans = super::record().await.unwrap();
        let names: Vec<_> = spans.iter().map(|span| &*span.name).collect();
        assert_eq!(names, ["sign_up", "email.welcome", "send_mail", "email.welcome", "send_mail"]);
        for (child, parent) in [(1, 0), (2, 1), (3, 0), (4, 3)] {
            let (child, parent) = (&spans[child], &spans[parent].span_context);
            assert_eq!(child.span_context.trace_id(), parent.trace_id());
            assert_eq!(child.parent_span_id, parent.span_id());
        }
        assert!(spans[1].parent_span_is_remote);
        assert_eq!((&spans[1].status, &spans[3].status), (&Status::error(""), &Status::Unset));
    }
}
