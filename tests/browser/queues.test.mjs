// The overview and a queue's page: figures, pauses, limits and settings.

import assert from "node:assert/strict";
import { test } from "node:test";
import {
  answer,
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
} from "./operator.mjs";

test("the overview follows jobs through a queue, and pauses it by keyboard", async (t) => {
  await stage.sql("SELECT forebay.enqueue('welcome', queue => 'mail') FROM generate_series(1, 7)");
  await stage.sql("SELECT forebay.enqueue('remind', queue => 'mail', run_at => now() + '1 day')");
  const page = await open(t, "");
  await see(page, "No worker serves queue mail. 7 jobs wait for one.");
  assert.deepEqual(await stages(page, "mail"), ["1", "0", "7", "0", "0", "0"]);

  await page.getByRole("button", { name: "Pause" }).focus();
  const worker = stage.spawn(["work", "--queue", "mail", "--", "true"], { HOSTNAME: "mailer" });
  await see(page.locator(".completed .stage"), /^7/);
  await see(page, "mailer:");
  await page
    .locator(".column", { hasText: /Completed: (?!0$|unknown)/ })
    .first()
    .waitFor({ state: "attached" });
  assert.equal(await page.locator(".notice").count(), 0);
  await end(worker);

  // The button has kept the focus while the figures changed.
  for (const key of ["Enter", "Tab", "Enter"]) await page.keyboard.press(key);
  await see(page, "Queue mail is paused. Jobs are accepted");
  await press(page, "Resume");
  await see(page, "Resumed queue mail.");
  assert.deepEqual(await stage.sql("SELECT FROM forebay.flow_rules WHERE paused"), []);
});

test("the focus stays with its queue when another appears above it", async (t) => {
  await stage.sql("SELECT forebay.pause('second')");
  const page = await open(t, "");
  await button(row(page, "second"), "Resume").focus();
  await stage.sql("SELECT forebay.pause('first')");
  await row(page, "first").waitFor();
  await page.keyboard.press("Enter");
  await told(page, "Resumed queue second.");
  assert.deepEqual(await stage.sql("SELECT queue FROM forebay.flow_rules WHERE paused"), [
    { queue: "first" },
  ]);
});

test("a press does nothing if another button has slid under the resting pointer", async (t) => {
  await stage.sql("SELECT forebay.pause('second')");
  const page = await open(t, "");
  await button(row(page, "second"), "Resume").hover();
  await page.evaluate(() => {
    const height = document.querySelector(".pipelines tbody tr").offsetHeight;
    document.body.style.paddingTop = `${height}px`;
  });
  await page.mouse.down();
  await page.mouse.up();
  await told(page, "that press did nothing");
  assert.equal((await stage.sql("SELECT FROM forebay.flow_rules WHERE paused")).length, 2);
  await stage.sql("SELECT forebay.resume('first'), forebay.resume('second')");
});

for (const delivery of ["stream", "postgres"]) {
  test(`the backlog stays right while a pause or a resume moves it, by ${delivery}`, async (t) => {
    const name = `by-${delivery}`;
    await stage.sql("SELECT forebay.set_queue($1, delivery => $2)", [name, delivery]);
    await enqueue(1000, `'index', queue => '${name}'`);
    const page = await open(t, `queue?name=${name}`);
    await see(page.locator(".waiting .stage"), "1,000");
    const backlogs = new Set();
    page.on("response", async (response) => {
      const body = response.url().includes("snapshot") && (await response.json().catch(() => null));
      const queue = body?.queues?.find((queue) => queue.name === name);
      if (queue) backlogs.add(queue.staged + queue.undelivered);
    });
    for (let round = 0; round < 2; round += 1) {
      await press(card(page, "Queues"), "Pause");
      await answer(page, "Pause");
      await told(page, `Paused queue ${name}.`);
      await press(page, "Resume");
      await told(page, `Resumed queue ${name}.`);
    }
    assert.deepEqual([...backlogs], [1000]);
    assert.match(await page.locator(".figure").first().textContent(), /^1,000/);
  });
}

test("a queue's page names its paused tenants, lists every limit, and changes both", async (t) => {
  await stage.sql(`SELECT forebay.pause('api', 'acme'), forebay.set_limits('api', '*', 2),
    forebay.set_limits('api', rate => 5, per => '1 minute')`);
  const page = await open(t, "");
  await page.getByRole("link", { name: "See api" }).click();
  const rules = card(page, "Limits and pauses");
  const cells = async (text) =>
    (await row(rules, text).getByRole("cell").allInnerTexts()).slice(1, 4);
  await see(rules, "Tenant acme");
  assert.deepEqual(await cells("Whole queue"), ["no limit", "5 per 1m", ""]);
  assert.deepEqual(await cells(/^Each tenant/), ["2", "no limit", ""]);
  assert.deepEqual(await cells("acme"), ["as each tenant", "no limit", "paused"]);

  await press(row(rules, "acme"), "Resume");
  await told(page, "Resumed tenant acme of queue api.");
  await press(rules, "Pause a tenant");
  await answer(page, "Pause", { Tenant: "globex", "For how long": "soon" });
  await see(page.getByRole("dialog"), "is no duration");
  await answer(page, "Pause", { "For how long": "2h" });
  await see(row(rules, "globex"), /ends in 1h 59m/);
  await press(row(rules, "Whole queue"), "Edit");
  await answer(page, "Save", { "Jobs at once": "9" });
  await told(page, "Saved the limits of queue api.");
  const stored =
    await stage.sql(`SELECT concat_ws(' ', tenant, concurrency, rate, per, paused) AS rule
    FROM forebay.flow_rules WHERE queue = 'api' ORDER BY 1`);
  assert.deepEqual(stored.map(({ rule }) => rule).sort(), ["* 2 f", "9 5 00:01:00 f", "globex t"]);
});

test("a queue's page sets how long dead jobs and history are kept", async (t) => {
  const page = await open(t, "queue?name=api");
  await see(page, "Kept until deleted");
  await press(page, "Change what is kept");
  await answer(page, "Save", { "Keep dead jobs": "30d", "Keep a history": "12h" });
  await see(card(page, "Settings"), "Kept for 30d");
  await see(card(page, "Settings"), "Kept for 12h");
  await press(page, "Change what is kept");
  await answer(page, "Save", { "Keep dead jobs": "" });
  await see(page, "Kept until deleted");
  await see(card(page, "Settings"), "Kept for 12h");
});

test("a queue is deleted, but only once its jobs are gone", async (t) => {
  await stage.run(["queue", "set", "mial", "--keep-history", "1d"]);
  await enqueue(3, "'a', queue => 'mial', run_at => now() + '1 day'");
  const page = await open(t, "queue?name=mial");
  await press(page, "Delete queue");
  await see(page, "Queue mial still has 3 jobs");
  await answer(page, "Show its jobs");
  await press(page, "Cancel all");
  await answer(page, "Cancel the jobs");
  await told(page, "Cancelled 3 jobs.");
  await page.goBack();
  await press(page, "Delete queue");
  await see(page, "and so is its history of 3 ended jobs");
  await answer(page, "Delete");
  await told(page, "Deleted queue mial.");
  await row(page, "first").waitFor();
  assert.equal(await row(page, "mial").count(), 0);
});

test("a dashboard that has just started charts the last day from the stored counts", async (t) => {
  await stage.sql(`INSERT INTO forebay.minute_completions
    SELECT queue, forebay.minute_of(now() - ago), jobs FROM unnest(ARRAY['', 'first']) AS queue,
      (VALUES (interval '20 hours', 4200), ('10 minutes', 2520)) AS past (ago, jobs)`);
  await stage.sql(`INSERT INTO forebay.minute_backlogs
    SELECT forebay.minute_of(now() - ago), false, '{}', 0, 0
    FROM unnest(ARRAY['21 hours', '2 minutes']::interval[]) AS ago ON CONFLICT DO NOTHING`);
  const page = await open(t, await stage.dashboard([]));
  const column = (text) => page.locator(".column", { hasText: text });
  await column("Completed: 42").waitFor({ state: "attached" });
  assert.equal(await column("Completed: 70").count(), 0);
  await page.getByRole("link", { name: "24h" }).click();
  await column("Completed: 70").waitFor({ state: "attached" });
  await go(page, "queue?name=first&range=24h");
  await column("Completed: 70").waitFor({ state: "attached" });
});
