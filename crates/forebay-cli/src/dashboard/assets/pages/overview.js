// All queues: the charts, the pipelines, the workers and the servers.

import { h } from "../dom.js";
import { card, code, empty, heading, link, noFigures } from "../parts.js";
import { pipelines } from "../pipelines.js";
import { servers } from "../servers.js";
import { rangeChoices, trends } from "../trends.js";
import { workers } from "../workers.js";

/** @type {import("../types.js").Page} */
export async function overview({ range }, snapshot) {
  if (snapshot.age === null) return noFigures(snapshot);
  const { queues, read_only } = snapshot;
  const none = empty("No queue has had a job yet. Try ", code("forebay enqueue hello"), ".");
  const more = h("a", { href: link("installation") }, "Installation");
  return [
    heading("Overview", rangeChoices("", { range })),
    await trends(queues, { range }),
    queues.length > 0 ? pipelines(queues, !read_only) : h("section", { class: "card" }, none),
    h(
      "div",
      { class: "pair uneven" },
      workers(queues, snapshot),
      card(["Servers", more], servers(snapshot)),
    ),
  ];
}
