"""Carries an OpenTelemetry trace from the code that enqueues a job to the job's handler."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from forebay._job import Job
from forebay.errors import Snooze

__all__ = ["continue_trace", "current_headers"]


def current_headers() -> dict[str, str]:
    """The W3C headers of the current span, which `enqueue` and `publish` add to every job."""
    headers: dict[str, str] = {}
    # An application that has not imported OpenTelemetry has no span, and need not have it installed.
    if "opentelemetry.trace" in sys.modules:
        from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

        TraceContextTextMapPropagator().inject(headers)
    return headers


@contextmanager
def continue_trace(job: Job[Any]) -> Iterator[None]:
    """Middleware that runs each attempt in a span, as a child of the one that enqueued the job."""
    from opentelemetry import trace
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    with trace.get_tracer("forebay").start_as_current_span(
        job.kind,
        TraceContextTextMapPropagator().extract(job.headers),
        trace.SpanKind.CONSUMER,
        {
            "messaging.system": "forebay",
            "messaging.destination.name": job.queue,
            "messaging.message.id": str(job.id),
            "forebay.attempt": job.attempt,
        },
        # An exception's message may quote the payload, so only its type goes into the span.
        record_exception=False,
        set_status_on_exception=False,
    ) as span:
        try:
            yield
        except Snooze:
            raise
        except BaseException as error:
            span.set_status(trace.StatusCode.ERROR, type(error).__name__)
            raise
