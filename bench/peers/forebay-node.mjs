// Forebay's Node package. First: make -C clients/node build. Keys: concurrency.
import pg from 'pg';
import { Worker } from '../../clients/node/dist/index.js';
import { forebayStore, main } from './harness.mjs';

const INSERT = "insert into forebay.staged_jobs (queue, kind, payload) select 'bench', 'noop', jsonb_array_elements($1)";

await main({
  name: 'forebay-node',
  store: (o) => forebayStore(o.url),
  // Only the drain is compared, so the queue is filled in the quickest way.
  async producer(o) {
    const db = new pg.Client(o.url);
    await db.connect();
    return { addMany: (list) => db.query(INSERT, [JSON.stringify(list)]) };
  },
  worker: (o, handle) => () => new Worker({ queues: ['bench'], concurrency: o.concurrency }).handle('noop', async (job) => handle(job.payload)).run(),
});
