// Shared measuring code. Usage of every driver:
//   PEER_URL=URL node PEER.mjs MODE [jobs=N] [key=value ...]      prints one JSON line
// Modes:
//   burn     bulk insert (timed), then drain (timed).  procs=1 chunk=5000 cap=60 snapshot=0
//   latency  one enqueue per transaction, open loop.   rate=200 warmup=200
// A peer that cannot run on the server prints why, as `skipped`, and no figures.
// Every run first WIPES the peer's Postgres schema, or the whole Redis database in the URL.
// Inserter, producer and workers are child processes (`PEER ROLE OPTIONS_JSON`) that print JSON
// lines: a worker {start} once and {handled, lat} every 20 ms, the inserter {seconds}.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { createInterface } from 'node:readline';
import { setTimeout as sleep } from 'node:timers/promises';

export const now = () => Number(process.hrtime.bigint() / 1000n); // CLOCK_MONOTONIC, microseconds
const print = (value) => console.log(JSON.stringify(value));
const round = (x, digits = 0) => Number(x.toFixed(digits));
const PAD = 'x'.repeat(73);
const payload = (i, t) => ({ i, t, pad: PAD }); // about 100 bytes of JSON

export async function postgresStore(url, schema, table, where = 'true') {
  const { default: pg } = await import('pg');
  const connect = async () => { const c = new pg.Client(url); await c.connect(); return c; };
  const db = await connect();
  const rows = `from ${schema}.${table} where ${where}`;
  return {
    wipe: () => db.query(`drop schema if exists ${schema} cascade`),
    settle: async () => { await db.query('vacuum analyze'); await db.query('checkpoint'); },
    remaining: async () => (await db.query(`select count(*)::int n ${rows}`)).rows[0].n,
    // Held until this process exits.
    snapshot: async () => (await connect()).query('begin isolation level repeatable read; select count(*) from pg_class'),
  };
}

export async function redisStore(url, count) {
  const { Redis } = await import('ioredis');
  const redis = new Redis(url).on('error', (e) => console.error(e.message));
  return {
    wipe: () => redis.flushdb(),
    settle: () => until(async () => (await redis.info('persistence')).includes('aof_rewrite_in_progress:0'), 30),
    remaining: () => count(redis),
  };
}

// The queue is paused until a worker has started, so that all of the enqueuer's work is timed too.
export async function forebayStore(url) {
  const { default: pg } = await import('pg');
  const db = new pg.Client(url);
  await db.connect();
  const store = await postgresStore(url, 'forebay', 'jobs', "queue = 'bench'");
  return {
    ...store,
    wipe: () => db.query("select forebay.pause('bench'); select forebay.cancel(id) from forebay.jobs where queue = 'bench'"),
    release: () => db.query("select forebay.resume('bench')"),
  };
}

// Each child leads a process group, since a worker may have children of its own.
const children = new Set();
process.on('exit', () => {
  for (const child of children) {
    try { process.kill(-child.pid, 'SIGKILL'); } catch { /* It has just ended. */ }
  }
});
for (const signal of ['SIGINT', 'SIGTERM']) process.on(signal, () => process.exit(1));

export function launch(peer, role, o) {
  const [cmd, ...args] = peer.command?.(o, role) ?? [process.execPath, process.argv[1]];
  const child = spawn(cmd, [...args, role, JSON.stringify({ ...o, url: undefined })], { stdio: ['ignore', 'pipe', 'inherit'], detached: true });
  children.add(child);
  const state = { handled: 0, latencies: [], child };
  createInterface(child.stdout).on('line', (line) => {
    const { lat = [], ...rest } = JSON.parse(line);
    state.latencies.push(...lat);
    Object.assign(state, rest);
  });
  state.done = once(child, 'close').then(([code]) => {
    children.delete(child);
    if (code) throw new Error(`${role} exited with ${code}`);
    return state;
  });
  return state;
}

export async function until(test, seconds) {
  const deadline = now() + seconds * 1e6;
  while (now() < deadline) { if (await test()) return true; await sleep(5); }
  return false;
}

const peakRssMb = ({ child }) => readFileSync(`/proc/${child.pid}/status`, 'utf8').match(/VmHWM:\s+(\d+)/)[1] / 1024;
const sum = (list, f) => list.reduce((total, x) => total + f(x), 0);

const modes = {
  async burn(peer, store, o) {
    const insert = await launch(peer, 'insert', { chunk: 5000, ...o }).done;
    if ((await store.remaining()) !== o.jobs) throw new Error('insert count mismatch');
    await store.settle();
    if (o.snapshot) await store.snapshot();
    const workers = Array.from({ length: o.procs ?? 1 }, () => launch(peer, 'worker', o));
    if (!(await until(() => workers.some((w) => w.start), 30))) throw new Error('no worker started');
    const start = Math.min(...workers.map((w) => w.start ?? Infinity));
    await store.release?.();
    const handled = () => sum(workers, (w) => w.handled);
    const handledBy5s = [];
    setInterval(() => handledBy5s.push(handled()), 5000);
    // Done means the store is empty, not only that the last handler returned.
    const finished = await until(async () => handled() >= o.jobs && (await store.remaining()) === 0, o.cap ?? 60);
    const seconds = (now() - start) / 1e6;
    const completed = finished ? o.jobs : o.jobs - (await store.remaining());
    return {
      jobsPerSec: round(completed / seconds), seconds: round(seconds, 2), finished, completed, handled: handled(),
      peakRssMb: round(sum(workers, peakRssMb)), insertPerSec: round(o.jobs / insert.seconds), handledBy5s,
    };
  },

  async latency(peer, _store, o) {
    const { rate = 200, warmup = 200 } = o;
    const jobs = o.jobs + warmup;
    await launch(peer, 'insert', { ...o, chunk: 1, jobs: 0 }).done; // migrate
    const worker = launch(peer, 'worker', o);
    await until(() => worker.start, 30);
    await sleep(1000);
    await launch(peer, 'produce', { ...o, rate, jobs }).done;
    await until(() => worker.handled >= jobs, 15);
    // A peer that stalls has no figure, or it would be judged by its early jobs alone.
    if (worker.handled < jobs) return { stalledAfter: worker.handled };
    const sorted = worker.latencies.slice(warmup).sort((a, b) => a - b);
    const ms = (q) => round(sorted[Math.ceil(q * sorted.length) - 1] / 1000, 2);
    return { samples: sorted.length, p50Ms: ms(0.5), p99Ms: ms(0.99), maxMs: ms(1) };
  },
};

const roles = {
  async worker(peer, o) {
    let handled = 0;
    const lat = [];
    const start = await peer.worker(o, (data) => {
      if (data.t) lat.push(now() - data.t);
      handled++;
    });
    print({ start: now() }); // Process boot and imports are not timed; connecting is.
    setInterval(() => print({ handled, lat: lat.splice(0) }), 20);
    await start();
    await new Promise(() => {});
  },

  async insert(peer, o) {
    const producer = await peer.producer(o);
    const start = now();
    for (let from = 0; from < o.jobs; from += o.chunk) {
      await producer.addMany(Array.from({ length: Math.min(o.chunk, o.jobs - from) }, (_, k) => payload(from + k, 0)));
    }
    print({ seconds: (now() - start) / 1e6 });
  },

  async produce(peer, o) {
    const producer = await peer.producer(o);
    const start = now();
    const sends = [];
    for (let i = 0; i < o.jobs; i++) {
      const wait = start + (i * 1e6) / o.rate - now();
      if (wait > 0) await sleep(wait / 1000);
      sends.push(producer.add(payload(i, now())));
    }
    await Promise.all(sends);
  },
};

export async function main(peer) {
  const [mode, ...args] = process.argv.slice(2);
  const url = process.env.PEER_URL;
  if (roles[mode]) {
    await roles[mode](peer, { ...JSON.parse(args[0]), url });
  } else {
    const pairs = args.map((a) => a.split(/=(.*)/)).map(([k, v]) => [k, Number.isNaN(Number(v)) ? v : Number(v)]);
    const settings = { jobs: mode === 'latency' ? 2000 : 200_000, ...Object.fromEntries(pairs) };
    const o = { ...settings, url };
    const measure = modes[mode];
    if (!measure || !url) throw new Error('usage: PEER_URL=URL node PEER.mjs MODE [jobs=N] [key=value ...] (see harness.mjs)');
    const run = async () => {
      const store = await peer.store(o);
      await store.wipe();
      return measure(peer, store, o);
    };
    const skipped = await peer.obstacle?.(o);
    print({ peer: peer.name, backend: new URL(url).protocol.slice(0, -1), mode, settings, ...(skipped ? { skipped } : await run()) });
  }
  process.exit(0);
}
