// The operations that have a figure to meet, timed from a client while an enqueuer leads.
import { setTimeout as sleep } from 'node:timers/promises';
import pg from 'pg';
import { median, printTable } from '../report.mjs';
import { milliseconds } from './installation.mjs';

const ROUNDS = 3;
const MOST_GROWTH = 12;
const MOST_SCHEDULE_MS = 1;

const CANCELLING = {
  'in separate transactions': async (client, ids) => {
    const rows = [];
    for (const id of ids) rows.push(...(await client.query('SELECT forebay.cancel($1) AS outcome', [id])).rows);
    return { rows };
  },
  'in one transaction': (client, ids) => client.query('SELECT forebay.cancel(id) AS outcome FROM unnest($1::bigint[]) AS id', [ids]),
  'by cancel_many': (client, ids) => client.query('SELECT outcome FROM forebay.cancel_many($1)', [ids]),
};

async function untilInFlight(client, jobs) {
  for (let tries = 0; Number((await client.query('SELECT count(*) FROM forebay.in_flight_jobs')).rows[0].count) !== jobs; tries++) {
    if (tries === 1500) throw new Error(`there were never ${jobs} jobs in flight`);
    await sleep(20);
  }
}

async function timeCancelling(client, cancel, jobs) {
  const made = await client.query("SELECT forebay.enqueue('noop', queue => 'unworked') AS id FROM generate_series(1, $1) ORDER BY random()", [jobs]);
  await untilInFlight(client, jobs);
  const time = await milliseconds(async () => {
    const { rows } = await cancel(client, made.rows.map(({ id }) => id));
    if (rows.filter(({ outcome }) => outcome === 'requested').length !== jobs) throw new Error('not every job was cancelled in flight');
  });
  await untilInFlight(client, 0);
  return time;
}

async function cancelling(client, cancel) {
  const rounds = [];
  for (let round = 0; round < ROUNDS; round++) rounds.push([await timeCancelling(client, cancel, 1000), await timeCancelling(client, cancel, 10000)]);
  const growth = median(rounds.map(([few, many]) => many / few));
  return [growth, MOST_GROWTH, `${Math.round(median(rounds.map(([few]) => few)))} ms for 1,000`];
}

async function scheduling(client) {
  const times = [];
  for (let n = 0; n < 200; n++) {
    times.push(await milliseconds(() => client.query("SELECT forebay.set_schedule($1, '0 9 1 jan *', 'noop', time_zone => 'Europe/Paris')", [`s${n}`])));
  }
  return [median(times), MOST_SCHEDULE_MS, 'with its commit'];
}

const TARGETS = [
  ...Object.entries(CANCELLING).map(([how, cancel]) => [`Cancelling 10,000 jobs in flight ÷ 1,000, ${how}`, (client) => cancelling(client, cancel)]),
  ['One set_schedule, ms', scheduling],
];

// Prints the targets whose names `isChosen` accepts, and returns the names of those that were missed.
export async function targets(servers, isChosen) {
  const client = new pg.Client(servers.postgres);
  await client.connect();
  const rows = [];
  try {
    for (const [name, measure] of TARGETS.filter(([name]) => isChosen(name))) rows.push([name, ...(await measure(client))]);
  } finally {
    await client.end();
  }
  if (rows.length > 0) printTable(['Target', 'Measured', 'At most', ''], rows.map(([name, value, most, note]) => [name, value, most, value > most ? `**over**; ${note}` : note]));
  return rows.filter(([, value, most]) => value > most).map(([name]) => name);
}
