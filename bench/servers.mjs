// A private Postgres and Redis, from `forebay dev`, and running programs against them.
import { execFile, spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { promisify } from 'node:util';
import pg from 'pg';
import { relay } from './relay.mjs';

export const FOREBAY = process.env.FOREBAY_BIN || join(process.env.CARGO_TARGET_DIR ?? 'target', 'release/forebay');

// No setting of the caller's may lead a run to some other server.
const cleanEnv = Object.fromEntries(Object.entries(process.env).filter(([name]) => !/^(FOREBAY_(?!.*_BIN$)|PG)/.test(name)));

async function dev(dir) {
  const child = spawn(FOREBAY, ['dev', '--json', '--dir', dir, '--log-level', 'warn'], { env: cleanEnv, stdio: ['ignore', 'pipe', 'inherit'] });
  const closed = once(child, 'close');
  process.on('exit', () => child.kill());
  const [line] = await Promise.race([once(createInterface(child.stdout), 'line'), closed]);
  if (typeof line !== 'string') throw new Error('forebay dev did not start');
  const stop = () => {
    child.kill();
    return closed;
  };
  return { ...JSON.parse(line), pid: child.pid, stop };
}

export async function query(url, ...statements) {
  const client = new pg.Client(url);
  await client.connect();
  let result;
  for (const statement of statements) result = await client.query(statement);
  await client.end();
  return result.rows;
}

// Runs a program to its end, and returns the JSON that it printed.
const json = (env) => async (program, ...args) => JSON.parse((await promisify(execFile)(program, args, { env })).stdout);

// Both are durable: Postgres syncs every commit, and Redis its log each second.
export async function startServers() {
  const dir = mkdtempSync(join(tmpdir(), 'forebay-bench-'));
  const first = await dev(dir);
  await query(first.database_url, "ALTER SYSTEM SET shared_buffers = '512MB'", "ALTER SYSTEM SET max_wal_size = '4GB'");
  await first.stop();
  const { database_url: postgres, redis_url: redis, pid, stop } = await dev(dir);
  const env = { ...cleanEnv, FOREBAY_DATABASE_URL: postgres, FOREBAY_REDIS_URL: redis };
  return {
    postgres, redis, env, pid,
    json: json(env),
    // The URL holds a password, and any user can read a process's arguments.
    forPeer: (url) => ({ json: json({ ...env, PEER_URL: url, FOREBAY_BIN: FOREBAY, FOREBAY_LOG_LEVEL: 'error' }) }),
    withoutRedis: { json: json({ ...env, FOREBAY_REDIS_URL: '', REDIS_URL: '', FOREBAY_DELIVERY: 'postgres' }) },
    // Runs a program with each server so many milliseconds away, there and back.
    away: (postgresMs, redisMs) => ({
      async json(...command) {
        const relays = [await relay(postgres, postgresMs), await relay(redis, redisMs)];
        const run = json({ ...env, FOREBAY_DATABASE_URL: relays[0].url, FOREBAY_REDIS_URL: relays[1].url });
        return run(...command).finally(() => relays.map(({ close }) => close()));
      },
    }),
    stop: () => stop().then(() => rmSync(dir, { recursive: true })),
  };
}
