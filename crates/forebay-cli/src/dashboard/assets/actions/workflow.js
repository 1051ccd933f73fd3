// Closing, cancelling and retrying a workflow.

import { post } from "../api.js";
import { count } from "../format.js";
import { askAndAct, NOT_YET } from "./act.js";

/** Each `outcome` is given how many things were changed. */
const CHANGES = {
  close: {
    verb: "Close",
    effect: "It ends once its members have. This cannot be undone.",
    outcome: (/** @type {number} */ done) => (done ? "is closed." : "was not open."),
  },
  cancel: {
    verb: "Cancel",
    effect: "No more of its members will run. Its dead jobs are kept. This cannot be undone.",
    outcome: (/** @type {number} */ done) => (done ? "is cancelled." : "had already ended."),
  },
  retry: {
    verb: "Retry",
    effect: "Its dead jobs run again, and then the jobs that wait for them.",
    outcome: (/** @type {number} */ done) => `had ${count(done, "dead job")} retried.`,
  },
};

/**
 * @param {keyof typeof CHANGES} action
 * @param {import("../types.js").Id} id
 */
export function changeWorkflow(action, id) {
  const { verb, effect, outcome } = CHANGES[action];
  const title = `${verb} workflow ${id}?`;
  const question = { title, effect, verb: `${verb} the workflow`, destroys: action === "cancel" };
  return askAndAct(question, async () => [
    `Workflow ${id} ${outcome(await post(`workflows/${id}`, { action }))}`,
    NOT_YET,
  ]);
}
