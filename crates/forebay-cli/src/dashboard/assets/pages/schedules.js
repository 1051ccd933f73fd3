// The cron schedules.

import { pauseSchedule, resumeSchedule, runSchedule } from "../actions/schedule.js";
import { get } from "../api.js";
import { h } from "../dom.js";
import { dateIn } from "../format.js";
import {
  badge,
  button,
  clipped,
  code,
  empty,
  firstOf,
  heading,
  link,
  moment,
  optionList,
  prose,
  table,
  tools,
} from "../parts.js";

/** @typedef {import("../types.js").Schedule} Schedule */

/** @type {Record<string, string>} */
const IF_MISSED = { skip: "skip them", once: "run the latest", all: "run them all" };

/** @type {import("../types.js").Page} */
export async function schedules(_query, { leader, read_only }) {
  /** @type {{ schedules: Schedule[], total: number }} */
  const { schedules, total } = await get("schedules");
  const list = table(schedules, (it) => it.name, [
    [
      "Schedule",
      (it) => [clipped(it.name), code(it.cron), h("small", { class: "clip" }, it.time_zone)],
      "title",
    ],
    ["Job", job],
    ["Options", (it) => optionList([`if runs are missed, ${IF_MISSED[it.missed]}`, ...it.options])],
    ["Last run", (it) => (it.last_tick ? dated(it.last_tick, it.time_zone) : "never")],
    ["Next run", (it) => nextRun(it, leader !== null)],
    ["", (it) => !read_only && buttons(it)],
  ]);
  const none = empty("There are no schedules. ", code("forebay cron set"), " makes one.");
  const rest = firstOf(schedules.length, total, "forebay cron list");
  return [
    heading("Schedules"),
    h("section", { class: "card schedules" }, total > 0 ? list : none, rest),
  ];
}

/** @param {Schedule} schedule */
function job({ queue, kind, payload }) {
  return [
    h("a", { href: link("jobs", { queue, kind }) }, clipped(kind)),
    h("small", {}, clipped(queue)),
    payload !== "{}" && h("code", { class: "clip", title: payload }, payload),
  ];
}

/**
 * @param {string} time
 * @param {string} zone
 */
function dated(time, zone) {
  return [h("div", { class: "date" }, dateIn(time, zone)), h("small", {}, moment(time))];
}

/**
 * @param {Schedule} schedule
 * @param {boolean} hasLeader
 */
function nextRun({ paused, error, next_tick, time_zone }, hasLeader) {
  if (paused) return badge("warning", "paused");
  if (error) return [badge("fault", "stopped"), prose(error)];
  if (!next_tick) return "never";
  const doubt = !hasLeader && h("small", { class: "error" }, ", if an enqueuer leads");
  return [...dated(next_tick, time_zone), doubt];
}

/** @param {Schedule} schedule */
function buttons({ name, kind, paused }) {
  return tools(
    button("Run now", () => runSchedule(name, kind)),
    paused
      ? button("Resume", () => resumeSchedule(name))
      : button("Pause", () => pauseSchedule(name)),
  );
}
