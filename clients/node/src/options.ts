// The options of a job, as TypeScript and as SQL arguments. Durations are in milliseconds.
import type { Kind, Payload } from './kinds.js';
import { type ArgumentType, BOOLEAN, DURATION, ID, IDS, type Id, INTEGER, JSONB, NUMBER, TEXT, TIME } from './sql.js';

/** How a job is retried. A job's own values override its kind's. */
export interface RetryOptions {
  /** The job is dead once it has failed this many times. The default is 12. */
  maxAttempts?: number | undefined;
  /** An attempt that takes longer than this many milliseconds fails. */
  timeout?: number | undefined;
  /** The milliseconds before the first retry. The default is 2,000. */
  backoff?: number | undefined;
  /** How many times longer each further wait is. The default is 3. */
  backoffFactor?: number | undefined;
  /** The longest wait before a retry, in milliseconds. */
  maxBackoff?: number | undefined;
}

/** The options that jobs, events and schedules share. */
export interface CommonOptions {
  /** From -100 to 100. Higher goes first, and the default is 0. */
  priority?: number | undefined;
  /** Tenants share a queue fairly. */
  tenant?: string | undefined;
  /** Jobs with the same key run one at a time, in order. */
  orderKey?: string | undefined;
  headers?: Readonly<Record<string, string>> | undefined;
  /** Keeps the payload out of Redis. */
  private?: boolean | undefined;
}

/** An event's queue, retries and tracking are those of each subscription. */
export interface PublishOptions extends CommonOptions {
  /** The milliseconds to wait before the first attempt. */
  delay?: number | undefined;
  runAt?: Date | undefined;
  /** No attempt starts after this time. */
  expiresAt?: Date | undefined;
  /** While a job of this kind holds the key, another is a duplicate and is not enqueued. */
  uniqueKey?: string | undefined;
  /** Holds the unique key for this many milliseconds after the job ends. */
  uniqueFor?: number | undefined;
  /** A duplicate replaces the job that still waits. */
  debounce?: boolean | undefined;
}

export interface JobOptions extends PublishOptions, RetryOptions {
  /** Keeps the job's state, progress and output for this many milliseconds after it ends. */
  trackFor?: number | undefined;
  /** The default is `default`. */
  queue?: string | undefined;
  /** The workflow to add the job to. */
  workflow?: Id | undefined;
  /** Members of the workflow that must complete first. */
  dependsOn?: readonly Id[] | undefined;
  /** Runs once its dependencies can no longer run, even if they failed. */
  evenIfFailed?: boolean | undefined;
  /** Makes the job a callback, which runs when its workflow reaches this outcome. */
  callback?: 'completed' | 'failed' | 'ended' | undefined;
}

export interface ScheduleOptions extends CommonOptions, RetryOptions {
  queue?: string | undefined;
  /** An IANA name. The default is UTC. */
  timeZone?: string | undefined;
  /** Which ticks get a job, of those that passed while no enqueuer ran. The default is `once`. */
  missed?: 'skip' | 'once' | 'all' | undefined;
}

/** Which events a subscription takes, and the options of the jobs that it makes. */
export interface SubscribeOptions
  extends CommonOptions,
    RetryOptions,
    Pick<JobOptions, 'queue' | 'delay' | 'trackFor'> {
  /** The kind of the jobs. The default is the topic that was published. */
  kind?: string | undefined;
  /** Only events whose payload contains this JSON get a job. */
  filter?: unknown;
  /** No attempt starts later than this many milliseconds after the event. */
  expiresIn?: number | undefined;
  /** Ignores the order keys and unique keys of events. */
  ignoreKeys?: boolean | undefined;
}

export interface WorkflowOptions {
  /** Lets later transactions add members, until `closeWorkflow`. */
  open?: boolean | undefined;
  /** How many milliseconds it is kept after it ends. The default is a day. */
  keepFor?: number | undefined;
}

/** A payload may be left out if `{}` is one. */
export type PayloadAnd<K extends Kind, Options> =
  Record<never, never> extends Payload<K>
    ? [payload?: Payload<K>, options?: Options]
    : [payload: Payload<K>, options?: Options];

/** One job of many, with any options of its own. */
export type NewJob = {
  [K in Kind]: JobOptions & { kind: K } & (Record<never, never> extends Payload<K>
      ? { payload?: Payload<K> }
      : { payload: Payload<K> });
}[Kind];

type Arguments<Options> = Record<keyof Options, ArgumentType>;

const COMMON: Arguments<CommonOptions> = {
  priority: INTEGER,
  tenant: TEXT,
  orderKey: TEXT,
  headers: JSONB,
  private: BOOLEAN,
};
const RETRY: Arguments<RetryOptions> = {
  maxAttempts: INTEGER,
  timeout: DURATION,
  backoff: DURATION,
  backoffFactor: NUMBER,
  maxBackoff: DURATION,
};
const TIMES = { runAt: TIME, expiresAt: TIME };
const UNIQUENESS = { uniqueKey: TEXT, uniqueFor: DURATION, debounce: BOOLEAN };
const ADMISSION = { delay: DURATION, ...COMMON };
const RUNNING = { queue: TEXT, trackFor: DURATION, ...RETRY };

/** @internal */
export const PUBLISH_OPTIONS: Arguments<PublishOptions> = { ...TIMES, ...UNIQUENESS, ...ADMISSION };

/** @internal */
export const JOB_OPTIONS: Arguments<JobOptions> = {
  ...RUNNING,
  ...PUBLISH_OPTIONS,
  workflow: ID,
  dependsOn: IDS,
  evenIfFailed: BOOLEAN,
  callback: TEXT,
};

/** @internal */
export const SUBSCRIBE_OPTIONS: Arguments<SubscribeOptions> = {
  kind: TEXT,
  filter: JSONB,
  expiresIn: DURATION,
  ignoreKeys: BOOLEAN,
  ...RUNNING,
  ...ADMISSION,
};

/** @internal */
export const SCHEDULE_OPTIONS: Arguments<ScheduleOptions> = {
  queue: TEXT,
  timeZone: TEXT,
  missed: TEXT,
  ...COMMON,
  ...RETRY,
};
