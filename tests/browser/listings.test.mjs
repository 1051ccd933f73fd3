// Schedules, kinds, workflows and subscriptions.

import assert from "node:assert/strict";
import { test } from "node:test";
import {
  answer,
  countJobs,
  end,
  MARKUP,
  open,
  press,
  row,
  see,
  stage,
  told,
  work,
} from "./operator.mjs";

test("a schedule shows its runs as dates in its own zone, and all of its options", async (t) => {
  const options = ["--time-zone", "Europe/Oslo", "--priority", "3", "--timeout", "90s"];
  await stage.run(["cron", "set", "nightly", "30 3 * * *", "report", ...options]);
  await stage.sql("UPDATE forebay.cron_entries SET last_tick = '2026-07-01 01:30Z'");
  const page = await open(t, "schedules", { timezoneId: "America/Lima" });
  await see(page, "Wed 1 Jul 2026, 03:30");
  await see(page.locator('[data-label="Next run"]'), /^\w{3} \d+ \w+ \d{4}, 03:30$/);
  for (const text of ["if runs are missed, run the latest", "priority 3", "timeout 1m 30s"])
    await see(row(page, "nightly"), text);
});

test("a schedule is run, paused and resumed", async (t) => {
  const page = await open(t, "schedules");
  await press(page, "Run now");
  await answer(page, "Run");
  await told(page, /enqueued job \d+/);
  assert.equal(await countJobs("kind = 'report'"), 1);
  await press(page, "Pause");
  await answer(page, "Pause");
  await see(page.locator('[data-label="Next run"]'), "paused");
  await press(page, "Resume");
  await see(page.locator('[data-label="Next run"]'), "03:30");
});

test("kinds are listed with their policies", async (t) => {
  await stage.run(["kind", "set", "email.send", "--max-attempts", "3", "--timeout", "2m"]);
  const page = await open(t, "kinds");
  await see(row(page, "email.send"), "max-attempts 3");
  await see(row(page, "email.send"), "timeout 2m");
});

test("the page only shows how to uninstall", async (t) => {
  const page = await open(t, "");
  await page.getByRole("link", { name: "Installation" }).click();
  await see(page, "forebay uninstall --schema forebay");
  assert.equal(await page.getByRole("button").count(), 0);
});

test("a workflow is drawn with the job that holds it up, and goes on once that is retried", async (t) => {
  await stage.sql(`DO $$ DECLARE w bigint := forebay.create_workflow($name$${MARKUP}$name$); BEGIN
    PERFORM forebay.enqueue('merge', queue => 'import', workflow => w, depends_on => ARRAY(
      SELECT forebay.enqueue('chunk', to_jsonb(n), 'import', workflow => w) FROM generate_series(1, 12) AS n));
    PERFORM forebay.enqueue('report', queue => 'import', workflow => w, callback => 'completed');
  END $$`);
  const picky = work("import", 'test "$(cat)" != 5 || { echo bad row >&2; exit 65; }');
  const page = await open(t, "workflows");
  await row(page, "failed").getByRole("img", { name: "11 of 13 completed, 1 dead" }).waitFor();
  await end(picky);
  await page.getByRole("link", { name: MARKUP }).click();
  await see(page, "bad row");
  assert.deepEqual(await page.locator(".step .kind").allTextContents(), [
    "chunk",
    "merge",
    "report",
  ]);
  assert.match(await page.locator(".step.holds").textContent(), /11 of 12 · 1 dead/);
  assert.equal(await page.locator(".edge.holds").count(), 1);

  const worker = work("import", "true");
  await press(page, "Retry dead jobs");
  await press(page, "Retry the workflow");
  await see(page, "had 1 dead job retried.");
  await page.locator(".step.callback.completed").waitFor();
  assert.equal(await page.locator(".holds").count(), 0);
  await end(worker);
});

test("subscriptions are listed a page at a time, and each leads to its jobs", async (t) => {
  const page = await open(t, "");
  await page.getByRole("navigation").getByRole("link", { name: "Subscriptions" }).click();
  await see(page, "There are no subscriptions.");

  await stage.sql(`SELECT
    forebay.subscribe('receipt', 'order.placed', 'receipts', 'email.receipt', delay => '90 min', headers => '{"token": "hush"}'),
    forebay.subscribe('index', 'order.*', 'search', filter => '{"shop": 9007199254740993}', max_attempts => 3)`);
  const cells = (name) => row(page, name).getByRole("cell").allInnerTexts();
  await see(page, "email.receipt");
  assert.deepEqual(await cells("receipt"), [
    ...["receipt", "order.placed", "", "email.receipt", "receipts"],
    "delay 1h 30m\nheaders token",
  ]);
  assert.deepEqual(await cells("index"), [
    ...["index", "order.*", '{"shop": 9007199254740993}', "each event's topic", "search"],
    "max-attempts 3",
  ]);

  await stage.sql(
    "SELECT forebay.subscribe('hook-' || n, 'ping') FROM generate_series(1, 99) AS n",
  );
  await page.getByRole("link", { name: "Next page" }).click();
  await page.getByRole("link", { name: "First page" }).waitFor();
  assert.deepEqual(await page.locator("tbody td:first-child").allInnerTexts(), ["receipt"]);
  assert.equal(await stage.run(["publish", "order.placed", '{"id": 7}']), "1");
  await page.getByRole("link", { name: "email.receipt" }).click();
  await see(row(page, "email.receipt"), '{"id": 7}');
});
