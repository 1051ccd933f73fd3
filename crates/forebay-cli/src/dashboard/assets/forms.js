// Fields, and the forms that filter a list.

import { valuesOf } from "./dialog.js";
import { h } from "./dom.js";
import { code, link, reload } from "./parts.js";

/** @typedef {import("./dom.js").Child} Child */

/**
 * @param {string} label
 * @param {string} name
 * @param {import("./dom.js").Attributes} attributes
 */
export function field(label, name, attributes = {}) {
  const input = h("input", { name, maxlength: 1000, autocomplete: "off", ...attributes });
  return h("label", { "data-key": name }, label, input);
}

/**
 * A choice among names, or none of them.
 * @param {string} label
 * @param {string} name
 * @param {string[]} values
 * @param {string} chosen
 */
export function choice(label, name, values, chosen = "") {
  const option = (/** @type {string} */ value) =>
    h("option", { value, selected: value === chosen, "data-key": value }, value || "any");
  const options = [...new Set(["", ...values, chosen])].map(option);
  return h("label", { "data-key": name }, label, h("select", { name }, options));
}

/**
 * Offers only queues that exist, so that no slip of the keys makes a new one.
 * @param {import("./types.js").Queue[]} queues
 */
export function queueChoice(queues) {
  const options = ["", ...queues.map((queue) => queue.name)].map((value) =>
    h("option", { value }, value || "choose one"),
  );
  return [
    h("label", {}, "To queue", h("select", { name: "to", required: true }, options)),
    h("small", {}, code("forebay queue set"), " makes a new queue."),
  ];
}

/**
 * The filters that every list of jobs has, and then `more`.
 * @param {string} page
 * @param {Record<string, string>} query
 * @param {import("./types.js").Queue[]} queues
 * @param {Child[]} more
 */
export function filters(page, query, queues, ...more) {
  const text = (/** @type {string} */ label, placeholder = "any") => {
    const name = label.toLowerCase();
    return field(label, name, { value: query[name], placeholder });
  };
  const names = queues.map((queue) => queue.name);
  return h(
    "form",
    { class: `card filters ${page}`, role: "search", onsubmit: goTo(page) },
    choice("Queue", "queue", names, query.queue),
    text("Kind"),
    text("Tenant"),
    text("Payload", "text or JSON"),
    text("Error"),
    ...more,
    h("button", { class: "primary" }, "Search"),
  );
}

/**
 * Submits a form to one of the pages. Spaces around a value come from pasting, and are dropped.
 * @param {string} page
 */
export function goTo(page) {
  return (/** @type {Event} */ event) => {
    event.preventDefault();
    const values = Object.entries(valuesOf(/** @type {HTMLFormElement} */ (event.target)));
    const address = link(page, Object.fromEntries(values.map(([name, it]) => [name, it.trim()])));
    if (address === location.hash) reload();
    else location.hash = address;
  };
}

/**
 * Those of a page's parameters that are given, out of `names`.
 * @param {Record<string, string>} query
 * @param {string[]} names
 */
export function pick(query, names) {
  return Object.fromEntries(names.filter((name) => query[name]).map((name) => [name, query[name]]));
}

/**
 * Spells a filter out, such as `queue “mail” and error “503”`.
 * @param {Record<string, string>} filter
 */
export function describe(filter) {
  const tests = Object.entries(filter).map(([name, value]) => `${name} “${value}”`);
  return new Intl.ListFormat("en").format(tests);
}

/**
 * Gives a filter's local times as the server takes them, in Unix seconds.
 * @param {Record<string, string>} filter
 * @returns {Record<string, string>}
 */
export function inUnixTime(filter) {
  const times = Object.entries(pick(filter, ["since", "until"]));
  const inSeconds = times.map(([name, time]) => [name, String(Date.parse(time) / 1000)]);
  return { ...filter, ...Object.fromEntries(inSeconds) };
}
