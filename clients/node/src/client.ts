import type { Database, Transaction } from './adapters.js';
import { checkNames } from './errors.js';
import type { Kind, Untyped } from './kinds.js';
import {
  JOB_OPTIONS,
  type JobOptions,
  type NewJob,
  type PayloadAnd,
  PUBLISH_OPTIONS,
  type PublishOptions,
  SCHEDULE_OPTIONS,
  type ScheduleOptions,
  SUBSCRIBE_OPTIONS,
  type SubscribeOptions,
  type WorkflowOptions,
} from './options.js';
import {
  JobFailedError,
  read,
  TRACKED_JOBS,
  type TrackedJob,
  type WaitOptions,
  WORKFLOWS,
  type WorkflowStatus,
  waitFor,
} from './records.js';
import { BOOLEAN, call, callMany, DURATION, ID, type Id, PAYLOAD, quoteSchema, TEXT } from './sql.js';
import { withTraceHeaders } from './tracing.js';

const TRY_ENQUEUE = { name: 'try_enqueue', arguments: { kind: TEXT, payload: PAYLOAD, ...JOB_OPTIONS } };
const PUBLISH = { name: 'publish', arguments: { topic: TEXT, payload: PAYLOAD, ...PUBLISH_OPTIONS } };
const SUBSCRIBE = { name: 'subscribe', arguments: { name: TEXT, topic: TEXT, ...SUBSCRIBE_OPTIONS } };
const CREATE_WORKFLOW = { name: 'create_workflow', arguments: { name: TEXT, open: BOOLEAN, keepFor: DURATION } };
const SET_SCHEDULE = {
  name: 'set_schedule',
  arguments: { name: TEXT, cron: TEXT, kind: TEXT, payload: PAYLOAD, ...SCHEDULE_OPTIONS },
};

export interface Enqueued {
  /** For a duplicate, the id of the job that holds its unique key. */
  id: string;
  duplicate: boolean;
}

/** `withdrawn`: no handler will see it. `requested` or `signalled`: one may have it. `not_found`: it had ended. */
export type Cancellation = 'withdrawn' | 'requested' | 'signalled' | 'not_found';

/** A new workflow, with methods that add to it in the transaction that created it. */
export interface Workflow {
  readonly id: string;
  add<K extends Kind>(kind: K, ...rest: PayloadAnd<K, JobOptions>): Promise<Enqueued>;
  addMany(jobs: Iterable<NewJob>, options?: JobOptions): Promise<Enqueued[]>;
  /** Adds a callback: a job that runs when the workflow reaches this outcome. */
  on<K extends Kind>(
    outcome: 'completed' | 'failed' | 'ended',
    kind: K,
    ...rest: PayloadAnd<K, JobOptions>
  ): Promise<Enqueued>;
}

export interface ClientOptions {
  /** Forebay's Postgres schema. The default is `FOREBAY_SCHEMA`, and then `forebay`. */
  schema?: string | undefined;
}

/**
 * What a producer can do. It holds no connection: each call is one statement in the transaction that you pass.
 * The package exports the same functions for the default schema.
 */
export class Client {
  readonly #schema: string | undefined;

  constructor(options: ClientOptions = {}) {
    checkNames(options, ['schema']);
    if (options.schema !== undefined) quoteSchema(options.schema);
    this.#schema = options.schema;
  }

  /** Enqueues a job, which runs if and only if `tx` commits. */
  readonly enqueue = async <K extends Kind>(
    tx: Transaction,
    kind: K,
    ...[payload, options = {}]: PayloadAnd<K, JobOptions>
  ): Promise<Enqueued> => (await this.enqueueMany(tx, [{ kind, payload } as NewJob], options))[0] as Enqueued;

  /** Enqueues all of the jobs or none, in order. `options` apply to each job that does not have its own. */
  readonly enqueueMany = async (
    tx: Transaction,
    jobs: Iterable<NewJob>,
    options: JobOptions = {},
  ): Promise<Enqueued[]> => {
    checkNames(options, Object.keys(JOB_OPTIONS));
    const calls = Array.from(jobs, (job) => {
      const own = Object.entries(job).filter(([, value]) => value !== undefined);
      return withTraceHeaders({ payload: {}, ...options, ...Object.fromEntries(own) });
    });
    const answers = await callMany<Enqueued>(tx, this.#schema, TRY_ENQUEUE, calls);
    return answers.map(({ id, duplicate }) => ({ id: String(id), duplicate }));
  };

  /** Enqueues a job for each subscription that matches, and returns how many it made. */
  readonly publish = async (
    tx: Transaction,
    topic: string,
    payload: unknown = {},
    options: PublishOptions = {},
  ): Promise<number> => call(tx, this.#schema, PUBLISH, withTraceHeaders({ ...options, topic, payload }));

  /** Creates or replaces the subscription `name`, to a topic or a pattern such as `order.*`. */
  readonly subscribe = async (
    tx: Transaction,
    name: string,
    topic: string,
    options: SubscribeOptions = {},
  ): Promise<void> => {
    await call(tx, this.#schema, SUBSCRIBE, { ...options, name, topic });
  };

  /** Returns whether there was such a subscription. */
  readonly unsubscribe = (tx: Transaction, name: string): Promise<boolean> => this.#byName(tx, 'unsubscribe', name);

  /** Cancels a job, as of the commit. */
  readonly cancel = (tx: Transaction, jobId: Id): Promise<Cancellation> =>
    call(tx, this.#schema, { name: 'cancel', arguments: { jobId: ID } }, { jobId });

  /** Creates or replaces a cron schedule. Setting it again unchanged keeps its next tick. */
  readonly setSchedule = async <K extends Kind>(
    tx: Transaction,
    name: string,
    cron: string,
    kind: K,
    ...[payload, options]: PayloadAnd<K, ScheduleOptions>
  ): Promise<void> => {
    await call(tx, this.#schema, SET_SCHEDULE, { ...options, name, cron, kind, payload });
  };

  /** Returns whether there was such a schedule. */
  readonly removeSchedule = (tx: Transaction, name: string): Promise<boolean> =>
    this.#byName(tx, 'remove_schedule', name);

  /** Creates a workflow. Unless it is `open`, add its members before `tx` commits. */
  readonly createWorkflow = async (tx: Transaction, name: string, options: WorkflowOptions = {}): Promise<Workflow> => {
    const id = String(await call(tx, this.#schema, CREATE_WORKFLOW, { ...options, name }));
    const addMany: Workflow['addMany'] = (jobs, shared) => this.enqueueMany(tx, jobs, { ...shared, workflow: id });
    const add = async (kind: string, payload: unknown, own?: JobOptions): Promise<Enqueued> =>
      (await addMany([{ kind, payload } as NewJob], own))[0] as Enqueued;
    return {
      id,
      addMany,
      add: (kind, ...[payload, own]) => add(kind, payload, own),
      on: (callback, kind, ...[payload, own]) => add(kind, payload, { ...own, callback }),
    };
  };

  /** Lets an open workflow end. Returns whether it was open. */
  readonly closeWorkflow = (tx: Transaction, id: Id): Promise<boolean> => this.#control(tx, 'close_workflow', id);

  /** Cancels every member that has not ended. Returns false if the workflow had completed or been cancelled. */
  readonly cancelWorkflow = (tx: Transaction, id: Id): Promise<boolean> => this.#control(tx, 'cancel_workflow', id);

  /** Retries the workflow's dead jobs, and returns how many. */
  readonly retryWorkflow = (tx: Transaction, id: Id): Promise<number> => this.#control(tx, 'retry_workflow', id);

  /** The record of a job that was enqueued with `trackFor`, if it is still kept. */
  readonly getJob = async <Output = Untyped>(db: Database, id: Id): Promise<TrackedJob<Output> | undefined> =>
    (await read(db, this.#schema, TRACKED_JOBS, id))?.status;

  /** Waits for the output of a committed job that has `trackFor`. Throws `JobFailedError` if it dies or is cancelled. */
  readonly waitForResult = async <Output = Untyped>(
    db: Database,
    id: Id,
    options: WaitOptions = {},
  ): Promise<Output> => {
    const job = await waitFor(db, this.#schema, TRACKED_JOBS, id, options);
    if (job.state !== 'completed') throw new JobFailedError(job);
    return job.output;
  };

  readonly getWorkflow = async (db: Database, id: Id): Promise<WorkflowStatus | undefined> =>
    (await read(db, this.#schema, WORKFLOWS, id))?.status;

  /** Waits until a committed workflow has completed, failed or been cancelled. */
  readonly waitForWorkflow = (db: Database, id: Id, options: WaitOptions = {}): Promise<WorkflowStatus> =>
    waitFor(db, this.#schema, WORKFLOWS, id, options);

  #byName(tx: Transaction, fn: string, name: string): Promise<boolean> {
    return call(tx, this.#schema, { name: fn, arguments: { name: TEXT } }, { name });
  }

  #control<Answer>(tx: Transaction, name: string, workflow: Id): Promise<Answer> {
    return call(tx, this.#schema, { name, arguments: { workflow: ID } }, { workflow });
  }
}
