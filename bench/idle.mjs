// The CPU that an enqueuer, a worker, Postgres and Redis use together while 200 queues are empty.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync, readdirSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { FOREBAY, query } from './servers.mjs';

const QUEUES = Array.from({ length: 200 }, (_, n) => `idle${n}`);
const SECONDS = 60;

// The CPU seconds of these processes and all their descendants, dead ones included. Linux only.
function cpuSeconds(roots) {
  const stats = readdirSync('/proc').filter((name) => /^\d+$/.test(name)).flatMap((pid) => {
    try {
      const fields = readFileSync(`/proc/${pid}/stat`, 'utf8').split(') ').at(-1).split(' ').map(Number);
      return [{ pid: Number(pid), parent: fields[1], ticks: fields[11] + fields[12] + fields[13] + fields[14] }];
    } catch {
      return []; // It has just ended.
    }
  });
  const ticks = (stat) => stats.filter(({ parent }) => parent === stat.pid).reduce((sum, child) => sum + ticks(child), stat.ticks);
  return stats.filter(({ pid }) => roots.includes(pid)).reduce((sum, stat) => sum + ticks(stat), 0) / 100;
}

// `forebay dev` is the parent of both servers. It is held still meanwhile, since it also has a dashboard.
export async function idle(servers) {
  const start = (...args) => spawn(FOREBAY, ['--log-level', 'warn', ...args], { env: servers.env, stdio: 'inherit' });
  const children = [start('enqueuer', '--listen', '127.0.0.1:0'), start('work', ...QUEUES.flatMap((queue) => ['--queue', queue]), '--', 'true')];
  process.on('exit', () => children.map((child) => child.kill()));
  process.kill(servers.pid, 'SIGSTOP');
  try {
    return await measure(servers, [servers.pid, ...children.map((child) => child.pid)]);
  } finally {
    await Promise.all(children.filter((child) => child.kill()).map((child) => once(child, 'close')));
    process.kill(servers.pid, 'SIGCONT');
  }
}

async function measure(servers, pids) {
  await query(servers.postgres, `SELECT forebay.enqueue('noop', queue => q) FROM unnest('{${QUEUES}}'::text[]) AS q`);
  for (let tries = 0; (await query(servers.postgres, 'SELECT FROM forebay.jobs LIMIT 1')).length > 0; tries++) {
    if (tries === 600) throw new Error('the idle queues were not drained');
    await sleep(100);
  }
  await sleep(5000);
  const before = cpuSeconds(pids);
  await sleep(SECONDS * 1000);
  return (100 * (cpuSeconds(pids) - before)) / SECONDS;
}
