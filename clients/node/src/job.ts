import { query, requireTransaction, type Transaction } from './adapters.js';
import { InvalidError } from './errors.js';
import { type AbortReason, JobAbortedError } from './failures.js';
import { parse, stringify } from './json.js';
import type { Untyped } from './kinds.js';
import { type JobState, WORKFLOWS, type WorkflowStatus } from './records.js';
import { quoteSchema } from './sql.js';

const MAX_OUTPUT_BYTES = 1024 * 1024;
const MAX_PROGRESS_BYTES = 16 * 1024;
const NO_HEADERS = Object.freeze({});

/** A job that another waited for in a workflow. */
export interface Dependency<Output = Untyped> {
  id: string;
  kind: string;
  state: JobState;
  /** Null unless it completed with one. */
  output: Output | null;
}

/** One attempt at a job, as a handler sees it. */
export interface Job<Payload = Untyped> {
  /** The same in every attempt, so it serves as an idempotency key. */
  readonly id: string;
  readonly kind: string;
  readonly queue: string;
  readonly payload: Payload;
  readonly headers: Readonly<Record<string, string>>;
  /** From 1. */
  readonly attempt: number;
  readonly maxAttempts: number;
  readonly priority: number;
  readonly tenant: string | undefined;
  readonly orderKey: string | undefined;
  readonly workflowId: string | undefined;
  readonly enqueuedAt: Date;
  /** This attempt's time limit, in milliseconds. */
  readonly timeout: number;
  /** Aborts with a `JobAbortedError` on a cancel, a timeout, a lost lease, or the end of a shutdown's grace period. */
  readonly signal: AbortSignal;
  /** Stores up to 16 KiB of JSON, if the job is tracked. You need not await it. */
  reportProgress(progress: unknown): Promise<void>;
  /** Completes the job as part of `tx`, so that its writes commit exactly once. Call it last, and then commit. */
  completeIn(tx: Transaction, output?: unknown): Promise<void>;
  /** The jobs that it waited for. For a callback, every member of its workflow. */
  dependencies<Output = Untyped>(): Promise<Dependency<Output>[]>;
  workflow(): Promise<WorkflowStatus>;
}

/** The pipe's `job` message. @internal */
export interface JobMessage {
  ref: number;
  id: string;
  entry_id: string;
  kind: string;
  queue: string;
  attempt: number;
  max_attempts: number;
  priority: number;
  enqueued_at_ms: number;
  timeout_ms: number;
  payload: string;
  tracked?: boolean | undefined;
  tenant?: string | undefined;
  order_key?: string | undefined;
  workflow?: string | undefined;
  headers?: Readonly<Record<string, string>> | undefined;
}

/** What an attempt needs of the worker that runs it. @internal */
export interface Host {
  readonly schema: string;
  request(message: { type: string; ref: number; progress?: string }): Promise<Untyped>;
}

function boundedJson(name: string, value: unknown, maxBytes: number): string {
  const json = stringify(name, value);
  if (Buffer.byteLength(json) > maxBytes) throw new InvalidError(`${name} must be at most ${maxBytes} bytes of JSON`);
  return json;
}

/** @internal */
export class Attempt implements Job {
  readonly id: string;
  readonly kind: string;
  readonly queue: string;
  readonly payload: Untyped;
  readonly headers: Readonly<Record<string, string>>;
  readonly attempt: number;
  readonly maxAttempts: number;
  readonly priority: number;
  readonly tenant: string | undefined;
  readonly orderKey: string | undefined;
  readonly workflowId: string | undefined;
  readonly enqueuedAt: Date;
  readonly timeout: number;
  readonly #message: JobMessage;
  readonly #host: Host;
  // Made on first use, since it costs more than the rest of an attempt.
  #controller: AbortController | undefined;
  #lastReport: Promise<unknown> | undefined;
  #isCompleting = false;

  constructor(message: JobMessage, host: Host) {
    this.id = message.id;
    this.kind = message.kind;
    this.queue = message.queue;
    this.payload = parse(message.payload);
    this.headers = message.headers ?? NO_HEADERS;
    this.attempt = message.attempt;
    this.maxAttempts = message.max_attempts;
    this.priority = message.priority;
    this.tenant = message.tenant;
    this.orderKey = message.order_key;
    this.workflowId = message.workflow;
    this.enqueuedAt = new Date(message.enqueued_at_ms);
    this.timeout = message.timeout_ms;
    this.#message = message;
    this.#host = host;
  }

  /** Completes these attempts in `tx`, all or none. */
  static async completeIn(tx: Transaction, outputs: ReadonlyMap<Attempt, unknown>): Promise<void> {
    const attempts = [...outputs.keys()];
    if (!attempts[0]) return;
    // Set before anything can fail, so that a handler which swallows the error does not pass for a success.
    for (const attempt of attempts) attempt.#isCompleting = true;
    requireTransaction(tx);
    const parameter = JSON.stringify({
      ids: attempts.map((attempt) => attempt.id),
      entries: attempts.map((attempt) => attempt.#message.entry_id),
      outputs: attempts.map((attempt) => attempt.encodeOutput(outputs.get(attempt)) ?? null),
    });
    // A report that came later would wait for the lock that this transaction takes.
    await Promise.all(attempts.map((attempt) => attempt.#lastReport));
    const sql = `SELECT ${quoteSchema(attempts[0].#host.schema)}.complete_many(ids, entries, outputs::jsonb[])::text
      FROM json_to_record($1::text::json) AS (ids bigint[], entries text[], outputs text[])`;
    await query(tx, sql, parameter);
  }

  get ref(): number {
    return this.#message.ref;
  }

  /** Whether only Postgres can say if the job completed. */
  get isCompleting(): boolean {
    return this.#isCompleting;
  }

  get signal(): AbortSignal {
    this.#controller ??= new AbortController();
    return this.#controller.signal;
  }

  throwIfAborted(): void {
    this.#controller?.signal.throwIfAborted();
  }

  abort(reason: AbortReason): void {
    this.#controller ??= new AbortController();
    this.#controller.abort(new JobAbortedError(reason));
  }

  /** The output as JSON, if it will be kept. Other jobs' handlers may return anything. */
  encodeOutput(output: unknown): string | undefined {
    if (output === undefined || !(this.#message.tracked || this.workflowId)) return undefined;
    return boundedJson('the output', output, MAX_OUTPUT_BYTES);
  }

  reportProgress(value: unknown): Promise<void> {
    if (this.#isCompleting) throw new InvalidError('progress cannot be reported after completeIn');
    const progress = boundedJson('the progress', value, MAX_PROGRESS_BYTES);
    const report = this.#host.request({ type: 'progress', ref: this.ref, progress });
    // This also keeps a report that nobody awaits from ending the process if it fails.
    this.#lastReport = report.catch(() => {});
    return report;
  }

  completeIn(tx: Transaction, output?: unknown): Promise<void> {
    return Attempt.completeIn(tx, new Map([[this, output]]));
  }

  async dependencies<Output>(): Promise<Dependency<Output>[]> {
    const jobs: Dependency<string>[] = await this.#host.request({ type: 'dependencies', ref: this.ref });
    return jobs.map(({ id, kind, state, output }) => ({ id, kind, state, output: parse(output ?? 'null') }));
  }

  async workflow(): Promise<WorkflowStatus> {
    return WORKFLOWS.decode(await this.#host.request({ type: 'workflow', ref: this.ref }));
  }
}
