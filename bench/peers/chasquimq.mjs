// ChasquiMQ, on Redis 8.6 or later. First: cargo build --release in this folder.
// Keys: concurrency, batch (jobs in a read), ackBatch, events (0 turns its event stream off). Left out: the crate's default.
import { fileURLToPath } from 'node:url';
import { Redis } from 'ioredis';
import { main, redisStore } from './harness.mjs';

const LEAST_REDIS = '8.6';

// Says why it cannot run on this server, if it cannot.
async function obstacle({ url }) {
  const redis = new Redis(url);
  const [, version] = (await redis.info('server')).match(/redis_version:(\S+)/);
  redis.disconnect();
  const isOlder = version.localeCompare(LEAST_REDIS, 'en', { numeric: true }) < 0;
  return isOlder && `it needs Redis ${LEAST_REDIS} or later, and this is ${version}; FOREBAY_REDIS_BIN chooses the server`;
}

await main({
  name: 'chasquimq',
  obstacle,
  command: () => [fileURLToPath(new URL('target/release/chasquimq-rs', import.meta.url))],
  // It deletes each entry as it acknowledges it.
  store: (o) => redisStore(o.url, (redis) => redis.xlen('{chasqui:bench}:stream')),
});
