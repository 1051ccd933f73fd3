// The worker's side of docs/protocol.md, one job at a time. For more, start more processes.

import { randomUUID } from "node:crypto";
import { hostname } from "node:os";
import { setTimeout as sleep } from "node:timers/promises";
import { Redis } from "ioredis";
import pg from "pg";

const { DATABASE_URL, REDIS_URL } = process.env;
if (!DATABASE_URL || !REDIS_URL) throw new Error("set DATABASE_URL and REDIS_URL");
const DEFAULT_TIMEOUT_MS = 300_000;
const LONGEST_TIMER_MS = 2 ** 31 - 1; // Node fires a longer one at once.
const RENEW_MS = 300; // Three times in the shortest lease.
const RENEW = `
local stream, mark, consumer, entry = KEYS[1], KEYS[2], ARGV[1], ARGV[2]
local held = redis.call('XPENDING', stream, 'workers', entry, entry, 1, consumer)[1]
  and redis.call('XCLAIM', stream, 'workers', consumer, 0, entry, 'JUSTID')[1]
if not held then return 'lease lost' end
local cancelled = ' ' .. (redis.call('HGET', mark, 'cancelled') or '') .. ' '
return cancelled:find(' ' .. entry:match('%d+$') .. ' ', 1, true) and 'cancelled' or 'held'
`;

/** @param {unknown} error */
const warn = (error) => console.warn(`trying again: ${error}`);
const redis = new Redis(REDIS_URL, { socketTimeout: 10_000 }).on("error", warn);
const pool = new pg.Pool({ connectionString: DATABASE_URL, connectionTimeoutMillis: 10_000 });
// Without these, a lost link would end the process.
pool.on("error", () => {}).on("connect", (db) => db.on("error", warn));

/** A failure that no retry can mend. */
export class Permanent extends Error {}

/** One attempt at a job. */
class Job {
  /** @type {any} */
  payload;

  /**
   * @param {string} entry
   * @param {string[]} words names and values, in turn
   */
  constructor(entry, words) {
    this.entry = entry;
    /** @type {Record<string, string>} */
    this.fields = {};
    for (let i = 0; i < words.length; i += 2) this.fields[words[i]] = words[i + 1];
    this.id = this.fields.id; // Text, since it may not fit a number.
    this.kind = this.fields.kind;
    this.attempt = Number(this.fields.attempt);
  }

  /**
   * Runs `write` in a transaction that commits only if it also completes the job.
   * @param {(db: pg.PoolClient) => Promise<unknown>} write
   */
  async completing(write) {
    const db = await pool.connect();
    try {
      await db.query("BEGIN");
      await write(db);
      await db.query("SELECT forebay.complete($1, $2)", [this.id, this.entry]);
      await db.query("COMMIT");
      db.release();
    } catch (error) {
      db.release(true); // Closing the connection rolls back.
      throw error;
    }
  }

  /**
   * Commits a query whose first parameters name this attempt, and returns its one value.
   * @param {string} text
   * @param {unknown[]} more
   */
  async call(text, ...more) {
    const values = [this.id, this.entry, ...more];
    return (await pool.query({ text, values, rowMode: "array" })).rows[0][0];
  }
}

/** Runs one queue's jobs, each by the handler for its kind. */
export class Consumer {
  /**
   * @param {string} queue
   * @param {Record<string, (job: Job, signal: AbortSignal) => Promise<unknown>>} handlers
   */
  constructor(queue, handlers) {
    this.handlers = new Map(Object.entries(handlers));
    this.stream = `forebay:{${queue}}:jobs`;
    this.mark = `forebay:{${queue}}:mark`;
    this.name = `${hostname()}-${randomUUID().slice(0, 8)}`;
  }

  /** Returns after SIGINT or SIGTERM, once the job in hand has ended. */
  async run() {
    const stopping = new AbortController();
    for (const name of ["SIGINT", "SIGTERM"]) process.once(name, () => stopping.abort());
    while (!stopping.signal.aborted) {
      try {
        const job = await this.read();
        if (job) await this.attempt(job);
      } catch (error) {
        // NOGROUP, or a lost link. An entry left unacknowledged comes back as a retry.
        warn(error);
        await sleep(1000);
      }
    }
    redis.disconnect();
    await pool.end();
  }

  async read() {
    const found = /** @type {[string, [string, string[]][]][] | null} */ (
      await redis.xreadgroup(
        "GROUP", "workers", this.name, "COUNT", 1, "BLOCK", 1000, "STREAMS", this.stream, ">",
      )
    );
    return found && new Job(...found[0][1][0]);
  }

  /** @param {Job} job */
  async attempt(job) {
    console.warn(`job ${job.id}, attempt ${job.attempt}: started`);
    let outcome = "completed";
    try {
      await this.supervise(job);
    } catch (error) {
      // If this throws there is no XACK, which would count as success.
      const fail = "SELECT forebay.fail($1, $2, $3, permanent => $4)";
      outcome = await job.call(fail, `${error}`.replaceAll("\0", ""), error instanceof Permanent);
    }
    await redis.xack(this.stream, "workers", job.entry);
    console.warn(`job ${job.id}, attempt ${job.attempt}: ${outcome}`);
  }

  /**
   * Gives up on the handler, and tells it so, at its timeout, a cancel or the loss of the lease.
   * @param {Job} job
   */
  async supervise(job) {
    const timeout = Math.min(Number(job.fields.timeout_ms ?? DEFAULT_TIMEOUT_MS), LONGEST_TIMER_MS);
    const stop = new AbortController();
    const { signal } = stop;
    try {
      const reason = await Promise.race([
        this.handle(job, signal),
        this.renew(job, signal),
        sleep(timeout, "timed out", { signal }),
      ]);
      if (reason) throw new Error(reason);
    } finally {
      stop.abort();
    }
  }

  /**
   * @param {Job} job
   * @param {AbortSignal} signal
   */
  async handle(job, signal) {
    let { payload } = job.fields;
    if (["private", "tracked", "expires_at_ms"].some((name) => name in job.fields)) {
      payload = await job.call("SELECT forebay.start($1, $2)::text");
      if (payload === null) throw new Error("expired");
      signal.throwIfAborted();
    }
    const handler = this.handlers.get(job.kind);
    if (!handler) throw new Error(`no handler for ${job.kind}`);
    job.payload = JSON.parse(payload);
    const output = await handler(job, signal);
    if (output !== undefined && "tracked" in job.fields) {
      await job.call("SELECT forebay.report($1, $2, output => $3)", JSON.stringify(output));
    }
  }

  /**
   * Keeps the lease until there is a reason to stop, and returns that.
   * @param {Job} job
   * @param {AbortSignal} signal
   */
  async renew(job, signal) {
    let answer = "held";
    while (answer === "held") {
      await sleep(RENEW_MS, null, { signal });
      try {
        answer = `${await redis.eval(RENEW, 2, this.stream, this.mark, this.name, job.entry)}`;
      } catch (error) {
        warn(error);
      }
    }
    return answer;
  }
}
