// Searching for jobs, past and present, and changing all that match.

import { cancelMatching, moveMatching, runMatching } from "../actions/jobs.js";
import { getFresh } from "../api.js";
import { h } from "../dom.js";
import { choice, field, filters, goTo, inUnixTime, pick } from "../forms.js";
import {
  attempts,
  button,
  card,
  clipped,
  empty,
  failure,
  gist,
  heading,
  jobLink,
  moment,
  pager,
  reload,
  stateBadge,
  table,
  tools,
} from "../parts.js";

/** @typedef {import("../types.js").JobRow} JobRow */

const ENDED = ["completed", "cancelled"];
const STATES = ["blocked", "scheduled", "staged", "in_flight", "dead", ...ENDED];
const FILTERS = ["queue", "kind", "tenant", "payload", "error", "state", "since", "until"];

/** @type {import("../types.js").Page} */
export async function jobs(query, snapshot) {
  const time = (/** @type {string} */ label, /** @type {string} */ name) =>
    field(label, name, {
      type: "datetime-local",
      value: query[name],
      title: "When it ended, or else when it was enqueued, in your own time zone",
    });
  // A refused search leaves the form there to be corrected.
  const found = await results(query, snapshot).catch((error) =>
    failure("The search failed.", error),
  );
  return [
    heading("Jobs", tools(byId(), button("Refresh", reload))),
    filters(
      "jobs",
      query,
      snapshot.queues,
      choice("State", "state", STATES, query.state),
      time("From", "since"),
      time("Until", "until"),
    ),
    found,
  ];
}

function byId() {
  const id = h("input", {
    name: "id",
    required: true,
    pattern: "\\s*-?\\d{1,19}\\s*",
    inputmode: "numeric",
    size: 8,
    placeholder: "Job id",
    "aria-label": "Job id",
  });
  return h("form", { class: "end", onsubmit: goTo("job") }, id, h("button", {}, "Open"));
}

/**
 * @param {Record<string, string>} query
 * @param {import("../types.js").Snapshot} snapshot
 */
async function results(query, { queues, read_only }) {
  /** @type {import("../types.js").Paged<JobRow>} */
  const { jobs, next } = await getFresh("jobs", inUnixTime(pick(query, [...FILTERS, "after"])));
  const list = table(jobs, (job) => job.id, [
    ["Id", (job) => jobLink(job.id), "title"],
    ["State", (job) => stateBadge(job)],
    ["Kind", (job) => [clipped(job.kind), h("small", {}, clipped(place(job)))]],
    ["Payload and last error", gist, "wide"],
    ["Attempts", attempts, "number"],
    ["When", when, "number"],
  ]);
  const none = empty(
    "No job matches. One that has ended is kept only if it is dead, is tracked, or is in its queue's history.",
  );
  const buttons = !read_only && jobs.length > 0 && bulkButtons(pick(query, FILTERS), queues);
  return card(
    ["Matching jobs", buttons],
    jobs.length > 0 ? list : none,
    pager("jobs", query, next),
  );
}

/**
 * There are none without a filter, so that no slip can mean every job.
 * @param {Record<string, string>} filter
 * @param {import("../types.js").Queue[]} queues
 */
function bulkButtons(filter, queues) {
  const { state } = filter;
  if (Object.keys(filter).length === 0 || ENDED.includes(state)) return false;
  return [
    (!state || state === "scheduled") && button("Run all now", () => runMatching(filter)),
    button("Move all", () => moveMatching(filter, queues)),
    button(state === "dead" ? "Delete all" : "Cancel all", () => cancelMatching(filter), "danger"),
  ];
}

/** @param {JobRow} job */
function place({ queue, tenant }) {
  return tenant ? `${queue} · ${tenant}` : queue;
}

/** @param {JobRow} job */
function when({ ended_at, enqueued_at, run_at, state }) {
  const [event, time] = ended_at
    ? ["ended", ended_at]
    : state === "scheduled"
      ? ["due", run_at]
      : ["enqueued", enqueued_at];
  return [h("small", {}, event), " ", moment(time)];
}
