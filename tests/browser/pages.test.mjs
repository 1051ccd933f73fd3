// What holds for every page: users' text stays text, and all fits the screen.

import assert from "node:assert/strict";
import { test } from "node:test";
import { bury, end, enqueue, go, MARKUP, open, press, row, see, stage } from "./operator.mjs";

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
  await stage.sql("SELECT forebay.pause('odd', $1)", [MARKUP]);
  const held = await stage.run(["enqueue", "slow", "--queue", "held"]);
  const host = "<img/src=x><b>bold</b>";
  const worker = stage.spawn(["work", "--queue", "held", "--grace", "0s", "--", "sleep", "600"], {
    HOSTNAME: host,
  });

  const page = await open(t, "", {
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
    [`queue?name=${inAddress}`, "<b>bold</b>", 1],
    [`jobs?tenant=${inAddress}`, "<b>bold</b>", 4],
    [`job?id=${id}`, "<b>bold</b>", 7],
    ["queue?name=odd", "<b>bold</b>", 1],
    ["schedules", "<b>bold</b>", 1],
    ["subscriptions", "<b>bold</b>", 3],
    ["dead?queue=odd", "<b>bold</b>", 3],
  ]) {
    await go(page, address);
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

test("on a narrow screen buttons and next runs are in view, and pipelines are level", async (t) => {
  const long = (end) => `${"a-very-long-name.".repeat(3)}${end}`;
  await stage.run(["queue", "set", long("idle"), "--window", "10"]);
  await stage.sql("SELECT forebay.pause($1, $1), forebay.set_limits($1, $1, 5, 100)", [
    long("stuck"),
  ]);
  const [id] = await enqueue(20, `'${long("kind")}', queue => '${long("stuck")}'`);
  await bury(long("stuck"), [long("error").repeat(5)]);
  const zone = ["--time-zone", "America/Argentina/Buenos_Aires", "--queue", long("stuck")];
  await stage.run([
    "cron",
    "set",
    long("cron"),
    "0,15,30,45 1-5 * * MON-FRI",
    long("kind"),
    ...zone,
  ]);
  const page = await open(t, "");
  await see(page, "20 jobs wait");
  for (const width of [360, 920, 1100]) {
    await page.setViewportSize({ width, height: 800 });
    for (const [address, text] of [
      ["dead", "Retry all"],
      ["jobs?state=in_flight", "Cancel all"],
      [`job?id=${id}`, "Details"],
      ["schedules", "Run now"],
      [`queue?name=${long("stuck")}`, "Each tenant"],
      ["", "Installation"],
    ]) {
      await go(page, address);
      await see(page, text);
      const hidden = await page.evaluate(() =>
        [document.documentElement, ...document.querySelectorAll(".scroll")]
          .filter((box) => box.scrollWidth > box.clientWidth)
          .map((box) => box.textContent),
      );
      assert.deepEqual(hidden, [], `${address} at ${width}px`);
    }
    const tops = await row(page, "stuck")
      .locator(".stage")
      .evaluateAll((all) => all.map((stage) => stage.getBoundingClientRect().top));
    assert.equal(new Set(tops).size, 1, `at ${width}px`);
  }
});

test("queues in trouble come first", async (t) => {
  await stage.sql("SELECT forebay.pause('zebra'), forebay.set_queue('aardvark', window_jobs => 5)");
  const page = await open(t, "");
  await row(page, "zebra").waitFor();
  const names = await page.locator(".pipelines .name a").allInnerTexts();
  assert.ok(names.indexOf("zebra") < names.indexOf("aardvark"), names.join());
});
