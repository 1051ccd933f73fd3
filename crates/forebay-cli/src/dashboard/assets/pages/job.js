// One job: where it is, why, and what it holds.

import { deleteJob, retryJob } from "../actions/dead.js";
import { cancelJob, moveJob, runJob } from "../actions/jobs.js";
import { find } from "../api.js";
import { h } from "../dom.js";
import { duration, indent } from "../format.js";
import {
  attempts,
  button,
  card,
  code,
  dateAndMoment,
  empty,
  facts,
  heading,
  link,
  moment,
  notice,
  stateBadge,
  table,
  tools,
} from "../parts.js";

/** @typedef {import("../types.js").JobAnswer} JobAnswer */

const VALUES = /** @type {const} */ ([
  ["payload", "Payload"],
  ["headers", "Headers"],
  ["progress", "Progress"],
  ["output", "Output"],
]);

/** @type {import("../types.js").Page} */
export async function job({ id = "" }, { read_only, leader, queues }) {
  if (!/^\s*-?\d+\s*$/.test(id)) return empty("A job's id is a whole number.");
  /** @type {JobAnswer | null} */
  const answer = await find(`jobs/${id.trim()}`);
  if (!answer)
    return empty(
      `No job has the id ${id}. One that has completed or been cancelled is kept only if it is tracked, or is in its queue's history.`,
    );
  const { job, values } = answer;
  const shown = VALUES.map(([name, title]) => {
    const value = values[name];
    const cut =
      value?.is_cut &&
      h(
        "footer",
        {},
        h(
          "p",
          {},
          "This is only its start. ",
          code(`forebay job ${job.id} --json`),
          " prints all.",
        ),
      );
    return value && card(title, h("pre", { tabindex: 0 }, indent(value.text)), cut);
  });
  return [
    heading(`Job ${job.id}`, stateBadge(job), tools(!read_only && actions(answer, queues))),
    job.moving_to !== null &&
      notice(
        "warning",
        `It is moving to ${job.moving_to}.`,
        "It goes there once an enqueuer has taken it back, or its attempt has failed.",
      ),
    job.cancel_requested &&
      notice(
        "warning",
        "It has been asked to cancel.",
        leader === null
          ? "No enqueuer leads, so that has not taken hold, and it can still run."
          : "It ends once it has been withdrawn, or its worker has stopped.",
      ),
    h(
      "div",
      { class: "pair" },
      h("div", { class: "stack" }, card("Details", details(answer))),
      h("div", { class: "stack" }, shown),
    ),
    job.errors.length > 0 &&
      card(
        "Errors",
        table(job.errors.toReversed(), (error) => `${error.attempt} ${error.at}`, [
          ["Attempt", (error) => error.attempt, "least"],
          ["Failed", (error) => moment(error.at), "least"],
          ["Error", (error) => h("pre", {}, error.error), "wide trace"],
        ]),
      ),
  ];
}

/**
 * @param {JobAnswer} answer
 * @param {import("../types.js").Queue[]} queues
 */
function actions({ job: { id, state, queue, cancel_requested }, as_of }, queues) {
  const move = button("Move", () =>
    moveJob(
      id,
      queues.filter(({ name }) => name !== queue),
    ),
  );
  if (as_of !== null)
    return [
      button("Retry", () => retryJob(id, as_of), "primary"),
      move,
      button("Delete", () => deleteJob(id, as_of), "danger"),
    ];
  if (state === "completed" || state === "cancelled" || cancel_requested) return null;
  return [
    state === "scheduled" && button("Run now", () => runJob(id), "primary"),
    move,
    button("Cancel", () => cancelJob(id), "danger"),
  ];
}

/** @param {JobAnswer} answer */
function details({ job, values }) {
  return facts([
    ["Kind", h("a", { href: link("jobs", { queue: job.queue, kind: job.kind }) }, job.kind)],
    ["Queue", h("a", { href: link("queue", { name: job.queue }) }, job.queue)],
    [
      "Workflow",
      job.workflow !== null &&
        h("a", { href: link("workflow", { id: String(job.workflow) }) }, job.workflow),
    ],
    ["Waiting", job.waiting],
    ["Worker", job.state === "in_flight" && holder(job)],
    ["Attempts", attempts(job)],
    ["Payload", job.private && !values.payload && "Private, and so not kept"],
    ["Priority", job.priority],
    ["Tenant", job.tenant],
    ["Order key", job.order_key],
    ["Unique key", job.unique_key],
    ["Enqueued", dateAndMoment(job.enqueued_at)],
    ["Due", dateAndMoment(job.run_at)],
    ["Deadline", dateAndMoment(job.expires_at)],
    ["Started", dateAndMoment(job.started_at)],
    ["Died", job.state !== "dead" && dateAndMoment(job.died_at)],
    ["Ended", dateAndMoment(job.ended_at)],
  ]);
}

/** @param {JobAnswer["job"]} job */
function holder({ holder, holder_error }) {
  if (holder)
    return [holder.name, " ", h("small", {}, `last seen ${duration(holder.idle_seconds)} ago`)];
  return holder_error ? `Unknown: ${holder_error}` : "None has taken it yet";
}
