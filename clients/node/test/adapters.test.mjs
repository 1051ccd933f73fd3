// The same checks through each real library.
import assert from 'node:assert/strict';
import { after, describe, test } from 'node:test';
import { inspect } from 'node:util';
import { PrismaPg } from '@prisma/adapter-pg';
import { drizzle as drizzleOnPg } from 'drizzle-orm/node-postgres';
import { drizzle as drizzleOnPostgres } from 'drizzle-orm/postgres-js';
import * as forebay from 'forebay';
import knex from 'knex';
import { CamelCasePlugin, Kysely, ParseJSONResultsPlugin, PostgresDialect } from 'kysely';
import pg from 'pg';
import postgres4 from 'postgres';
import postgres3 from 'postgres3';
import { PrismaClient } from './prisma/generated/index.js';
import { event, startServers, until } from './servers.mjs';

const { cancel, createWorkflow, enqueue, enqueueMany, getJob, InvalidError, LeaseLostError, Worker } = forebay;
const servers = await startServers();
const { databaseUrl, redisUrl, pool, rows } = servers;
await rows('ALTER SEQUENCE forebay.staged_jobs_id_seq RESTART 9007199254740993');
// Many applications do this, and it must not round an id.
pg.types.setTypeParser(pg.types.builtins.INT8, Number);

const closers = [];
after(async () => {
  await Promise.all(closers.map((close) => close()));
  await servers.stop();
});

function library(db, transaction, close = () => {}) {
  closers.push(() => close(db));
  return { db, transaction: (body) => transaction(db, body) };
}

const postgresJs = (postgres) =>
  library(
    postgres(databaseUrl, { transform: postgres.pascal }),
    (sql, body) => sql.begin(body),
    (sql) => sql.end(),
  );
const viaTransaction = (db, body) => db.transaction(body);
const prisma = () => new PrismaClient({ adapter: new PrismaPg({ connectionString: databaseUrl }) });
const viaPrisma = (db, body) => db.$transaction(body, { timeout: 60_000, maxWait: 60_000 });
const plugins = [new CamelCasePlugin(), new ParseJSONResultsPlugin()];

const LIBRARIES = {
  pg: library(pool, (_, body) => servers.transaction(body)),
  'postgres.js 3': postgresJs(postgres3),
  'postgres.js 4': postgresJs(postgres4),
  Knex: library(knex({ client: 'pg', connection: databaseUrl }), viaTransaction, (db) => db.destroy()),
  Kysely: library(new Kysely({ dialect: new PostgresDialect({ pool }), plugins }), (db, body) =>
    db.transaction().execute(body),
  ),
  'Drizzle on pg': library(drizzleOnPg(pool), viaTransaction),
  'Drizzle on postgres.js': library(drizzleOnPostgres(postgres3(databaseUrl)), viaTransaction, (db) =>
    db.$client.end(),
  ),
  Prisma: library(prisma(), viaPrisma, (db) => db.$disconnect()),
  'Prisma, extended': library(prisma().$extends({}), viaPrisma, (db) => db.$disconnect()),
};

const stored = (queue) => rows('SELECT id::text, payload::text FROM forebay.jobs WHERE queue = $1 ORDER BY id', queue);

describe('adapters', { concurrency: 3, timeout: 50_000 }, () => {
  for (const [name, { db, transaction }] of Object.entries(LIBRARIES)) {
    const queueFor = (purpose) => `${name.replace(/\W/g, '')}.${purpose}`;

    describe(name, { concurrency: 1 }, () => {
      test('a job commits and rolls back with its transaction', async () => {
        const queue = queueFor('commit');
        const failing = transaction(async (tx) => {
          await enqueue(tx, 'a', 1, { queue });
          await (await createWorkflow(tx, queue)).add('a', 2, { queue });
          throw new Error('no');
        });
        await assert.rejects(failing, /no/);
        const job = await transaction(async (tx) => {
          const enqueued = await enqueue(tx, 'a', 3, { queue });
          assert.deepEqual(await stored(queue), []);
          return enqueued;
        });
        assert.deepEqual(await stored(queue), [{ id: job.id, payload: '3' }]);
        assert.ok(BigInt(job.id) > 2n ** 53n);
      });

      test('the pool is refused for writes, and serves for reads', async () => {
        const queue = queueFor('pool');
        const job = await transaction((tx) => enqueue(tx, 'a', 1, { queue, trackFor: 60_000 }));
        const writes = [
          () => enqueue(db, 'a', {}, { queue }),
          () => enqueueMany(db, []),
          () => forebay.publish(db, 'a'),
          () => createWorkflow(db, 'a'),
          () => cancel(db, job),
        ];
        for (const write of writes) await assert.rejects(write, { name: 'InvalidError', message: /a pool would/ });
        assert.equal((await stored(queue)).length, 1);
        assert.equal((await getJob(db, job)).id, job.id);
        assert.equal(await getJob(db, 1), undefined);
      });

      test('text and numbers arrive unchanged', async () => {
        const queue = queueFor('text');
        const payloads = [`'; ? $1 :a \\ "é😀`, '{"a": 1}', null, [], 2n ** 64n + 1n];
        await transaction((tx) =>
          enqueueMany(
            tx,
            payloads.map((payload) => ({ kind: 'a', payload })),
            { queue },
          ),
        );
        const expected = [...payloads.slice(0, -1).map((payload) => JSON.stringify(payload)), '18446744073709551617'];
        assert.deepEqual(
          (await stored(queue)).map((job) => job.payload),
          expected,
        );
      });

      test('an error names its cause, and does not quote the payload', async () => {
        const refusal = (send) => transaction(send).then(assert.fail, (error) => error);
        const invalid = await refusal((tx) => enqueue(tx, 'a', 'hunter2', { priority: 101 }));
        assert.ok(invalid instanceof InvalidError);
        assert.equal(invalid.message, 'priority must be from -100 to 100');
        const missing = await refusal((tx) => new forebay.Client({ schema: 'absent' }).enqueue(tx, 'a', 'hunter2'));
        assert.match(missing.message, /schema "absent" does not exist/);
        assert.doesNotMatch(inspect([invalid, missing], { depth: 9 }), /hunter2/);
      });

      test('a handler completes its job in a transaction, unless it was cancelled', async (t) => {
        const queue = queueFor('complete');
        const refusals = event();
        const worker = new Worker({ queues: [queue], databaseUrl, redisUrl, logLevel: 'error' })
          .handle('kept', (job) => transaction((tx) => job.completeIn(tx, { big: 2n ** 63n + 1n })))
          .handle('cancelled', async (job) => {
            const pooled = await job.completeIn(db).catch((error) => error);
            await transaction((tx) => cancel(tx, job));
            refusals.resolve([pooled, await transaction((tx) => job.completeIn(tx)).catch((error) => error)]);
          });
        t.after(() => worker.stop());
        void worker.run();
        const jobs = [{ kind: 'kept' }, { kind: 'cancelled' }];
        const [kept, cancelled] = await transaction((tx) => enqueueMany(tx, jobs, { queue, trackFor: 60_000 }));
        assert.deepEqual(await forebay.waitForResult(db, kept), { big: 2n ** 63n + 1n });
        const [pooled, late] = await refusals;
        assert.match(pooled.message, /a pool would/);
        assert.ok(late instanceof LeaseLostError, inspect(late));
        await until(async () => (await getJob(db, cancelled)).state === 'cancelled');
      });
    });
  }

  test('a reserved connection of postgres.js and a controlled transaction of Kysely are accepted', async () => {
    const reserved = await LIBRARIES['postgres.js 4'].db.reserve();
    await enqueue(reserved, 'a', 1, { queue: 'manual' });
    reserved.release();
    const controlled = await LIBRARIES.Kysely.db.startTransaction().execute();
    await enqueue(controlled, 'a', 2, { queue: 'manual' });
    await controlled.rollback().execute();
    assert.deepEqual(
      (await stored('manual')).map((job) => job.payload),
      ['1'],
    );
  });

  test('any other library fits through forebayQuery, and nothing else is taken for one', async () => {
    await servers.transaction((tx) => {
      const adapter = { forebayQuery: async (sql, parameter) => (await tx.query(sql, [parameter])).rows };
      return enqueue(adapter, 'a', 1, { queue: 'other' });
    });
    assert.equal((await stored('other')).length, 1);
    for (const wrong of [undefined, 'a', {}, { query() {} }]) {
      await assert.rejects(enqueue(wrong, 'a'), /expected a transaction of pg/);
    }
    await assert.rejects(enqueue(Promise.resolve(), 'a'), /await it first/);
  });
});
