// The pieces that pages are made of.

import { aimAgain, isAimed } from "./aim.js";
import { Refusal } from "./api.js";
import { h } from "./dom.js";
import { relative, sentence, whole } from "./format.js";
import { tell } from "./toast.js";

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

/** @param {string} name */
export function queueLink(name) {
  return h("a", { href: link("queue", { name }) }, clipped(name));
}

/** Has the page read again. */
export function reload() {
  dispatchEvent(new Event("reload"));
}

/**
 * @param {string | [title: string, controls: Child]} heading
 * @param {Child[]} content
 */
export function card(heading, ...content) {
  const [title, controls] = typeof heading === "string" ? [heading] : heading;
  const header = h("header", {}, h("h2", {}, title), controls && tools(controls));
  return h(
    "section",
    { class: "card", "data-key": title, "aria-label": title },
    header,
    ...content,
  );
}

/**
 * A page's title, with what else belongs on that line.
 * @param {string} title
 * @param {Child[]} rest
 */
export function heading(title, ...rest) {
  return h("div", { class: "heading", "data-key": "heading" }, h("h1", {}, title), ...rest);
}

/**
 * Buttons or links at the end of a line.
 * @param {Child[]} controls
 */
export function tools(...controls) {
  return h("div", { class: "end" }, ...controls);
}

/**
 * A column is its heading, what it shows of a row, and a class for its cells. One with no heading
 * holds the row's buttons. On a narrow screen each row becomes a block of labelled values.
 * @template Row
 * @param {Row[]} rows
 * @param {(row: Row) => string | number} identify
 * @param {[string, (row: Row) => Child, string?][]} columns
 */
export function table(rows, identify, columns) {
  const headings = columns.map(([name, , style]) =>
    h("th", { scope: "col", class: style }, name || h("span", { class: "unseen" }, "Actions")),
  );
  const line = (/** @type {Row} */ row) => {
    const cells = columns.map(([name, cell, style]) =>
      h("td", { class: name ? style : "buttons", "data-label": name || null }, cell(row)),
    );
    return h("tr", { "data-key": identify(row) }, cells);
  };
  const head = h("thead", {}, h("tr", {}, headings));
  const whole = h("table", { class: "list" }, head, h("tbody", {}, rows.map(line)));
  return h("div", { class: "scroll" }, whole);
}

/**
 * Links that choose what a page shows.
 * @param {[text: string, href: string, isChosen: boolean][]} options
 */
export function choices(options) {
  const links = options.map(([text, href, isChosen]) =>
    h("a", { href, "aria-current": isChosen && "true" }, text),
  );
  return h("div", { class: "end choices" }, links);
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

/** @param {import("./types.js").Job} job */
export function stateBadge({ state, cancel_requested }) {
  return cancel_requested
    ? badge("warning", "being cancelled")
    : badge(state, state.replace("_", " "));
}

/**
 * An attempt counts once a worker has read the job, which may be unknown without Redis.
 * @param {import("./types.js").Job} job
 */
export function attempts({ state, attempt, max_attempts, unread }) {
  const isUnknown = state === "in_flight" && unread === null;
  return `${isUnknown ? `${attempt - 1} or ` : ""}${attempt} of ${max_attempts}`;
}

/**
 * @param {string} tone
 * @param {string} claim
 * @param {Child[]} rest
 */
export function notice(tone, claim, ...rest) {
  return h("p", { class: `notice ${tone}` }, h("strong", {}, claim), " ", ...rest);
}

/**
 * Says why a read failed. Unless the request was at fault, it marks the page to be read again.
 * @param {string} claim
 * @param {unknown} error
 */
export function failure(claim, error) {
  if (!(error instanceof Refusal) || error.status === 401) throw error;
  const line = notice("fault", claim, sentence(error.message), !error.isFinal && " Trying again…");
  line.toggleAttribute("data-retry", !error.isFinal);
  return line;
}

/** @param {Child[]} text */
export function empty(...text) {
  return h("p", { class: "empty" }, ...text);
}

/** @param {import("./types.js").Snapshot} snapshot */
export function noFigures({ error }) {
  return empty(error ? "No figures have been read yet." : "Counting jobs…");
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
  return text === null ? null : h("span", { class: "clip", title: text }, text);
}

/**
 * The first lines of someone's text.
 * @param {string | null} text
 */
export function prose(text) {
  return h("span", { class: "prose", title: text }, text);
}

/** @param {import("./types.js").Preview} job */
export function gist({ payload_preview, error_line, last_error }) {
  return [
    h("code", { class: "line", title: payload_preview }, payload_preview),
    h("small", { class: "line error", title: last_error }, error_line),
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

/**
 * Says that a list is cut short, if it is, and which command has all of it.
 * @param {number} shown
 * @param {number} total
 * @param {string} command
 */
export function firstOf(shown, total, command) {
  const text = [
    `These are the first ${whole(shown)}. `,
    code(command),
    ` has all ${whole(total)}.`,
  ];
  return total > shown && h("footer", {}, h("p", {}, text));
}

/**
 * How long ago it was, and then the date and time where the browser is.
 * @param {string | null} time RFC 3339
 */
export function dateAndMoment(time) {
  if (time === null || Number.isNaN(Date.parse(time))) return time;
  const date = new Date(time).toLocaleString("en-GB", { dateStyle: "medium", timeStyle: "long" });
  return [moment(time), " ", h("small", {}, date)];
}

/** @param {string | null} time RFC 3339 */
export function moment(time) {
  const millis = Date.parse(time ?? "");
  if (Number.isNaN(millis)) return time;
  return h("time", { datetime: time, title: time }, relative(millis));
}

/**
 * Its text is its identity, so the focus never passes to a button that does something else. The
 * second half of a double click is ignored.
 * @param {string} text
 * @param {() => void} press
 * @param {string} [style]
 */
export function button(text, press, style) {
  const onclick = (/** @type {Event} */ event) => {
    const click = /** @type {MouseEvent} */ (event);
    if (click.detail > 1) return;
    if (isAimed(click, /** @type {Element} */ (click.currentTarget))) return press();
    aimAgain();
    tell("The page moved under the pointer, so that press did nothing. Look, and press again.");
  };
  return h("button", { type: "button", class: style, "data-key": text, onclick }, text);
}

/**
 * Options as the command names them, one to a line.
 * @param {string[]} options
 */
export function optionList(options) {
  return options.map((text) => h("small", { class: "clip", title: text }, text));
}
