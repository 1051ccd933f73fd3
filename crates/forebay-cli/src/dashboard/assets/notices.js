// Says plainly what is wrong, the gravest first.

import { h } from "./dom.js";
import { backlog, sum, waitingJobs } from "./figures.js";
import { count, sentence, whole } from "./format.js";
import { code, link, notice } from "./parts.js";

/** @typedef {import("./types.js").Queue} Queue */

const NAMED = 4;

/** @param {import("./types.js").Snapshot} snapshot */
export function notices({ error, age, leader, faults, redis, queues, queues_left_out }) {
  if (error) {
    const stale = age !== null && " The figures below are the last that were read.";
    return [notice("fault", "Postgres cannot be read.", sentence(error), stale)];
  }
  if (age === null) return [];

  const unserved = queues.filter((q) => q.undelivered && q.workers?.length === 0 && !q.paused);
  const waiting = sum(unserved, backlog);
  const unseen = queues.filter((queue) => queue.in_flight > 0 && queue.undelivered === null);
  const silent = queues.filter((queue) => queue.silent_workers.length > 0);
  const paused = queues.filter((queue) => queue.paused && waitingJobs(queue) === 0);
  const pausing = queues.filter((queue) => queue.paused && waitingJobs(queue) > 0);
  const isSure = pausing.every((queue) => queue.undelivered !== null);
  const partly = queues.filter((queue) => !queue.paused && queue.paused_tenants > 0);
  return [
    leader === null &&
      notice(
        "fault",
        "No enqueuer leads.",
        "Jobs are safe in Postgres. Workers can run those in flight, but no more are sent, ",
        "no completion is counted, and no pause or limit takes hold. Run ",
        code("forebay enqueuer"),
        ".",
      ),
    ...faults.map((fault) => notice("fault", "Jobs are held up.", sentence(fault))),
    redis?.error &&
      notice(
        "fault",
        "Redis is unreachable.",
        "Jobs are safe in Postgres, but what workers are doing is unknown. ",
        sentence(redis.error),
      ),
    redis?.is_full &&
      notice("fault", "Redis is full.", "Further jobs wait in Postgres until it has room."),
    unserved.length > 0 &&
      notice(
        "warning",
        `No worker serves ${names(unserved)}.`,
        `${count(waiting, "job")} ${waiting === 1 ? "waits" : "wait"} for one.`,
      ),
    silent.length > 0 &&
      notice(
        "warning",
        `A worker of ${names(silent)} is silent.`,
        "If it has died, its jobs run again once their leases expire.",
      ),
    pausing.length > 0 &&
      notice(
        "warning",
        `The pause of ${names(pausing)} ${isSure ? "has not" : "may not have"} taken hold.`,
        `Up to ${count(sum(pausing, waitingJobs), "job")} already sent can still start.`,
      ),
    paused.length > 0 &&
      notice(
        "warning",
        `${sentence(names(paused), "")} ${paused.length > 1 ? "are" : "is"} paused.`,
        "Jobs are accepted, but none starts.",
      ),
    partly.length > 0 &&
      notice(
        "neutral",
        `Tenants are paused on ${names(partly)}.`,
        partly
          .slice(0, NAMED)
          .map(({ name }) => h("a", { href: link("queue", { name }) }, `See ${name}`)),
      ),
    !redis &&
      unseen.length > 0 &&
      notice(
        "neutral",
        "This dashboard has no Redis URL,",
        `so it cannot see the workers of ${names(unseen)}.`,
      ),
    queues_left_out > 0 &&
      notice(
        "neutral",
        `${count(queues_left_out, "queue")} left out.`,
        `The figures are for the ${whole(queues.length)} busiest.`,
      ),
  ].filter((line) => line instanceof Node);
}

/** @param {Queue[]} queues */
function names(queues) {
  const first = queues.slice(0, NAMED).map((queue) => queue.name);
  const rest = queues.length > NAMED ? [`${whole(queues.length - NAMED)} more`] : [];
  return `queue${queues.length > 1 ? "s" : ""} ${new Intl.ListFormat("en").format([...first, ...rest])}`;
}
