import { types } from 'node:util';
import { type BatchHandler, Gatherer } from './batch.js';
import { checkNames, InvalidError, milliseconds } from './errors.js';
import type { Job } from './job.js';
import type { Decoded } from './json.js';
import type { Kind, Payload, Untyped } from './kinds.js';
import { type Middleware, wrap } from './middleware.js';
import type { RetryOptions } from './options.js';
import { type Launch, Session } from './session.js';
import { inSpan } from './tracing.js';

const DEFAULT_CONCURRENCY = 32;
const DEFAULT_BATCH = { size: 100, wait: 50 };
const MAX_WAIT_MS = 600_000;
const STOP_SIGNALS = ['SIGINT', 'SIGTERM'] as const;
/** npm passes on a Ctrl-C that the terminal has also sent, so a signal this soon after the first is an echo. */
const ECHO_MS = 500;

/** Returning completes the job, and the value is its output. Throwing fails the attempt. */
export type Handler<Payload = Untyped> = (job: Job<Payload>) => unknown;

/** A setting that is left out comes from its variable, as for the `forebay` command. */
export interface WorkerOptions {
  /** The queues, in turn or with weights such as `{ mail: 3, reports: 1 }`. The default is `['default']`. */
  queues?: readonly string[] | Readonly<Record<string, number>> | undefined;
  /** Takes from a queue only while those before it are empty. */
  strict?: boolean | undefined;
  /** Jobs at once. The default is 32, or the largest batch's size if that is more. */
  concurrency?: number | undefined;
  /** The milliseconds that an attempt may take, unless its job or kind says otherwise. The default is 5 minutes. */
  timeout?: number | undefined;
  /** The milliseconds that running jobs get to finish at shutdown. The default is 25 seconds. */
  grace?: number | undefined;
  /** An address, such as `127.0.0.1:9465`, on which to serve `/metrics`, `/healthz` and `/readyz`. */
  listen?: string | undefined;
  databaseUrl?: string | undefined;
  redisUrl?: string | undefined;
  schema?: string | undefined;
  /** The start of the Redis keys. */
  prefix?: string | undefined;
  /** `postgres` needs no Redis. */
  delivery?: 'stream' | 'postgres' | undefined;
  logLevel?: 'error' | 'warn' | 'info' | 'debug' | undefined;
  logFormat?: 'text' | 'json' | undefined;
}

/** The policy of a kind, for those of its jobs that do not have their own. */
export interface KindOptions extends RetryOptions {}

export interface BatchOptions extends KindOptions {
  /** The most jobs in a batch, up to the worker's concurrency. The default is 100, or that if it is less. */
  size?: number | undefined;
  /** The milliseconds that a batch's first job waits for more. The default is 50. */
  wait?: number | undefined;
}

export interface RunOptions {
  /** Stops the worker. If you give one, SIGINT and SIGTERM are left to you. */
  signal?: AbortSignal | undefined;
}

// These go as variables, since other users of the machine can read a process's flags.
const VARIABLES = {
  databaseUrl: 'FOREBAY_DATABASE_URL',
  redisUrl: 'FOREBAY_REDIS_URL',
  schema: 'FOREBAY_SCHEMA',
  prefix: 'FOREBAY_PREFIX',
  delivery: 'FOREBAY_DELIVERY',
  logLevel: 'FOREBAY_LOG_LEVEL',
  logFormat: 'FOREBAY_LOG_FORMAT',
} as const;

function count(name: string, value: number): number {
  if (Number.isSafeInteger(value) && value >= 1) return value;
  throw new InvalidError(`${name} must be a whole number, 1 or more`);
}

function declare(kind: string, options: KindOptions): object {
  const duration = (name: 'timeout' | 'backoff' | 'maxBackoff'): number | undefined =>
    options[name] === undefined ? undefined : milliseconds(name, options[name]);
  return {
    kind,
    max_attempts: options.maxAttempts === undefined ? undefined : count('maxAttempts', options.maxAttempts),
    timeout_ms: duration('timeout'),
    backoff_ms: duration('backoff'),
    backoff_factor: options.backoffFactor,
    max_backoff_ms: duration('maxBackoff'),
  };
}

function queueFlags(queues: WorkerOptions['queues'] = ['default']): string[] {
  if (typeof queues !== 'object' || Object.keys(queues).length === 0) {
    throw new InvalidError('queues must be an array of names, or an object of weights, and not empty');
  }
  const names = Array.isArray(queues) ? queues : Object.entries(queues).map(([name, weight]) => `${name}=${weight}`);
  return names.map((name) => `--queue=${name}`);
}

/** Runs jobs in this process. A child process reads them, renews their leases and records their outcomes. */
export class Worker {
  readonly #options: WorkerOptions;
  readonly #handlers = new Map<string, Handler>();
  readonly #policies = new Map<string, KindOptions>();
  readonly #middleware: Middleware[] = [];
  readonly #gatherers: Gatherer[] = [];
  #fallback: Handler | undefined;
  #session: Session | undefined;

  constructor(options: WorkerOptions = {}) {
    checkNames(options, ['queues', 'strict', 'concurrency', 'timeout', 'grace', 'listen', ...Object.keys(VARIABLES)]);
    if (options.concurrency !== undefined) count('concurrency', options.concurrency);
    this.#options = { ...options };
  }

  /** Sets the handler of a kind. */
  handle<K extends Kind>(kind: K, handler: Handler<Decoded<Payload<K>>>, options: KindOptions = {}): this {
    this.#checkChange(handler);
    checkNames(options, ['maxAttempts', 'timeout', 'backoff', 'backoffFactor', 'maxBackoff']);
    if (this.#handlers.has(kind)) throw new InvalidError(`${kind} already has a handler`);
    this.#policies.set(kind, { ...options });
    this.#handlers.set(kind, handler);
    return this;
  }

  /** Sets a handler that takes many jobs of a kind at once. Each job counts towards the concurrency. */
  handleBatch<K extends Kind>(kind: K, handler: BatchHandler<Decoded<Payload<K>>>, options: BatchOptions = {}): this {
    this.#checkChange(handler);
    const { concurrency = Number.POSITIVE_INFINITY } = this.#options;
    const { size = Math.min(DEFAULT_BATCH.size, concurrency), wait = DEFAULT_BATCH.wait, ...policy } = options;
    // Such a batch would never fill, and always wait.
    if (count('size', size) > concurrency) {
      throw new InvalidError(`a batch of ${size} needs a concurrency of at least as much`);
    }
    if (milliseconds('wait', wait) > MAX_WAIT_MS) throw new InvalidError('wait must be at most 10 minutes');
    const gatherer = new Gatherer(handler, size, wait);
    this.handle(kind, (job) => gatherer.add(job), policy);
    this.#gatherers.push(gatherer);
    return this;
  }

  /** Handles every kind that has no handler. Without one, such jobs wait for another worker. */
  fallback(handler: Handler): this {
    this.#checkChange(handler);
    this.#fallback = handler;
    return this;
  }

  /** Adds middleware. The first one added is the outermost. */
  use(middleware: Middleware): this {
    this.#checkChange(middleware);
    this.#middleware.push(middleware);
    return this;
  }

  /**
   * Runs jobs until SIGINT, SIGTERM or `stop`, and then lets the running ones finish.
   * It rejects if the worker cannot start, or if its child process dies.
   */
  async run(options: RunOptions = {}): Promise<void> {
    checkNames(options, ['signal']);
    const { signal } = options;
    if (this.#session) throw new InvalidError('the worker is already running');
    if (this.#handlers.size === 0 && !this.#fallback) throw new InvalidError('the worker has no handlers');
    if (signal?.aborted) return;

    const session = new Session(this.#launch(), {
      dispatch: (job) => this.dispatch(job),
      expectMore: (expectsMore) => {
        for (const gatherer of this.#gatherers) gatherer.expectMore(expectsMore);
      },
    });
    // With the listeners gone, a second signal ends the process as usual.
    const unlisten = (): void => {
      signal?.removeEventListener('abort', stop);
      for (const name of STOP_SIGNALS) process.off(name, stop);
    };
    const stop = (): void => {
      setTimeout(unlisten, ECHO_MS).unref();
      session.stop();
    };
    if (signal) signal.addEventListener('abort', stop);
    else for (const name of STOP_SIGNALS) process.on(name, stop);
    this.#session = session;
    try {
      await session.ended;
    } finally {
      unlisten();
      this.#session = undefined;
    }
  }

  /** Takes no more jobs, and resolves when `run` ends. A failure is reported by `run`. */
  async stop(): Promise<void> {
    this.#session?.stop();
    await this.#session?.ended.catch(() => {});
  }

  /** The policy of a kind that this worker handles. @internal */
  policy(kind: string): KindOptions {
    const policy = this.#policies.get(kind);
    if (!policy && !this.#fallback) throw new InvalidError(`${kind} has no handler`);
    return { ...policy, timeout: policy?.timeout ?? this.#options.timeout };
  }

  /** Calls the job's middleware and handler. @internal */
  dispatch(job: Job): unknown {
    return inSpan(job, this.#call);
  }

  readonly #call = (job: Job, depth = 0): unknown => {
    const middleware = this.#middleware[depth];
    if (middleware) return wrap(middleware, job, () => this.#call(job, depth + 1));
    // The child sends only the kinds that were declared to it.
    const handler = (this.#handlers.get(job.kind) ?? this.#fallback) as Handler;
    return handler(job);
  };

  #checkChange(handler: unknown): void {
    if (typeof handler !== 'function') throw new InvalidError('a handler or middleware must be a function');
    // Calling one runs none of its code, so its jobs would complete with their work undone.
    if (types.isGeneratorFunction(handler)) throw new InvalidError('a handler or middleware cannot be a generator');
    if (this.#session) throw new InvalidError('add handlers and middleware before the worker runs');
  }

  #launch(): Launch {
    const options = this.#options;
    const concurrency =
      options.concurrency ?? Math.max(DEFAULT_CONCURRENCY, ...this.#gatherers.map(({ size }) => size));
    const flags = [...queueFlags(options.queues), `--concurrency=${concurrency}`];
    if (options.strict) flags.push('--strict');
    if (options.listen) flags.push(`--listen=${options.listen}`);
    for (const name of ['timeout', 'grace'] as const) {
      if (options[name] !== undefined) flags.push(`--${name}=${milliseconds(name, options[name])}ms`);
    }
    const env = { ...process.env };
    for (const [name, variable] of Object.entries(VARIABLES)) {
      env[variable] = options[name as keyof typeof VARIABLES] ?? env[variable];
    }
    const kinds = [...this.#policies].map(([kind, policy]) => declare(kind, policy));
    return { flags, env, kinds, fallback: this.#fallback !== undefined };
  }
}
