// Dead jobs: grouped by their error, or the jobs of one group.

import { changeGroup, deleteJob, retryJob } from "../actions/dead.js";
import { getFresh } from "../api.js";
import { h } from "../dom.js";
import { about, count, whole } from "../format.js";
import { filters, pick } from "../forms.js";
import {
  button,
  card,
  clipped,
  empty,
  failure,
  gist,
  heading,
  jobLink,
  link,
  moment,
  pager,
  prose,
  reload,
  table,
  tools,
} from "../parts.js";

/** @typedef {import("../types.js").Group} Group */

const FILTERS = ["queue", "kind", "tenant", "payload", "error"];

/** @type {import("../types.js").Page} */
export async function dead(query, { queues, read_only }) {
  const found = await results(query, !read_only).catch((error) => [
    failure("The search failed.", error),
  ]);
  return [
    heading(
      "Dead jobs",
      Object.keys(query).length > 0 && h("a", { href: link("dead") }, "Show all"),
      tools(button("Refresh", reload)),
    ),
    filters("dead", query, queues),
    ...found,
  ];
}

/**
 * @param {Record<string, string>} query
 * @param {boolean} canChange
 */
async function results(query, canChange) {
  const filter = pick(query, FILTERS);
  /** @type {import("../types.js").Summary} */
  const summary = await getFresh("dead/groups", pick(query, [...FILTERS, "group"]));
  if (summary.groups.length === 0)
    return [h("section", { class: "card" }, empty("No dead jobs here."))];
  const size = (/** @type {number} */ jobs) =>
    summary.approximate ? `${about(jobs)} jobs` : count(jobs, "job");
  const remedies = (/** @type {Group} */ group) => {
    const target = { group, size: size(group.jobs), filter, as_of: summary.as_of };
    return tools(
      button("Retry all", () => changeGroup("retry", target)),
      button("Delete all", () => changeGroup("delete", target), "danger"),
    );
  };
  const groups = table(summary.groups, (row) => row.group, [
    ["Error", (row) => errorOf(row, filter), "wide title"],
    ["Jobs", ({ jobs }) => h("strong", {}, (summary.approximate ? about : whole)(jobs)), "number"],
    ["Kind", (row) => [clipped(row.kind), h("small", {}, clipped(row.queues.join(", ")))]],
    ["Last died", (row) => moment(row.last_died_at), "number"],
    ["", (row) => canChange && remedies(row)],
  ]);
  const left = summary.more_groups > 0 && ` ${count(summary.more_groups, "small group")} left out.`;
  const total = h("footer", {}, `${size(summary.jobs)}, grouped by kind and error.`, left);
  return [
    h("section", { class: "card", "data-key": "groups" }, groups, total),
    query.group ? await members(pick(query, [...FILTERS, "group", "after"]), canChange) : null,
  ];
}

/**
 * @param {Group} group
 * @param {Record<string, string>} filter
 */
function errorOf({ group, line, example_error }, filter) {
  // A trace's first line says little, and the group's page has the rest.
  const isExampleUseful = example_error !== line && !example_error.includes("\n");
  return [
    h("a", { href: link("dead", { ...filter, group }) }, prose(line || "no error")),
    isExampleUseful && h("small", { class: "line" }, "such as: ", example_error),
  ];
}

/**
 * @param {Record<string, string>} query
 * @param {boolean} canChange
 */
async function members(query, canChange) {
  /** @type {import("../types.js").Paged<import("../types.js").DeadJob>} */
  const { jobs, next } = await getFresh("dead", query);
  const remedies = (/** @type {import("../types.js").DeadJob} */ { id, as_of }) =>
    canChange &&
    tools(
      button("Retry", () => retryJob(id, as_of)),
      button("Delete", () => deleteJob(id, as_of), "danger"),
    );
  return card(
    "Jobs in this group",
    table(jobs, (job) => job.id, [
      ["Id", (job) => jobLink(job.id), "title"],
      ["Payload and last error", gist, "wide"],
      ["Tenant", (job) => clipped(job.tenant)],
      ["Attempts", (job) => job.attempt, "number"],
      ["Died", (job) => moment(job.died_at), "number"],
      ["", remedies],
    ]),
    pager("dead", query, next),
  );
}
