// Runs Forebay and its peers in turn on private servers, and prints medians and ratios.
//   node bench/run.mjs [SECTION...]      from the repository's root; ROUNDS=3
// Identical runs can differ by half, so each ratio is taken within a round, and then the median.
import { idle } from './idle.mjs';
import { pgbench } from './pgbench.mjs';
import { median, printTable } from './report.mjs';
import { FOREBAY, startServers } from './servers.mjs';
import { sweep } from './sweep.mjs';

const ROUNDS = Number(process.env.ROUNDS ?? 3);

// Each peer as tuned for its best drain, and as tuned for its best latency.
const PEERS = {
  'Graphile Worker': { driver: 'graphile-worker.mjs', burn: 'concurrency=24 pool=25 localQueue=5000 batchDelay=0 procs=2', latency: 'concurrency=24 pool=25' },
  'graphile_worker (Rust)': { driver: 'graphile-rs.mjs', burn: 'concurrency=24 localQueue=5000 batchDelay=5 queueCount=2', latency: 'concurrency=24 localQueue=5000 batchDelay=5' },
  'pg-boss': { driver: 'pg-boss.mjs', burn: 'concurrency=2 batch=20000 poll=0.5' },
  'River (Rust)': { driver: 'target/release/river-rs', burn: 'concurrency=10000 cooldown=1 poll=20 pool=50', latency: 'concurrency=100 cooldown=1' },
  BullMQ: { driver: 'bullmq.mjs', onRedis: true, burn: 'concurrency=100 chunk=1000' },
  'ChasquiMQ, tuned': { driver: 'chasquimq.mjs', onRedis: true, burn: 'concurrency=1000 batch=1000 ackBatch=1000 events=0' },
  'ChasquiMQ, as it comes': { driver: 'chasquimq.mjs', onRedis: true, burn: 'chunk=5000' },
};

// One worker process in each language. Forebay comes first, since the ratios are taken from it. A slow
// contender gets fewer jobs, so that each runs for a few seconds.
const LANGUAGES = {
  Node: {
    Forebay: { driver: 'forebay-node.mjs', burn: 'concurrency=1000' },
    BullMQ: { ...PEERS.BullMQ, burn: `${PEERS.BullMQ.burn} jobs=100000` },
  },
  Python: {
    Forebay: { driver: 'python.mjs', burn: 'library=forebay concurrency=256 jobs=150000' },
    'Forebay, async handlers': { driver: 'python.mjs', burn: 'library=forebay handler=async concurrency=256 jobs=150000' },
    Celery: { driver: 'python.mjs', onRedis: true, burn: 'library=celery pool=solo prefetch=0 jobs=10000' },
    Dramatiq: { driver: 'python.mjs', onRedis: true, burn: 'library=dramatiq concurrency=8 prefetch=1000 jobs=25000' },
    procrastinate: { driver: 'python.mjs', burn: 'library=procrastinate concurrency=8 pool=8 jobs=3000' },
  },
};

const forebay = (servers, words) => servers.json(FOREBAY, 'bench', ...words.split(' '), '--json');

function peer(servers, contender, mode) {
  const path = `bench/peers/${contender.driver}`;
  const args = [mode, ...contender[mode].split(' ')];
  const { json } = servers.forPeer(contender.onRedis ? `${servers.redis}/1` : servers.postgres);
  return path.endsWith('.mjs') ? json(process.execPath, path, ...args) : json(path, ...args);
}

// Runs every contender once in each round, and returns each one's results.
async function interleave(contenders) {
  const results = Object.fromEntries(Object.keys(contenders).map((name) => [name, []]));
  for (let round = 1; round <= ROUNDS; round++) {
    for (const [name, run] of Object.entries(contenders)) {
      results[name].push(await run());
      console.error(`round ${round}, ${name}: ${JSON.stringify(results[name].at(-1))}`);
    }
  }
  return results;
}

// Prints each column's median. A column is a function of a result and the first row's of its round.
function table(title, results, columns) {
  const [base] = Object.values(results);
  const cell = (runs, column) => median(runs.map((run, round) => column(run, base[round])).filter(Number.isFinite));
  const rows = Object.entries(results).map(([name, runs]) => [name, ...Object.values(columns).map((column) => cell(runs, column))]);
  printTable([title, ...Object.keys(columns)], rows);
}

const each = (servers, commands) => Object.fromEntries(commands.map((words) => [`\`${words}\``, () => forebay(servers, words)]));

// The plain drain, and one with each of these flags.
async function drains(servers, flags) {
  table('`forebay bench`', await interleave(each(servers, ['drain', ...flags.map((words) => `drain ${words}`)])), {
    'Jobs/s': (run) => run.jobs_per_second,
    '÷ plain drain': (run, base) => run.jobs_per_second / base.jobs_per_second,
    'WAL, bytes a job': (run) => run.wal_bytes_per_job,
    'Enqueuer, MB': (run) => run.enqueuer_megabytes,
    'Worker, MB': (run) => run.worker_megabytes,
  });
}

const SECTIONS = {
  async drain(servers) {
    const ours = async () => {
      const [drain, enqueue] = [await forebay(servers, 'drain'), await forebay(servers, 'enqueue')];
      return { jobsPerSec: drain.jobs_per_second, insertPerSec: enqueue.jobs_per_second, peakRssMb: drain.worker_megabytes };
    };
    const postgresOnly = () => forebay(servers.withoutRedis, 'drain').then((run) => ({ jobsPerSec: run.jobs_per_second, peakRssMb: run.worker_megabytes }));
    const peers = Object.keys(PEERS).map((name) => [name, () => peer(servers, PEERS[name], 'burn')]);
    table('200,000 jobs', await interleave({ Forebay: ours, 'Forebay, Postgres only': postgresOnly, ...Object.fromEntries(peers) }), {
      'Drain, jobs/s': (run) => run.jobsPerSec,
      'Forebay ÷ this': (run, base) => base.jobsPerSec / run.jobsPerSec,
      'Bulk enqueue, jobs/s': (run) => run.insertPerSec,
      'Forebay ÷ this ': (run, base) => base.insertPerSec / run.insertPerSec,
      'Worker, MB': (run) => run.peakRssMb,
    });
  },

  async languages(servers) {
    for (const [language, contenders] of Object.entries(LANGUAGES)) {
      const runs = Object.entries(contenders).map(([name, contender]) => [name, () => peer(servers, contender, 'burn')]);
      table(`One ${language} process`, await interleave(Object.fromEntries(runs)), {
        'Drain, jobs/s': (run) => run.jobsPerSec,
        'Forebay ÷ this': (run, base) => base.jobsPerSec / run.jobsPerSec,
      });
    }
  },

  async latency(servers) {
    const ours = (on) => () => forebay(on, 'latency').then((run) => ({ p50Ms: run.p50_ms, p99Ms: run.p99_ms }));
    const peers = Object.keys(PEERS).filter((name) => PEERS[name].latency).map((name) => [name, () => peer(servers, PEERS[name], 'latency')]);
    const batched = () => peer(servers, { ...PEERS['Graphile Worker'], latency: 'concurrency=24 pool=25 localQueue=5000 batchDelay=0' }, 'latency');
    table('Enqueue to handler, 200 jobs/s', await interleave({ Forebay: ours(servers), 'Forebay, Postgres only': ours(servers.withoutRedis), 'Graphile Worker, batched': batched, ...Object.fromEntries(peers) }), {
      'p50, ms': (run) => run.p50Ms,
      'Forebay ÷ this': (run, base) => base.p50Ms / run.p50Ms,
      'p99, ms': (run) => run.p99Ms,
      'Forebay ÷ this ': (run, base) => base.p99Ms / run.p99Ms,
    });
  },

  async producers(servers) {
    table('One job a transaction', await interleave({ '32 producers': () => forebay(servers, 'producers'), '32 producers, and the drain': () => forebay(servers, 'producers --drain') }), {
      'Jobs/s': (run) => run.jobs_per_second,
      'Plain table, rows/s': (run) => run.plain_rows_per_second,
      Ratio: (run) => run.ratio,
    });
  },

  variants: (servers) => drains(servers, ['--hold-snapshot', '--jobs 2000000', '--queues 200', '--concurrency 32', '--fail-half']),

  payloads: (servers) => drains(servers, ['--payload-bytes 10000 --jobs 50000 --early-checkpoint', '--payload-bytes 10000 --jobs 50000']),

  flow: (servers) => drains(servers, ['--order-keys 10000', '--tenants 10000', '--order-keys 1 --jobs 2000', '--waiting 1000000 --waiting-for key', '--waiting 1000000 --waiting-for pause']),

  features: (servers) => drains(servers, ['--track', '--track-kind', '--track --output', '--private', '--expire', '--unique', '--keep-history 1h']),

  async distance(servers) {
    const rates = { 'Jobs/s': (run) => run.jobs_per_second, '÷ the first': (run, base) => run.jobs_per_second / base.jobs_per_second };
    // The relay takes some of the same two cores, so it is also measured with no delay.
    const places = { Direct: servers, 'Through the relay': servers.away(0, 0), 'Both servers 2 ms away': servers.away(2, 2) };
    table('The plain drain', await interleave(Object.fromEntries(Object.entries(places).map(([name, on]) => [name, () => forebay(on, 'drain')]))), rates);
    const slow = 'drain --jobs 4000 --concurrency 200 --handler-ms 500';
    table('Postgres 20 ms away', await interleave(each(servers.away(20, 0), [slow, `${slow} --track`, `${slow} --track --output`])), rates);
  },

  async queues(servers) {
    table('`forebay bench`', await interleave(each(servers, ['latency', 'latency --empty-queues 3000'])), {
      'p50, ms': (run) => run.p50_ms,
      '÷ alone': (run, base) => run.p50_ms / base.p50_ms,
      'p99, ms': (run) => run.p99_ms,
    });
  },

  async workflows(servers) {
    const ours = each(servers, ['drain', 'workflows batch', 'workflows batch --jobs 1000000', 'workflows diamonds', 'workflows chain']);
    const flow = () => peer(servers, { ...PEERS.BullMQ, driver: 'bullmq-flow.mjs' }, 'burn').then((run) => ({ jobs_per_second: run.jobsPerSec, created_per_second: run.insertPerSec }));
    table('`forebay bench`', await interleave({ ...ours, "BullMQ's flows": flow }), {
      'Jobs/s': (run) => run.jobs_per_second,
      '÷ plain drain': (run, base) => run.jobs_per_second / base.jobs_per_second,
      'Created, jobs/s': (run) => run.created_per_second,
      'Enqueuer, MB': (run) => run.enqueuer_megabytes,
      'Median step, ms': (run) => run.p50_step_ms ?? NaN,
    });
  },

  pgbench: (servers) => pgbench(servers, ROUNDS),

  // OPERATIONS, such as "cancel,publish", picks some by name.
  async sweep(servers) {
    const over = await sweep(servers, process.env.OPERATIONS?.split(','));
    if (over.length === 0) return;
    console.error(`over their bounds: ${over.join(', ')}`);
    process.exitCode = 1;
  },

  async waits(servers) {
    const commands = ['overtake --by priority', 'overtake --by tenant --tenants 1', 'latency --jobs 200 --rate 20 --delay-ms 1000 --waiting 10000000'];
    table('`forebay bench`', await interleave(each(servers, commands)), { 'Longest wait, ms': (run) => run.max_ms });
  },

  async steady(servers) {
    console.log(`\nTen minutes under an old snapshot: ${JSON.stringify(await forebay(servers, 'steady --hold-snapshot'))}`);
  },

  async idle(servers) {
    console.log(`\nIdle with 200 queues: ${(await idle(servers)).toFixed(2)}% of a core`);
  },
};

const chosen = process.argv.length > 2 ? process.argv.slice(2) : Object.keys(SECTIONS);
if (!chosen.every((name) => Object.hasOwn(SECTIONS, name)) || !(ROUNDS >= 1)) {
  console.error(`usage: [ROUNDS=N] node bench/run.mjs [${Object.keys(SECTIONS).join('|')}]...`);
  process.exit(2);
}
for (const name of chosen) {
  // New servers for each section, so that none inherits another's dead rows or log.
  const servers = await startServers();
  try {
    await SECTIONS[name](servers);
  } finally {
    await servers.stop();
  }
}
