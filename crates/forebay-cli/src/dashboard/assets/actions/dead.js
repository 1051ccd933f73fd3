// Retrying and deleting dead jobs.

import { post } from "../api.js";
import { ask } from "../dialog.js";
import { describe } from "../forms.js";
import { act, askAndAct, inSteps, NO_START } from "./act.js";

/** @typedef {import("../types.js").Id} Id */

/**
 * @param {Id} id
 * @param {number} as_of the time of the death that the page shows; a later one is left alone
 */
export function retryJob(id, as_of) {
  return act(async () => {
    /** @type {import("../types.js").Progress} */
    const { done, skipped, why_skipped } = await post("dead/retry/job", { id: String(id), as_of });
    if (done) return [`Retried job ${id}.`, NO_START];
    return skipped ? `Job ${id} stays dead: ${why_skipped}.` : tooLate(id);
  });
}

/**
 * @param {Id} id
 * @param {number} as_of
 */
export function deleteJob(id, as_of) {
  const effect = "It can no longer be retried. This cannot be undone.";
  return askAndAct(
    { title: `Delete job ${id}?`, effect, verb: "Delete", destroys: true },
    async () => {
      /** @type {import("../types.js").Progress} */
      const { done } = await post("dead/delete/job", { id: String(id), as_of });
      return done ? `Deleted job ${id}.` : tooLate(id);
    },
  );
}

/** @param {Id} id */
function tooLate(id) {
  return `Job ${id} was retried or deleted after this page showed it, so nothing was changed.`;
}

/**
 * @param {"retry" | "delete"} remedy
 * @param {object} target
 * @param {import("../types.js").Group} target.group
 * @param {string} target.size such as `12 jobs`
 * @param {Record<string, string>} target.filter the page's, which narrows the group
 * @param {number} target.as_of when the group was counted; jobs that died since are left alone
 */
export async function changeGroup(remedy, { group, size, filter, as_of }) {
  const destroys = remedy === "delete";
  const [verb, done] = destroys ? ["Delete", "Deleted"] : ["Retry", "Retried"];
  const effect = [
    `They are of kind ${group.kind}, and died of “${group.line}”.`,
    describe(filter) && `Only those with ${describe(filter)} are meant.`,
    destroys ? "This cannot be undone." : "They run again as soon as there is room.",
  ].join(" ");
  if (!(await ask({ title: `${verb} ${size}?`, effect, verb, destroys }))) return;
  await act(async () => {
    const outcome = await inSteps({
      route: `dead/${remedy}/group`,
      body: { ...filter, group: group.group, as_of },
      total: group.jobs,
      report: (jobs) => `${done} ${jobs}.`,
    });
    return destroys ? outcome : [outcome, NO_START];
  });
}
