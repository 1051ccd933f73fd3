// What a handler can throw to choose its job's fate. Anything else is retried after the backoff.
import { checkNames, ForebayError, InvalidError, milliseconds } from './errors.js';

/** Makes the job dead at once, whatever attempts it has left. */
export class PermanentError extends Error {
  override name = 'PermanentError';
}

/** Fails the attempt, and retries after `delay` milliseconds instead of the backoff. */
export class RetryError extends Error {
  override name = 'RetryError';
  readonly delay: number;

  constructor(message: string, options: { delay: number; cause?: unknown }) {
    super(message, options);
    this.delay = milliseconds('delay', options?.delay);
  }
}

/** Runs the job again after `delay` milliseconds, without counting this attempt as a failure. */
export class Snooze extends Error {
  override name = 'Snooze';
  readonly delay: number;
  /** What is paused for as long, on every worker. Use it when a service answers "too many requests". */
  readonly pause: 'tenant' | 'queue' | undefined;

  constructor(delay: number, options: { pause?: 'tenant' | 'queue' } = {}) {
    super(`snoozed for ${delay} ms`);
    checkNames(options, ['pause']);
    if (![undefined, 'tenant', 'queue'].includes(options.pause))
      throw new InvalidError('pause must be tenant or queue');
    this.delay = milliseconds('delay', delay);
    this.pause = options.pause;
  }
}

export type AbortReason = 'cancelled' | 'timeout' | 'lease_lost' | 'shutdown';

/** The `reason` of a job's signal. */
export class JobAbortedError extends ForebayError {
  // The name by which Node's own functions report an abort.
  override name = 'AbortError';
  readonly reason: AbortReason;

  constructor(reason: AbortReason) {
    super(`the attempt was stopped: ${reason}`);
    this.reason = reason;
  }
}
