// The list of workflows.

import { get } from "../api.js";
import { h } from "../dom.js";
import { choices, clipped, code, empty, heading, link, moment, pager, table } from "../parts.js";
import { progressBar, progressText, workflowBadge } from "../progress.js";

const STATES = ["", "running", "failed", "completed", "cancelled"];

/** @type {import("../types.js").Page} */
export async function workflows(query) {
  /** @type {{ workflows: import("../types.js").Workflow[], next: import("../types.js").Id | null }} */
  const { workflows, next } = await get("workflows", query);
  const states = choices(
    STATES.map((state) => [
      state || "all",
      link("workflows", { state }),
      state === (query.state ?? ""),
    ]),
  );
  const list = table(workflows, (it) => it.id, [
    [
      "Workflow",
      ({ id, name }) => [
        h("a", { href: link("workflow", { id: String(id) }) }, clipped(name)),
        h("small", {}, `workflow ${id}`),
      ],
      "title",
    ],
    ["State", workflowBadge],
    [
      "Members",
      (it) => [progressBar(it, it.total), h("small", {}, progressText(it, it.total))],
      "members wide",
    ],
    ["Created", (it) => moment(it.created_at), "number"],
    ["Ended", (it) => moment(it.ended_at), "number"],
  ]);
  const none = query.state
    ? empty(`No workflow is ${query.state}.`)
    : empty("There are no workflows. ", code("forebay.create_workflow"), " makes one.");
  return [
    heading("Workflows", states),
    h(
      "section",
      { class: "card workflows" },
      workflows.length > 0 ? list : none,
      pager("workflows", query, next),
    ),
  ];
}
