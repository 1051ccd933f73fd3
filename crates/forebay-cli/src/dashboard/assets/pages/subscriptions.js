// The subscriptions to topics.

import { get } from "../api.js";
import { h } from "../dom.js";
import {
  clipped,
  code,
  empty,
  heading,
  link,
  optionList,
  pager,
  queueLink,
  table,
} from "../parts.js";

/** @typedef {import("../types.js").Subscription} Subscription */

/** @type {import("../types.js").Page} */
export async function subscriptions(query) {
  /** @type {{ subscriptions: Subscription[], next: string | null }} */
  const { subscriptions, next } = await get("subscriptions", query);
  const list = table(subscriptions, (it) => it.name, [
    ["Name", (it) => clipped(it.name), "title"],
    ["Topic", (it) => h("code", { class: "clip", title: it.topic }, it.topic)],
    ["Filter", (it) => it.filter && h("code", { class: "clip", title: it.filter }, it.filter)],
    ["Kind", jobsLink],
    ["Queue", (it) => queueLink(it.queue)],
    ["Options", (it) => optionList(it.options)],
  ]);
  const none = empty(
    "There are no subscriptions. ",
    code("forebay subscription set"),
    " makes one.",
  );
  return [
    heading("Subscriptions"),
    h(
      "section",
      { class: "card subscriptions" },
      subscriptions.length > 0 ? list : none,
      pager("subscriptions", query, next),
    ),
  ];
}

/**
 * Leads to the subscription's jobs. Under a wildcard they may be of any kind.
 * @param {Subscription} subscription
 */
function jobsLink({ topic, queue, kind }) {
  const known = kind ?? (topic.endsWith("*") ? null : topic);
  const text = known ? clipped(known) : "each event's topic";
  return h("a", { href: link("jobs", { queue, kind: known }) }, text);
}
