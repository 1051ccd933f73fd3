// What follows from a queue's counts.

/** @typedef {import("./types.js").Queue} Queue */

/** Causes of a hold-up that come about in ordinary work. */
const ORDINARY = ["busy", "limit", "order", "window", "failures"];

/**
 * @param {Queue[]} queues
 * @param {(queue: Queue) => number} part
 */
export function sum(queues, part) {
  return queues.reduce((all, queue) => all + part(queue), 0);
}

/**
 * Jobs that have been sent and not started. Without Redis, that may be any job in flight.
 * @param {Queue} queue
 */
export function waitingJobs(queue) {
  return queue.undelivered ?? queue.in_flight;
}

/** @param {Queue} queue */
export function backlog(queue) {
  return queue.staged + waitingJobs(queue);
}

/**
 * Queues that are stopped come first, and then those that are slow. Each set stays in name order.
 * @param {Queue[]} queues
 */
export function troubledFirst(queues) {
  const rank = (/** @type {Queue} */ { holdup }) => {
    if (!holdup) return 2;
    return ORDINARY.includes(holdup.cause) ? 1 : 0;
  };
  return queues.toSorted((a, b) => rank(a) - rank(b));
}
