// The pieces that pages are made of.

import { h } from "./dom.js";
import { relative } from "./format.js";

/** @typedef {import("./dom.js").Child} Child */

/**
 * The address of a page. Empty values are left out.
 * @param {string} page
 * @param {Record<string, string | null | undefined>} query
 */
export function link(page, query = {}) {
  const given = Object.entries(query).flatMap(([name, value]) => (value ? [[name, value]] : []));
  return `#/${page}${given.length ? `?${new URLSearchParams(given)}` : ""}`;
}

export function reload() {
  dispatchEvent(new Event("hashchange"));
}

/**
 * @param {Child} heading
 * @param {Child[]} content
 */
export function card(heading, ...content) {
  const header = h("header", {}, typeof heading === "string" ? h("h2", {}, heading) : heading);
  return h("section", { class: "card" }, header, ...content);
}

/**
 * A column is its heading, what it shows of a row, and a class for its cells.
 * @template Row
 * @param {Row[]} rows
 * @param {[string, (row: Row) => Child, string?][]} columns
 */
export function table(rows, columns) {
  const headings = columns.map(([name, , style]) =>
    h("th", { scope: "col", class: style }, name || h("span", { class: "unseen" }, "Actions")),
  );
  const line = (/** @type {Row} */ row) =>
    h(
      "tr",
      {},
      columns.map(([, cell, style]) => h("td", { class: style }, cell(row))),
    );
  const whole = h(
    "table",
    {},
    h("thead", {}, h("tr", {}, headings)),
    h("tbody", {}, rows.map(line)),
  );
  return h("div", { class: "scroll" }, whole);
}

/**
 * Names and values. One with no value is left out.
 * @param {[string, Child][]} pairs
 */
export function facts(pairs) {
  const given = pairs.filter(([, value]) => value !== false && value != null);
  const terms = given.flatMap(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]);
  return h("dl", { class: "facts" }, terms);
}

/**
 * @param {string} tone
 * @param {string} text
 */
export function badge(tone, text) {
  return h("span", { class: `badge ${tone}` }, text);
}

/** @param {string} state */
export function stateBadge(state) {
  return badge(state, state.replace("_", " "));
}

/**
 * @param {string} tone
 * @param {string} claim
 * @param {Child[]} rest
 */
export function notice(tone, claim, ...rest) {
  return h("p", { class: `notice ${tone}` }, h("strong", {}, claim), " ", ...rest);
}

/** @param {Child[]} text */
export function empty(...text) {
  return h("p", { class: "empty" }, ...text);
}

/** @param {string} text */
export function code(text) {
  return h("code", {}, text);
}

/**
 * One line of someone's text, however long that is.
 * @param {string | null} text
 */
export function clipped(text) {
  return h("span", { class: "clip", title: text }, text);
}

/**
 * The first lines of someone's text.
 * @param {string | null} text
 */
export function prose(text) {
  return h("span", { class: "prose", title: text }, text);
}

/** @param {{ payload_preview: string | null, last_error: string | null }} job */
export function gist({ payload_preview, last_error }) {
  return [
    h("code", { class: "line" }, payload_preview),
    h("small", { class: "line error" }, last_error),
  ];
}

/** @param {import("./types.js").Id} id */
export function jobLink(id) {
  return h("a", { href: link("job", { id: String(id) }) }, id);
}

/**
 * Links to the first page and the next, if there is more than one.
 * @param {string} page
 * @param {Record<string, string>} query
 * @param {import("./types.js").Id | string | null} next
 */
export function pager(page, query, next) {
  const links = [
    "after" in query && h("a", { href: link(page, { ...query, after: null }) }, "First page"),
    next !== null &&
      h("a", { class: "end", href: link(page, { ...query, after: String(next) }) }, "Next page"),
  ];
  return links.some(Boolean) && h("footer", {}, links);
}

/** @param {string | null} time RFC 3339 */
export function moment(time) {
  const millis = Date.parse(time ?? "");
  if (Number.isNaN(millis)) return time;
  return h("time", { datetime: time, title: time }, relative(millis));
}

/**
 * The second half of a double click is ignored: by then the button may stand for another row.
 * @param {string} text
 * @param {() => void} press
 * @param {string} [style]
 */
export function button(text, press, style) {
  const onclick = (/** @type {Event} */ event) => {
    if (/** @type {MouseEvent} */ (event).detail <= 1) press();
  };
  return h("button", { type: "button", class: style, onclick }, text);
}
