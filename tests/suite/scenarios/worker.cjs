// The Node worker of the shared scenarios. `../scenarios.rs` says what each kind must do.

const { existsSync } = require('node:fs');
const { setTimeout: sleep } = require('node:timers/promises');
const { PermanentError, RetryError, Snooze, Worker } = require('../../../clients/node');
const pg = require('../../../clients/node/node_modules/pg');

const HOUR = 3_600_000;
const POLL = 10;

function end({ payload: { how }, attempt }) {
  if (how === 'flaky' && attempt > 1) return;
  if (how === 'later') throw new RetryError('busy', { delay: HOUR });
  if (how === 'permanent') throw new PermanentError('hopeless');
  if (how === 'snooze') throw new Snooze(HOUR);
  if (how.startsWith('pause_')) throw new Snooze(HOUR, { pause: how.replace('pause_', '') });
  throw new Error('busy');
}

async function wait(job) {
  await job.reportProgress({ percent: 50 });
  while (!existsSync(job.payload.path)) {
    if (job.signal.aborted) console.log(`job ${job.id} stopped: ${job.signal.reason.reason}`);
    job.signal.throwIfAborted();
    await sleep(POLL);
  }
}

async function charge(job) {
  const db = new pg.Client(process.env.FOREBAY_DATABASE_URL);
  await db.connect();
  try {
    await db.query('BEGIN');
    await db.query(`INSERT INTO ${process.env.FOREBAY_SCHEMA}.charges VALUES ($1)`, [job.id]);
    await job.completeIn(db, 'charged');
    await db.query(job.payload.how === 'commit' ? 'COMMIT' : 'ROLLBACK');
  } finally {
    await db.end();
  }
}

function batch(jobs, outcomes) {
  for (const job of jobs) {
    if (job.payload.how === 'permanent') outcomes.fail(job, new PermanentError('hopeless'));
    else outcomes.setOutput(job, jobs.length);
  }
}

new Worker({ concurrency: 3, grace: 2000 })
  .use((job, next) => {
    console.log(`job ${job.id} attempt ${job.attempt} started, trace ${job.headers.traceparent ?? 'none'}`);
    return next();
  })
  .handle('echo', (job) => job.payload)
  .handle('describe', (job) => ({
    id: job.id,
    kind: job.kind,
    queue: job.queue,
    attempt: job.attempt,
    max_attempts: job.maxAttempts,
    tenant: job.tenant,
    order_key: job.orderKey,
    priority: job.priority,
    headers: job.headers,
    enqueued_at: Math.floor(job.enqueuedAt.getTime() / 1000),
  }))
  .handle('end', end)
  .handle('wait', wait)
  .handle('strict', wait, { maxAttempts: 2, timeout: 1000, backoff: HOUR })
  .handle('block', (job) => {
    const neverWoken = new Int32Array(new SharedArrayBuffer(4));
    while (!existsSync(job.payload.path)) Atomics.wait(neverWoken, 0, 0, POLL);
  })
  .handle('print', (job) => {
    console.log(job.payload);
    throw new PermanentError('printed');
  })
  .handle('charge', charge)
  .handle('gather', async (job) => ({
    name: (await job.workflow()).name,
    outputs: (await job.dependencies()).map(({ output }) => output),
  }))
  .handleBatch('batch', batch, { size: 3, wait: 30_000 })
  .run();
