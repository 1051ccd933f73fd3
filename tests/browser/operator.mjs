// What the tests do to an installation and its pages. Each file of tests gets an installation of its
// own, which its tests share in order.

import assert from "node:assert/strict";
import { after, before } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { end, Stage } from "./stage.mjs";

export { end };
export const MARKUP = `<img src=x onerror="document.title='run'"><b>bold</b>&amp;`;

export const stage = new Stage();
before(() => stage.start());
after(() => stage.stop());

/**
 * A tab at a whole link, or at a page of the stage's own dashboard. Its test fails on an exception,
 * a breach of the policy, or a request to anywhere else.
 */
export async function open(t, address, options) {
  const link = address.startsWith("http") ? address : stage.link;
  const context = await stage.browser.newContext(options);
  const page = await context.newPage();
  const faults = [];
  page.on("pageerror", (error) => faults.push(error.message));
  page.on("console", (message) => {
    if (/Security Policy|Trusted/.test(message.text())) faults.push(message.text());
  });
  page.on("request", (request) => {
    if (new URL(request.url()).origin !== new URL(link).origin) faults.push(request.url());
  });
  t.after(async () => {
    await context.close();
    assert.deepEqual(faults, []);
  });
  await page.goto(link);
  if (link !== address) await go(page, address);
  return page;
}

/** Goes to one of the dashboard's pages, and waits until the one before has gone. */
export function go(page, address) {
  return page.evaluate(
    (hash) =>
      new Promise((done) => {
        addEventListener("hashchange", () => done(), { once: true });
        if (location.hash === hash) done();
        else location.hash = hash;
      }),
    `#/${address}`,
  );
}

export const see = (within, text) => within.getByText(text).first().waitFor();
export const button = (within, name) => within.getByRole("button", { name, exact: true });
export const press = (within, name) => button(within, name).click();
export const row = (within, text) => within.getByRole("row").filter({ hasText: text }).first();
export const card = (page, name) => page.getByRole("region", { name, exact: true });
export const told = (page, text) => see(page.locator("#toast"), text);
export const stages = (page, queue) => row(page, queue).locator(".stage").allTextContents();

/** Fills in the open dialog's fields, by their labels, and presses one of its buttons. */
export async function answer(page, verb, fields = {}) {
  const dialog = page.getByRole("dialog");
  for (const [label, value] of Object.entries(fields)) {
    const field = dialog.getByLabel(label);
    await (label === "To queue" ? field.selectOption(value) : field.fill(value));
  }
  await press(dialog, verb);
}

export async function search(page, fields) {
  for (const [label, value] of Object.entries(fields))
    await page.getByRole("search").getByLabel(label, { exact: true }).fill(value);
  const found = page.waitForResponse(/api\/(jobs|dead\/groups)\?/);
  await press(page, "Search");
  await found;
}

export async function until(check) {
  for (const deadline = Date.now() + 60_000; !(await check()); await sleep(25)) {
    assert.ok(Date.now() < deadline, `waited in vain for ${check}`);
  }
}

export async function stateOf(id) {
  return (await stage.sql("SELECT state FROM forebay.jobs WHERE id = $1", [id]))[0]?.state;
}

export async function countJobs(where) {
  return Number((await stage.sql(`SELECT count(*) FROM forebay.jobs WHERE ${where}`))[0].count);
}

/** Enqueues jobs with these arguments of `forebay.enqueue`, in which `n` numbers them. */
export async function enqueue(jobs, args) {
  const text = `SELECT forebay.enqueue(${args}) AS id FROM generate_series(1, ${jobs}) AS n`;
  return (await stage.sql(text)).map(({ id }) => id);
}

/** A worker that runs a shell script, and stops at once when it is ended. */
export function work(queue, script, { slots = 8, ...env } = {}) {
  const flags = ["--queue", queue, "--concurrency", `${slots}`, "--grace", "0s"];
  return stage.spawn(["work", ...flags, "--", "sh", "-c", script], env);
}

/** Jobs that a real worker has failed for good. Each error is the job's payload. */
export async function kill(queue, errors) {
  const jobs = await stage.sql(
    "SELECT forebay.enqueue('charge', to_jsonb(e), $1) AS id FROM unnest($2::text[]) AS e",
    [queue, errors],
  );
  const worker = work(queue, "cat >&2; exit 65");
  for (const { id } of jobs) await until(async () => (await stateOf(id)) === "dead");
  await end(worker);
  return jobs.map(({ id }) => id);
}

/** Dead jobs with these errors, written as rows, since failing hundreds takes long. */
export async function bury(queue, errors) {
  const jobs = await stage.sql(
    `INSERT INTO forebay.dead_jobs (id, queue, kind, payload, errors, run_at, enqueued_at, attempt,
       max_attempts, priority, payload_bytes)
     SELECT nextval('forebay.staged_jobs_id_seq'), $1, 'call', '{}',
       jsonb_build_array(jsonb_build_object('attempt', 1, 'at', now(), 'error', e)), now(), now(), 1, 1, 0, 2
     FROM unnest($2::text[]) AS e RETURNING id`,
    [queue, errors],
  );
  return jobs.map(({ id }) => id);
}
