// How far a workflow, or one step of it, has come.

import { svg } from "./dom.js";
import { whole } from "./format.js";
import { badge } from "./parts.js";

/** @typedef {{ completed: number, dead: number, cancelled: number }} Endings */

const ENDINGS = /** @type {const} */ (["completed", "dead", "cancelled"]);
/** In percent. One death among a million jobs must still be seen. */
const NARROWEST = 1.5;

/**
 * @param {Endings} counts
 * @param {number} total
 * @param {import("./dom.js").Attributes} [place] where it goes within a drawing
 */
export function progressBar(counts, total, place = {}) {
  const widths = ENDINGS.map((name) =>
    counts[name] > 0 ? Math.max((100 * counts[name]) / total, NARROWEST) : 0,
  );
  const scale = Math.min(1, 100 / (widths[0] + widths[1] + widths[2]));
  let x = 0;
  const parts = ENDINGS.map((name, index) => {
    const width = widths[index] * scale;
    x += width;
    return svg("rect", { class: name, x: x - width, width, height: 1 });
  });
  const shape = { viewBox: "0 0 100 1", preserveAspectRatio: "none", ...place };
  return svg(
    "svg",
    { class: "progress", role: "img", "aria-label": progressText(counts, total), ...shape },
    svg("rect", { class: "track", width: 100, height: 1 }),
    parts,
  );
}

/**
 * @param {Endings} counts
 * @param {number} total
 */
export function progressText({ completed, dead, cancelled }, total) {
  const rest = [
    dead > 0 && `${whole(dead)} dead`,
    cancelled > 0 && `${whole(cancelled)} cancelled`,
  ];
  return [`${whole(completed)} of ${whole(total)} completed`, ...rest].filter(Boolean).join(", ");
}

/** @param {import("./types.js").Workflow} workflow */
export function workflowBadge({ state, open, cancelling }) {
  if (cancelling) return badge("warning", "being cancelled");
  return badge(state, open ? "open" : state);
}
