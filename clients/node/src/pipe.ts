// The child process `forebay work --pipe`, and the lines of JSON that pass to and from it.
import { type ChildProcessByStdio, spawn } from 'node:child_process';
import type { Readable, Writable } from 'node:stream';
import { binaryPath } from './binary.js';
import type { Untyped } from './kinds.js';

export class Pipe {
  /** Resolves when the child has ended and its last message was received: to why, unless it exited with 0. */
  readonly closed: Promise<string | undefined>;
  readonly #child: ChildProcessByStdio<Writable, Readable, null>;
  #unsent = '';

  constructor(flags: readonly string[], env: NodeJS.ProcessEnv, receive: (message: Untyped) => void) {
    const binary = binaryPath();
    // The child has pipes of its own, so nothing that a handler prints can reach them.
    const child = spawn(binary, ['work', '--pipe', ...flags], { env, stdio: ['pipe', 'pipe', 'inherit'] });
    this.#child = child;
    let fault: string | undefined;
    this.closed = new Promise((resolve) => {
      child.on('error', (error) => resolve(`could not be started: ${error.message}`));
      child.on('close', (code, signal) => {
        if (code === 0) resolve(fault);
        else resolve(fault ?? (signal ? `was killed by ${signal}` : `exited with code ${code}`));
      });
    });
    // A write fails only if the child has gone, which `closed` reports.
    child.stdin.on('error', () => {});

    let partial = '';
    child.stdout.setEncoding('utf8').on('data', (chunk: string) => {
      const lines = chunk.split('\n');
      lines[0] = partial + lines[0];
      partial = lines.pop() as string;
      try {
        for (const line of lines) receive(JSON.parse(line));
      } catch {
        fault = `does not speak the pipe protocol; is ${binary} the right program?`;
        child.kill('SIGKILL');
      }
    });
  }

  /** Messages that are sent in one turn of the event loop share a write. */
  send(message: object): void {
    if (this.#unsent === '') process.nextTick(this.#flush);
    this.#unsent += `${JSON.stringify(message)}\n`;
  }

  readonly #flush = (): void => {
    this.#child.stdin.write(this.#unsent);
    this.#unsent = '';
  };
}
