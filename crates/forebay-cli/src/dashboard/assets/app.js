// Chooses the page, and keeps it up to date.

import { onChange } from "./actions.js";
import { get, hasToken, Refusal, setToken, takeTokenFromLink } from "./api.js";
import { byId, h, show } from "./dom.js";
import { brief, duration } from "./format.js";
import { notices } from "./notices.js";
import { dead } from "./pages/dead.js";
import { job } from "./pages/job.js";
import { jobs } from "./pages/jobs.js";
import { overview } from "./pages/overview.js";
import { schedules } from "./pages/schedules.js";
import { subscriptions } from "./pages/subscriptions.js";
import { workflow } from "./pages/workflow.js";
import { workflows } from "./pages/workflows.js";
import { badge, code, empty, link, notice } from "./parts.js";

/** @typedef {import("./types.js").Snapshot} Snapshot */

const POLL_MS = 2000;
/** Beyond this many seconds, figures are not called live. */
const FRESH = 6;

/**
 * A page that is not live is read once, so that its rows hold still under the pointer.
 * @type {Map<string, { page: import("./types.js").Page, tab: string, isLive: boolean }>}
 */
const PAGES = new Map([
  ["", { page: overview, tab: "Overview", isLive: true }],
  ["jobs", { page: jobs, tab: "Jobs", isLive: false }],
  ["job", { page: job, tab: "Jobs", isLive: true }],
  ["dead", { page: dead, tab: "Dead", isLive: false }],
  ["workflows", { page: workflows, tab: "Workflows", isLive: true }],
  ["workflow", { page: workflow, tab: "Workflows", isLive: true }],
  ["schedules", { page: schedules, tab: "Schedules", isLive: true }],
  ["subscriptions", { page: subscriptions, tab: "Subscriptions", isLive: true }],
]);
const TABS = {
  Overview: "",
  Jobs: "jobs",
  Workflows: "workflows",
  Dead: "dead",
  Schedules: "schedules",
  Subscriptions: "subscriptions",
};

const main = byId("page");
/** Counts the refreshes, so that one which a later one has overtaken draws nothing. */
let round = 0;
let timer = 0;
let isDrawn = false;

async function refresh() {
  const mine = ++round;
  clearTimeout(timer);
  const [name, search] = location.hash.replace(/^#\/?/, "").split(/\?(.*)/s);
  const route = PAGES.get(name);
  try {
    /** @type {Snapshot} */
    const snapshot = await get("snapshot");
    if (mine !== round) return;
    drawFrame(snapshot, route?.tab);
    if (!route) show(main, empty("There is no such page."));
    else if (route.isLive || !isDrawn) await drawPage(route.page, search, snapshot, mine);
  } catch (error) {
    if (mine !== round) return;
    if (!(error instanceof Refusal)) throw error;
    if (error.status === 401) return askForToken();
    show(byId("pulse"), h("span", { class: "dot fault" }, "Offline"));
    show(byId("notices"), notice("fault", "This page is out of date:", error.message, "."));
  }
  if (mine === round && !document.hidden) timer = setTimeout(refresh, POLL_MS);
}

/**
 * @param {import("./types.js").Page} page
 * @param {string | undefined} search
 * @param {Snapshot} snapshot
 * @param {number} mine
 */
async function drawPage(page, search, snapshot, mine) {
  let isRead = true;
  const content = await page(Object.fromEntries(new URLSearchParams(search)), snapshot).catch(
    (error) => {
      if (!(error instanceof Refusal)) throw error;
      isRead = false;
      return notice("fault", "This page cannot be shown:", error.message);
    },
  );
  if (mine !== round) return;
  show(main, content);
  // While Postgres is down, even a page that is not live tries again.
  isDrawn = isRead || !snapshot.error;
}

/**
 * @param {Snapshot} snapshot
 * @param {string | undefined} current
 */
function drawFrame(snapshot, current) {
  const deadJobs = snapshot.queues.reduce((sum, queue) => sum + queue.dead, 0);
  const tabs = Object.entries(TABS).map(([tab, page]) => {
    const count = tab === "Dead" && deadJobs > 0 && badge("dead", brief(deadJobs));
    return h("a", { href: link(page), "aria-current": tab === current && "page" }, tab, count);
  });
  const { age, error } = snapshot;
  const isLive = !error && age !== null && age < FRESH;
  const state = isLive ? "Live" : age === null ? "No figures" : `Counted ${duration(age)} ago`;
  document.title = `${current ?? "No such page"} · Forebay`;
  show(byId("nav"), tabs);
  show(byId("notices"), notices(snapshot));
  show(
    byId("pulse"),
    snapshot.read_only && badge("neutral", "read-only"),
    h("span", { class: `dot ${error ? "fault" : isLive ? "good" : "neutral"}` }, state),
  );
}

function askForToken() {
  const input = h("input", { type: "password", required: true, pattern: "\\s*[!-~]+\\s*" });
  const onsubmit = (/** @type {Event} */ event) => {
    event.preventDefault();
    setToken(input.value.trim());
    open();
  };
  for (const id of ["nav", "pulse", "notices"]) show(byId(id));
  main.replaceChildren(
    h(
      "form",
      { class: "card sign-in", onsubmit },
      h("h1", {}, "Sign in"),
      h(
        "p",
        { class: "soft" },
        "Open the link that the command printed when it last started, or give the token from ",
        code("FOREBAY_DASHBOARD_TOKEN"),
        " or ",
        code("--token-file"),
        ".",
      ),
      hasToken() && notice("fault", "That token is wrong."),
      h("label", {}, "Token", input),
      h("button", { class: "primary" }, "Sign in"),
    ),
  );
  input.focus();
}

function open() {
  takeTokenFromLink();
  main.replaceChildren(empty("Loading…"));
  redraw();
}

function redraw() {
  isDrawn = false;
  return refresh();
}

addEventListener("hashchange", () => {
  open();
  main.focus({ preventScroll: true });
});
// A hidden tab asks for nothing. One that waits for its token keeps what has been typed.
document.addEventListener("visibilitychange", () => {
  if (!document.hidden && !main.querySelector(".sign-in")) refresh();
});
onChange(redraw);
open();
