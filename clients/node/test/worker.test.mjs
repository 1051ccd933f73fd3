import assert from 'node:assert/strict';
import { once } from 'node:events';
import { after, describe, test } from 'node:test';
import * as otel from '@opentelemetry/api';
import { InMemorySpanExporter, NodeTracerProvider, SimpleSpanProcessor } from '@opentelemetry/sdk-trace-node';
import { Client, ExactNumber, PermanentError, RetryError, Snooze, useOpenTelemetry, Worker } from 'forebay';
import { event, startServers, until } from './servers.mjs';

const schema = 'order';
const { databaseUrl, redisUrl, pool, rows, transaction, stop } = await startServers(schema);
after(stop);
await rows('CREATE TABLE effects (queue text, value jsonb)');
const client = new Client({ schema });
const HOUR = 3_600_000;
const result = (job) => client.waitForResult(pool, job, { timeout: 40_000 });
const death = (job) => result(job).then(assert.fail, (error) => error.job);
const reaches = (job, state) => until(async () => (await client.getJob(pool, job)).state === state);
const aborted = (signal) => signal.aborted || once(signal, 'abort');
let queues = 0;

/**
 * Gives a test a queue of its own. `start` runs a worker on it until the test ends.
 * A kind's policy holds on every queue, so tests must not share a kind that has one.
 */
async function setUp(t, delivery = 'stream') {
  const queue = `queue${++queues}`;
  await rows('SELECT "order".set_queue($1, delivery => $2)', queue, delivery);
  const settings = { queues: [queue], databaseUrl, schema, delivery, logLevel: 'error' };
  const shared = { queue, trackFor: HOUR };
  return {
    queue,
    worker: (options) => new Worker({ ...settings, ...(delivery === 'stream' && { redisUrl }), ...options }),
    start(worker) {
      const stopping = new AbortController();
      const running = worker.run({ signal: stopping.signal });
      t.after(() => {
        stopping.abort();
        return running;
      });
      return running;
    },
    add: (kind, payload, options) => transaction((tx) => client.enqueue(tx, kind, payload, { ...shared, ...options })),
    addMany: (kind, payloads) =>
      transaction((tx) =>
        client.enqueueMany(
          tx,
          payloads.map((payload) => ({ kind, payload })),
          shared,
        ),
      ),
    write: (tx, value) => tx.query('INSERT INTO effects VALUES ($1, $2)', [queue, value]),
    effects: async () =>
      (await rows('SELECT value FROM effects WHERE queue = $1 ORDER BY 1', queue)).map((row) => row.value),
  };
}

for (const delivery of ['stream', 'postgres']) {
  describe(`a worker with ${delivery} delivery`, { concurrency: 4, timeout: 50_000 }, () => {
    test('gives the handler the job, and keeps its progress and output', async (t) => {
      const { queue, worker, start, add } = await setUp(t, delivery);
      const seen = event();
      const echo = async (job) => {
        await job.reportProgress({ done: 2n ** 60n });
        seen.resolve(job);
        return job.payload;
      };
      start(worker({ timeout: 90_000 }).handle('echo', echo));
      const exact = new ExactNumber('12345678901234567890.12');
      const payload = { big: -(2n ** 64n), huge: 6.02e23, tiny: 1e-300, exact, text: 'é😀\n\u2028'.repeat(50_000) };
      const options = { priority: 2, tenant: 't', orderKey: 'o', maxAttempts: 3, headers: { a: 'b' } };
      const job = await add('echo', payload, options);
      assert.deepEqual(await result(job), payload);
      const { enqueuedAt, ...fields } = await seen;
      const rest = { id: job.id, kind: 'echo', queue, attempt: 1, workflowId: undefined, timeout: 90_000 };
      assert.deepEqual(fields, { ...options, ...rest, payload });
      const record = await client.getJob(pool, job);
      assert.deepEqual([record.progress, record.enqueuedAt], [{ done: 2n ** 60n }, enqueuedAt]);
      await assert.rejects((await seen).reportProgress(1), { name: 'LeaseLostError' });
    });

    test('runs as many jobs at once as its concurrency', async (t) => {
      const { worker, start, addMany } = await setUp(t, delivery);
      const jobs = await addMany('a', Array(12).fill(0));
      const full = event();
      let [running, most] = [0, 0];
      const handler = async (job) => {
        most = Math.max(most, ++running);
        if (running === 3) full.resolve();
        await full;
        await job.reportProgress(1);
        running--;
      };
      start(worker({ concurrency: 3 }).handle('a', handler));
      for (const job of jobs) await result(job);
      assert.equal(most, 3);
    });

    test('retries, snoozes and gives up', async (t) => {
      const { worker, start, add } = await setUp(t, delivery);
      const throwing =
        (error, times = Infinity) =>
        () => {
          if (times-- > 0) throw error;
          return 'done';
        };
      start(
        worker()
          .handle('plain', throwing(new TypeError('outer', { cause: new Error('inner') })), {
            maxAttempts: 2,
            backoff: 1,
          })
          .handle('permanent', throwing(new PermanentError('gone')))
          .handle('later', throwing(new RetryError('busy', { delay: 1 }), 1), { backoff: HOUR })
          .handle('snooze', throwing(new Snooze(1), 2), { maxAttempts: 1 }),
      );
      const [plain, permanent, later, snooze] = await Promise.all(
        ['plain', 'permanent', 'later', 'snooze'].map((kind) => add(kind)),
      );
      const { errors } = await death(plain);
      assert.deepEqual(
        errors.map(({ attempt }) => attempt),
        [1, 2],
      );
      assert.match(errors[0].error, /^TypeError: outer\ncaused by Error: inner\n +at .*worker.test.mjs/);
      assert.equal((await death(permanent)).errors.length, 1);
      assert.deepEqual([await result(later), await result(snooze)], ['done', 'done']);
    });

    test('aborts the signal on a timeout and on a cancel', async (t) => {
      const { worker, start, add } = await setUp(t, delivery);
      const started = { timeout: event(), cancelled: event() };
      const handler = async (job) => {
        started[job.payload].resolve(job);
        await aborted(job.signal);
        job.signal.throwIfAborted();
      };
      start(worker().handle('slow', handler, { timeout: 1000, maxAttempts: 1 }).handle('long', handler));
      const [slow, long] = [await add('slow', 'timeout'), await add('long', 'cancelled')];
      await started.cancelled;
      await transaction((tx) => client.cancel(tx, long));
      assert.deepEqual([(await death(slow)).state, (await death(long)).state], ['dead', 'cancelled']);
      for (const [reason, job] of Object.entries(started)) assert.equal((await job).signal.reason.reason, reason);
    });

    test('completes in a transaction exactly once, and never without the commit', async (t) => {
      const { worker, start, add, write, effects } = await setUp(t, delivery);
      const handler = async (job) => {
        const completing = transaction(async (tx) => {
          await write(tx, job.attempt);
          void job.reportProgress('not awaited');
          await job.completeIn(tx, job.attempt);
          if (job.attempt === 1) throw new Error('roll back');
        });
        await completing.catch(() => {});
        if (job.attempt === 2) throw new Error('after the commit');
      };
      start(worker().handle('once', handler, { backoff: 1 }));
      assert.equal(await result(await add('once')), 2);
      assert.deepEqual(await effects(), [2]);
    });

    test('runs batches, in which one job can fail alone', async (t) => {
      const { worker, start, addMany, write, effects } = await setUp(t, delivery);
      const jobs = await addMany('a', [1, 2, 3, 4, 5, 6]);
      const sizes = [];
      const handler = (members, batch) =>
        transaction(async (tx) => {
          sizes.push(members.length);
          for (const job of members) {
            if (job.payload === 2) batch.fail(job, new PermanentError('two'));
            else await write(tx, job.payload);
            batch.setOutput(job, -job.payload);
          }
          await batch.completeIn(tx);
        });
      start(worker().handleBatch('a', handler, { size: 3, wait: 600_000 }));
      assert.match((await death(jobs.splice(1, 1)[0])).errors[0].error, /two/);
      assert.deepEqual(await Promise.all(jobs.map(result)), [-1, -3, -4, -5, -6]);
      assert.deepEqual(
        [sizes, await effects()],
        [
          [3, 3],
          [1, 3, 4, 5, 6],
        ],
      );
    });

    test('at shutdown lets a job finish, and hands back one that outlasts the grace', async (t) => {
      const { worker, start, add } = await setUp(t, delivery);
      const [quick, slow, stopping] = [event(), event(), event()];
      const first = worker({ grace: 1000 })
        .handle('quick', () => quick.resolve() ?? stopping)
        .handle('outlast', (job) => slow.resolve(job) ?? aborted(job.signal));
      start(first);
      const jobs = [await add('quick'), await add('outlast', {}, { maxAttempts: 1 })];
      await Promise.all([quick, slow]);
      const stopped = first.stop();
      stopping.resolve('finished');
      await stopped;
      assert.equal((await slow).signal.reason.reason, 'shutdown');
      start(worker().fallback(() => 'again'));
      assert.deepEqual(await Promise.all(jobs.map(result)), ['finished', 'again']);
    });
  });
}

describe('a worker', { concurrency: 4, timeout: 50_000 }, () => {
  test('runs a workflow, whose jobs read the outputs before them', async (t) => {
    const { queue, worker, start } = await setUp(t);
    const sum = async (job) => (await job.dependencies()).reduce((total, { output }) => total + output, 0n);
    const report = async (job) => ({ sum: await sum(job), status: await job.workflow() });
    start(
      worker()
        .handle('count', (job) => job.payload)
        .handle('add', sum)
        .handle('report', report),
    );
    const [workflow, last] = await transaction(async (tx) => {
      const created = await client.createWorkflow(tx, 'sums');
      const counts = await created.addMany(
        [0n, 1n].map((n) => ({ kind: 'count', payload: 2n ** 60n + n })),
        { queue },
      );
      await created.add('add', {}, { queue, dependsOn: counts });
      return [created, await created.on('completed', 'report', {}, { queue, trackFor: HOUR })];
    });
    const status = await client.waitForWorkflow(pool, workflow);
    assert.deepEqual([status.id, status.name, status.state, status.completed], [workflow.id, 'sums', 'completed', 3]);
    const seen = await result(last);
    assert.deepEqual([seen.sum, seen.status.id, seen.status.state], [2n ** 62n + 2n, workflow.id, 'completed']);
    assert.deepEqual(Object.keys(seen.status).sort(), Object.keys(status).sort());
  });

  test('survives whatever a handler throws or returns', async (t) => {
    const { queue, worker, start, add } = await setUp(t);
    const circle = {};
    circle.self = circle;
    const thrown = [undefined, null, circle, 'a\0b', Symbol('s'), `x${'😀'.repeat(5_000_000)}`];
    const returned = [circle, 'x'.repeat(9 * 2 ** 20), '\0'];
    const policy = { maxAttempts: 1 };
    start(
      worker()
        .handle('throw', (job) => Promise.reject(thrown[job.payload]), policy)
        .handle('return', (job) => returned[job.payload]),
    );
    for (const job of await Promise.all(thrown.map((_, n) => add('throw', n))))
      assert.equal((await death(job)).state, 'dead');
    for (const [n, why] of [/circular/, /at most 1048576 bytes/, /NUL/].entries()) {
      assert.match((await death(await add('return', n))).errors[0].error, why);
    }
    // Nobody keeps an untracked job's output, so it need not be JSON.
    await add('return', 0, { trackFor: undefined });
    await until(async () => (await rows('SELECT FROM "order".completed_counts WHERE queue = $1', queue)).length);
  });

  test('refuses a connection that is in no transaction', async (t) => {
    const { worker, start, add } = await setUp(t);
    const connection = await pool.connect();
    t.after(() => connection.release());
    await assert.rejects(client.enqueue(connection, 'a'), /run BEGIN/);
    start(worker().handle('bare', (job) => job.completeIn(connection), { maxAttempts: 1 }));
    assert.match((await death(await add('bare'))).errors[0].error, /run BEGIN/);
  });

  test('starts a batch that is not full, and fails all of one whose handler throws', async (t) => {
    const { worker, start, addMany } = await setUp(t);
    start(
      worker()
        .handleBatch('batch.throw', () => assert.fail('all of them'), { maxAttempts: 1 })
        .handleBatch('batch.slow', (_, batch) => aborted(batch.signal), { maxAttempts: 1, timeout: 500, wait: 0 }),
    );
    for (const job of await addMany('batch.throw', [1, 2]))
      assert.match((await death(job)).errors[0].error, /all of them/);
    for (const job of await addMany('batch.slow', [1, 2])) assert.equal((await death(job)).state, 'dead');
  });

  test('does not charge a batch for one job that was cancelled, nor repeat a job with one attempt', async (t) => {
    const { worker, start, add, addMany } = await setUp(t);
    const [cancelled, other] = await addMany('batch.cancel', [1, 2]);
    const single = await add('batch.cancel', 3, { maxAttempts: 1 });
    const handler = async (_, batch) => {
      await transaction((tx) => client.cancel(tx, cancelled));
      await transaction((tx) => batch.completeIn(tx));
    };
    start(worker().handleBatch('batch.cancel', handler, { size: 3, wait: 2000 }));
    assert.equal(await result(other), null);
    assert.deepEqual((await client.getJob(pool, other)).errors, []);
    assert.deepEqual([(await death(cancelled)).state, (await death(single)).state], ['cancelled', 'dead']);
  });

  test('charges a batch that completes twice, so that it cannot run for ever', async (t) => {
    const { worker, start, addMany } = await setUp(t);
    const jobs = await addMany('batch.twice', [1, 2]);
    const handler = (_, batch) => transaction((tx) => batch.completeIn(tx).then(() => batch.completeIn(tx)));
    start(worker().handleBatch('batch.twice', handler, { maxAttempts: 2, backoff: 1 }));
    for (const job of jobs) assert.equal((await death(job)).errors.length, 2);
  });

  test("does not let a batch's repeated transaction commit without completing its jobs", async (t) => {
    const { worker, start, addMany } = await setUp(t);
    const [cancelled] = await addMany('batch.again', [1, 2]);
    const tries = event();
    const handler = async (_, batch) => {
      await transaction((tx) => client.cancel(tx, cancelled));
      const settle = () => transaction((tx) => batch.completeIn(tx)).catch((error) => error.name);
      tries.resolve([await settle(), await settle()]);
    };
    start(worker().handleBatch('batch.again', handler, { size: 2, wait: 600_000 }));
    assert.deepEqual(await tries, ['LeaseLostError', 'LeaseLostError']);
  });

  test('refuses a unique key on a subscription', () =>
    assert.rejects(
      transaction((tx) => client.subscribe(tx, 'a', 'b', { uniqueKey: 'k' })),
      /unknown option uniqueKey/,
    ));

  test('starts a waiting batch at shutdown', async (t) => {
    const { worker, start, add } = await setUp(t);
    const gathered = event();
    const patient = worker()
      .use((_, next) => gathered.resolve() ?? next())
      .handleBatch('a', () => {}, { wait: 600_000 });
    start(patient);
    const job = await add('a');
    await gathered;
    await patient.stop();
    assert.equal(await result(job), null);
  });

  test('calls middleware from the first to the last', async (t) => {
    const { worker, start, add } = await setUp(t);
    const wrap = (name) => async (job, next) => `${name}:${job.kind}(${await next()})`;
    start(
      worker()
        .use(wrap('outer'))
        .use(wrap('inner'))
        .handle('a', () => 'handler'),
    );
    assert.equal(await result(await add('a')), 'outer:a(inner:a(handler))');
  });

  test('pauses a tenant or a queue', async (t) => {
    const { queue, worker, start, add } = await setUp(t);
    start(worker().handle('a', (job) => Promise.reject(new Snooze(HOUR, { pause: job.payload }))));
    const why = async (job) => (await rows('SELECT "order".why_waiting($1) AS why', job.id))[0].why;
    for (const [pause, tenant] of [
      ['tenant', 'one'],
      ['queue', 'other'],
    ]) {
      await reaches(await add('a', pause, { tenant }), 'scheduled');
      const next = await add('a', pause, { queue, tenant });
      await until(async () => /paused/.test(await why(next)));
    }
  });

  test('takes weighted queues, and leaves a kind that it does not know', async (t) => {
    const [one, two] = [await setUp(t), await setUp(t)];
    one.start(one.worker({ queues: { [one.queue]: 3, [two.queue]: 1 } }).handle('a', (job) => job.queue));
    assert.deepEqual([await result(await one.add('a')), await result(await two.add('a'))], [one.queue, two.queue]);
    await reaches(await one.add('unknown', {}, { maxAttempts: 1 }), 'scheduled');
  });

  test('says why it cannot start', async (t) => {
    const { worker } = await setUp(t);
    const run = (options, kind = 'a') =>
      worker(options)
        .handle(kind, () => {})
        .run({ signal: t.signal });
    await assert.rejects(run({ schema: 'absent' }), /migrate/);
    await assert.rejects(run({ databaseUrl: undefined }), /DATABASE_URL/);
    await assert.rejects(run({ queues: ['no spaces'] }), { name: 'InvalidError', message: /queue/ });
    await assert.rejects(run({}, 'no spaces'), { name: 'InvalidError', message: /kind/ });
    await assert.rejects(worker().run(), /no handlers/);
    assert.throws(() => worker({ connection: {} }), /unknown option connection/);
    assert.throws(
      () =>
        worker()
          .handle('a', () => {})
          .handle('a', () => {}),
      /already has a handler/,
    );
    assert.throws(() => worker({ concurrency: 4 }).handleBatch('a', () => {}, { size: 5 }), /needs a concurrency/);
    assert.doesNotThrow(() => worker({ concurrency: 4 }).handleBatch('a', () => {}));
    assert.throws(() => worker().handle('a', async function* () {}), /generator/);
    assert.throws(() => worker().use(function* () {}), /generator/);
  });
});

test('a trace goes from the producer to the handler, and on to its follow-up job', async (t) => {
  const { worker, start, add } = await setUp(t);
  const exporter = new InMemorySpanExporter();
  new NodeTracerProvider({ spanProcessors: [new SimpleSpanProcessor(exporter)] }).register();
  useOpenTelemetry(otel);
  start(
    worker()
      .handle('first', () => add('second'))
      .handle('second', () => Promise.reject(new PermanentError())),
  );
  const [request, job] = await otel.trace
    .getTracer('test')
    .startActiveSpan('request', async (span) => [span, await add('first')]);
  await death(await result(job));
  const [first, second] = ['first', 'second'].map((name) =>
    exporter.getFinishedSpans().find((span) => span.name === name),
  );
  assert.equal(first.parentSpanContext.spanId, request.spanContext().spanId);
  assert.equal(second.parentSpanContext.spanId, first.spanContext().spanId);
  assert.deepEqual([first.status.code, second.status.code], [otel.SpanStatusCode.UNSET, otel.SpanStatusCode.ERROR]);
});
