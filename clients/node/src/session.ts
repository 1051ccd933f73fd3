// One run of a worker: this side of the protocol in docs/pipe.md.
import { ForebayError, InvalidError, LeaseLostError } from './errors.js';
import { Attempt, type Host } from './job.js';
import type { Untyped } from './kinds.js';
import { failure, type Outcome, success } from './outcome.js';
import { Pipe } from './pipe.js';

const PROTOCOL_VERSION = 1;
/** After starting handlers for this long, let the event loop send outcomes and read cancel notices. */
const SLICE_MS = 5;

export interface Launch {
  flags: readonly string[];
  env: NodeJS.ProcessEnv;
  kinds: readonly object[];
  fallback: boolean;
}

/** What a session needs of its worker. */
export interface Handlers {
  dispatch(attempt: Attempt): unknown;
  /** Told when jobs start to come, and when no more will. */
  expectMore(expectsMore: boolean): void;
}

function toError({ code, message }: { code: string; message: string }): ForebayError {
  if (code === 'invalid') return new InvalidError(message);
  return code === 'lease_lost' ? new LeaseLostError(message) : new ForebayError(message);
}

export class Session implements Host {
  schema = '';
  /** Resolves after an orderly stop, and rejects if the child fails. */
  readonly ended: Promise<void>;
  readonly #pipe: Pipe;
  readonly #handlers: Handlers;
  /** The attempts that have no outcome yet, by `ref`. */
  readonly #attempts = new Map<number, Attempt>();
  readonly #requests = new Map<number, { resolve(value: unknown): void; reject(error: Error): void }>();
  readonly #unstarted: Attempt[] = [];
  #lastRequest = 0;
  #error: ForebayError | undefined;
  #isStopping = false;
  #isClosed = false;

  constructor({ flags, env, kinds, fallback }: Launch, handlers: Handlers) {
    this.#handlers = handlers;
    this.#pipe = new Pipe(flags, env, (message) => this.#receive(message));
    this.#pipe.send({ type: 'hello', version: PROTOCOL_VERSION, pid: process.pid, kinds, fallback });
    this.ended = this.#pipe.closed.then((fault) => this.#close(fault));
  }

  stop(): void {
    this.#isStopping = true;
    this.#pipe.send({ type: 'stop' });
  }

  request(message: { ref: number }): Promise<Untyped> {
    return new Promise((resolve, reject) => {
      if (this.#isClosed || !this.#attempts.has(message.ref)) throw new LeaseLostError('the attempt has ended');
      this.#requests.set(++this.#lastRequest, { resolve, reject });
      this.#pipe.send({ ...message, request: this.#lastRequest });
    });
  }

  #receive(message: Untyped): void {
    switch (message.type) {
      case 'job': {
        const attempt = new Attempt(message, this);
        this.#attempts.set(message.ref, attempt);
        if (this.#unstarted.push(attempt) === 1) setImmediate(this.#startSome);
        break;
      }
      case 'cancel':
        this.#attempts.get(message.ref)?.abort(message.reason);
        break;
      case 'reply': {
        const request = this.#requests.get(message.request);
        this.#requests.delete(message.request);
        if (message.error) request?.reject(toError(message.error));
        else request?.resolve(message.value);
        break;
      }
      case 'ready':
        this.schema = message.schema;
        this.#handlers.expectMore(true);
        break;
      case 'stopping':
        // After the jobs that came before this message have joined their batches.
        setImmediate(() => this.#handlers.expectMore(false));
        break;
      case 'error':
        this.#error = toError(message);
        break;
    }
  }

  // Handlers that block would otherwise hold back the outcomes of those before them, until all timed out.
  readonly #startSome = (): void => {
    const deadline = performance.now() + SLICE_MS;
    let started = 0;
    for (const attempt of this.#unstarted) {
      void this.#run(attempt);
      started++;
      if (performance.now() > deadline) break;
    }
    this.#unstarted.splice(0, started);
    if (this.#unstarted.length > 0) setImmediate(this.#startSome);
  };

  async #run(attempt: Attempt): Promise<void> {
    let outcome: Outcome;
    try {
      attempt.throwIfAborted();
      outcome = success(attempt, await this.#handlers.dispatch(attempt));
    } catch (error) {
      outcome = failure(attempt, error);
    }
    this.#attempts.delete(attempt.ref);
    this.#pipe.send(outcome);
  }

  #close(fault: string | undefined): void {
    this.#isClosed = true;
    // Nobody renews their leases now, so they will run again elsewhere.
    for (const attempt of this.#attempts.values()) attempt.abort('lease_lost');
    for (const request of this.#requests.values()) request.reject(new LeaseLostError('the worker has ended'));
    this.#handlers.expectMore(false);
    if (this.#error) throw this.#error;
    // Ctrl-C kills a child that is still starting, which then has no jobs to lose.
    const wasInterrupted = this.#isStopping && this.schema === '' && fault?.startsWith('was killed');
    if (fault && !wasInterrupted) throw new ForebayError(`the forebay process ${fault}`);
  }
}
