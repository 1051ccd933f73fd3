// The kinds that have a policy.

import { get } from "../api.js";
import { h } from "../dom.js";
import { clipped, code, empty, firstOf, heading, link, optionList, table } from "../parts.js";

/** @type {import("../types.js").Page} */
export async function kinds() {
  /** @type {{ kinds: import("../types.js").Kind[], total: number }} */
  const { kinds, total } = await get("kinds");
  const list = table(kinds, (it) => it.name, [
    ["Kind", (it) => h("a", { href: link("jobs", { kind: it.name }) }, clipped(it.name)), "title"],
    ["Set by an operator", (it) => optionList(it.stored)],
    ["Declared by its handler", (it) => optionList(it.declared)],
    [
      "Sidekiq options",
      (it) => it.sidekiq_options && h("code", { class: "prose" }, it.sidekiq_options),
    ],
  ]);
  const none = empty("No kind has a policy. ", code("forebay kind set"), " gives it one.");
  const order = "A job's own options come first, then what is set, and then what is declared.";
  return [
    heading("Kinds", h("span", { class: "soft" }, order)),
    h(
      "section",
      { class: "card" },
      total > 0 ? list : none,
      firstOf(kinds.length, total, "forebay kind list"),
    ),
  ];
}
