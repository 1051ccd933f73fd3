// The leader, Postgres and Redis.

import { h } from "./dom.js";
import { bytes } from "./format.js";
import { facts } from "./parts.js";

/** @param {import("./types.js").Snapshot} snapshot */
export function servers({ leader, error, schema, redis }) {
  const line = (/** @type {string} */ tone, /** @type {string} */ text, detail = "") =>
    h("div", { class: `dot ${tone}` }, text, " ", h("small", {}, detail));
  const nodes = redis?.nodes.map((node) => {
    const memory =
      bytes(node.used_memory) + (node.max_memory ? ` of ${bytes(node.max_memory)}` : "");
    // A server that does not offer INFO has no version, and its memory is not known.
    const detail = node.version ? `${node.version} · ${memory}` : "";
    return line(error ? "neutral" : "good", node.address, detail);
  });
  return facts([
    [
      "Leader",
      error
        ? line("neutral", "Unknown")
        : line(leader ? "good" : "fault", leader?.replace(/^forebay enqueuer /, "") ?? "None"),
    ],
    [
      "Postgres",
      error ? line("fault", "Cannot be read") : line("good", "Connected", `schema ${schema}`),
    ],
    [
      "Redis",
      redis?.error && !error
        ? line("fault", "Unreachable")
        : nodes?.length
          ? nodes
          : line("neutral", redis ? "No details" : "Not configured"),
    ],
  ]);
}
