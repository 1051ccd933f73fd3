// Running, moving and cancelling one job, or all that pass a filter.

import { post } from "../api.js";
import { ask } from "../dialog.js";
import { h } from "../dom.js";
import { count, whole } from "../format.js";
import { describe, inUnixTime, queueChoice } from "../forms.js";
import { tell } from "../toast.js";
import { act, askAndAct, inSteps, NO_START, prepare } from "./act.js";

/** @typedef {import("../types.js").Id} Id */
/** @typedef {import("../types.js").Queue} Queue */
/** @typedef {Record<string, string>} Filter */
/** @typedef {{ outcome: string, why: string }} Verdict */

const GROUPS_SHOWN = 5;
const KEEPS = "A job keeps its id, its state, its attempts and its options.";
const IN_FLIGHT_STAY = "No enqueuer leads, so those in flight can still run where they are.";
const CANCELLATIONS = {
  withdrawn: "is cancelled.",
  signalled: "is running. Its worker is told to stop, and it will not be retried.",
  requested: "is in flight. The enqueuer will withdraw it, or tell its worker to stop.",
  not_found: "had already ended.",
  dead: "has died, so it was not cancelled. It is kept with its errors.",
};

/** @param {Id} id */
export function runJob(id) {
  return act(async () => {
    /** @type {Verdict} */
    const { outcome, why } = await post("run", { id: String(id) });
    return outcome === "staged"
      ? [`Job ${id} is due now.`, NO_START]
      : `Job ${id} was not changed: ${why}.`;
  });
}

/**
 * @param {Id} id
 * @param {Queue[]} others the queues that it can go to
 */
export function moveJob(id, others) {
  const question = {
    title: `Move job ${id}?`,
    effect: KEEPS,
    verb: "Move",
    fields: queueChoice(others),
  };
  return askAndAct(question, async ({ to }) => {
    /** @type {Verdict} */
    const { outcome, why } = await post("move", { id: String(id), to });
    return outcome === "moved"
      ? `Moved job ${id} to queue ${to}.`
      : `Job ${id} has not moved${outcome === "requested" ? " yet" : ""}: ${why}.`;
  });
}

/** @param {Id} id */
export function cancelJob(id) {
  const effect = "It will not run again. This cannot be undone.";
  return askAndAct(
    { title: `Cancel job ${id}?`, effect, verb: "Cancel the job", destroys: true },
    async () => {
      /** @type {keyof typeof CANCELLATIONS} */
      const outcome = await post("cancel", { id: String(id) });
      return `Job ${id} ${CANCELLATIONS[outcome]}`;
    },
  );
}

/** @param {Filter} filter */
export function runMatching(filter) {
  return changeMatching(filter, {
    change: { action: "run" },
    title: (jobs) => `Run ${jobs} now?`,
    effect: "Only scheduled jobs are meant. Limits, pauses and order keys still apply.",
    verb: "Run",
    report: (jobs) => `Made ${jobs} due now.`,
    withoutLeader: NO_START,
  });
}

/**
 * @param {Filter} filter
 * @param {Queue[]} queues
 */
export async function moveMatching(filter, queues) {
  const fields = queueChoice(queues.filter((queue) => queue.name !== filter.queue));
  const effect = "The jobs are counted before any is moved.";
  const answer = await ask({ title: "Move the matching jobs", effect, verb: "Count them", fields });
  if (!answer) return;
  await changeMatching(filter, {
    change: { action: "move", to: answer.to },
    title: (jobs) => `Move ${jobs} to queue ${answer.to}?`,
    effect: `${KEEPS} One that is running finishes its attempt first.`,
    verb: "Move",
    report: (jobs) => `Moved ${jobs}.`,
    withoutLeader: IN_FLIGHT_STAY,
  });
}

/** @param {Filter} filter */
export function cancelMatching(filter) {
  const areDead = filter.state === "dead";
  const [verb, done] = areDead ? ["Delete", "Deleted"] : ["Cancel", "Cancelled"];
  const scope = areDead ? "" : "Running jobs are told to stop, and dead ones are kept. ";
  return changeMatching(filter, {
    change: { action: "cancel" },
    title: (jobs) => `${verb} ${jobs}?`,
    effect: `${scope}This cannot be undone.`,
    verb: `${verb} the jobs`,
    report: (jobs) => `${done} ${jobs}.`,
    withoutLeader: areDead ? "" : IN_FLIGHT_STAY,
  });
}

/**
 * Counts, asks, and changes no job that is newer than the count.
 * @param {Filter} filter
 * @param {object} plan
 * @param {Record<string, string>} plan.change
 * @param {(jobs: string) => string} plan.title
 * @param {string} plan.effect
 * @param {string} plan.verb
 * @param {(jobs: string) => string} plan.report
 * @param {string} plan.withoutLeader
 */
async function changeMatching(filter, { change, title, effect, verb, report, withoutLeader }) {
  const query = { ...inUnixTime(filter), ...change };
  /** @type {import("../types.js").Matching | null} */
  const found = await prepare("matching/count", query);
  if (!found) return;
  if (found.jobs === 0) return tell("That would change none of the matching jobs.");
  const question = {
    title: title(count(found.jobs, "job")),
    effect: `They are the jobs with ${describe(filter)}. ${effect}`,
    fields: [breakdown(found)],
    verb,
    destroys: change.action === "cancel",
  };
  if (!(await ask(question))) return;
  const route = `matching?${new URLSearchParams(query)}`;
  const work = { route, body: { rest: found.rest }, total: found.jobs, report };
  await act(async () => [await inSteps(work), withoutLeader]);
}

/** @param {import("../types.js").Matching} found */
function breakdown({ jobs, groups }) {
  const shown = groups.slice(0, GROUPS_SHOWN);
  const others = shown.reduce((left, group) => left - group.jobs, jobs);
  const lines = shown.map(({ jobs, kind, queue, state }) =>
    h("li", {}, h("strong", {}, whole(jobs)), ` ${kind}, ${state.replace("_", " ")} on ${queue}`),
  );
  return h("ul", {}, lines, others > 0 && h("li", {}, count(others, "other job")));
}
