// The charts of backlog and throughput, for one queue or for all.

import { get, Refusal } from "./api.js";
import { chart } from "./chart.js";
import { h } from "./dom.js";
import { backlog, sum } from "./figures.js";
import { about, duration, rate, whole } from "./format.js";
import { choices, link } from "./parts.js";

/** @typedef {import("./types.js").Point} Point */
/** @typedef {import("./types.js").Queue} Queue */

/** Each range's name, and its length in minutes. The first has the dashboard's own samples. */
const RANGES = new Map([
  ["30m", 30],
  ["3h", 180],
  ["24h", 1440],
]);
const MINUTE_MS = 60_000;
const STORED_EVERY_MS = 20_000;
/** The page waits no longer than this for the stored counts, which may queue behind a search. */
const PATIENCE_MS = 1000;

/** @type {{ key: string, askedAt: number, answer: Promise<Point[] | null> } | undefined} */
let stored;

/**
 * @param {string} page
 * @param {Record<string, string>} query
 */
export function rangeChoices(page, query) {
  return choices(
    [...RANGES].map(([range, minutes]) => [
      range,
      link(page, { ...query, range }),
      minutes === minutesOf(query.range),
    ]),
  );
}

/** @param {string} range */
function minutesOf(range) {
  return RANGES.get(range) ?? 30;
}

/**
 * @param {Queue[]} queues
 * @param {{ name?: string, range?: string }} query
 */
export async function trends(queues, { name, range = "" }) {
  const points = await readPoints(name ? { queue: name } : {}, minutesOf(range));
  const times = points.map((point) => point.at);
  const series = (
    /** @type {string} */ label,
    /** @type {"staged" | "waiting" | "rate"} */ of,
  ) => ({
    label,
    tone: of === "rate" ? "completed" : of,
    values: points.map((point) => point[of]),
  });
  const charts = [
    chart({
      title: "Backlog",
      ...backlogNow(queues),
      times,
      series: [series("Staged", "staged"), series("Waiting for a worker", "waiting")],
    }),
    chart({
      title: "Throughput",
      ...throughputNow(queues),
      times,
      series: [series("Completed", "rate")],
    }),
  ];
  return h("div", { class: "pair", "data-key": "trends" }, charts);
}

/** @param {Queue[]} queues */
function backlogNow(queues) {
  const isEstimate = queues.some((queue) => queue.approximate.includes("staged"));
  const figure = (isEstimate ? about : whole)(sum(queues, backlog));
  if (queues.some((queue) => queue.undelivered === null && queue.in_flight > 0))
    return { figure, remark: "ready or in flight" };
  const oldest = Math.max(0, ...queues.map((queue) => queue.oldest_age_seconds ?? 0));
  return {
    figure,
    remark: `waiting${oldest >= 1 ? `, the oldest for ${duration(oldest)}` : ""}`,
  };
}

/** @param {Queue[]} queues */
function throughputNow(queues) {
  const known = queues.filter((queue) => queue.rate !== null);
  if (known.length === 0 && queues.length > 0) return { figure: "?", remark: "not known just now" };
  const isPartial = queues.some((queue) => !queue.is_counted);
  const remark = isPartial ? "jobs a second, or more" : "jobs a second";
  return { figure: rate(sum(known, (queue) => queue.rate ?? 0)), remark };
}

/**
 * The counts by minute from Postgres. In the shortest range the dashboard's own finer samples take
 * over from where they start.
 * @param {Record<string, string>} of
 * @param {number} minutes
 * @returns {Promise<Point[]>}
 */
async function readPoints(of, minutes) {
  const byMinute = await readStored({ ...of, minutes: String(minutes) });
  if (byMinute && minutes > 30) return byMinute;
  /** @type {Point[]} */
  const samples = await get("history", of);
  const start = samples[0]?.at ?? Date.now();
  const earlier = (byMinute ?? []).filter((point) => point.at + MINUTE_MS <= start);
  // Empty minutes at the start would only squeeze the rest, as in a new installation.
  const first = earlier.findIndex((point) => point.staged || point.waiting || point.rate);
  const lead = first < 0 ? [] : earlier.slice(first);
  return [...lead, ...samples];
}

/**
 * Gives null if they cannot be had just now.
 * @param {Record<string, string>} query
 * @returns {Promise<Point[] | null>}
 */
function readStored(query) {
  const key = JSON.stringify(query);
  if (stored?.key !== key || Date.now() - stored.askedAt > STORED_EVERY_MS) {
    const answer = get("minutes", query).catch((error) => {
      if (!(error instanceof Refusal)) throw error;
      stored = undefined;
      return null;
    });
    stored = { key, askedAt: Date.now(), answer };
  }
  return Promise.race([stored.answer, new Promise((done) => setTimeout(done, PATIENCE_MS, null))]);
}
