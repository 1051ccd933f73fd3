// Running, pausing and resuming a schedule.

import { post } from "../api.js";
import { act, askAndAct, NO_START } from "./act.js";

/**
 * @param {string} name
 * @param {string} kind
 */
export function runSchedule(name, kind) {
  const effect = `This enqueues one extra job of kind ${kind}. The schedule's own runs stay as they are.`;
  return askAndAct({ title: `Run schedule ${name} now?`, effect, verb: "Run" }, async () => [
    `Schedule ${name} enqueued job ${await post("schedules/run", { name })}.`,
    NO_START,
  ]);
}

/** @param {string} name */
export function pauseSchedule(name) {
  const effect =
    "It enqueues nothing until it is resumed. Runs that pass meanwhile are not made up.";
  return askAndAct({ title: `Pause schedule ${name}?`, effect, verb: "Pause" }, async () => {
    await post("schedules/pause", { name });
    return `Paused schedule ${name}.`;
  });
}

/** @param {string} name */
export function resumeSchedule(name) {
  return act(async () => {
    await post("schedules/resume", { name });
    return [`Resumed schedule ${name}.`, NO_START];
  });
}
