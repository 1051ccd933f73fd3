//! The two functions that carry a trace through a queue. Copy them into your application.

use std::collections::HashMap;

use forebay::{Context, Failure, NewJob, Next};
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use tracing::{Instrument, Span};
use tracing_opentelemetry::OpenTelemetrySpanExt;

/// Gives a job the W3C headers of the current span.
pub(crate) fn traced(job: impl Into<NewJob>) -> NewJob {
    let mut headers = HashMap::new();
    TraceContextPropagator::new().inject_context(&Span::current().context(), &mut headers);
    let headers = headers.into_iter().filter(|(_, value)| !value.is_empty());
    headers.fold(job.into(), |job, (name, value)| job.header(name, value))
}

/// A hook for `Worker::wrap`: runs each attempt in a child of the span that enqueued its job.
pub(crate) async fn continue_trace<S>(cx: Context<S>, next: Next) -> Result<(), Failure> {
    let headers: HashMap<String, String> =
        cx.headers().map(|(name, value)| (name.into(), value.into())).collect();
    // A span of its own, since Forebay's `job` span has started and can take no other parent.
    let span = tracing::info_span!(
        "process",
        otel.name = cx.kind(),
        otel.kind = "consumer",
        otel.status_code = tracing::field::Empty,
        messaging.destination.name = cx.queue(),
        messaging.message.id = cx.id(),
    );
    let producer = TraceContextPropagator::new()
        .extract_with_context(&opentelemetry::Context::new(), &headers);
    // It fails only if this span is not being traced.
    span.set_parent(producer).ok();
    next.instrument(span.clone()).await.inspect_err(|_| {
        span.record("otel.status_code", "error");
    })
}
