// What the pages say when the leader, a worker, Redis, Postgres or a reply is missing.

import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:net";
import { test } from "node:test";
import {
  answer,
  bury,
  button,
  card,
  end,
  enqueue,
  go,
  open,
  press,
  row,
  see,
  stage,
  stages,
  told,
  until,
  work,
} from "./operator.mjs";

/** An installation beside the stage's own, with no enqueuer yet. Gives its variables. */
async function install(name) {
  const env = { FOREBAY_SCHEMA: name, FOREBAY_PREFIX: name };
  await stage.run(["migrate"], env);
  return env;
}

/** Enqueues jobs, and gives their ids once an enqueuer has sent them and then gone. */
async function sendAndLeave(env, jobs) {
  const schema = env.FOREBAY_SCHEMA;
  const rows = await stage.sql(
    `SELECT ${schema}.enqueue('a') AS id FROM generate_series(1, ${jobs})`,
  );
  const enqueuer = stage.spawn(["enqueuer", "--listen", "127.0.0.1:0"], env);
  const status = async () => JSON.parse(await stage.run(["status", "--json"], env));
  await until(async () => (await status()).queues[0].in_flight === jobs);
  await end(enqueuer);
  await until(async () => (await status()).leader === null);
  return rows.map(({ id }) => id);
}

test("without a leader it says what has not taken hold, and shows no spike afterwards", async (t) => {
  const env = await install("away");
  await sendAndLeave(env, 150);
  const page = await open(t, await stage.dashboard([], env));
  await see(page, "No enqueuer leads.");
  await press(page, "Pause");
  await answer(page, "Pause");
  await told(page, "has not taken hold yet");
  await see(page, "Up to 150 jobs already sent can still start.");
  assert.equal(await page.getByText("none starts").count(), 0);
  assert.equal(await page.locator("#pulse").textContent(), "Partly known");

  const worker = work("default", "true", env);
  await see(page, "Queue default is paused.");
  await end(worker);
  assert.match(await page.locator(".figure").last().textContent(), /^\?/);
  assert.equal((await stages(page, "default"))[4], "0or more");

  stage.spawn(["enqueuer", "--listen", "127.0.0.1:0"], env);
  await see(page.locator(".completed .stage"), /^150$/);
  await see(page.locator(".figure").last(), /^jobs a second$/);
  const rates = await page.locator(".chart").last().locator(".column").allTextContents();
  assert.deepEqual(new Set(rates.map((text) => text.split(": ")[1])), new Set(["unknown", "0"]));
});

test("a cancel that waits for a leader shows on its job and in the list", async (t) => {
  const env = await install("asked");
  const [id] = await sendAndLeave(env, 1);
  const page = await open(t, await stage.dashboard([], env));
  await go(page, `job?id=${id}`);
  await press(page, "Cancel");
  await answer(page, "Cancel the job");
  await see(page, "It has been asked to cancel. No enqueuer leads");
  assert.equal(await button(page, "Cancel").count(), 0);
  await go(page, "jobs");
  await see(page, "being cancelled");
});

test("a move that waits for a leader shows on its job", async (t) => {
  const env = await install("moving");
  const [id] = await sendAndLeave(env, 1);
  await stage.run(["job", "move", `${id}`, "--to", "urgent"], env);
  const page = await open(t, await stage.dashboard([], env));
  await go(page, `job?id=${id}`);
  await see(page, "It is moving to urgent.");
});

test("a worker that is killed is called silent, and not busy", async (t) => {
  await stage.run(["queue", "set", "crash", "--lease", "15s"]);
  await enqueue(3, "'a', queue => 'crash', run_at => now() - interval '1 hour'");
  const worker = work("crash", "while kill -0 $PPID; do sleep 0.2; done", { slots: 1 });
  const page = await open(t, "");
  await see(row(page, "crash"), "its workers are busy");
  worker.kill("SIGKILL");
  await see(row(page, "crash"), "its workers are silent");
  await see(card(page, "Workers"), /silent for \d+s/);
});

test("a change whose reply is lost has an unknown outcome", async (t) => {
  const [id] = await bury("lost", ["refused"]);
  const page = await open(t, `job?id=${id}`);
  await page.route("**/api/dead/retry/job", async (route) => {
    await route.fetch();
    await route.abort();
  });
  await press(page, "Retry");
  await told(page, "The outcome is unknown");
  await button(page, "Cancel").waitFor();
});

test("a page recovers by itself from a read that failed, or came in part", async (t) => {
  await bury("flaky", ["refused"]);
  const page = await open(t, "");
  for (const [address, route, reply] of [
    ["jobs?queue=flaky", "jobs", { status: 503, contentType: "text/plain", body: "it is busy" }],
    ["dead?queue=flaky", "dead/groups", { status: 200, body: '{"groups": [' }],
  ]) {
    await page.route(`**/api/${route}?*`, (call) => call.fulfill(reply), { times: 1 });
    await go(page, address);
    await see(page, "Trying again");
    await see(page, "refused");
  }
});

test("it says so when there is no leader, no Redis, no Postgres or no dashboard", async (t) => {
  const deaf = createServer((socket) => socket.destroy()).listen(0, "127.0.0.1");
  t.after(() => deaf.close());
  await once(deaf, "listening");
  const env = {
    FOREBAY_SCHEMA: "leaderless",
    REDIS_URL: `redis://127.0.0.1:${deaf.address().port}`,
  };
  await stage.run(["migrate"], env);
  await stage.run(["enqueue", "hello"], env);
  const [page, devPage] = [await open(t, await stage.dashboard([], env)), await open(t, "")];
  await see(page, "No enqueuer leads.");
  await see(page, "Redis is unreachable.");
  await see(card(page, "Workers"), "The workers of 1 queue are unknown");
  assert.deepEqual((await stages(page, "default")).slice(2, 4), ["?0 in flight", "?"]);
  await see(devPage, "Backlog");

  await stage.database.end();
  await end(stage.dev);
  await see(page, "Postgres cannot be read.");
  assert.equal(await row(page, "default").locator(".staged .stage").textContent(), "1");
  await see(devPage, "This page is out of date");
});
