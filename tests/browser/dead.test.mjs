// Dead jobs: telling them apart, and retrying or deleting just those that are meant.

import assert from "node:assert/strict";
import { test } from "node:test";
import {
  answer,
  bury,
  button,
  card,
  countJobs,
  go,
  kill,
  open,
  press,
  row,
  search,
  see,
  stage,
  stateOf,
  told,
  until,
} from "./operator.mjs";

test("dead jobs are grouped by error, and retried or deleted", async (t) => {
  const ids = await kill("billing", [
    "card 11 expired",
    "card 22 expired",
    "card 33 expired",
    "no funds",
    "no funds",
  ]);
  const page = await open(t, "dead");
  await press(row(page, "no funds"), "Delete all");
  await see(page, "Delete 2 jobs?");
  await answer(page, "Delete");
  await see(page, "Deleted 2 jobs.");

  await page.getByRole("link", { name: "card # expired" }).click();
  const members = card(page, "Jobs in this group");
  await press(row(members, "card 11"), "Delete");
  await answer(page, "Delete");
  await see(page, `Deleted job ${ids[0]}.`);
  await press(row(members, "card 22"), "Retry");
  await see(page, `Retried job ${ids[1]}.`);
  assert.equal(await stateOf(ids[2]), "dead");
  await press(page, "Retry all");
  await answer(page, "Retry");
  await see(page, "No dead jobs here.");
  const left = await stage.sql(
    "SELECT id FROM forebay.jobs WHERE queue = 'billing' AND state <> 'dead' ORDER BY id",
  );
  assert.deepEqual(left, [{ id: ids[1] }, { id: ids[2] }]);
});

test("a job that dies while Cancel is being confirmed is kept", async (t) => {
  const id = await stage.run(["enqueue", "charge", "--queue", "late"]);
  const page = await open(t, `job?id=${id}`);
  await press(page, "Cancel");
  await kill("late", ["no funds"]);
  await until(async () => (await stateOf(id)) === "dead");
  await press(page, "Cancel the job");
  await told(page, `Job ${id}`);
  assert.equal(await stateOf(id), "dead");
  await see(page, `Job ${id} has died, so it was not cancelled.`);
  await stage.run(["dead", "delete", "--queue", "late", "--yes"]);
});

test("a job that dies again while Delete is being confirmed is kept", async (t) => {
  const [id] = await kill("again", ["no funds"]);
  const page = await open(t, `job?id=${id}`);
  await press(page, "Delete");
  await stage.sql("SELECT forebay.retry_dead($1)", [id]);
  const [other] = await kill("again", ["card expired"]);
  await until(async () => (await stateOf(id)) === "dead");
  await answer(page, "Delete");
  await told(page, /job/i);
  assert.equal(await stateOf(id), "dead");
  await see(page, "so nothing was changed.");

  await press(page, "Delete");
  await answer(page, "Delete");
  await see(page, `Deleted job ${id}.`);
  await stage.sql("SELECT forebay.cancel($1)", [other]);
});

test("deaths with different status codes are retried apart, and every list filters by error", async (t) => {
  await bury("hooks", [...Array(300).fill("HTTP 503"), ...Array(200).fill("HTTP 404")]);
  const page = await open(t, "jobs?queue=hooks");
  await search(page, { Error: "404" });
  await see(page, "HTTP 404");
  assert.equal(await page.getByText("HTTP 503").count(), 0);

  await go(page, "dead?queue=hooks");
  await see(row(page, "HTTP 404"), "200");
  await press(row(page, "HTTP 503"), "Retry all");
  await answer(page, "Retry");
  await told(page, "Retried 300 jobs.");
  assert.equal(await countJobs("queue = 'hooks' AND state = 'dead'"), 200);
});

test("a filter narrows what a group's buttons change", async (t) => {
  const ids = await bury("narrow", ["user 1234567 is gone", "user 7654321 is gone"]);
  const page = await open(t, "dead?queue=narrow");
  await search(page, { Error: "1234567" });
  await see(page, "1 job, grouped");
  await press(page, "Delete all");
  await see(page, "error “1234567” are meant");
  await answer(page, "Delete");
  await told(page, "Deleted 1 job.");
  assert.deepEqual([await stateOf(ids[0]), await stateOf(ids[1])], [undefined, "dead"]);
});

test("one stack trace is one group, and each group shows the line that differs", async (t) => {
  const frames = Array.from({ length: 12 }, (_, n) => `  File "app.py", line ${n}, in step`);
  const trace = (last) => ["Traceback (most recent call last):", ...frames, last].join("\n");
  const numbered = Array.from({ length: 60 }, (_, n) =>
    trace(`KeyError: order ${7 ** (n % 9) + n}`),
  );
  await bury("traces", [...numbered, trace("ValueError: no address")]);
  const page = await open(t, "dead?queue=traces");
  await see(page, "61 jobs, grouped");
  assert.deepEqual(await page.locator("tbody a").allInnerTexts(), [
    "KeyError: order #",
    "ValueError: no address",
  ]);
});

test("pressing Retry again, by mouse, key or finger, retries no other job", async (t) => {
  const ids = await bury("twice", Array(6).fill("refused"));
  const page = await open(t, "dead?queue=twice", { hasTouch: true });
  await page.getByRole("link", { name: "refused" }).click();
  const retry = (id) =>
    button(card(page, "Jobs in this group").locator(`[data-key="${id}"]`), "Retry");
  const ways = [
    (x, y) => page.mouse.click(x, y),
    (x, y) => page.touchscreen.tap(x, y),
    () => page.keyboard.press("Enter"),
  ];
  for (const [index, pressAt] of ways.entries()) {
    await press(page, "Refresh");
    await until(async () => (await page.locator("tr[inert]").count()) === 0);
    await retry(ids[index]).click({ trial: true });
    await retry(ids[index]).focus();
    const { x, y } = await retry(ids[index]).boundingBox();
    await pressAt(x + 20, y + 10);
    await told(page, `Retried job ${ids[index]}.`);
    await pressAt(x + 20, y + 10);
    await page.locator("body:not(.busy)").waitFor();
    assert.equal(await countJobs("queue = 'twice' AND state = 'dead'"), ids.length - index - 1);
  }
});

test("the log names every job that is deleted", async (t) => {
  const [single] = await bury("logged", ["alone"]);
  const many = await bury("logged", Array(1500).fill("together"));
  const page = await open(t, `job?id=${single}`);
  await press(page, "Delete");
  await answer(page, "Delete");
  await told(page, `Deleted job ${single}.`);
  await go(page, "dead?queue=logged");
  await press(page, "Delete all");
  await answer(page, "Delete");
  await told(page, "Deleted 1,500 jobs.");
  const lines = () => stage.dev.log.split("\n").filter((line) => line.includes("deleted"));
  const logged = () => lines().map((line) => line.match(/ids="?([\d,-]+)/)[1]);
  await until(() => logged().at(-1).endsWith(many.at(-1)));
  assert.deepEqual(logged().slice(-3), [
    single,
    `${many[0]}-${many[999]}`,
    `${many[1000]}-${many[1499]}`,
  ]);
});
