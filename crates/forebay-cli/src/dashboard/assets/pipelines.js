// Each queue as the path that its jobs take.

import { pause, resume } from "./actions/queue.js";
import { spark } from "./chart.js";
import { h } from "./dom.js";
import { troubledFirst, waitingJobs } from "./figures.js";
import { about, brief, count, duration, rate, whole } from "./format.js";
import { badge, button, link } from "./parts.js";

/** @typedef {import("./types.js").Queue} Queue */

/** A count that is larger than this does not fit its arrow. */
const EXACT = 999_999;

const STAGES = /** @type {const} */ ([
  {
    name: "scheduled",
    field: "scheduled",
    label: "Scheduled",
    state: "scheduled",
    meaning: "Jobs and retries that wait for their time",
  },
  {
    name: "staged",
    field: "staged",
    label: "Staged",
    state: "staged",
    meaning: "Ready, and held in Postgres",
  },
  {
    name: "waiting",
    field: "undelivered",
    label: "Waiting",
    state: "in_flight",
    meaning: "Sent, and waiting for a worker",
  },
  {
    name: "running",
    field: "running",
    label: "Running",
    state: "in_flight",
    meaning: "Held by a worker",
  },
  {
    name: "completed",
    field: "completed",
    label: "Completed",
    state: null,
    meaning: "All that have ever completed",
  },
  {
    name: "dead",
    field: "dead",
    label: "Dead",
    state: "dead",
    meaning: "Failed for good, and kept",
  },
]);

/**
 * @param {Queue[]} queues
 * @param {boolean} canChange
 */
export function pipelines(queues, canChange) {
  const headings = [
    h("th", { scope: "col" }, "Queue"),
    ...STAGES.map(({ name, label, meaning }) =>
      h("th", { scope: "col", class: `step ${name}`, title: meaning }, label),
    ),
    h(
      "th",
      { scope: "col", class: "oldest", title: "How long ago the oldest unfinished job became due" },
      "Oldest",
    ),
    h("th", { scope: "col", class: "trend" }, "Backlog"),
    h("th", { scope: "col" }, h("span", { class: "unseen" }, "Actions")),
  ];
  const rows = troubledFirst(queues).map((queue) => row(queue, canChange));
  const table = h(
    "table",
    { class: "pipelines" },
    h("thead", {}, h("tr", {}, headings)),
    h("tbody", {}, rows),
  );
  return h(
    "section",
    { class: "card scroll", "data-key": "queues", "aria-label": "Queues" },
    table,
  );
}

/**
 * @param {Queue} queue
 * @param {boolean} canChange
 */
function row(queue, canChange) {
  const { name, paused, workers, holdup, oldest_age_seconds: oldest } = queue;
  const served = [queue.delivery, workers && count(workers.length, "worker")]
    .filter(Boolean)
    .join(" · ");
  const why = holdup && !paused && h("small", { class: "holdup", title: holdup.text }, holdup.text);
  const toggle = paused
    ? button("Resume", () => resume(name, null))
    : button("Pause", () => pause(name, null));
  return h(
    "tr",
    { "data-key": name },
    h(
      "th",
      { scope: "row", class: "name" },
      h(
        "div",
        {},
        h("a", { class: "clip", href: link("queue", { name }), title: name }, name),
        paused && badge("warning", waitingJobs(queue) > 0 ? "pausing" : "paused"),
      ),
      h("small", { class: "tight" }, served),
    ),
    STAGES.map((stage) =>
      h("td", { class: `step ${stage.name}`, "data-label": stage.label }, arrow(queue, stage)),
    ),
    h(
      "td",
      { class: oldest === null ? "oldest none" : "oldest" },
      oldest === null ? "–" : duration(oldest),
      why,
    ),
    h("td", { class: "trend" }, spark("staged", queue.trend)),
    h("td", { class: "number act" }, canChange && toggle),
  );
}

/**
 * @param {Queue} queue
 * @param {(typeof STAGES)[number]} stage
 */
function arrow(queue, { name, field, state }) {
  const jobs = queue[field];
  if (jobs === null) {
    const known =
      name === "waiting" && h("span", { class: "aside" }, `${brief(queue.in_flight)} in flight`);
    return h("span", { class: "stage none", title: "Only Redis knows" }, "?", known);
  }
  const figure = queue.approximate.includes(field)
    ? about(jobs)
    : jobs > EXACT
      ? brief(jobs)
      : whole(jobs);
  if (!state) return completed(queue, figure);
  if (jobs === 0) return h("span", { class: "stage none" }, figure);
  const href =
    state === "dead"
      ? link("dead", { queue: queue.name })
      : link("jobs", { queue: queue.name, state });
  return h("a", { class: "stage", href }, figure);
}

/**
 * @param {Queue} queue
 * @param {string} figure
 */
function completed({ completed, is_counted, rate: perSecond }, figure) {
  const aside = (/** @type {string} */ text) => h("span", { class: "aside" }, text);
  if (!is_counted) {
    const title = "Only a leader that can reach the workers counts completions";
    return h("span", { class: "stage none", title }, figure, aside("or more"));
  }
  const pace = perSecond ? aside(`${rate(perSecond)}/s`) : null;
  return h("span", { class: completed ? "stage" : "stage none" }, figure, pace);
}
