// A private Postgres, Redis and enqueuer for one test file, and helpers that wait on them.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { setTimeout as sleep } from 'node:timers/promises';
import { binaryPath } from 'forebay';
import pg from 'pg';

// No setting of the caller's may lead a test to some other server.
for (const name of Object.keys(process.env)) {
  if (/^(FOREBAY_(?!(.*_)?BIN$)|PG|DATABASE_URL|REDIS_URL)/.test(name)) delete process.env[name];
}

export async function startServers(schema = 'forebay') {
  const dir = mkdtempSync(join(tmpdir(), 'forebay-node-'));
  const flags = ['--json', '--dir', dir, '--schema', schema, '--log-level', 'error'];
  const child = spawn(binaryPath(), ['dev', ...flags], { stdio: ['ignore', 'pipe', 'inherit'] });
  process.on('exit', () => child.kill());
  const closed = once(child, 'close');
  const [line] = await Promise.race([once(createInterface(child.stdout), 'line'), closed]);
  if (typeof line !== 'string') throw new Error('forebay dev did not start');
  const { database_url: databaseUrl, redis_url: redisUrl } = JSON.parse(line);
  // Stopping the servers ends the idle connections.
  const pool = new pg.Pool({ connectionString: databaseUrl, max: 20 }).on('error', () => {});
  return {
    databaseUrl,
    redisUrl,
    pool,
    rows: async (sql, ...parameters) => (await pool.query(sql, parameters)).rows,
    transaction: (body) => transaction(pool, body),
    async stop() {
      await pool.end();
      child.kill();
      await closed;
      rmSync(dir, { recursive: true });
    },
  };
}

async function transaction(pool, body) {
  const client = await pool.connect();
  try {
    await client.query('BEGIN');
    const result = await body(client);
    await client.query('COMMIT');
    return result;
  } catch (error) {
    await client.query('ROLLBACK');
    throw error;
  } finally {
    client.release();
  }
}

/** Returns the first truthy answer of `ask`. */
export async function until(ask) {
  for (const deadline = Date.now() + 40_000; Date.now() < deadline; await sleep(20)) {
    const answer = await ask();
    if (answer) return answer;
  }
  throw new Error(`gave up waiting for ${ask}`);
}

/** A promise with a `resolve` method. */
export function event() {
  let resolve;
  const promise = new Promise((settle) => {
    resolve = settle;
  });
  return Object.assign(promise, { resolve });
}
