// One workflow: how far it has come, and which job holds it up.

import { changeWorkflow } from "../actions/workflow.js";
import { find } from "../api.js";
import { h } from "../dom.js";
import { count } from "../format.js";
import { drawGraph } from "../graph.js";
import {
  button,
  card,
  empty,
  facts,
  heading,
  jobLink,
  moment,
  notice,
  prose,
  tools,
} from "../parts.js";
import { progressBar, progressText, workflowBadge } from "../progress.js";

/** @typedef {import("../types.js").Graph} Graph */

/** @type {import("../types.js").Page} */
export async function workflow({ id = "" }, { read_only }) {
  if (!/^\d+$/.test(id)) return empty("A workflow's id is a whole number.");
  /** @type {Graph | null} */
  const graph = await find(`workflows/${id}`);
  if (!graph) return empty(`No workflow has the id ${id}. It may be past its retention.`);
  const { steps, more_steps, total } = graph;
  return [
    heading(graph.name, workflowBadge(graph), tools(!read_only && actions(graph))),
    card(
      `Workflow ${graph.id}`,
      facts([
        ["Members", [progressText(graph, total), progressBar(graph, total)]],
        ["Created", moment(graph.created_at)],
        ["Ended", moment(graph.ended_at)],
      ]),
    ),
    holdup(graph),
    card(
      "Steps",
      steps.length > 0 ? drawGraph(graph) : empty("It has no jobs."),
      more_steps > 0 && h("footer", {}, `${count(more_steps, "more step")} left out.`),
    ),
  ];
}

/** @param {Graph} graph */
function actions({ id, state, steps, open, cancelling }) {
  const isLive = !cancelling && (state === "running" || state === "failed");
  const canRetry = steps.some((step) => step.dead > 0 && (isLive || step.callback));
  return [
    canRetry && button("Retry dead jobs", () => changeWorkflow("retry", id), "primary"),
    open && button("Close", () => changeWorkflow("close", id)),
    isLive && button("Cancel", () => changeWorkflow("cancel", id), "danger"),
  ];
}

/** @param {Graph} graph */
function holdup({ holdup, open }) {
  if (!holdup) return open && notice("warning", "It waits to be closed.");
  const { job, kind, state, reason } = holdup;
  const hasFailed = state === "dead" || state === "cancelled";
  return notice(
    hasFailed ? "fault" : "running",
    hasFailed ? "It is held up by" : "It waits for",
    "job ",
    state === "cancelled" ? job : jobLink(job),
    ` (${kind}), which is ${state.replace("_", " ")}.`,
    reason && prose(reason),
  );
}
