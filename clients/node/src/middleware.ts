import type { Job } from './job.js';

/** Wraps every handler. It calls `next`, and what it returns or throws is the attempt's result. */
export type Middleware = (job: Job<unknown>, next: () => Promise<unknown>) => unknown;

/** A promise that knows whether anyone has asked for its result. */
class WatchedPromise extends Promise<unknown> {
  isWatched = false;

  // biome-ignore lint/suspicious/noThenProperty: it is a promise.
  override then<A, B>(
    onValue?: ((value: unknown) => A | PromiseLike<A>) | null,
    onError?: ((error: unknown) => B | PromiseLike<B>) | null,
  ): Promise<A | B> {
    this.isWatched = true;
    return super.then(onValue, onError);
  }
}

/**
 * Runs `inner` within `middleware`. If that returns without having waited for `next`, the result is
 * still the handler's, so a forgotten `await` cannot complete a job that failed.
 * @internal
 */
export async function wrap(middleware: Middleware, job: Job, inner: () => unknown): Promise<unknown> {
  let result: WatchedPromise | undefined;
  let isRunning = false;
  const ended = (): void => {
    isRunning = false;
  };
  const returned = await middleware(job, () => {
    isRunning = true;
    result = new WatchedPromise((resolve) => resolve(inner()));
    // The plain `then`, since this does not count as watching.
    Promise.prototype.then.call(result, ended, ended);
    return result;
  });
  return result && (isRunning || !result.isWatched) ? result : returned;
}
