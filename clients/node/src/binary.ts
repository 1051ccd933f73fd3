import { ForebayError } from './errors.js';

/** The path of the `forebay` command: `FOREBAY_BIN`, or else the one in this platform's package. */
export function binaryPath(): string {
  if (process.env.FOREBAY_BIN) return process.env.FOREBAY_BIN;
  const name = `forebay-${process.platform}-${process.arch}`;
  try {
    return require.resolve(`${name}/bin/forebay`);
  } catch {
    throw new ForebayError(
      `the package ${name}, which holds the forebay command, is not installed; install it, or set FOREBAY_BIN`,
    );
  }
}
