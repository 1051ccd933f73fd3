// Signs up each name on the command line. A user and their job commit together, or not at all.

import pg from "pg";

const UNIQUE_VIOLATION = "23505";

const db = new pg.Client(process.env.DATABASE_URL);
await db.connect();
await db.query("CREATE TEMPORARY TABLE users (name text PRIMARY KEY)");
for (const name of process.argv.slice(2)) {
  try {
    await db.query("BEGIN");
    // As text: pg would send an array as a Postgres array.
    await db.query("SELECT forebay.enqueue('greet', $1)", [JSON.stringify({ name })]);
    await db.query("INSERT INTO users VALUES ($1)", [name]);
    await db.query("COMMIT");
    console.log(`${name} signed up`);
  } catch (error) {
    await db.query("ROLLBACK");
    if (!(error instanceof pg.DatabaseError && error.code === UNIQUE_VIOLATION)) throw error;
    console.log(`${name} is taken, so that job was rolled back`);
  }
}
await db.end();
