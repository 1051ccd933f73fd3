// Signing in, and what a read-only dashboard offers.

import assert from "node:assert/strict";
import { test } from "node:test";
import { bury, enqueue, go, open, press, row, see, stage, stateOf, until } from "./operator.mjs";

const TOKEN = "correct-horse-battery";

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

test("a token that is wrong, huge or odd is refused, and the form is there again", async (t) => {
  const url = await stage.dashboard([], { FOREBAY_DASHBOARD_TOKEN: TOKEN });
  const page = await open(t, url);
  for (const token of ["x".repeat(20), "x".repeat(100_000), "pässword-密码-0123456789", "a b"]) {
    await page.getByLabel("Token").fill(token);
    await press(page, "Sign in");
    await until(async () => (await page.getByLabel("Token").inputValue()) === "");
    await see(page, "That token is wrong.");
  }
  await page.getByLabel("Token").fill(` ${TOKEN} `);
  await press(page, "Sign in");
  await see(page, "Backlog");
});

test("a link that is opened in a new tab is signed in, though the token is not on disk", async (t) => {
  const url = await stage.dashboard([], { FOREBAY_DASHBOARD_TOKEN: TOKEN });
  const page = await open(t, url);
  await page.getByLabel("Token").fill(TOKEN);
  await press(page, "Sign in");
  await see(page, "Backlog");
  const second = await page.context().newPage();
  await second.goto(`${url}/#/schedules`);
  await see(second, "There are no schedules.");
  assert.equal(await second.evaluate(() => localStorage.length), 0);
});

test("a spoiled link signs no other tab out", async (t) => {
  const page = await open(t, "");
  await see(page, "Backlog");
  const second = await page.context().newPage();
  await second.goto(`${stage.url}/#token=${"0".repeat(31)}%`);
  await see(second, "That token is wrong.");
  assert.equal(second.url(), `${stage.url}/#/`);
  await page.reload();
  await see(page, "Backlog");
});

test("going back closes a question, which then changes nothing", async (t) => {
  const [id] = await enqueue(1, "'a', run_at => now() + '1 day'");
  const page = await open(t, `job?id=${id}`);
  await press(page, "Cancel");
  await page.getByRole("dialog").waitFor();
  await page.goBack();
  await page.getByRole("dialog").waitFor({ state: "detached" });
  await see(page, "Backlog");
  assert.equal(await stateOf(id), "scheduled");
});

test("a read-only dashboard offers no change, and one without Redis says what it cannot see", async (t) => {
  const [id] = await enqueue(2, "'a', queue => 'billing'");
  await bury("billing", ["refused"]);
  await stage.run(["cron", "set", "nightly", "@daily", "report"]);
  const page = await open(t, await stage.dashboard(["--read-only"], { REDIS_URL: "" }));
  await see(page, "This dashboard has no Redis URL");
  await see(row(page, "billing"), "2 in flight");
  for (const [address, text, buttons] of [
    ["", "Backlog", []],
    ["queue?name=billing", "Each tenant", []],
    ["jobs?queue=billing", "0 or 1 of 12", ["Open", "Refresh", "Search"]],
    [`job?id=${id}`, "Details", []],
    ["dead", "grouped by kind and error", ["Refresh", "Search"]],
    ["schedules", "nightly", []],
  ]) {
    await go(page, address);
    await see(page, text);
    assert.deepEqual(await page.getByRole("button").allTextContents(), buttons, address);
  }
});
