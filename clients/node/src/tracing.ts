// Carries OpenTelemetry's context from the code that enqueues a job to its handler, in the job's headers.
import { Snooze } from './failures.js';
import type { Job } from './job.js';
import type { Untyped } from './kinds.js';

/** The module `@opentelemetry/api`, which the application supplies so that it is no dependency of ours. */
export interface OpenTelemetry {
  context: Untyped;
  propagation: Untyped;
  trace: Untyped;
  ROOT_CONTEXT: unknown;
  SpanKind: { CONSUMER: number };
  SpanStatusCode: { ERROR: number };
}

let otel: OpenTelemetry | undefined;

/** From now on, jobs carry the active trace context, and each attempt runs in a span that continues it. */
export function useOpenTelemetry(api: OpenTelemetry | undefined): void {
  otel = api;
}

/** Adds the active context to a job's headers. The caller's own headers win. @internal */
export function withTraceHeaders<Given extends { headers?: object | undefined }>(given: Given): Given {
  if (!otel) return given;
  const headers = {};
  otel.propagation.inject(otel.context.active(), headers);
  return Object.keys(headers).length === 0 ? given : { ...given, headers: { ...headers, ...given.headers } };
}

/** @internal */
export function inSpan(job: Job, run: (job: Job) => unknown): unknown {
  if (!otel) return run(job);
  const { propagation, trace, ROOT_CONTEXT, SpanKind, SpanStatusCode } = otel;
  const attributes = {
    'messaging.system': 'forebay',
    'messaging.destination.name': job.queue,
    'messaging.message.id': job.id,
  };
  const parent = propagation.extract(ROOT_CONTEXT, job.headers);
  return trace
    .getTracer('forebay')
    .startActiveSpan(job.kind, { kind: SpanKind.CONSUMER, attributes }, parent, async (span: Untyped) => {
      try {
        return await run(job);
      } catch (error) {
        // The error itself may quote the payload, so it stays out of the trace.
        if (!(error instanceof Snooze)) span.setStatus({ code: SpanStatusCode.ERROR });
        throw error;
      } finally {
        span.end();
      }
    });
}
