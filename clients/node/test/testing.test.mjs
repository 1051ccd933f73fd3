import assert from 'node:assert/strict';
import { test } from 'node:test';
import {
  cancel,
  createWorkflow,
  enqueue,
  PermanentError,
  publish,
  RetryError,
  Snooze,
  setSchedule,
  Worker,
} from 'forebay';
import { FakeTransaction, runJob } from 'forebay/testing';

test('a fake transaction records jobs and events', async () => {
  const tx = new FakeTransaction();
  await enqueue(tx, 'a', { n: 2n ** 60n }, { queue: 'mail', delay: 5, uniqueKey: 'k' });
  assert.deepEqual(await enqueue(tx, 'a', {}, { uniqueKey: 'k' }), { id: '1', duplicate: true });
  assert.equal(await cancel(tx, await enqueue(tx, 'b')), 'withdrawn');
  await publish(tx, 'topic', 1, { tenant: 't' });
  assert.deepEqual(tx.jobs, [
    { id: '1', kind: 'a', payload: { n: 2n ** 60n }, queue: 'mail', delay: 5, uniqueKey: 'k' },
  ]);
  assert.deepEqual(tx.events, [{ topic: 'topic', payload: 1, tenant: 't' }]);
  assert.equal(tx.assertEnqueued('a', { n: 2n ** 60n }).queue, 'mail');
  assert.throws(() => tx.assertEnqueued('a', { n: 1 }), /no such a job was enqueued/);
  assert.throws(() => tx.assertEnqueued('b'), /no such b job/);
  await assert.rejects(setSchedule(tx, 'a', '@daily', 'a'), /needs Postgres/);
});

test('runJob says what would become of the job', async () => {
  const errors = {
    plain: new Error(),
    permanent: new PermanentError(),
    snooze: new Snooze(5),
    later: new RetryError('', { delay: 7 }),
  };
  const worker = new Worker().handle('throw', (job) => Promise.reject(errors[job.payload]), { maxAttempts: 2 });
  const fate = async (name, options) => {
    const { outcome, delay, error } = await runJob(worker, 'throw', name, options);
    assert.equal(error, errors[name]);
    return [outcome, delay];
  };
  assert.deepEqual(await fate('plain'), ['retry', undefined]);
  assert.deepEqual(await fate('plain', { attempt: 2 }), ['dead', undefined]);
  assert.deepEqual(await fate('permanent'), ['dead', undefined]);
  assert.deepEqual(await fate('snooze', { attempt: 2 }), ['snoozed', 5]);
  assert.deepEqual(await fate('later'), ['retry', 7]);
  await assert.rejects(runJob(worker, 'other'), /other has no handler/);
});

test('runJob gives the handler a payload from JSON, progress, completion and a signal', async () => {
  const worker = new Worker().handle('a', async (job) => {
    await job.reportProgress(typeof job.payload);
    await job.completeIn(new FakeTransaction(), job.signal.reason.reason);
  });
  assert.deepEqual(await runJob(worker, 'a', new Date(), { signal: AbortSignal.abort() }), {
    outcome: 'completed',
    output: 'cancelled',
    progress: ['string'],
  });
});

test('middleware that does not await the handler cannot hide its failure', async () => {
  const worker = new Worker()
    .use((_, next) => void next())
    .handle('late', () => new Promise((_, reject) => setImmediate(reject, new Error())))
    .handle('early', () => assert.fail());
  assert.equal((await runJob(worker, 'late')).outcome, 'retry');
  assert.equal((await runJob(worker, 'early')).outcome, 'retry');
});

test('middleware may catch a failure', async () => {
  const worker = new Worker().use((_, next) => next().catch(() => 'caught')).handle('a', () => assert.fail());
  assert.equal((await runJob(worker, 'a')).output, 'caught');
});

test('drain runs a workflow and its follow-up jobs, and throws what a handler throws', async () => {
  const tx = new FakeTransaction();
  const outputs = async (job) => (await job.dependencies()).map(({ output }) => output);
  const worker = new Worker()
    .handleBatch('count', (jobs, batch) => batch.setOutput(jobs[0], jobs[0].payload), { wait: 0 })
    .handle('list', outputs)
    .handle('report', async (job) => (await enqueue(tx, 'mail', await outputs(job))) && (await job.workflow()).state)
    .handle('mail', (job) => job.payload)
    .handle('bad', () => assert.fail('broken'));
  const workflow = await createWorkflow(tx, 'w');
  await workflow.on('ended', 'report');
  await workflow.on('failed', 'bad');
  const counts = await workflow.addMany([1, 2].map((payload) => ({ kind: 'count', payload })));
  await workflow.add('list', {}, { dependsOn: counts });
  assert.deepEqual(
    (await tx.drain(worker)).map(({ output }) => output),
    [1, 2, [1, 2], 'completed', [1, 2, [1, 2]]],
  );
  await enqueue(tx, 'bad');
  await assert.rejects(tx.drain(worker), /broken/);
});
