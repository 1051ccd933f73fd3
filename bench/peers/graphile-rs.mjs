// graphile_worker (Rust crate). First: cargo build --release in this folder.
// Keys: concurrency, pool, localQueue (size), queueCount, batchDelay (ms). Left out: the crate's default.
import { fileURLToPath } from 'node:url';
import { main, postgresStore } from './harness.mjs';

await main({
  name: 'graphile_worker-rs',
  command: () => [fileURLToPath(new URL('target/release/graphile-rs', import.meta.url))],
  store: (o) => postgresStore(o.url, 'graphile_worker', '_private_jobs'),
});
