// The dashboard's pages, as an operator uses them. The tests share one installation, and run in order.

import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:net";
import { after, before, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { end, Stage } from "./stage.mjs";

const MARKUP = `<img src=x onerror="document.title='run'"><b>bold</b>&amp;`;
const TOKEN = "correct-horse-battery";

const stage = new Stage();
before(() => stage.start());
after(() => stage.stop());

/** A tab. Its test fails on an exception, a breach of the policy, or a request to anywhere else. */
async function open(t, address, options) {
  const page = await stage.browser.newPage(options);
  const faults = [];
  page.on("pageerror", (error) => faults.push(error.message));
  page.on(
    "console",
    (message) => /Security Policy|Trusted/.test(message.text()) && faults.push(message.text()),
  );
  page.on(
    "request",
    (request) =>
      new URL(request.url()).origin === new URL(address).origin || faults.push(request.url()),
  );
  t.after(async () => {
    await page.close();
    assert.deepEqual(faults, []);
  });
  // The printed link signs the browser in.
  if (address.startsWith(stage.url)) await page.goto(stage.link);
  await page.goto(address);
  return page;
}

const see = (within, text) => within.getByText(text).first().waitFor();
const press = (within, name) => within.getByRole("button", { name, exact: true }).click();
const row = (within, text) => within.getByRole("row").filter({ hasText: text }).first();
const stateOf = async (id) =>
  (await stage.sql("SELECT state FROM forebay.jobs WHERE id = $1", [id]))[0]?.state;

async function until(check) {
  for (const deadline = Date.now() + 60_000; !(await check()); await sleep(25)) {
    assert.ok(Date.now() < deadline, `waited in vain for ${check}`);
  }
}

/** Jobs that a real worker has failed for good. Each error is the job's payload. */
async function kill(queue, errors) {
  const jobs = await stage.sql(
    "SELECT forebay.enqueue('charge', to_jsonb(e), $1) AS id FROM unnest($2::text[]) AS e",
    [queue, errors],
  );
  const worker = stage.spawn(["work", "--queue", queue, "--", "sh", "-c", "cat >&2; exit 65"]);
  for (const { id } of jobs) await until(async () => (await stateOf(id)) === "dead");
  await end(worker);
  return jobs.map(({ id }) => id);
}

test("the overview follows jobs through a queue, and pauses it by keyboard", async (t) => {
  await stage.sql("SELECT forebay.enqueue('welcome', queue => 'mail') FROM generate_series(1, 7)");
  await stage.sql("SELECT forebay.enqueue('remind', queue => 'mail', run_at => now() + '1 day')");
  const page = await open(t, stage.url);
  await see(page, "No worker serves queue mail. 7 jobs wait for one.");
  assert.deepEqual(await row(page, "mail").locator(".stage").allTextContents(), [
    "1",
    "0",
    "7",
    "0",
    "0",
    "0",
  ]);

  await page.getByRole("button", { name: "Pause" }).focus();
  const worker = stage.spawn(["work", "--queue", "mail", "--", "true"], { HOSTNAME: "mailer" });
  await see(page.locator(".completed .stage"), /^7/);
  await see(page, "mailer:");
  await page
    .locator(".column", { hasText: /Completed: (?!0$)/ })
    .first()
    .waitFor({ state: "attached" });
  assert.equal(await page.locator(".notice").count(), 0);
  await end(worker);

  // The button has kept the focus while the figures changed.
  for (const key of ["Enter", "Tab", "Enter"]) await page.keyboard.press(key);
  await see(page, "Queue mail is paused. Jobs are accepted");
  await press(page, "Resume");
  await see(page, "Queue mail is resumed.");
  assert.deepEqual(await stage.sql("SELECT FROM forebay.flow_rules WHERE paused"), []);
});

test("a job is found by its payload, shown exactly, and cancelled after asking", async (t) => {
  const enqueue =
    "SELECT forebay.enqueue('ship', $1, 'orders', now() + '1 day') AS id FROM generate_series(1, $2)";
  await stage.sql(enqueue, ["{}", 50]);
  const [{ id }] = await stage.sql(enqueue, ['{"order": 9007199254740993, "note": "a, {b}"}', 1]);
  const page = await open(t, `${stage.url}/#/jobs?kind=ship`);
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

test("dead jobs are grouped by error, and retried or deleted", async (t) => {
  const ids = await kill("billing", [
    "card 11 expired",
    "card 22 expired",
    "card 33 expired",
    "no funds",
    "no funds",
  ]);
  const page = await open(t, `${stage.url}/#/dead`);
  await press(row(page, "no funds"), "Delete all");
  await see(page, "Delete 2 jobs?");
  await press(page.getByRole("dialog"), "Delete");
  await see(page, "Deleted 2 jobs.");

  await page.getByRole("link", { name: "card # expired" }).click();
  const members = page.locator(".card", { hasText: "Jobs in this group" });
  await press(row(members, "card 11"), "Delete");
  await press(page.getByRole("dialog"), "Delete");
  await see(page, "Deleted 1 job.");
  await press(row(members, "card 22"), "Retry");
  await see(page, "Retried 1 job.");
  assert.equal(await stateOf(ids[2]), "dead");
  await press(page, "Retry all");
  await press(page.getByRole("dialog"), "Retry");
  await see(page, "No dead jobs here.");
  const left = await stage.sql(
    "SELECT id FROM forebay.jobs WHERE queue = 'billing' AND state <> 'dead' ORDER BY id",
  );
  assert.deepEqual(left, [{ id: ids[1] }, { id: ids[2] }]);
});

test("a job that dies while Cancel is being confirmed is kept", async (t) => {
  const id = await stage.run(["enqueue", "charge", "--queue", "late"]);
  const page = await open(t, `${stage.url}/#/job?id=${id}`);
  await press(page, "Cancel");
  await kill("late", ["no funds"]);
  await until(async () => (await stateOf(id)) === "dead");
  await press(page, "Cancel the job");
  await see(page.locator("#toast"), `Job ${id}`);
  assert.equal(await stateOf(id), "dead");
  await see(page, `Job ${id} has died, so it was not cancelled.`);
  await stage.run(["dead", "delete", "--queue", "late", "--yes"]);
});

test("a job that dies again while Delete is being confirmed is kept", async (t) => {
  const [id] = await kill("again", ["no funds"]);
  const page = await open(t, `${stage.url}/#/job?id=${id}`);
  await press(page, "Delete");
  await stage.sql("SELECT forebay.retry_dead($1)", [id]);
  const [other] = await kill("again", ["card expired"]);
  await until(async () => (await stateOf(id)) === "dead");
  await press(page.getByRole("dialog"), "Delete");
  await see(page.locator("#toast"), /job/i);
  assert.equal(await stateOf(id), "dead");
  await see(page, "so nothing was changed.");

  await press(page, "Delete");
  await press(page.getByRole("dialog"), "Delete");
  await see(page, "Deleted 1 job.");
  await stage.sql("SELECT forebay.cancel($1)", [other]);
});

test("only the printed link signs in, and its token leaves the address bar", async (t) => {
  const context = await stage.browser.newContext();
  t.after(() => context.close());
  const page = await context.newPage();
  await page.goto(stage.url);
  await see(page, "Open the link that the command printed");
  await page.goto(stage.link);
  await see(page, "Backlog");
  assert.equal(page.url(), `${stage.url}/#/`);
  const second = await context.newPage();
  await second.goto(stage.url);
  await see(second, "Backlog");
});

test("markup is shown as text on every page, and no page is wider than a phone", async (t) => {
  // No producer can make such a kind, so the row is written by hand.
  const [{ id }] = await stage.sql(
    `INSERT INTO forebay.dead_jobs (id, queue, kind, tenant, order_key, payload, headers, errors,
       run_at, enqueued_at, attempt, max_attempts, priority, payload_bytes)
     VALUES (9007199254740993, 'odd', $1::text, $1, $1, to_jsonb($1), jsonb_build_object($1, $1),
       jsonb_build_array(jsonb_build_object('attempt', 1, 'at', now(), 'error', $1 || $2)),
       now(), now(), 1, 1, 0, 0)
     RETURNING id`,
    [MARKUP, `\x1b[2J\u202e${"x".repeat(500)}`],
  );
  await stage.run(["cron", "set", "nightly", "@daily", "report"]);
  // The enqueuer clears the error when it tries again, which it does within two minutes.
  await stage.sql("UPDATE forebay.cron_entries SET error = $1, due_at = now() + '110s'", [MARKUP]);
  await stage.sql(
    "SELECT forebay.subscribe('odd', 'odd', filter => to_jsonb($1::text), tenant => $1, headers => jsonb_build_object($1, 1))",
    [MARKUP],
  );
  const held = await stage.run(["enqueue", "slow", "--queue", "held"]);
  const host = "<img/src=x><b>bold</b>";
  const worker = stage.spawn(["work", "--queue", "held", "--grace", "0s", "--", "sleep", "600"], {
    HOSTNAME: host,
  });

  const page = await open(t, stage.url, {
    viewport: { width: 375, height: 700 },
    colorScheme: "dark",
  });
  const check = async (text, times) => {
    await see(page, text);
    const shown = await page.locator("body").textContent();
    assert.equal(shown.split(text).length - 1, times, shown);
    assert.equal(await page.locator("body b, main img, dialog img").count(), 0);
    assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 375, page.url());
  };
  const inAddress = encodeURIComponent(MARKUP);
  for (const [address, text, times] of [
    ["", host, 1],
    [`job?id=${held}`, host, 1],
    [`?queue=${inAddress}`, "<b>bold</b>", 1],
    [`jobs?tenant=${inAddress}`, "<b>bold</b>", 4],
    [`job?id=${id}`, "<b>bold</b>", 7],
    ["schedules", "<b>bold</b>", 1],
    ["subscriptions", "<b>bold</b>", 3],
    ["dead?queue=odd", "<b>bold</b>", 3],
  ]) {
    await page.goto("about:blank");
    await page.goto(`${stage.url}/#/${address}`);
    await check(text, times);
  }
  await page.getByRole("link", { name: "bold" }).click();
  await page.getByRole("link", { name: id }).waitFor();
  await check("<b>bold</b>", 6);
  await see(page, "\\u{1b}[2J\\u{202e}x");
  await press(page, "Delete all");
  await check("<b>bold</b>", 8);
  await end(worker);
});

test("a workflow is drawn with the job that holds it up, and goes on once that is retried", async (t) => {
  await stage.sql(`DO $$ DECLARE w bigint := forebay.create_workflow($name$${MARKUP}$name$); BEGIN
    PERFORM forebay.enqueue('merge', queue => 'import', workflow => w, depends_on => ARRAY(
      SELECT forebay.enqueue('chunk', to_jsonb(n), 'import', workflow => w) FROM generate_series(1, 12) AS n));
    PERFORM forebay.enqueue('report', queue => 'import', workflow => w, callback => 'completed');
  END $$`);
  const work = (script) => stage.spawn(["work", "--queue", "import", "--", "sh", "-c", script]);
  const picky = work('test "$(cat)" != 5 || { echo bad row >&2; exit 65; }');
  const page = await open(t, `${stage.url}/#/workflows`);
  await row(page, "failed").getByRole("img", { name: "11 of 13 completed, 1 dead" }).waitFor();
  await end(picky);
  await page.getByRole("link", { name: MARKUP }).click();
  await see(page, "bad row");
  assert.deepEqual(await page.locator(".step .kind").allTextContents(), ["chunk", "merge", "report"]);
  assert.match(await page.locator(".step.holds").textContent(), /11 of 12 · 1 dead/);
  assert.equal(await page.locator(".edge.holds").count(), 1);

  const worker = work("true");
  await press(page, "Retry dead jobs");
  await press(page, "Retry the workflow");
  await see(page, "had 1 dead job retried.");
  await page.locator(".step.callback.completed").waitFor();
  assert.equal(await page.locator(".holds").count(), 0);
  await end(worker);
});

test("subscriptions are listed a page at a time, and each leads to its jobs", async (t) => {
  await stage.sql("SELECT forebay.unsubscribe(name) FROM forebay.subscriptions");
  const page = await open(t, stage.url);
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

  await stage.sql("SELECT forebay.subscribe('hook-' || n, 'ping') FROM generate_series(1, 99) AS n");
  await page.getByRole("link", { name: "Next page" }).click();
  await page.getByRole("link", { name: "First page" }).waitFor();
  assert.deepEqual(await page.locator("tbody td:first-child").allInnerTexts(), ["receipt"]);
  assert.equal(await stage.run(["publish", "order.placed", '{"id": 7}']), "1");
  await page.getByRole("link", { name: "email.receipt" }).click();
  await see(row(page, "email.receipt"), '{"id": 7}');
});

test("a token is asked for, and a read-only page offers no change", async (t) => {
  const url = await stage.dashboard(["--read-only"], {
    FOREBAY_DASHBOARD_TOKEN: TOKEN,
    REDIS_URL: "",
  });
  const page = await open(t, url);
  await page.getByLabel("Token").fill("wrong");
  await press(page, "Sign in");
  await see(page, "That token is wrong.");
  await page.getByLabel("Token").fill(TOKEN);
  await press(page, "Sign in");
  await see(page, "This dashboard has no Redis URL");
  await see(row(page, "billing"), "2 in flight");
  assert.equal(await page.getByRole("button").count(), 0);
  await page.getByRole("navigation").getByRole("link", { name: "Dead" }).click();
  await see(page, "grouped by kind and error");
  assert.deepEqual(await page.getByRole("button").allTextContents(), ["Refresh"]);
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
  const [page, devPage] = [await open(t, await stage.dashboard([], env)), await open(t, stage.url)];
  await see(page, "No enqueuer leads.");
  await see(page, "Redis is unreachable.");
  await see(devPage, "Backlog");

  await stage.database.end();
  await end(stage.dev);
  await see(page, "Postgres cannot be read.");
  assert.equal(await row(page, "default").locator(".staged .stage").textContent(), "1");
  await see(devPage, "This page is out of date");
});
