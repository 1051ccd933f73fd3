// Turns the end of a handler into the pipe's outcome.
import { PermanentError, RetryError, Snooze } from './failures.js';
import type { Attempt } from './job.js';

const MAX_ERROR_CHARACTERS = 2000;
const MAX_CAUSES = 5;

export interface Outcome {
  type: 'done' | 'committed' | 'retry' | 'permanent' | 'snooze' | 'pause_tenant' | 'pause_queue';
  ref: number;
  output?: string | undefined;
  error?: string;
  delay_ms?: number | undefined;
}

/** The error and its causes come first, and then the stack, so that a cut loses only frames. */
function describe(thrown: unknown): string {
  try {
    if (!(thrown instanceof Error)) return typeof thrown === 'object' ? JSON.stringify(thrown) : String(thrown);
    const lines = [String(thrown)];
    for (let { cause } = thrown; cause instanceof Error && lines.length <= MAX_CAUSES; { cause } = cause) {
      lines.push(`caused by ${cause}`);
    }
    return [...lines, ...(thrown.stack?.match(/^ +at .*/gm) ?? [])].join('\n');
  } catch {
    return 'the handler threw a value that cannot be printed';
  }
}

export function success(attempt: Attempt, output: unknown): Outcome {
  const { ref } = attempt;
  if (attempt.isCompleting) return { type: 'committed', ref };
  try {
    return { type: 'done', ref, output: attempt.encodeOutput(output) };
  } catch (cause) {
    // A retry would repeat work that succeeded, only to return the same thing.
    throw new PermanentError('the handler succeeded, but its output cannot be stored', { cause });
  }
}

export function failure({ ref }: Attempt, thrown: unknown): Outcome {
  if (thrown instanceof Snooze) {
    return { type: thrown.pause ? `pause_${thrown.pause}` : 'snooze', ref, delay_ms: thrown.delay };
  }
  const error = String(describe(thrown)).slice(0, MAX_ERROR_CHARACTERS);
  if (thrown instanceof PermanentError) return { type: 'permanent', ref, error };
  return { type: 'retry', ref, error, delay_ms: thrown instanceof RetryError ? thrown.delay : undefined };
}
