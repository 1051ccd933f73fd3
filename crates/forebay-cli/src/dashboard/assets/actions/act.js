// Makes a change, and says what came of it, or that this is not known.

import { getFresh, post, Refusal } from "../api.js";
import { ask, showProgress } from "../dialog.js";
import { count } from "../format.js";
import { tell } from "../toast.js";

/** @typedef {import("../types.js").Progress} Progress */
/**
 * What to tell the operator. A second text is added if no enqueuer leads.
 * @typedef {string | [done: string, withoutLeader: string]} Outcome
 */

export const NO_START = "No enqueuer leads, so nothing starts yet.";
export const NOT_YET = "No enqueuer leads, so that has not taken hold yet.";

/** @type {() => Promise<import("../types.js").Snapshot | undefined>} */
let redraw = async () => undefined;
let isBusy = false;

/** @param {typeof redraw} callback */
export function onChange(callback) {
  redraw = callback;
}

/**
 * Makes one change at a time. A press that comes meanwhile was aimed at a page that is out of date.
 * @param {() => Promise<Outcome>} change
 */
export function act(change) {
  return attempt(change).catch((error) => {
    if (!(error instanceof Refusal)) throw error;
    tell(`Nothing was changed: ${error.message}.`);
  });
}

/**
 * Reads what a question needs. If that fails it says why, and gives null.
 * @template T
 * @param {string} route
 * @param {Record<string, string>} query
 * @returns {Promise<T | null>}
 */
export async function prepare(route, query) {
  const page = location.hash;
  setBusy(true);
  try {
    const answer = await getFresh(route, query);
    return location.hash === page ? answer : null;
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    tell(`Nothing was changed: ${error.message}.`);
    return null;
  } finally {
    setBusy(false);
  }
}

/**
 * Asks, and makes the change with the values of the question's fields.
 * @param {Parameters<typeof ask>[0]} question
 * @param {(values: Record<string, string>) => Promise<Outcome>} change
 */
export function askAndAct(question, change) {
  return ask({ ...question, submit: (values) => attempt(() => change(values)) });
}

/**
 * Throws only a refusal after which nothing has changed.
 * @param {() => Promise<Outcome>} change
 */
async function attempt(change) {
  if (isBusy) throw new Refusal(409, "another change is still under way");
  setBusy(true);
  try {
    const [done, withoutLeader] = [await change().catch(unknownOutcome)].flat();
    const snapshot = await redraw();
    tell(withoutLeader && snapshot?.leader === null ? `${done} ${withoutLeader}` : done);
  } finally {
    setBusy(false);
  }
}

/** @param {boolean} value */
function setBusy(value) {
  isBusy = value;
  document.body.classList.toggle("busy", value);
  if (value) tell();
}

/**
 * A reply may be lost after the change has been committed.
 * @param {unknown} error
 */
function unknownOutcome(error) {
  if (!(error instanceof Refusal) || error.isFinal) throw error;
  return `The outcome is unknown: ${error.message}. Check before you try again.`;
}

/**
 * Has the server work through many jobs, a few seconds at a time, and shows the progress.
 * @param {object} work
 * @param {string} work.route
 * @param {object} work.body
 * @param {number} work.total
 * @param {(jobs: string) => string} work.report such as `Retried 12 jobs.`
 */
export async function inSteps({ route, body, total, report }) {
  const progress = showProgress(`Working through ${count(total, "job")}`, total);
  let [done, skipped, why, ending] = [0, 0, "", ""];
  /** @type {string | null} */
  let rest = null;
  try {
    do {
      /** @type {Progress} */
      const step = await post(route, rest === null ? body : { ...body, rest });
      [done, skipped, rest] = [done + step.done, skipped + step.skipped, step.rest];
      why = step.why_skipped ?? why;
      progress.update(done + skipped, `${report(count(done, "job"))} Keep this tab open.`);
    } while (rest !== null && !progress.isStopped());
    if (rest !== null) ending = "Stopped there, and left the rest as they were.";
  } catch (error) {
    if (!(error instanceof Refusal) || rest === null) throw error;
    ending = `What became of the rest is unknown: ${error.message}.`;
  } finally {
    progress.close();
  }
  const left = skipped > 0 && `Skipped ${count(skipped, "job")}: ${why}.`;
  return [report(count(done, "job")), left, ending].filter(Boolean).join(" ");
}
