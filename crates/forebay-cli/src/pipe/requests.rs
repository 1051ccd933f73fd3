//! What a running handler may ask for: to store its progress, or to read its workflow.

use anyhow::Result;
use forebay::{CancelReason, Context, WorkflowJob};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::incoming::Request;
use super::outgoing::{Answer, Problem};
use crate::exit::usage;

pub(super) async fn answer<S>(job: &Context<S>, request: Request) -> Answer {
    // A cancelled job's attempt goes on until its handler ends.
    if job.cancel_reason().is_some_and(|reason| reason != CancelReason::Cancelled) {
        return Answer::Error(Problem::attempt_has_ended());
    }
    carry_out(job, request).await.map_or_else(|error| Answer::Error((&error).into()), Answer::Value)
}

async fn carry_out<S>(job: &Context<S>, request: Request) -> Result<Value> {
    match request {
        Request::Progress(text) => {
            job.report_progress(checked_json("progress", &text)?).await?;
            Ok(Value::Null)
        }
        Request::Workflow => {
            let workflow = job.workflow().await?;
            let mut value = serde_json::to_value(&workflow)?;
            value["id"] = workflow.id.to_string().into();
            Ok(value)
        }
        Request::Dependencies => job.dependencies().await?.iter().map(dependency).collect(),
    }
}

fn dependency(job: &WorkflowJob) -> Result<Value> {
    let output: Option<Box<RawValue>> = job.output()?;
    Ok(json!({
        "id": job.id.to_string(),
        "kind": job.kind,
        "state": job.state,
        "depends_on": job.depends_on.iter().map(i64::to_string).collect::<Vec<_>>(),
        "callback": job.callback,
        "output": output.as_deref().map(RawValue::get),
    }))
}

/// Checks JSON text without parsing its numbers, which so stay exact.
pub(super) fn checked_json<'a>(field: &str, text: &'a [u8]) -> Result<&'a RawValue> {
    serde_json::from_slice(text).map_err(|error| usage(format!("{field} must be JSON: {error}")))
}
