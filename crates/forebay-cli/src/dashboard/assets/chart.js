// Charts in SVG. They are drawn on a fixed grid, and stretched to fit.

import { h, svg } from "./dom.js";
import { brief, clock, duration, minute, rate } from "./format.js";

/** @typedef {{ label: string, tone: string, values: (number | null)[] }} Series */

const [WIDTH, HEIGHT] = [1000, 100];
const VIEW = { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none" };
/** A chart spans all the history, but no less than this many ms. */
const LEAST_SPAN = 60_000;
/** Over a span longer than this, in ms, times are given to the minute. */
const LONG_SPAN = 600_000;
/** Samples further apart than this, in ms, have an outage between them, and are not joined. */
const GAP = 150_000;

/**
 * @param {object} chart
 * @param {string} chart.title
 * @param {string} chart.figure the present value
 * @param {string} chart.remark
 * @param {number[]} chart.times in Unix ms
 * @param {Series[]} chart.series stacked, the first on top; a null is unknown, and leaves a gap
 */
export function chart({ title, figure, remark, times, series }) {
  const legend = series.map(({ tone, label }) => h("span", { class: `dot ${tone}` }, label));
  const headline = h("p", { class: "figure" }, figure, h("small", {}, remark));
  const caption = [h("h2", {}, title), h("div", { class: "legend" }, legend), headline];
  return h(
    "figure",
    { class: "card chart" },
    h("figcaption", {}, caption),
    plot(title, times, series),
  );
}

/**
 * @param {string} title
 * @param {number[]} times
 * @param {Series[]} series
 */
function plot(title, times, series) {
  const end = times.at(-1) ?? Date.now();
  const span = Math.max(LEAST_SPAN, end - (times[0] ?? end));
  const xs = times.map((time) => WIDTH * (1 - (end - time) / span));
  const level = (/** @type {number} */ from) =>
    times.map((_, i) => series.slice(from).reduce((sum, { values }) => sum + (values[i] ?? 0), 0));
  const levels = series.map((_, index) => level(index));
  const top = ceiling(Math.max(...levels[0]));
  const timeText = span > LONG_SPAN ? minute : clock;

  // A lower area is opaque, and so hides the part of an upper one that is not its own.
  const areas = series.flatMap(({ tone, values }, index) =>
    unbroken(times, values).map(([start, end]) =>
      area(tone, xs.slice(start, end), levels[index].slice(start, end), top),
    ),
  );
  const columns = times.map((time, i) => {
    const values = series.map(({ label, values }) => `${label}: ${valueText(values[i])}`);
    const x = xs[i - 1] ?? xs[i];
    const place = { class: "column", x, width: xs[i] - x, height: HEIGHT };
    return svg("rect", place, svg("title", {}, [timeText(time), ...values].join("\n")));
  });
  const rules = svg("path", {
    class: "rule",
    d: [0, HEIGHT / 2, HEIGHT].map((y) => `M0 ${y}H${WIDTH}`).join(""),
  });
  const label = `${title} over the last ${duration(span / 1000)}`;
  return h(
    "div",
    { class: "plot" },
    axis("y-axis", [top, top / 2, 0].map(brief)),
    svg("svg", { ...VIEW, role: "img", "aria-label": label }, rules, areas, columns),
    axis("x-axis", [end - span, end - span / 2, end].map(timeText)),
  );
}

/** @param {number | null} value */
function valueText(value) {
  return value === null ? "unknown" : rate(value);
}

/**
 * The ranges of points that have no unknown one, and no outage, between them.
 * @param {number[]} times
 * @param {Series["values"]} values
 */
function unbroken(times, values) {
  /** @type {[start: number, end: number][]} */
  const runs = [];
  for (const [i, time] of times.entries()) {
    if (values[i] === null) continue;
    const last = runs.at(-1);
    if (last?.[1] === i && time - times[i - 1] <= GAP) last[1] += 1;
    else runs.push([i, i + 1]);
  }
  return runs;
}

/**
 * @param {string} name
 * @param {string[]} marks
 */
function axis(name, marks) {
  const labels = marks.map((mark) => h("span", {}, mark));
  return h("div", { class: name, "aria-hidden": "true" }, labels);
}

/**
 * A trend, with no axes.
 * @param {string} tone
 * @param {number[]} values
 */
export function spark(tone, values) {
  const xs = values.map((_, index) => (WIDTH * index) / Math.max(1, values.length - 1));
  const shape = values.length > 1 && area(tone, xs, values, Math.max(50, ...values));
  return svg("svg", { ...VIEW, class: "spark", "aria-hidden": "true" }, shape);
}

/**
 * @param {string} tone
 * @param {number[]} xs
 * @param {number[]} values
 * @param {number} top
 */
function area(tone, xs, values, top) {
  const points = xs.map((x, i) => `${x.toFixed(1)} ${(HEIGHT * (1 - values[i] / top)).toFixed(1)}`);
  const line = `M${points.join("L")}`;
  return svg(
    "g",
    { class: tone },
    svg("path", { class: "area", d: `${line}V${HEIGHT}H${xs[0].toFixed(1)}Z` }),
    svg("path", { class: "stroke", d: `${line}h0` }),
  );
}

/**
 * A round number, with a round half, that is no less than `value`.
 * @param {number} value
 */
function ceiling(value) {
  if (!(value > 10)) return value > 2 ? 10 : 2;
  const unit = 10 ** Math.floor(Math.log10(value));
  return unit * ([1, 1.2, 1.6, 2, 2.4, 3, 4, 5, 6, 8].find((step) => step * unit >= value) ?? 10);
}
