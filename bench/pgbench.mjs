// `SELECT forebay.enqueue(...)` from pgbench, against an insert into a plain indexed table.
// Each transaction has one of them. The enqueuer of `forebay dev` leads throughout, since it is what
// makes producers notify.
import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { median, printTable } from './report.mjs';
import { query } from './servers.mjs';

const CLIENTS = 32;
const PAYLOAD = JSON.stringify({ text: 'x'.repeat(88) });

// The same table as in `forebay bench producers`: what an application would write for itself.
const PLAIN_TABLE = `
  CREATE TABLE plain (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, queue text NOT NULL, kind text NOT NULL,
    payload jsonb NOT NULL, run_at timestamptz NOT NULL DEFAULT now());
  CREATE INDEX ON plain (queue, run_at)`;
const INSERT = `INSERT INTO plain (queue, kind, payload) VALUES ('unworked', 'noop', :payload) RETURNING id`;
const ENQUEUE = `SELECT forebay.enqueue('noop', :payload, queue => 'unworked')`;

// `forebay bench producers` has the first form, as has an application that also writes something else.
const FORMS = {
  'Between BEGIN and COMMIT': (statement) => `BEGIN;\n${statement};\nCOMMIT;`,
  'As a lone statement': (statement) => statement,
};

// A run takes two seconds. The first is not counted, since a connection's first statements fill its caches.
async function commitsPerSecond(servers, protocol, script) {
  const url = new URL(servers.postgres);
  // Any user can read a process's arguments, so the password goes in a variable.
  const env = { ...servers.env, PGPASSWORD: decodeURIComponent(url.password) };
  url.password = '';
  const payload = protocol === 'simple' ? `'${PAYLOAD}'` : PAYLOAD;
  const flags = ['--no-vacuum', `--client=${CLIENTS}`, `--protocol=${protocol}`, `--define=payload=${payload}`, '--time=2', '--progress=1', '--file=-'];
  const run = promisify(execFile)('pgbench', [...flags, url.href], { env });
  run.child.stdin.end(script);
  const { stdout, stderr } = await run;
  const [, first] = stderr.match(/progress: 1\.0 s, ([\d.]+) tps/) ?? [];
  const [, total] = stdout.match(/actually processed: (\d+)/) ?? [];
  if (!first || !total) throw new Error(`pgbench gave no rate: ${stderr}`);
  return Number(total) - Number(first);
}

export async function pgbench(servers, rounds = 5) {
  // No worker reads this queue, so after its first job the rest wait in staging.
  await query(servers.postgres, PLAIN_TABLE, "SELECT forebay.set_queue('unworked', window_jobs => 1)");
  const rows = [];
  for (const [name, form, protocol] of Object.entries(FORMS).flatMap((entry) => [[...entry, 'simple'], [...entry, 'prepared']])) {
    const [inserts, jobs] = [[], []];
    for (let round = 0; round < rounds; round++) {
      inserts.push(await commitsPerSecond(servers, protocol, form(INSERT)));
      jobs.push(await commitsPerSecond(servers, protocol, form(ENQUEUE)));
    }
    const ratios = jobs.map((rate, round) => rate / inserts[round]);
    rows.push([`${name}, ${protocol} protocol`, Math.round(median(jobs)), Math.round(median(inserts)), median(ratios), Math.min(...ratios), Math.max(...ratios)]);
  }
  printTable([`\`enqueue\` from ${CLIENTS} pgbench clients`, 'Jobs/s', 'Plain table, rows/s', 'Ratio', 'Lowest', 'Highest'], rows);
}
