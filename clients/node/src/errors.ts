/** An error that this package raises itself. */
export class ForebayError extends Error {
  override name = 'ForebayError';
}

/** A job, an option or an argument is wrong, or breaks a limit. */
export class InvalidError extends ForebayError {
  override name = 'InvalidError';
}

/** The attempt was taken back or cancelled, so its transaction cannot commit. */
export class LeaseLostError extends ForebayError {
  override name = 'LeaseLostError';
}

/** Refuses an option that is not in `known`, since a misspelt one would be ignored in silence. */
export function checkNames(options: object, known: readonly string[]): void {
  if (typeof options !== 'object' || options === null) throw new InvalidError('options must be an object');
  for (const name of Object.keys(options)) {
    if (!known.includes(name)) throw new InvalidError(`unknown option ${name}; the options are ${known.join(', ')}`);
  }
}

/** Checks a duration, and rounds it up to whole milliseconds. */
export function milliseconds(name: string, value: unknown): number {
  if (typeof value === 'number' && value >= 0 && value <= Number.MAX_SAFE_INTEGER) return Math.ceil(value);
  throw new InvalidError(`${name} must be a number of milliseconds, 0 or more`);
}
