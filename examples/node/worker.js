// The bare Redis protocol of docs/protocol.md: read an entry, run it, and acknowledge it.
//
// It runs one job at a time and renews no lease, so a job must end within the queue's lease. For a
// real application use the package in clients/node, which does all the rest.

import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { Redis } from "ioredis";
import pg from "pg";

const STREAM = "forebay:{default}:jobs";
const CONSUMER = `node-${randomUUID()}`;
// An entry with one of these fields needs more than this worker does.
const UNSUPPORTED = ["requires", "timeout_ms", "expires_at_ms", "private", "tracked"];

const { DATABASE_URL, REDIS_URL } = process.env;
if (!DATABASE_URL || !REDIS_URL) throw new Error("set DATABASE_URL and REDIS_URL");

/** @param {unknown} error */
const warn = (error) => console.warn(`trying again: ${error}`);
const redis = new Redis(REDIS_URL, { socketTimeout: 10_000 }).on("error", warn);
const pool = new pg.Pool({ connectionString: DATABASE_URL, connectionTimeoutMillis: 10_000 });
pool.on("error", warn);

/** @type {Map<string, (payload: any) => Promise<void>>} */
const handlers = new Map();
handlers.set("greet", async ({ name }) => {
  if (name === undefined) throw new Error("the payload has no name");
  console.log(`hello, ${name}`);
});

/**
 * Returns once the job has succeeded, or Postgres knows that it has not.
 * @param {string} entry
 * @param {string[]} words the entry's names and values, in turn
 */
async function attempt(entry, words) {
  /** @type {Record<string, string>} */
  const job = {};
  for (let i = 0; i < words.length; i += 2) job[words[i]] = words[i + 1];
  const handler = handlers.get(job.kind);
  if (!handler || UNSUPPORTED.some((name) => name in job)) {
    console.warn(`job ${job.id} is left for another worker`);
    await pool.query("SELECT forebay.snooze($1, $2, delay => '1 minute')", [job.id, entry]);
    return;
  }
  try {
    await handler(JSON.parse(job.payload));
  } catch (error) {
    const why = `${error}`.replaceAll("\0", "");
    await pool.query("SELECT forebay.fail($1, $2, $3)", [job.id, entry, why]);
  }
}

for (;;) {
  try {
    const found = /** @type {[string, [string, string[]][]][] | null} */ (
      await redis.xreadgroup(
        "GROUP", "workers", CONSUMER, "COUNT", 1, "BLOCK", 5000, "STREAMS", STREAM, ">",
      )
    );
    for (const [entry, words] of found?.[0][1] ?? []) {
      // XACK counts as success, so it must be skipped if Postgres was not told of a failure.
      await attempt(entry, words);
      await redis.xack(STREAM, "workers", entry);
    }
  } catch (error) {
    // The stream is not there yet, or a server is down. An entry that gets no XACK is retried.
    warn(error);
    await sleep(1000);
  }
}
