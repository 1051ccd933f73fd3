// Chooses the page, and keeps it up to date.

import { onChange } from "./actions/act.js";
import { settle } from "./aim.js";
import { get, Refusal } from "./api.js";
import { closeDialog } from "./dialog.js";
import { byId, h, show } from "./dom.js";
import { brief, clock, duration, relative } from "./format.js";
import { notices } from "./notices.js";
import { dead } from "./pages/dead.js";
import { installation } from "./pages/installation.js";
import { job } from "./pages/job.js";
import { jobs } from "./pages/jobs.js";
import { kinds } from "./pages/kinds.js";
import { overview } from "./pages/overview.js";
import { queue } from "./pages/queue.js";
import { schedules } from "./pages/schedules.js";
import { signIn } from "./pages/sign-in.js";
import { subscriptions } from "./pages/subscriptions.js";
import { workflow } from "./pages/workflow.js";
import { workflows } from "./pages/workflows.js";
import { badge, empty, failure, link, notice } from "./parts.js";
import { askTabs, keepToken, shareWithTabs, takeTokenFromLink } from "./token.js";

/** @typedef {import("./types.js").Snapshot} Snapshot */
/** @typedef {{ page: import("./types.js").Page, tab: string, isSearch?: boolean }} Route */

const POLL_MS = 2000;
/** Beyond this many seconds, figures are not called live. */
const FRESH = 6;
/** After a read has failed, the page rests for this many times as long as that took. */
const REST = 5;

/**
 * A search may be costly, so it is read once and says when. The other pages are live. The first
 * page of each tab is the one that the tab leads to.
 * @type {Map<string, Route>}
 */
const PAGES = new Map([
  ["", { page: overview, tab: "Overview" }],
  ["queue", { page: queue, tab: "Overview" }],
  ["installation", { page: installation, tab: "Overview" }],
  ["jobs", { page: jobs, tab: "Jobs", isSearch: true }],
  ["job", { page: job, tab: "Jobs" }],
  ["dead", { page: dead, tab: "Dead", isSearch: true }],
  ["workflows", { page: workflows, tab: "Workflows" }],
  ["workflow", { page: workflow, tab: "Workflows" }],
  ["schedules", { page: schedules, tab: "Schedules" }],
  ["subscriptions", { page: subscriptions, tab: "Subscriptions" }],
  ["kinds", { page: kinds, tab: "Kinds" }],
]);
const TABS = Map.groupBy(PAGES.keys(), (name) => PAGES.get(name)?.tab);

const main = byId("page");
/** Counts the refreshes, so that one which a later one has overtaken draws nothing. */
let round = 0;
let timer = 0;
/** When the page was last read, and when it is next due, in Unix ms. */
let [readAt, dueAt] = [0, 0];

/** Gives the figures that it drew, if it could read any. */
async function refresh() {
  const mine = ++round;
  clearTimeout(timer);
  const [name, search] = location.hash.replace(/^#\/?/, "").split(/\?(.*)/s);
  const route = PAGES.get(name);
  /** @type {Snapshot | undefined} */
  let snapshot;
  try {
    snapshot = /** @type {Snapshot} */ (await get("snapshot"));
    if (mine !== round) return snapshot;
    keepToken();
    drawFrame(snapshot, route);
    if (!route) show(main, empty("There is no such page."));
    else if (Date.now() >= dueAt) await drawPage(route, search, snapshot, mine);
    if (mine === round) drawPulse(snapshot, route);
  } catch (error) {
    if (mine !== round) return;
    if (!(error instanceof Refusal)) throw error;
    if (error.status === 401) return void askForToken();
    main.classList.add("stale");
    show(byId("pulse"), h("span", { class: "dot fault" }, "Offline"));
    drawNotices(notice("fault", "This page is out of date:", error.message, "."));
  }
  for (const time of main.querySelectorAll("time")) show(time, relative(Date.parse(time.dateTime)));
  if (mine === round && !document.hidden) timer = setTimeout(refresh, POLL_MS);
  return snapshot;
}

/**
 * @param {Route} route
 * @param {string | undefined} search
 * @param {Snapshot} snapshot
 * @param {number} mine
 */
async function drawPage({ page, isSearch }, search, snapshot, mine) {
  const started = Date.now();
  const query = Object.fromEntries(new URLSearchParams(search));
  const content = await page(query, snapshot).catch((error) =>
    failure("This page cannot be shown.", error),
  );
  if (mine !== round) return;
  show(main, content);
  readAt = Date.now();
  if (main.querySelector("[data-retry]")) dueAt = readAt + (readAt - started) * REST;
  else dueAt = isSearch ? Number.POSITIVE_INFINITY : 0;
}

/**
 * @param {Snapshot} snapshot
 * @param {Route | undefined} route
 */
function drawFrame(snapshot, route) {
  const deadJobs = snapshot.queues.reduce((sum, queue) => sum + queue.dead, 0);
  const tabs = [...TABS].map(([tab, [page]]) => {
    const count = tab === "Dead" && deadJobs > 0 && badge("dead", brief(deadJobs));
    return h("a", { href: link(page), "aria-current": tab === route?.tab && "page" }, tab, count);
  });
  document.title = `${route?.tab ?? "No such page"} · Forebay`;
  main.classList.toggle("stale", snapshot.error !== null);
  show(byId("nav"), tabs);
  drawNotices(notices(snapshot));
}

/** @param {import("./dom.js").Child} lines */
function drawNotices(lines) {
  const top = main.offsetTop;
  show(byId("notices"), lines);
  if (main.offsetTop !== top && main.querySelector("button")) settle();
}

/**
 * @param {Snapshot} snapshot
 * @param {Route | undefined} route
 */
function drawPulse(snapshot, route) {
  const [tone, text] = freshness(snapshot, route);
  const mode = snapshot.read_only && badge("neutral", "read-only");
  show(byId("pulse"), mode, h("span", { class: `dot ${tone}` }, text));
}

/**
 * Only figures that are recent and whole are called live.
 * @param {Snapshot} snapshot
 * @param {Route | undefined} route
 */
function freshness({ age, error, leader, redis }, route) {
  if (age === null) return [error ? "fault" : "neutral", "No figures"];
  if (route?.isSearch) return ["neutral", `Read at ${clock(readAt)}`];
  if (error || age >= FRESH) return [error ? "fault" : "neutral", `Counted ${duration(age)} ago`];
  return leader === null || redis?.error ? ["warning", "Partly known"] : ["good", "Live"];
}

function askForToken() {
  closeDialog();
  for (const id of ["nav", "pulse", "notices"]) show(byId(id));
  main.classList.remove("stale");
  main.replaceChildren(signIn(open));
  main.querySelector("input")?.focus();
  askTabs();
}

function open() {
  takeTokenFromLink();
  main.replaceChildren(empty("Loading…"));
  redraw();
}

function redraw() {
  dueAt = 0;
  return refresh();
}

addEventListener("hashchange", () => {
  // A question belongs to the page that asked it.
  closeDialog();
  open();
  main.focus({ preventScroll: true });
});
addEventListener("reload", redraw);
// A hidden tab asks for nothing. One that waits for its token keeps what has been typed.
document.addEventListener("visibilitychange", () => {
  if (!document.hidden && !main.querySelector(".sign-in")) refresh();
});
onChange(redraw);
open();
shareWithTabs(open);
