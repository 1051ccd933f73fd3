// The drivers in bench/python, which has their packages in .venv. Keys: library, and the driver's own.
import { fileURLToPath } from 'node:url';
import { forebayStore, main, postgresStore, redisStore } from './harness.mjs';

const path = (name) => fileURLToPath(new URL(name, import.meta.url));

const STORES = {
  forebay: forebayStore,
  celery: (url) => redisStore(url, async (redis) => (await redis.llen('bench')) + (await redis.hlen('unacked'))),
  dramatiq: (url) => redisStore(url, (redis) => redis.hlen('dramatiq:bench.msgs')),
  procrastinate: (url) => postgresStore(url, 'procrastinate', 'procrastinate_jobs'),
};

await main({
  name: 'python',
  store: (o) => STORES[o.library](o.url),
  command: (o, role) => (o.library === 'forebay' && role === 'insert'
    ? [process.execPath, path('forebay-node.mjs')]
    : [path('../python/.venv/bin/python'), path(`../python/${o.library}_driver.py`)]),
});
