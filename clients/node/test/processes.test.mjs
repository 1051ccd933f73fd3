// What happens when the application or its child is signalled, blocked or killed.
import assert from 'node:assert/strict';
import { execFile, spawn } from 'node:child_process';
import { once } from 'node:events';
import { after, describe, test } from 'node:test';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { enqueue, getJob, Worker, waitForResult } from 'forebay';
import { startServers, until } from './servers.mjs';

const { databaseUrl, redisUrl, pool, rows, transaction, stop } = await startServers();
after(stop);
const PROGRAM = fileURLToPath(new URL('programs/worker.cjs', import.meta.url));

/** Enqueues a job on a queue of its own, and starts the program on that queue, in a process group of its own. */
async function launch(t, queue, { lease = '1 hour', kind = 'hang', payload, maxAttempts, env }) {
  await rows('SELECT forebay.set_queue($1, lease => $2)', queue, lease);
  const job = await transaction((tx) =>
    enqueue(tx, kind, payload, { queue, maxAttempts, trackFor: 60_000, backoff: 1 }),
  );
  const app = spawn(process.execPath, [PROGRAM, queue], {
    env: { ...process.env, DATABASE_URL: databaseUrl, REDIS_URL: redisUrl, FOREBAY_LOG_LEVEL: 'error', ...env },
    detached: true,
  });
  t.after(() => app.kill('SIGKILL'));
  let output = '';
  for (const stream of [app.stdout, app.stderr]) {
    stream.on('data', (data) => {
      output += data;
    });
  }
  return {
    job,
    app,
    prints: (pattern) => until(() => pattern.test(output)),
    // The child shares the program's standard error, so this waits until both have ended.
    gone: once(app, 'close'),
    /** Runs the job in this process, and returns the number of that attempt. */
    async rerun() {
      const worker = new Worker({ queues: [queue], databaseUrl, redisUrl, logLevel: 'error' });
      void worker.fallback(({ attempt }) => attempt).run();
      return waitForResult(pool, job).finally(() => worker.stop());
    },
  };
}

describe('processes', { concurrency: 4, timeout: 50_000 }, () => {
  test('a handler that prints and blocks for three leases keeps its job', async (t) => {
    const { job, prints } = await launch(t, 'block', { lease: '2 s', kind: 'block', payload: 6000 });
    assert.equal(await waitForResult(pool, job), 1);
    await prints(/half a line/);
  });

  test('if the application is killed, its child ends, and the job need not wait for its lease', async (t) => {
    const { app, prints, gone, rerun } = await launch(t, 'kill-app', {});
    await prints(/started/);
    app.kill('SIGKILL');
    await gone;
    assert.equal(await rerun(), 2);
  });

  test('if the child is killed, handlers are aborted, run rejects, and the job runs again', async (t) => {
    const { app, prints, gone, rerun } = await launch(t, 'kill-child', { lease: '2 s' });
    await prints(/started/);
    const { stdout } = await promisify(execFile)('ps', ['-A', '-o', 'ppid=', '-o', 'pid=']);
    process.kill(Number(stdout.match(new RegExp(`^ *${app.pid} +(\\d+)`, 'm'))[1]), 'SIGKILL');
    assert.deepEqual(await gone, [1, null]);
    await prints(/lease_lost/);
    await prints(/the forebay process was killed by SIGKILL/);
    assert.equal(await rerun(), 2);
  });

  for (const [whom, sign] of [
    ['the application', 1],
    ['both processes', -1],
  ]) {
    test(`SIGTERM to ${whom} lets the job finish`, async (t) => {
      const { job, app, prints, gone } = await launch(t, `term${sign}`, { kind: 'finish' });
      await prints(/started/);
      process.kill(sign * app.pid, 'SIGTERM');
      assert.deepEqual(await gone, [0, null]);
      assert.equal(await waitForResult(pool, job), 'finished');
    });
  }

  test('a second signal ends the application at once, and the job is not charged', async (t) => {
    const { job, app, prints, gone, rerun } = await launch(t, 'twice', { maxAttempts: 1 });
    await prints(/started/);
    await until(() => !app.kill('SIGINT'));
    assert.deepEqual(await gone, [null, 'SIGINT']);
    await rerun();
    assert.deepEqual((await getJob(pool, job)).errors, []);
  });

  for (const [queue, binary, message] of [
    ['missing', '/no/such/forebay', /could not be started: .*ENOENT/],
    ['wrong', 'echo', /does not speak the pipe protocol/],
    ['unpacked', '', /is not installed; install it, or set FOREBAY_BIN/],
  ]) {
    test(`a binary that is ${queue} gives a clear error`, async (t) => {
      const { prints, gone } = await launch(t, queue, { env: { FOREBAY_BIN: binary } });
      assert.deepEqual(await gone, [1, null]);
      await prints(message);
    });
  }
});
