// The installation as a whole. It shows how to remove it, but cannot do that.

import { h } from "../dom.js";
import { card, heading } from "../parts.js";
import { servers } from "../servers.js";

/** @type {import("../types.js").Page} */
export async function installation(_query, snapshot) {
  const warning =
    "This removes the schema with every job in it, and this installation's keys in Redis. Stop " +
    "every enqueuer and worker first, and give the command the same URLs and prefix as they had.";
  return [
    heading("Installation"),
    h(
      "div",
      { class: "pair" },
      card("Servers", servers(snapshot)),
      card(
        "Uninstall",
        h("p", { class: "soft" }, warning),
        h("pre", {}, `forebay uninstall --schema ${snapshot.schema}`),
      ),
    ),
  ];
}
