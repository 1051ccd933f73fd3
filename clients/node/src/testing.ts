// Helpers for an application's tests. They need no server and no child process.
import { AssertionError } from 'node:assert';
import { isDeepStrictEqual } from 'node:util';
import type { Adapter } from './adapters.js';
import { InvalidError } from './errors.js';
import { Attempt, type Dependency, type Host } from './job.js';
import { type Decoded, parse, stringify } from './json.js';
import type { Kind, Payload, Untyped } from './kinds.js';
import type { JobOptions, PayloadAnd, PublishOptions } from './options.js';
import { failure, success } from './outcome.js';
import type { WorkflowStatus } from './records.js';
import type { Worker } from './worker.js';

const MAX_DRAINED_JOBS = 100_000;

export interface RunJobOptions {
  id?: string | undefined;
  queue?: string | undefined;
  attempt?: number | undefined;
  maxAttempts?: number | undefined;
  priority?: number | undefined;
  tenant?: string | undefined;
  orderKey?: string | undefined;
  headers?: Readonly<Record<string, string>> | undefined;
  /** Set it for a job whose output is kept, to check that the handler's is valid. */
  trackFor?: number | undefined;
  /** What `job.workflow()` answers. */
  workflow?: Partial<WorkflowStatus> | undefined;
  /** What `job.dependencies()` answers. */
  dependencies?: readonly Partial<Dependency>[] | undefined;
  /** Aborting it cancels the job. */
  signal?: AbortSignal | undefined;
}

export interface JobResult {
  outcome: 'completed' | 'retry' | 'dead' | 'snoozed';
  /** What the handler returned, or gave to `completeIn`. */
  output?: Untyped;
  /** What the handler threw. */
  error?: unknown;
  /** The milliseconds of a `Snooze` or a `RetryError`. */
  delay?: number | undefined;
  /** Each progress that it reported. */
  progress: Untyped[];
}

class TestAttempt extends Attempt {
  output: unknown;

  override encodeOutput(output: unknown): string | undefined {
    this.output = output;
    return super.encodeOutput(output);
  }
}

function fakeHost({ workflow, dependencies = [] }: RunJobOptions, progress: unknown[]): Host {
  const request: Host['request'] = async (message) => {
    if (message.progress !== undefined) return void progress.push(parse(message.progress));
    if (message.type === 'dependencies') {
      return dependencies.map(({ output = null, ...rest }, index) => ({
        ...{ id: String(index + 1), kind: '', state: 'completed', ...rest },
        output: stringify('an output', output),
      }));
    }
    if (!workflow) throw new InvalidError('the job is in no workflow');
    const { createdAt = new Date(), endedAt = null, ...rest } = workflow;
    const counts = { total: 0, completed: 0, dead: 0, cancelled: 0 };
    const defaults = { id: '1', name: '', state: 'running', open: false, cancelling: false, ...counts };
    return { ...defaults, ...rest, created_at: createdAt, ended_at: endedAt };
  };
  return { schema: 'forebay', request };
}

/** Runs one attempt through the worker's middleware and handler, with its payload passed through JSON. */
export async function runJob<K extends Kind>(
  worker: Worker,
  kind: K,
  ...[payload = {} as Untyped, options = {}]: PayloadAnd<K, RunJobOptions>
): Promise<JobResult> {
  const policy = worker.policy(kind);
  const progress: unknown[] = [];
  const message = {
    ref: 0,
    id: options.id ?? '1',
    entry_id: '0-0',
    kind,
    queue: options.queue ?? 'default',
    attempt: options.attempt ?? 1,
    max_attempts: options.maxAttempts ?? policy.maxAttempts ?? 12,
    priority: options.priority ?? 0,
    enqueued_at_ms: Date.now(),
    timeout_ms: policy.timeout ?? 300_000,
    payload: stringify('the payload', payload),
    tracked: options.trackFor !== undefined,
    tenant: options.tenant,
    order_key: options.orderKey,
    workflow: options.workflow && (options.workflow.id ?? '1'),
    headers: options.headers,
  };
  const job = new TestAttempt(message, fakeHost(options, progress));
  const cancel = (): void => job.abort('cancelled');
  if (options.signal?.aborted) cancel();
  options.signal?.addEventListener('abort', cancel);
  try {
    success(job, await worker.dispatch(job));
    return { outcome: 'completed', output: job.output, progress };
  } catch (error) {
    const { type, delay_ms: delay } = failure(job, error);
    const isDead = type === 'permanent' || (type === 'retry' && job.attempt >= job.maxAttempts);
    return { outcome: isDead ? 'dead' : type === 'retry' ? 'retry' : 'snoozed', error, delay, progress };
  } finally {
    options.signal?.removeEventListener('abort', cancel);
  }
}

/** Options as they are after JSON: times and ids are strings. */
type Recorded<Options> = Omit<Decoded<Options>, 'workflow' | 'dependsOn'> & { workflow?: string; dependsOn?: string[] };

export type RecordedJob<P = Untyped> = Recorded<JobOptions> & { id: string; kind: string; queue: string; payload: P };
export type RecordedEvent = Recorded<PublishOptions> & { topic: string; payload: Untyped };

/**
 * Stands in for a transaction, and records what is enqueued and published.
 * To give your own fake of a database the same ability, copy `forebayQuery` onto it.
 */
export class FakeTransaction implements Adapter {
  /** The jobs that are enqueued, and neither cancelled nor drained. */
  readonly jobs: RecordedJob[] = [];
  readonly events: RecordedEvent[] = [];
  #lastId = 0;

  readonly forebayQuery = async (sql: string, parameter: string): Promise<object[]> => {
    const name = /"\w+"\.(\w+)/.exec(sql)?.[1];
    if (name === 'complete_many') return [];
    const answers = [parse<Untyped>(parameter)].flat().map((given) => this.#answer(name, given));
    return [{ answer: JSON.stringify(answers) }];
  };

  /** The jobs of one kind. */
  enqueued<K extends Kind>(kind: K): RecordedJob<Decoded<Payload<K>>>[] {
    return this.jobs.filter((job) => job.kind === kind);
  }

  /** Returns the first job of this kind, and of this payload if one is given. Throws if there is none. */
  assertEnqueued<K extends Kind>(kind: K, payload?: Payload<K>): RecordedJob<Decoded<Payload<K>>> {
    const expected = payload === undefined ? undefined : parse(stringify('the payload', payload));
    const found = this.enqueued(kind).find((job) => expected === undefined || isDeepStrictEqual(job.payload, expected));
    if (found) return found;
    const actual = this.jobs.map((job) => ({ kind: job.kind, payload: job.payload }));
    const message = `no such ${kind} job was enqueued, only ${stringify('the jobs', actual)}`;
    throw new AssertionError({ message, actual, expected: [{ kind, payload: expected }] });
  }

  /**
   * Runs every job once, and those that they enqueue here, in order and without their delays.
   * Callbacks go last. It throws the first error of a handler.
   */
  async drain(worker: Worker): Promise<JobResult[]> {
    const results: JobResult[] = [];
    const ran = new Map<string, Dependency & { workflow: string | undefined }>();
    while (this.jobs.length > 0) {
      if (results.length === MAX_DRAINED_JOBS) throw new InvalidError(`drain stops after ${MAX_DRAINED_JOBS} jobs`);
      const next = this.jobs.findIndex((job) => !job.callback);
      const {
        kind,
        payload,
        workflow,
        dependsOn = [],
        callback,
        ...job
      } = this.jobs.splice(Math.max(next, 0), 1)[0] as RecordedJob;
      if (callback === 'failed') continue;
      const dependencies = callback
        ? [...ran.values()].filter((member) => member.workflow === workflow)
        : dependsOn.flatMap((id) => ran.get(id) ?? []);
      const state = callback ? 'completed' : 'running';
      const result = await runJob(worker, kind as Kind, payload, {
        ...job,
        dependencies,
        workflow: workflow === undefined ? undefined : { id: workflow, state },
      });
      if (result.outcome !== 'completed') throw result.error;
      if (!callback) ran.set(job.id, { id: job.id, kind, state: 'completed', output: result.output, workflow });
      results.push(result);
    }
    return results;
  }

  #answer(name: string | undefined, given: Untyped): unknown {
    switch (name) {
      case 'try_enqueue':
        return this.#enqueue(given);
      case 'publish':
        this.events.push(given);
        return 0;
      case 'create_workflow':
        return ++this.#lastId;
      case 'cancel': {
        const index = this.jobs.findIndex((job) => job.id === given.jobId);
        if (index >= 0) this.jobs.splice(index, 1);
        return index >= 0 ? 'withdrawn' : 'not_found';
      }
      default:
        throw new InvalidError(`a FakeTransaction cannot stand in for ${name}, which needs Postgres`);
    }
  }

  #enqueue(given: Untyped): unknown {
    const holder =
      given.uniqueKey && this.jobs.find((job) => job.kind === given.kind && job.uniqueKey === given.uniqueKey);
    if (holder) {
      if (given.debounce && holder.debounce) holder.payload = given.payload;
      return { id: holder.id, duplicate: true };
    }
    const id = String(++this.#lastId);
    this.jobs.push({ id, queue: 'default', ...given });
    return { id, duplicate: false };
  }
}
