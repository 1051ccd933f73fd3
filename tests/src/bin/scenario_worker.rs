//! The Rust worker of the shared scenarios. `suite/scenarios.rs` says what each kind must do.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use forebay::{
    Backend, Backoff, Batch, CancelReason, Context, Database, Failure, Job, KindPolicy, Worker,
};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use sqlx::{AssertSqlSafe, PgPool};
use tokio::signal::unix::{SignalKind, signal};

const HOUR: Duration = Duration::from_secs(3600);
const POLL: Duration = Duration::from_millis(10);

type Cx = Context<PgPool>;

#[derive(Deserialize)]
struct Gate {
    path: PathBuf,
}

#[derive(Deserialize)]
struct Ending {
    how: String,
}

impl Job for Ending {
    const KIND: &'static str = "batch";
}

async fn echo(payload: Box<RawValue>, cx: Cx) -> Result<(), Failure> {
    Ok(cx.set_output(payload)?)
}

async fn describe(_: Value, cx: Cx) -> Result<(), Failure> {
    let headers: BTreeMap<_, _> = cx.headers().collect();
    let enqueued_at = cx.enqueued_at().duration_since(std::time::UNIX_EPOCH)?.as_secs();
    Ok(cx.set_output(json!({
        "id": cx.id().to_string(), "kind": cx.kind(), "queue": cx.queue(), "attempt": cx.attempt(),
        "max_attempts": cx.max_attempts(), "tenant": cx.tenant(), "order_key": cx.order_key(),
        "priority": cx.priority(), "headers": headers, "enqueued_at": enqueued_at,
    }))?)
}

async fn end(Ending { how }: Ending, cx: Cx) -> Result<(), Failure> {
    Err(match how.as_str() {
        "flaky" if cx.attempt() > 1 => return Ok(()),
        "later" => Failure::retry_in(HOUR, "busy"),
        "permanent" => Failure::permanent("hopeless"),
        "snooze" => Failure::snooze(HOUR),
        "pause_tenant" => Failure::pause_tenant(HOUR),
        "pause_queue" => Failure::pause_queue(HOUR),
        _ => "busy".into(),
    })
}

async fn wait(gate: Gate, cx: Cx) -> Result<(), Failure> {
    cx.report_progress(json!({"percent": 50})).await?;
    // The worker drops a handler that must stop, so only a task can tell of that.
    let job = cx.clone();
    let waiting = cx.spawn(async move {
        while !gate.path.exists() {
            if let Some(reason) = job.cancel_reason() {
                let reason = match reason {
                    CancelReason::LeaseLost => "lease_lost".into(),
                    other => format!("{other:?}").to_lowercase(),
                };
                println!("job {} stopped: {reason}", job.id());
                return Err(reason.into());
            }
            tokio::time::sleep(POLL).await;
        }
        Ok(())
    });
    waiting.await?
}

async fn block(gate: Gate, _: Cx) -> Result<(), Failure> {
    tokio::task::block_in_place(|| {
        while !gate.path.exists() {
            std::thread::sleep(POLL);
        }
    });
    Ok(())
}

async fn print(text: String, _: Cx) -> Result<(), Failure> {
    println!("{text}");
    Err(Failure::permanent("printed"))
}

async fn charge(Ending { how }: Ending, cx: Cx) -> Result<(), Failure> {
    let insert = format!("INSERT INTO {}.charges VALUES ($1)", std::env::var("FOREBAY_SCHEMA")?);
    let mut tx = cx.state().begin().await?;
    sqlx::query(AssertSqlSafe(insert)).bind(cx.id()).execute(&mut *tx).await?;
    cx.set_output("charged")?;
    cx.complete_in(&mut tx).await?;
    Ok(if how == "commit" { tx.commit().await } else { tx.rollback().await }?)
}

async fn batch(batch: Batch<Ending, PgPool>) -> Result<(), Failure> {
    for (job, cx) in batch.iter() {
        match job.how.as_str() {
            "permanent" => batch.fail(cx, Failure::permanent("hopeless")),
            _ => cx.set_output(batch.iter().len())?,
        }
    }
    Ok(())
}

async fn gather(_: Value, cx: Cx) -> Result<(), Failure> {
    let dependencies = cx.dependencies().await?;
    let outputs: Result<Vec<Option<Value>>, _> =
        dependencies.iter().map(|it| it.output()).collect();
    Ok(cx.set_output(json!({"name": cx.workflow().await?.name, "outputs": outputs?}))?)
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let setting = |name: &str| std::env::var(format!("FOREBAY_{name}"));
    let database = Database::new(&setting("DATABASE_URL")?)?.in_schema(&setting("SCHEMA")?)?;
    let backend = match setting("REDIS_URL") {
        Ok(url) => Backend::redis(database, &url)?,
        Err(_) => Backend::postgres(database),
    };
    let pool = PgPool::connect_lazy(&setting("DATABASE_URL")?)?;
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let stop = async {
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
    };
    let plain = KindPolicy::new();
    let strict = plain.max_attempts(2).timeout(Duration::from_secs(1)).backoff(Backoff::new(HOUR));
    let worker = Worker::builder(backend, pool)
        .concurrency(3)
        .grace(Duration::from_secs(2))
        .wrap(|cx, next| async move {
            let trace = cx.header("traceparent").unwrap_or("none");
            println!("job {} attempt {} started, trace {trace}", cx.id(), cx.attempt());
            next.await
        })
        .handle_kind("echo", plain, echo)
        .handle_kind("describe", plain, describe)
        .handle_kind("end", plain, end)
        .handle_kind("wait", plain, wait)
        .handle_kind("strict", strict, wait)
        .handle_kind("block", plain, block)
        .handle_kind("print", plain, print)
        .handle_kind("charge", plain, charge)
        .handle_kind("gather", plain, gather)
        .handle_batch(3, Duration::from_secs(30), batch);
    Ok(worker.run(stop).await?)
}
