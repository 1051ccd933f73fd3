// Draws a workflow's steps from left to right, each after those that it depends on.

import { h, svg } from "./dom.js";
import { whole } from "./format.js";
import { link } from "./parts.js";
import { progressBar, progressText } from "./progress.js";

/** @typedef {import("./types.js").Step} Step */
/** @typedef {{ step: Step, x: number, y: number }} Box */

const WIDTH = 188;
const HEIGHT = 58;
const GAP = { x: 48, y: 14 };
/** It leaves a lane above the boxes, for the edges that skip a column. */
const MARGIN = 14;
/** As many characters as fit in a box. */
const LONGEST_KIND = 22;

/** @param {import("./types.js").Graph} graph */
export function drawGraph({ steps, holdup }) {
  const { boxes, width, height } = layOut(steps);
  const edges = [...boxes.values()].flatMap((to) =>
    to.step.after.flatMap((id) => {
      const from = boxes.get(id);
      return from ? [edge(from, to, id === holdup?.step)] : [];
    }),
  );
  const nodes = [...boxes.values()].map((box) => node(box, box.step.id === holdup?.step));
  const drawing = svg("svg", { class: "graph", width, height }, edges, nodes);
  return h("div", { class: "scroll drawing" }, drawing);
}

/**
 * A step depends only on earlier ones, so one pass finds every column. Callbacks come last.
 * @param {Step[]} steps
 */
function layOut(steps) {
  /** @type {Map<import("./types.js").Id, number>} */
  const columnOf = new Map();
  /** @type {Step[][]} */
  const columns = [];
  for (const step of steps.filter((step) => !step.callback)) {
    const column = Math.max(-1, ...step.after.map((id) => columnOf.get(id) ?? -1)) + 1;
    columnOf.set(step.id, column);
    columns[column] = [...(columns[column] ?? []), step];
  }
  if (columnOf.size < steps.length) columns.push(steps.filter((step) => step.callback));

  const rows = Math.max(...columns.map((column) => column.length));
  /** @type {Map<import("./types.js").Id, Box>} */
  const boxes = new Map();
  columns.forEach((column, across) => {
    column.forEach((step, down) => {
      const y = MARGIN + (down + (rows - column.length) / 2) * (HEIGHT + GAP.y);
      boxes.set(step.id, { step, x: MARGIN + across * (WIDTH + GAP.x), y });
    });
  });
  const width = columns.length * (WIDTH + GAP.x) - GAP.x + 2 * MARGIN;
  return { boxes, width, height: rows * (HEIGHT + GAP.y) - GAP.y + 2 * MARGIN };
}

/**
 * @param {Box} from
 * @param {Box} to
 * @param {boolean} holdsUp
 */
function edge(from, to, holdsUp) {
  const [x1, y1, x2, y2] = [from.x + WIDTH, from.y + HEIGHT / 2, to.x, to.y + HEIGHT / 2];
  const bend = (/** @type {number} */ x, /** @type {number} */ y, /** @type {number} */ toY) =>
    `C${x + GAP.x / 2} ${y} ${x + GAP.x / 2} ${toY} ${x + GAP.x} ${toY}`;
  const lane = MARGIN / 2;
  const curve =
    x2 - x1 > GAP.x
      ? `M${x1} ${y1}${bend(x1, y1, lane)}H${x2 - GAP.x}${bend(x2 - GAP.x, lane, y2)}`
      : `M${x1} ${y1}${bend(x1, y1, y2)}`;
  const style = holdsUp ? `edge holds ${from.step.state}` : "edge";
  return svg("path", { class: style, d: `${curve}m-6 -4l6 4l-6 4` });
}

/**
 * @param {Box} box
 * @param {boolean} holdsUp
 */
function node({ step, x, y }, holdsUp) {
  const { kind, jobs, state, callback } = step;
  const letters = [...kind];
  const name =
    letters.length > LONGEST_KIND ? `${letters.slice(0, LONGEST_KIND - 1).join("")}…` : kind;
  const single = `${callback ? `when ${callback}` : `job ${step.job}`} · ${stateText(step)}`;
  const folded = `${whole(step.completed)} of ${whole(jobs)}${step.dead ? ` · ${whole(step.dead)} dead` : ""}`;
  // A job that has completed or been cancelled has no page of its own.
  const href =
    state !== "completed" && state !== "cancelled" && link("job", { id: String(step.job) });
  const style = ["step", state, holdsUp && "holds", callback && "callback"]
    .filter(Boolean)
    .join(" ");
  return svg(
    "a",
    { class: style, href, transform: `translate(${x} ${y})` },
    svg("title", {}, `${kind}: ${jobs > 1 ? progressText(step, jobs) : single}`),
    svg("rect", { width: WIDTH, height: HEIGHT, rx: 8 }),
    svg("text", { class: "kind", x: 12, y: jobs > 1 ? 20 : 24 }, name),
    svg("text", { x: 12, y: jobs > 1 ? 37 : 42 }, jobs > 1 ? folded : single),
    jobs > 1 && progressBar(step, jobs, { x: 12, y: 44, width: WIDTH - 24, height: 5 }),
  );
}

/** @param {Step} step */
function stateText({ state, callback }) {
  if (callback && state === "cancelled") return "not run";
  return callback && state === "blocked" ? "waiting" : state.replace("_", " ");
}
