// Finding jobs, and running, moving or cancelling them.

import assert from "node:assert/strict";
import { test } from "node:test";
import {
  answer,
  card,
  countJobs,
  end,
  enqueue,
  go,
  open,
  press,
  row,
  search,
  see,
  stage,
  stateOf,
  told,
  until,
  work,
} from "./operator.mjs";

const LATER = "run_at => now() + '1 day'";

test("a job is found by its payload, shown exactly, and cancelled after asking", async (t) => {
  const later =
    "SELECT forebay.enqueue('ship', $1, 'orders', now() + '1 day') AS id FROM generate_series(1, $2)";
  await stage.sql(later, ["{}", 50]);
  const [{ id }] = await stage.sql(later, ['{"order": 9007199254740993, "note": "a, {b}"}', 1]);
  const page = await open(t, "jobs?kind=ship");
  await page.getByRole("link", { name: "Next page" }).click();
  await see(page, "9007199254740993");

  await page.getByLabel("Payload").fill("{order");
  await press(page, "Search");
  await see(page, "is not JSON");
  await page.getByLabel("Payload").fill('{"order": 9007199254740993}');
  await press(page, "Search");
  await page.getByRole("link", { name: id, exact: true }).click();
  assert.equal(
    await page.locator("pre").textContent(),
    '{\n  "note": "a, {b}",\n  "order": 9007199254740993\n}',
  );

  await press(page, "Cancel");
  await page.keyboard.press("Enter");
  await page.getByRole("dialog").waitFor({ state: "detached" });
  assert.equal(await stateOf(id), "scheduled");
  await press(page, "Cancel");
  await press(page, "Cancel the job");
  await see(page, `No job has the id ${id}.`);
  assert.equal(await stateOf(id), undefined);
});

test("a search finds a payload however it is spelt, even once its job has completed", async (t) => {
  const payload = `'{"customer_id": 4711, "name": "Müller"}'`;
  await stage.run(["queue", "set", "kept", "--keep-history", "1d"]);
  const ids = [
    ...(await enqueue(1, `'waits', ${payload}, 'people', ${LATER}`)),
    ...(await enqueue(1, `'tracked', ${payload}, 'people', track_for => '1 hour'`)),
    ...(await enqueue(1, `'in.history', ${payload}, 'kept'`)),
  ];
  const worker = work("people,kept", "true");
  await until(async () => (await countJobs("state = 'completed'")) === 2);
  await end(worker);
  const page = await open(t, "jobs");
  for (const Payload of ["4711 ", '"customer_id":4711', "müller"]) {
    await search(page, { Payload });
    await card(page, "Matching jobs").waitFor();
    assert.deepEqual(await page.locator("tbody .title").allInnerTexts(), ids, Payload);
  }
});

test("a search by time is in the browser's own zone", async (t) => {
  const page = await open(t, "jobs?queue=kept", { timezoneId: "Asia/Tokyo" });
  const inTokyo = (minutes) =>
    new Date(Date.now() + (9 * 60 + minutes) * 60_000).toISOString().slice(0, 16);
  await search(page, { From: inTokyo(-30), Until: inTokyo(30) });
  await see(row(page, "in.history"), "completed");
  await search(page, { Until: inTokyo(-20) });
  await see(page, "No job matches.");
});

test("a list says when it was read, and shows no attempt for a job that no worker has read", async (t) => {
  const [id] = await enqueue(1, "'fresh', queue => 'unread'");
  await until(async () => (await stateOf(id)) === "in_flight");
  const page = await open(t, "jobs?queue=unread");
  await see(row(page, "fresh"), "0 of 12");
  await see(page.locator("#pulse"), /^Read at \d\d:\d\d:\d\d$/);
  await enqueue(1, "'newer', queue => 'unread'");
  await press(page, "Refresh");
  await see(page, "newer");
  await go(page, `job?id=${id}`);
  await see(page, "0 of 12");
});

test("a delayed job is moved to another queue, and run now", async (t) => {
  const [id] = await enqueue(1, `'late', queue => 'from', ${LATER}`);
  await stage.run(["queue", "set", "to", "--window", "10"]);
  const page = await open(t, "");
  await page.getByRole("link", { name: "to", exact: true }).waitFor();
  await go(page, `job?id=${id}`);
  await press(page, "Move");
  await answer(page, "Move", { "To queue": "to" });
  await told(page, `Moved job ${id} to queue to.`);
  await press(page, "Run now");
  await told(page, `Job ${id} is due now.`);
  await until(
    async () => (await countJobs(`id = ${id} AND queue = 'to' AND state = 'in_flight'`)) === 1,
  );
});

test("all that match are counted and then run, moved or cancelled, but none that came later", async (t) => {
  const ids = await enqueue(1200, `'bulk', queue => 'many', ${LATER}`);
  await enqueue(1, `'spared', queue => 'many', ${LATER}`);
  await stage.sql("SELECT forebay.pause('parked')");
  const page = await open(t, "");
  await row(page, "parked").waitFor();
  await go(page, "jobs?kind=bulk");
  await press(page, "Move all");
  await answer(page, "Count them", { "To queue": "parked" });
  await see(page, "Move 1,200 jobs to queue parked?");
  await answer(page, "Move");
  await told(page, "Moved 1,200 jobs.");
  await press(page, "Run all now");
  await answer(page, "Run");
  await told(page, "1,200 jobs");
  await until(async () => (await countJobs("queue = 'parked' AND state = 'staged'")) === 1200);

  await press(page, "Cancel all");
  await see(page, "Cancel 1,200 jobs?");
  await enqueue(1, `'bulk', queue => 'many', ${LATER}`);
  await answer(page, "Cancel the jobs");
  await told(page, "Cancelled 1,200 jobs.");
  assert.equal(await countJobs("queue IN ('many', 'parked')"), 2);
  await until(() => new RegExp(`cancelled.*ids="${ids[0]}-`).test(stage.dev.log));
});

test("a long change shows its progress, and can be stopped", async (t) => {
  await enqueue(8000, `'slow', queue => 'many', ${LATER}`);
  // Each batch now takes as long as the server works for one request.
  await stage.sql(`CREATE FUNCTION dawdle() RETURNS trigger LANGUAGE plpgsql
      AS 'BEGIN PERFORM pg_sleep(2); RETURN NULL; END';
    CREATE TRIGGER dawdle AFTER DELETE ON forebay.scheduled_jobs FOR EACH ROW
      WHEN (old.id % 1000 = 0) EXECUTE FUNCTION dawdle()`);
  const page = await open(t, "jobs?kind=slow");
  await press(page, "Cancel all");
  await answer(page, "Cancel the jobs");
  await see(page.getByRole("dialog"), /Cancelled \d,000 jobs/);
  await answer(page, "Stop");
  await told(page, "Stopped there");
  const left = await countJobs("kind = 'slow'");
  assert.ok(left > 0 && left <= 6000, `${left} are left`);
  await told(page, `Cancelled ${8 - left / 1000},000 jobs.`);
});
