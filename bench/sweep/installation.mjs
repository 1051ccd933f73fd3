// A Forebay schema with no enqueuer, in which the sweep times operations.
import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import pg from 'pg';
import { FOREBAY } from '../servers.mjs';

// Each run has numbers of its own, so that it meets no row of an earlier one.
let nextNumber = 1;

export class Installation {
  static async create(servers, schema) {
    const installation = Object.assign(new Installation(), { schema, env: { ...servers.env, FOREBAY_SCHEMA: schema } });
    await installation.command('migrate');
    installation.client = new pg.Client(servers.postgres);
    await installation.client.connect();
    // Waiting for the disk would hide the growth of everything else.
    await installation.query('SET synchronous_commit = off; SET client_min_messages = warning');
    const { rows } = await installation.query(`SELECT oid::regclass::text AS name FROM pg_class WHERE relnamespace = '${schema}'::regnamespace AND relkind = 'r' AND relname <> 'migrations'`);
    installation.tables = rows.map(({ name }) => name);
    for (const table of installation.tables) await installation.query(`ALTER TABLE ${table} SET (autovacuum_enabled = false)`);
    return installation;
  }

  // The name is quoted as Forebay quotes it, since the keys of its locks are made of that text.
  query(sql) {
    return this.client.query(sql.replaceAll('forebay.', `"${this.schema}".`));
  }

  command(words) {
    return promisify(execFile)(FOREBAY, words.split(' '), { env: this.env, maxBuffer: 1 << 28 });
  }

  analyze() {
    return this.query(`VACUUM ANALYZE ${this.tables}`);
  }

  // Afterwards the statistics say that the tables are empty, which leads Postgres to its worst plans.
  async empty() {
    const { rows } = await this.query(`SELECT name FROM unnest('{${this.tables}}'::text[]) AS name WHERE pg_relation_size(name) > 0`);
    const used = rows.map(({ name }) => name);
    if (used.length > 0) await this.query(`TRUNCATE ${used}; ANALYZE ${used}`);
  }

  // Makes a fixture of this size, and returns the run that may use it.
  async prepare(given, size) {
    const run = { lo: nextNumber, hi: nextNumber + size - 1, own: `run${nextNumber}` };
    nextNumber += size + 1;
    await this.execute(run, `PERFORM setval('forebay.staged_jobs_id_seq', lo, false), setval('forebay.workflow_entries_id_seq', lo, false); ${given ?? ''}`);
    return run;
  }

  execute({ lo, hi, own }, statements) {
    return this.query(`DO $$ DECLARE
      i bigint; lo bigint := ${lo}; hi bigint := ${hi}; own text := '${own}'; ids bigint[] := ARRAY(SELECT generate_series(lo, hi));
    BEGIN ${statements} END $$`);
  }
}

export async function milliseconds(action) {
  const start = performance.now();
  await action();
  return performance.now() - start;
}
