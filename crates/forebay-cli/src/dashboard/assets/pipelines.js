// Each queue as the path that its jobs take.

import { pause, resume } from "./actions.js";
import { spark } from "./chart.js";
import { h } from "./dom.js";
import { about, brief, count, duration, rate, whole } from "./format.js";
import { badge, button, link } from "./parts.js";

/** @typedef {import("./types.js").Queue} Queue */

/** A count that is larger than this does not fit its arrow. */
const EXACT = 9_999_999;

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
    label: "Waiting for a worker",
    state: "in_flight",
    meaning: "Delivered, and not yet taken",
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
  const rows = queues.map((queue) => row(queue, canChange));
  const table = h(
    "table",
    { class: "pipelines" },
    h("thead", {}, h("tr", {}, headings)),
    h("tbody", {}, rows),
  );
  return h("section", { class: "card scroll", "aria-label": "Queues" }, table);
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
  return h(
    "tr",
    {},
    h(
      "th",
      { scope: "row", class: "name" },
      h(
        "div",
        {},
        h("a", { class: "clip", href: link("", { queue: name }), title: name }, name),
        paused && badge("warning", "paused"),
      ),
      h("small", { class: "tight" }, served),
    ),
    STAGES.map((stage) =>
      h("td", { class: `step ${stage.name}`, "data-label": stage.label }, arrow(queue, stage)),
    ),
    h("td", { class: "oldest" }, oldest === null ? "–" : duration(oldest), why),
    h("td", { class: "trend" }, spark("staged", queue.trend)),
    h(
      "td",
      { class: "number act" },
      canChange &&
        (paused ? button("Resume", () => resume(name)) : button("Pause", () => pause(name))),
    ),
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
  if (jobs === 0) return h("span", { class: "stage none" }, figure);
  if (!state)
    return h(
      "span",
      { class: "stage" },
      figure,
      queue.rate > 0 && h("span", { class: "aside" }, `${rate(queue.rate)}/s`),
    );
  const href =
    state === "dead"
      ? link("dead", { queue: queue.name })
      : link("jobs", { queue: queue.name, state });
  return h("a", { class: "stage", href }, figure);
}
