// The workers that serve some queues.

import { h } from "./dom.js";
import { count, duration, whole } from "./format.js";
import { badge, card, clipped, empty, table } from "./parts.js";

/** @typedef {import("./types.js").Queue} Queue */
/** @typedef {{ name: string, queues: string[], jobs: number, idle: number, isSilent: boolean }} Row */

const MOST_WORKERS = 50;

/**
 * @param {Queue[]} queues
 * @param {import("./types.js").Snapshot} snapshot
 */
export function workers(queues, { error }) {
  if (error) return card("Workers", empty("Unknown while Postgres cannot be read."));
  const unseen = queues.filter((queue) => queue.undelivered === null).length;
  const unknown = `The workers of ${count(unseen, "queue")} are unknown, as only Redis knows them.`;
  const all = merge(queues);
  if (all.length === 0)
    return card("Workers", empty(unseen > 0 ? unknown : "No worker has been seen lately."));
  return card(
    "Workers",
    table(all.slice(0, MOST_WORKERS), (worker) => worker.name, [
      ["Name", (worker) => clipped(worker.name), "title"],
      ["Queues", (worker) => clipped(worker.queues.join(", "))],
      ["Jobs held", (worker) => whole(worker.jobs), "number"],
      ["Last seen", lastSeen, "number"],
    ]),
    all.length > MOST_WORKERS &&
      h("footer", {}, `And ${count(all.length - MOST_WORKERS, "other")}.`),
    unseen > 0 && h("footer", {}, unknown),
  );
}

/** @param {Row} worker */
function lastSeen({ idle, isSilent }) {
  if (isSilent) return badge("warning", `silent for ${duration(idle)}`);
  return idle < 1 ? "now" : `${duration(idle)} ago`;
}

/**
 * One row for each worker, however many queues it serves.
 * @param {Queue[]} queues
 * @returns {Row[]}
 */
function merge(queues) {
  const seen = queues.flatMap((queue) => (queue.workers ?? []).map((it) => ({ ...it, queue })));
  const rows = [...Map.groupBy(seen, (worker) => worker.name)].map(([name, parts]) => ({
    name,
    queues: parts.map((part) => part.queue.name),
    jobs: parts.reduce((sum, part) => sum + part.jobs, 0),
    idle: Math.min(...parts.map((part) => part.idle_seconds)),
    isSilent: parts.some((part) => part.queue.silent_workers.includes(name)),
  }));
  return rows.sort((a, b) => a.name.localeCompare(b.name));
}
