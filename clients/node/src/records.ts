// Reading what Postgres records of tracked jobs and workflows, and waiting for them to end.
import { setTimeout as sleep } from 'node:timers/promises';
import { type Database, query } from './adapters.js';
import { checkNames, ForebayError, InvalidError, milliseconds } from './errors.js';
import { parse } from './json.js';
import type { Untyped } from './kinds.js';
import { type Id, idText, quoteSchema } from './sql.js';

const FIRST_POLL_MS = 10;
const LONGEST_POLL_MS = 500;

export type JobState = 'staged' | 'scheduled' | 'blocked' | 'in_flight' | 'dead' | 'completed' | 'cancelled';

export interface TrackedJob<Output = Untyped> {
  id: string;
  queue: string;
  kind: string;
  state: JobState;
  attempt: number;
  progress: Untyped;
  /** Null until the job has completed. */
  output: Output | null;
  errors: { attempt: number; at: Date; error: string }[];
  enqueuedAt: Date;
  startedAt: Date | null;
  endedAt: Date | null;
}

export interface WorkflowStatus {
  id: string;
  name: string;
  state: 'running' | 'completed' | 'failed' | 'cancelled';
  total: number;
  completed: number;
  dead: number;
  cancelled: number;
  open: boolean;
  cancelling: boolean;
  createdAt: Date;
  endedAt: Date | null;
}

export interface WaitOptions {
  /** Gives up after this many milliseconds, with an error named `TimeoutError`. The default is no limit. */
  timeout?: number | undefined;
  signal?: AbortSignal | undefined;
}

/** The job that was waited for is dead or cancelled. */
export class JobFailedError extends ForebayError {
  override name = 'JobFailedError';
  // Not a field, so that logging this error does not print the job's errors, which may quote its payload.
  readonly #job: TrackedJob;

  constructor(job: TrackedJob) {
    super(`job ${job.id} is ${job.state}`);
    this.#job = job;
  }

  get job(): TrackedJob {
    return this.#job;
  }
}

/** A view that has one row for each id. @internal */
export interface View<Status> {
  name: string;
  /** The column that says when the row was made. */
  madeAt: string;
  missing(id: string): string;
  decode(row: Untyped): Status;
  hasEnded(status: Status): boolean;
}

const date = (time: string | null): Date | null => (time ? new Date(time) : null);

/** @internal */
export const TRACKED_JOBS: View<TrackedJob> = {
  name: 'tracked_jobs',
  madeAt: 'enqueued_at',
  missing: (id) =>
    `job ${id} has no record: it was enqueued without trackFor, is not committed, or is past its retention`,
  decode: ({ id, enqueued_at, started_at, ended_at, errors, ...rest }) => ({
    id: String(id),
    ...rest,
    errors: errors.map(({ attempt, at, error }: Untyped) => ({ attempt, at: date(at), error })),
    enqueuedAt: date(enqueued_at),
    startedAt: date(started_at),
    endedAt: date(ended_at),
  }),
  hasEnded: ({ state }) => state === 'completed' || state === 'dead' || state === 'cancelled',
};

/** @internal */
export const WORKFLOWS: View<WorkflowStatus> = {
  name: 'workflows',
  madeAt: 'created_at',
  missing: (id) => `there is no workflow ${id}: it is not committed, or is past its retention`,
  decode: ({ id, created_at, ended_at, ...rest }) => ({
    id: String(id),
    ...rest,
    createdAt: date(created_at),
    endedAt: date(ended_at),
  }),
  hasEnded: ({ state }) => state !== 'running',
};

/**
 * Reads one row. `frozenIn` names the caller's transaction if that could never see the row change,
 * because it keeps one snapshot or has not committed the row.
 * @internal
 */
export async function read<Status>(
  db: Database,
  schema: string | undefined,
  view: View<Status>,
  id: Id,
): Promise<{ status: Status; frozenIn: string | null } | undefined> {
  const sql = `SELECT json_build_array(own, CASE
      WHEN current_setting('transaction_isolation') IN ('repeatable read', 'serializable')
        OR (pg_current_xact_id_if_assigned() IS NOT NULL AND ${view.madeAt} >= now()) THEN now() END)::text
    FROM ${quoteSchema(schema)}.${view.name} AS own WHERE id = $1::text::bigint`;
  const answer = await query(db, sql, idText('id', id));
  if (answer === null) return undefined;
  const [row, frozenIn] = parse<[unknown, string | null]>(answer);
  return { status: view.decode(row), frozenIn };
}

/** Polls until the row has ended. @internal */
export async function waitFor<Status>(
  db: Database,
  schema: string | undefined,
  view: View<Status>,
  id: Id,
  options: WaitOptions,
): Promise<Status> {
  checkNames(options, ['timeout', 'signal']);
  const { timeout, signal } = options;
  const deadline = timeout === undefined ? Infinity : performance.now() + milliseconds('timeout', timeout);
  let lastFrozenIn: string | null = null;
  for (let pause = FIRST_POLL_MS; ; pause = Math.min(pause * 1.25, LONGEST_POLL_MS)) {
    signal?.throwIfAborted();
    const found = await read(db, schema, view, id);
    if (!found) throw new InvalidError(view.missing(idText('id', id)));
    if (view.hasEnded(found.status)) return found.status;
    if (found.frozenIn !== null && found.frozenIn === lastFrozenIn) {
      throw new InvalidError('this transaction would wait for ever; commit it first, and wait on the pool');
    }
    lastFrozenIn = found.frozenIn;
    const left = deadline - performance.now();
    if (left <= 0) throw new DOMException(`it had not ended after ${timeout} ms`, 'TimeoutError');
    // An abort ends the sleep, and the next round throws its reason.
    await sleep(Math.min(pause, left), undefined, { signal }).catch(() => {});
  }
}
