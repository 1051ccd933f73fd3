// Pausing, limiting, setting up and deleting a queue.

import { post } from "../api.js";
import { ask } from "../dialog.js";
import { h } from "../dom.js";
import { count, sentence, whole } from "../format.js";
import { field } from "../forms.js";
import { link } from "../parts.js";
import { tell } from "../toast.js";
import { act, askAndAct, NOT_YET, prepare } from "./act.js";

/** @typedef {import("../types.js").Rule} Rule */

function pauseLength() {
  return field("For how long", "span", {
    placeholder: "until it is resumed, or such as 10m or 2h",
  });
}

/**
 * @param {string} queue
 * @param {string | null} tenant
 */
function subject(queue, tenant) {
  if (tenant === "*") return `each tenant of queue ${queue}`;
  return tenant === null ? `queue ${queue}` : `tenant ${tenant} of queue ${queue}`;
}

/**
 * @param {string} queue
 * @param {string | null} [tenant] null for the whole queue; if it is left out, the dialog asks
 */
export function pause(queue, tenant) {
  const isAsked = tenant === undefined;
  const question = {
    title: isAsked ? `Pause a tenant of queue ${queue}?` : `Pause ${subject(queue, tenant)}?`,
    effect: "Its jobs are still accepted, but are held back. Running jobs finish.",
    verb: "Pause",
    fields: [isAsked && field("Tenant", "tenant", { required: true }), pauseLength()],
  };
  return askAndAct(question, async (values) => {
    const [whose, span] = [isAsked ? values.tenant.trim() : tenant, values.span.trim()];
    await post("pause", { queue, tenant: whose, paused: true, span: span || null });
    return [
      `Paused ${subject(queue, whose)}${span && ` for ${span}`}.`,
      `${NOT_YET} Jobs in flight can still start.`,
    ];
  });
}

/**
 * @param {string} queue
 * @param {string | null} tenant
 */
export function resume(queue, tenant) {
  return act(async () => {
    await post("pause", { queue, tenant, paused: false });
    return [`Resumed ${subject(queue, tenant)}.`, NOT_YET];
  });
}

/**
 * @param {string} queue
 * @param {Rule} [rule] if it is left out, the dialog asks for a tenant
 */
export function limit(queue, rule) {
  const number = (/** @type {string} */ label, /** @type {"concurrency" | "rate"} */ name) =>
    field(label, name, {
      type: "number",
      min: 1,
      max: 1e9,
      value: rule?.[name],
      placeholder: "no limit",
    });
  const question = {
    title: `Limit ${rule ? subject(queue, rule.tenant) : `a tenant of queue ${queue}`}`,
    effect: "Limits hold across all workers. Leave a field empty for no such limit.",
    verb: "Save",
    fields: [
      !rule && field("Tenant", "tenant", { required: true }),
      number("Jobs at once", "concurrency"),
      h(
        "div",
        { class: "fields" },
        number("Attempts started", "rate"),
        field("In each", "per", { value: rule?.per ?? "1s", required: true }),
      ),
    ],
  };
  return askAndAct(question, async ({ tenant: named, concurrency, rate, per }) => {
    const tenant = rule ? rule.tenant : named.trim();
    const limits = { concurrency: Number(concurrency) || null, rate: Number(rate) || null, per };
    await post("limits", { queue, tenant, ...limits });
    return [`Saved the limits of ${subject(queue, tenant)}.`, NOT_YET];
  });
}

/**
 * @param {string} queue
 * @param {import("../types.js").Settings | null} settings
 */
export function setRetention(queue, settings) {
  const question = {
    title: `What queue ${queue} keeps`,
    effect:
      "Write a time such as 12h or 30d. What is older is deleted, and cannot be brought back.",
    verb: "Save",
    fields: [
      field("Keep dead jobs for", "keep_dead", { value: settings?.keep_dead, placeholder: "ever" }),
      field("Keep a history of every job for", "keep_history", {
        value: settings?.keep_history,
        placeholder: "no history",
      }),
    ],
  };
  return askAndAct(question, async ({ keep_dead, keep_history }) => {
    const spans = {
      keep_dead: keep_dead.trim() || null,
      keep_history: keep_history.trim() || null,
    };
    await post("retention", { queue, ...spans });
    return `Saved what queue ${queue} keeps.`;
  });
}

/**
 * Only a queue that is empty, and that nothing feeds, can be deleted.
 * @param {string} name
 */
export async function deleteQueue(name) {
  /** @type {{ jobs: number, dead: number, leaving: number, history: number, feeder: string | null } | null} */
  const usage = await prepare("queue/usage", { name });
  if (!usage) return;
  if (usage.feeder) return tell(`Queue ${name} is in use. ${sentence(usage.feeder)}`);
  if (usage.leaving > 0)
    return tell(
      `Queue ${name} still has ${count(usage.leaving, "job")} in flight and moving to another queue.`,
    );
  if (usage.jobs > 0) return showJobs(name, usage);
  const history =
    usage.history > 0 ? `, and so is its history of ${count(usage.history, "ended job")}` : "";
  const effect = `It has no jobs. Its settings, limits, counts and keys in Redis are removed${history}. This cannot be undone.`;
  await askAndAct(
    { title: `Delete queue ${name}?`, effect, verb: "Delete", destroys: true },
    async () => {
      if (!(await post("queue/delete", { name })))
        return `Queue ${name} is still there. A job has arrived, or the leader has not got to it yet.`;
      location.hash = link("");
      return `Deleted queue ${name}.`;
    },
  );
}

/**
 * @param {string} queue
 * @param {{ jobs: number, dead: number }} usage
 */
async function showJobs(queue, { jobs, dead }) {
  const title = `Queue ${queue} still has ${count(jobs, "job")}`;
  const effect = `Move or cancel them first${dead > 0 ? `, and the ${whole(dead)} dead among them too` : ""}.`;
  if (await ask({ title, effect, verb: "Show its jobs" }))
    location.hash = link("jobs", { queue, state: jobs === dead ? "dead" : null });
}
