// Gathers the attempts of one kind, and calls their handler once for them all.
import type { Transaction } from './adapters.js';
import { InvalidError, LeaseLostError } from './errors.js';
import { Snooze } from './failures.js';
import { Attempt, type Job } from './job.js';
import type { Untyped } from './kinds.js';

/** Lets a batch handler treat its jobs one by one. */
export interface Batch {
  /** Aborts once the signal of every job has. */
  readonly signal: AbortSignal;
  /** Ends one job as if its handler had thrown `error`. The rest go on. */
  fail(job: Job, error: unknown): void;
  setOutput(job: Job, output: unknown): void;
  /** Completes every job that has not failed as part of `tx`. Call it last, and then commit. */
  completeIn(tx: Transaction): Promise<void>;
}

/** If it returns, each job that it has not failed is complete. If it throws, they all fail. */
export type BatchHandler<Payload = Untyped> = (jobs: Job<Payload>[], batch: Batch) => unknown;

interface Member {
  attempt: Attempt;
  resolve(output: unknown): void;
  reject(error: unknown): void;
}

function allAborted(attempts: readonly Attempt[]): AbortSignal {
  const controller = new AbortController();
  let left = attempts.length;
  for (const { signal } of attempts) {
    const count = (): void => {
      if (--left === 0) controller.abort(signal.reason);
    };
    if (signal.aborted) count();
    else signal.addEventListener('abort', count);
  }
  return controller.signal;
}

async function runBatch(handler: BatchHandler, members: readonly Member[]): Promise<void> {
  const outputs = new Map<Attempt, unknown>();
  const errors = new Map<Attempt, unknown>();
  for (const { attempt } of members) {
    try {
      attempt.throwIfAborted();
      outputs.set(attempt, undefined);
    } catch (error) {
      errors.set(attempt, error);
    }
  }
  const attempts = [...outputs.keys()];
  const own = (job: Job): Attempt => {
    if (outputs.has(job as Attempt)) return job as Attempt;
    throw new InvalidError('that is not a job of this batch');
  };
  let signal: AbortSignal | undefined;
  // Kept apart from `errors`, or a handler that tried its transaction again would commit it and complete no job.
  const handedBack = new Set<Attempt>();
  const batch: Batch = {
    get signal() {
      signal ??= allAborted(attempts);
      return signal;
    },
    fail: (job, error) => void errors.set(own(job), error),
    setOutput: (job, output) => void outputs.set(own(job), output),
    async completeIn(tx) {
      const completing = new Map([...outputs].filter(([attempt]) => !errors.has(attempt)));
      const isFirstCall = !attempts.some((attempt) => attempt.isCompleting);
      handedBack.clear();
      try {
        await Attempt.completeIn(tx, completing);
      } catch (error) {
        // One job that was cancelled or taken back must not cost the others an attempt.
        // But a job with one attempt may not run twice, and a second call may fail because of the first.
        if (error instanceof LeaseLostError && isFirstCall) {
          for (const attempt of completing.keys()) if (attempt.maxAttempts > 1) handedBack.add(attempt);
        }
        throw error;
      }
    },
  };
  try {
    if (attempts.length > 0) await handler([...attempts], batch);
  } catch (error) {
    for (const attempt of attempts) if (!errors.has(attempt)) errors.set(attempt, error);
  }
  // Not sooner: a failed job must not be retried while the handler may still be using it.
  for (const { attempt, resolve, reject } of members) {
    if (handedBack.has(attempt)) reject(new Snooze(0));
    else if (errors.has(attempt)) reject(errors.get(attempt));
    else resolve(outputs.get(attempt));
  }
}

/**
 * Turns a batch handler into a handler of single jobs, so that middleware sees each job as usual.
 * A batch starts when it has `size` jobs, or `wait` milliseconds after its first.
 * @internal
 */
export class Gatherer {
  readonly size: number;
  readonly #wait: number;
  readonly #handler: BatchHandler;
  readonly #members: Member[] = [];
  #timer: NodeJS.Timeout | undefined;
  #expectsMore = false;

  constructor(handler: BatchHandler, size: number, wait: number) {
    this.#handler = handler;
    this.size = size;
    this.#wait = wait;
  }

  add(job: Job): Promise<unknown> {
    return new Promise((resolve, reject) => {
      const length = this.#members.push({ attempt: job as Attempt, resolve, reject });
      if (length >= this.size || !this.#expectsMore) this.#start();
      else if (length === 1) this.#timer = setTimeout(() => this.#start(), this.#wait);
    });
  }

  /** Says whether more jobs can come. Waiting for them is useless unless the worker is taking jobs. */
  expectMore(expectsMore: boolean): void {
    this.#expectsMore = expectsMore;
    if (!expectsMore) this.#start();
  }

  #start(): void {
    clearTimeout(this.#timer);
    void runBatch(this.#handler, this.#members.splice(0));
  }
}
