// Looks for operations whose cost grows faster than their work, or with rows that they are not about.
// sweep/operations.mjs lists them. Each column of the table is the growth of an operation's time:
//   apart     with ten times the calls, each in a transaction of its own
//   together  with ten times the calls in one transaction, as a trigger makes them, or the jobs in one call
//   beside    with the same calls, beside ten times as many other rows of every sort
import { printTable } from './report.mjs';
import { CROWD, forEach } from './sweep/fixtures.mjs';
import { Installation, milliseconds } from './sweep/installation.mjs';
import { OPERATIONS } from './sweep/operations.mjs';
import { targets } from './sweep/targets.mjs';

// Linear growth is 10, and 1 beside other rows. The rest is room for noise.
const BOUNDS = { apart: 20, together: 20, beside: 2.5 };
// The smaller number of calls, or of jobs in one call, unless an operation has its own `size`.
const SIZES = { apart: 100, together: 300, beside: 100 };
const TRIES = 3;

async function time(installation, { given, each, all, command }, size, isApart) {
  const run = await installation.prepare(given, size);
  if (command) return milliseconds(() => installation.command(command(run)));
  return milliseconds(() => installation.execute(run, all ? `${all};` : forEach(isApart ? `${each}; COMMIT` : each)));
}

// The times of the smaller case and of the larger.
async function timeBoth({ bare, crowds }, operation, way) {
  const size = Math.min(operation.size ?? Infinity, SIZES[way]);
  const times = [];
  for (const [place, factor] of [1, 10].entries()) {
    if (way === 'beside') {
      // The first call after many jobs were sent notes them for all later calls, as `cancel` documents.
      await crowds[place].query('SELECT forebay.cancel(0)');
      times.push(await time(crowds[place], operation, size, false));
    } else {
      await bare.empty();
      times.push(await time(bare, operation, size * factor, way === 'apart'));
    }
  }
  return times;
}

// Noise only adds time, so a growth that is over its bound is taken again, from the best times.
async function measure(installations, operation, way) {
  const reason = operation.grows?.[way];
  let best = await timeBoth(installations, operation, way);
  const isOver = () => best[1] / best[0] > BOUNDS[way];
  for (let tries = 1; tries < TRIES && isOver() && !reason; tries++) {
    best = (await timeBoth(installations, operation, way)).map((ms, place) => Math.min(ms, best[place]));
  }
  const note = isOver() ? ` (${reason ?? '**over**'})` : '';
  return { text: `${(best[1] / best[0]).toFixed(1)}${note}`, isFault: isOver() && !reason };
}

async function crowded(servers, factor) {
  const installation = await Installation.create(servers, `crowd${factor}`);
  for (const [size, given] of CROWD) await installation.prepare(given, size * factor);
  await installation.analyze();
  return installation;
}

// Sweeps the operations whose names contain one of `filters`, or all. Returns the names of those over a bound.
export async function sweep(servers, filters = []) {
  const isChosen = (name) => filters.length === 0 || filters.some((filter) => name.toLowerCase().includes(filter.toLowerCase()));
  const installations = { bare: await Installation.create(servers, 'bare'), crowds: [await crowded(servers, 1), await crowded(servers, 10)] };
  const [rows, over] = [[], []];
  try {
    await installations.bare.analyze();
    for (const operation of OPERATIONS.filter(({ name }) => isChosen(name))) {
      const all = [installations.bare, ...installations.crowds];
      // A session's first calls compile the functions, which would hide growth.
      for (const installation of all) await time(installation, operation, 10, false);
      const cells = [];
      for (const way of Object.keys(BOUNDS)) cells.push(way === 'apart' && !operation.each ? { text: '' } : await measure(installations, operation, way));
      rows.push([operation.name, ...cells.map(({ text }) => text)]);
      if (cells.some(({ isFault }) => isFault)) over.push(operation.name);
      console.error(rows.at(-1).join(' | '));
    }
  } finally {
    await Promise.all([installations.bare, ...installations.crowds].map(({ client }) => client.end()));
  }
  printTable(['Growth of the time', `10× the calls, apart (to ${BOUNDS.apart})`, `10× in one transaction (to ${BOUNDS.together})`, `Beside 10× the rows (to ${BOUNDS.beside})`], rows);
  return [...over, ...(await targets(servers, isChosen))];
}
