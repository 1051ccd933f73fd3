import assert from 'node:assert/strict';
import { after, test } from 'node:test';
import { Client, enqueue } from 'forebay';
import { startServers } from './servers.mjs';

// The schema's name is a reserved word, so it works only where it is quoted.
const { pool, rows, transaction, stop } = await startServers('order');
after(stop);
const jobs = new Client({ schema: 'order' });
const HOUR = 3_600_000;
const row = async (job, columns) => (await rows(`SELECT ${columns} FROM "order".jobs WHERE id = $1`, job.id))[0];

test('every option reaches the job', async () => {
  const [runAt, expiresAt] = [new Date('2999-01-01T00:00:00.123Z'), new Date('2999-02-01Z')];
  const plain = { queue: 'q', priority: -3, tenant: 't', headers: { a: 'b' } };
  const retries = { maxAttempts: 2, timeout: 1500, backoff: 250, backoffFactor: 1.5, maxBackoff: HOUR };
  const rest = { runAt, expiresAt, orderKey: 'o', uniqueKey: 'u', uniqueFor: 2000, trackFor: 3000, private: true };
  const job = await transaction((tx) => jobs.enqueue(tx, 'all', undefined, { ...plain, ...retries, ...rest }));
  assert.deepEqual(
    await row(
      job,
      'queue, priority, tenant, headers, payload, max_attempts, run_at, expires_at, order_key, unique_key',
    ),
    { ...plain, payload: {}, max_attempts: 2, run_at: runAt, expires_at: expiresAt, order_key: 'o', unique_key: 'u' },
  );
  const [{ options }] = await rows('SELECT options FROM "order".job_rows WHERE id = $1', job.id);
  assert.deepEqual([options.timeout, options.unique_for, options.track_for, options.private], [1.5, 2, 3, true]);
  assert.deepEqual(Object.values(options.backoff).sort(), [0.25, 1.5, 3600]);
});

test("a delay counts from the database's clock", async () => {
  const job = await transaction((tx) => jobs.enqueue(tx, 'late', {}, { delay: HOUR }));
  assert.deepEqual(await row(job, 'extract(epoch FROM run_at - enqueued_at)::float8 AS wait'), { wait: 3600 });
});

test("many jobs keep their order, and a job's options override the shared ones", async () => {
  function* many() {
    for (let n = 0; n < 2000; n++) yield { kind: 'many', payload: n, priority: n === 1 ? 5 : undefined };
  }
  const added = await transaction((tx) => jobs.enqueueMany(tx, many(), { queue: 'many', priority: 1 }));
  assert.deepEqual(
    await rows(`SELECT id, payload, priority FROM "order".jobs WHERE queue = 'many' ORDER BY id`),
    added.map(({ id }, n) => ({ id, payload: n, priority: n === 1 ? 5 : 1 })),
  );
  assert.equal(added.length, 2000);
  assert.deepEqual(await transaction((tx) => jobs.enqueueMany(tx, [])), []);
});

test('a duplicate gets the id of the holder, and a debounced one replaces its payload', async () => {
  const twice = [1, 2].map((payload) => ({ kind: 'twin', payload }));
  for (const [debounce, payload] of [
    [false, 1],
    [true, 2],
  ]) {
    const options = { uniqueKey: `key:${debounce}`, debounce, runAt: new Date('2999') };
    const [first, second] = await transaction((tx) => jobs.enqueueMany(tx, twice, options));
    assert.deepEqual([first.duplicate, second], [false, { id: first.id, duplicate: true }]);
    assert.deepEqual(await row(first, 'payload'), { payload });
  }
});

test('a wrong argument is refused by name, and the transaction goes on', async () => {
  const wrong = [
    [{}, { attempts: 3 }, /unknown option attempts; the options are .*maxAttempts/],
    [{}, { delay: '5s' }, /delay must be a number of milliseconds/],
    [{}, { priority: 1.5 }, /priority must be a 32-bit integer/],
    [{}, { runAt: new Date(Number.NaN) }, /runAt must be a Date/],
    [{}, { workflow: 2 ** 53 }, /workflow must be an id/],
    [{}, { workflow: '9223372036854775808' }, /workflow must be an id/],
    [{}, { tenant: 7 }, /tenant must be a string/],
    [() => {}, {}, /payload must be JSON/],
    ['a\0', {}, /NUL/],
  ];
  const job = await transaction(async (tx) => {
    for (const [payload, options, message] of wrong) {
      await assert.rejects(jobs.enqueue(tx, 'a', payload, options), { name: 'InvalidError', message });
    }
    await assert.rejects(jobs.enqueue(tx), /kind is missing/);
    await assert.rejects(jobs.enqueueMany(tx, [{ name: 'a', data: 1 }]), /unknown option name/);
    const large = { kind: 'a', payload: 'x'.repeat(1_000_000) };
    await assert.rejects(jobs.enqueueMany(tx, Array(135).fill(large)), /at most 128 MiB/);
    return jobs.enqueue(tx, 'fine');
  });
  assert.deepEqual(await row(job, 'kind'), { kind: 'fine' });
  await assert.rejects(
    transaction((tx) => jobs.enqueue(tx, 'a', 'x'.repeat(2 ** 20))),
    { name: 'InvalidError' },
  );
  assert.throws(() => new Client({ schema: 'a"; --' }), /schema must be/);
});

test('FOREBAY_SCHEMA is the schema of the plain functions', async (t) => {
  process.env.FOREBAY_SCHEMA = 'order';
  t.after(() => delete process.env.FOREBAY_SCHEMA);
  assert.deepEqual(await row(await transaction((tx) => enqueue(tx, 'plain')), 'kind'), { kind: 'plain' });
});

test('publishing makes a job for each subscription that matches', async () => {
  await transaction(async (tx) => {
    await jobs.subscribe(tx, 'receipt', 'order.placed', { queue: 'events', kind: 'email.receipt', maxAttempts: 2 });
    await jobs.subscribe(tx, 'index', 'order.*', { queue: 'events', filter: { public: true }, maxAttempts: 2 });
    assert.equal(await jobs.publish(tx, 'order.placed', { public: true }, { tenant: 't' }), 2);
    assert.deepEqual([await jobs.unsubscribe(tx, 'receipt'), await jobs.unsubscribe(tx, 'receipt')], [true, false]);
    assert.equal(await jobs.publish(tx, 'order.placed'), 0);
  });
  assert.deepEqual(
    await rows(`SELECT kind, tenant, max_attempts FROM "order".jobs WHERE queue = 'events' ORDER BY kind`),
    ['email.receipt', 'order.placed'].map((kind) => ({ kind, tenant: 't', max_attempts: 2 })),
  );
});

test('a schedule is set and removed', async () => {
  await transaction((tx) => jobs.setSchedule(tx, 'digest', '0 9 * * *', 'digest', {}, { timeZone: 'Asia/Tokyo' }));
  assert.deepEqual(await rows('SELECT name, time_zone FROM "order".schedules'), [
    { name: 'digest', time_zone: 'Asia/Tokyo' },
  ]);
  assert.equal(await transaction((tx) => jobs.removeSchedule(tx, 'digest')), true);
});

test('waiting ends with a cancel, a timeout or an abort', async () => {
  const job = await transaction((tx) => jobs.enqueue(tx, 'a', {}, { trackFor: HOUR, runAt: new Date('2999') }));
  await assert.rejects(jobs.waitForResult(pool, job, { timeout: 30 }), { name: 'TimeoutError' });
  await assert.rejects(jobs.waitForResult(pool, job, { signal: AbortSignal.abort(new Error('enough')) }), /enough/);
  const waiting = jobs.waitForResult(pool, BigInt(job.id)).catch((error) => error);
  assert.equal(await transaction((tx) => jobs.cancel(tx, job.id)), 'withdrawn');
  const error = await waiting;
  assert.deepEqual([error.name, error.job.state], ['JobFailedError', 'cancelled']);
});

test('a wait that could never end is refused', async () => {
  const untracked = await transaction((tx) => jobs.enqueue(tx, 'a'));
  await assert.rejects(jobs.waitForResult(pool, untracked), /without trackFor/);
  const job = await transaction(async (tx) => {
    const own = await jobs.enqueue(tx, 'a', {}, { trackFor: HOUR });
    await assert.rejects(jobs.waitForResult(tx, own), /commit it first/);
    return own;
  });
  await transaction(async (tx) => {
    await tx.query('SET TRANSACTION ISOLATION LEVEL REPEATABLE READ');
    await assert.rejects(jobs.waitForResult(tx, job), /commit it first/);
  });
  await transaction((tx) => assert.rejects(jobs.waitForResult(tx, job, { timeout: 100 }), { name: 'TimeoutError' }));
});

test('a workflow is kept open, closed, and cancelled', async () => {
  const [empty, full] = await transaction(async (tx) => [
    await jobs.createWorkflow(tx, 'empty', { open: true, keepFor: HOUR }),
    await jobs.createWorkflow(tx, 'full', { open: true }),
  ]);
  assert.equal((await jobs.getWorkflow(pool, empty)).open, true);
  await transaction((tx) => jobs.enqueue(tx, 'a', {}, { workflow: full, runAt: new Date('2999') }));
  await transaction(async (tx) => {
    const answers = [
      await jobs.closeWorkflow(tx, empty),
      await jobs.retryWorkflow(tx, full),
      await jobs.cancelWorkflow(tx, full),
    ];
    assert.deepEqual(answers, [true, 0, true]);
  });
  assert.equal((await jobs.waitForWorkflow(pool, empty)).state, 'completed');
  const { state, total, cancelled, endedAt } = await jobs.waitForWorkflow(pool, full.id);
  assert.deepEqual([state, total, cancelled, endedAt instanceof Date], ['cancelled', 1, 1, true]);
});
