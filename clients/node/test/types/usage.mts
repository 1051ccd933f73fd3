// Compiled and never run: what the published types must accept, and what they must refuse.
import * as otel from '@opentelemetry/api';
import type { NodePgDatabase } from 'drizzle-orm/node-postgres';
import { createWorkflow, enqueue, enqueueMany, getJob, useOpenTelemetry, Worker, waitForResult } from 'forebay';
import { FakeTransaction, runJob } from 'forebay/testing';
import type { Knex } from 'knex';
import type { Kysely } from 'kysely';
import type { Pool } from 'pg';
import type { Sql } from 'postgres';
import type { Sql as Sql3 } from 'postgres3';
import type { PrismaClient } from '../prisma/generated/index.js';

declare module 'forebay' {
  interface Jobs {
    welcome: { userId: number };
    stamp: { at: Date; big: bigint; tags: string[] };
    tidy: Record<string, never>;
  }
}

declare const pool: Pool;
declare const sql: Sql;
declare const sql3: Sql3;
declare const knex: Knex;
declare const kysely: Kysely<object>;
declare const drizzle: NodePgDatabase;
declare const prisma: PrismaClient;

await enqueue(await pool.connect(), 'tidy');
await sql.begin((tx) => enqueue(tx, 'tidy'));
await sql3.begin((tx) => enqueue(tx, 'tidy'));
await knex.transaction((tx) => enqueue(tx, 'tidy'));
await kysely.transaction().execute((tx) => enqueue(tx, 'tidy'));
await drizzle.transaction((tx) => enqueue(tx, 'tidy'));
await prisma.$transaction((tx) => enqueue(tx, 'tidy'));
for (const db of [pool, sql, sql3, knex, kysely, drizzle, prisma]) await getJob(db, '1');

// @ts-expect-error: a pool
await enqueue(pool, 'tidy');
// @ts-expect-error: a pool
await enqueue(sql, 'tidy');
// @ts-expect-error: a pool
await enqueue(sql3, 'tidy');
// @ts-expect-error: a pool
await enqueue(knex, 'tidy');
// @ts-expect-error: a pool
await enqueue(kysely, 'tidy');
// @ts-expect-error: a pool
await enqueue(drizzle, 'tidy');
// @ts-expect-error: a pool
await enqueue(prisma, 'tidy');

const tx = new FakeTransaction();
const job = await enqueue(tx, 'welcome', { userId: 7 }, { queue: 'mail' });
(await waitForResult<number>(pool, job)) satisfies number;
await enqueueMany(tx, [{ kind: 'tidy' }, { kind: 'welcome', payload: { userId: 7 }, delay: 5 }]);
await (await createWorkflow(tx, 'w')).add('welcome', { userId: 7 }, { dependsOn: [job] });
// @ts-expect-error: an unknown kind
await enqueue(tx, 'welcom', { userId: 7 });
// @ts-expect-error: no payload
await enqueue(tx, 'welcome');
// @ts-expect-error: a wrong payload
await enqueue(tx, 'welcome', { userId: '7' });
// @ts-expect-error: the payload of another kind
await enqueueMany(tx, [{ kind: 'stamp', payload: { userId: 7 } }]);

const worker = new Worker()
  .handleBatch('welcome', (jobs) => jobs[0].payload.userId.toFixed())
  .handle('stamp', ({ payload, signal }) => {
    payload satisfies { at: string; big: number | bigint; tags: string[] };
    signal satisfies AbortSignal;
    // @ts-expect-error: a small bigint arrives as a number
    payload.big satisfies bigint;
  });
await runJob(worker, 'welcome', { userId: 7 });
tx.assertEnqueued('welcome').payload.userId satisfies number;
useOpenTelemetry(otel);
