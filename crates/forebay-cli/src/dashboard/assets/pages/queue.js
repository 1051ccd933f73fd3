// One queue: its figures, its limits and pauses, and its settings.

import { deleteQueue, limit, pause, resume, setRetention } from "../actions/queue.js";
import { get } from "../api.js";
import { h } from "../dom.js";
import { count, whole } from "../format.js";
import {
  badge,
  button,
  card,
  clipped,
  code,
  empty,
  facts,
  failure,
  heading,
  link,
  moment,
  noFigures,
  table,
  tools,
} from "../parts.js";
import { pipelines } from "../pipelines.js";
import { rangeChoices, trends } from "../trends.js";
import { workers } from "../workers.js";

/** @typedef {import("../types.js").Rule} Rule */
/** @typedef {import("../types.js").QueueSetup} QueueSetup */

/** @type {import("../types.js").Page} */
export async function queue({ name = "", range }, snapshot) {
  if (snapshot.age === null) return noFigures(snapshot);
  const found = snapshot.queues.filter((queue) => queue.name === name);
  if (found.length === 0) return empty("There are no figures for a queue named ", code(name), ".");
  const canChange = !snapshot.read_only;
  const setup = get("queue", { name }).then(
    (it) =>
      h("div", { class: "pair uneven" }, rules(name, it, canChange), settings(name, it, canChange)),
    (error) => failure("Its limits and settings cannot be read.", error),
  );
  const [charts, cards] = await Promise.all([trends(found, { name, range }), setup]);
  return [
    heading(
      name,
      h("a", { href: link("jobs", { queue: name }) }, "Search its jobs"),
      rangeChoices("queue", { name, range }),
    ),
    charts,
    pipelines(found, canChange),
    cards,
    workers(found, snapshot),
  ];
}

/**
 * The whole queue and each tenant always have a row, so that they can be given a limit.
 * @param {string} queue
 * @param {QueueSetup} setup
 * @param {boolean} canChange
 */
function rules(queue, { rules, more_rules }, canChange) {
  const blank = { concurrency: null, rate: null, per: null, paused: false, paused_until: null };
  const general = [null, "*"].map(
    (tenant) => rules.find((rule) => rule.tenant === tenant) ?? { tenant, ...blank },
  );
  const all = [...general, ...rules.filter((rule) => !general.includes(rule))];
  const none = (/** @type {Rule} */ rule, /** @type {"concurrency" | "rate"} */ name) => {
    const isInherited = !general.includes(rule) && general[1][name] !== null;
    return h("span", { class: "soft" }, isInherited ? "as each tenant" : "no limit");
  };
  const buttons = (/** @type {Rule} */ rule) =>
    tools(
      !general.includes(rule) &&
        (rule.paused
          ? button("Resume", () => resume(queue, rule.tenant))
          : button("Pause", () => pause(queue, rule.tenant))),
      button("Edit", () => limit(queue, rule)),
    );
  const list = table(all, (rule) => rule.tenant ?? "", [
    ["Applies to", (rule) => scope(queue, rule), "title"],
    [
      "At once",
      (it) => (it.concurrency ? whole(it.concurrency) : none(it, "concurrency")),
      "tight",
    ],
    ["Rate", (it) => (it.rate ? `${whole(it.rate)} per ${it.per}` : none(it, "rate")), "tight"],
    ["Pause", pauseOf],
    ["", (rule) => canChange && buttons(rule)],
  ]);
  const add = [
    button("Limit a tenant", () => limit(queue)),
    button("Pause a tenant", () => pause(queue)),
  ];
  const rest = [
    `And ${count(more_rules, "other tenant")}. `,
    code("forebay queue show"),
    " has all.",
  ];
  return card(
    ["Limits and pauses", canChange && add],
    list,
    more_rules > 0 && h("footer", {}, h("p", {}, rest)),
  );
}

/**
 * @param {string} queue
 * @param {Rule} rule
 */
function scope(queue, { tenant }) {
  if (tenant === null) return clipped("Whole queue");
  if (tenant === "*") return clipped("Each tenant");
  return h("a", { href: link("jobs", { queue, tenant }) }, clipped(`Tenant ${tenant}`));
}

/** @param {Rule} rule */
function pauseOf({ paused, paused_until }) {
  if (!paused) return null;
  const end = paused_until && h("small", { class: "tight" }, "ends ", moment(paused_until));
  return [badge("warning", "paused"), " ", end];
}

/**
 * @param {string} queue
 * @param {QueueSetup} setup
 * @param {boolean} canChange
 */
function settings(queue, { settings }, canChange) {
  const history = h("a", { href: link("jobs", { queue, state: "completed" }) }, "Search it");
  const buttons = [
    button("Change what is kept", () => setRetention(queue, settings)),
    button("Delete queue", () => deleteQueue(queue), "danger"),
  ];
  return card(
    "Settings",
    facts([
      ["Delivery", settings?.delivery],
      ["Lease", settings?.lease],
      ["Window", settings && count(settings.window, "job")],
      ["Dead jobs", settings?.keep_dead ? `Kept for ${settings.keep_dead}` : "Kept until deleted"],
      [
        "History",
        settings?.keep_history ? [`Kept for ${settings.keep_history}. `, history] : "None",
      ],
    ]),
    canChange && h("footer", {}, buttons),
  );
}
