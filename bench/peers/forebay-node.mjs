// Forebay's Node package. First: make -C clients/node build. Keys: concurrency.
import pg from 'pg';
import { enqueueMany, Worker } from '../../clients/node/dist/index.js';
import { forebayStore, main } from './harness.mjs';

await main({
  name: 'forebay-node',
  store: (o) => forebayStore(o.url),
  async producer(o) {
    const db = new pg.Client(o.url);
    await db.connect();
    return { addMany: (list) => enqueueMany(db, list.map((payload) => ({ kind: 'noop', payload })), { queue: 'bench' }) };
  },
  worker: (o, handle) => () => {
    const options = { queues: ['bench'], concurrency: o.concurrency, logLevel: 'error' };
    return new Worker(options).handle('noop', async (job) => handle(job.payload)).run();
  },
});
