// Builds and updates elements. Text only ever becomes a text node, so it is never read as markup.

/** @typedef {Node | string | number | false | null | undefined} Item */
/** @typedef {Item | Item[]} Child */
/** @typedef {Record<string, string | number | boolean | null | undefined | ((event: Event) => void)>} Attributes */

/** Control characters but for tab and line feed, and those that reorder the text around them. */
const UNSEEN = /(?![\t\n])[\p{Cc}\p{Bidi_Control}]/gu;
const HANDLERS = /** @type {const} */ (["onclick", "onsubmit"]);
/** How many rows a table that holds still may have beyond those that are wanted. */
const MOST_LEFTOVERS = 20;

/**
 * The attribute `data-key` gives an element an identity: `show` never turns it into one that has
 * another key.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
export function h(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

/**
 * @param {keyof SVGElementTagNameMap} tag
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
export function svg(tag, attributes, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/**
 * @template {Element} E
 * @param {E} element
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") Object.assign(element, { [name]: value });
    else if (value === true) element.setAttribute(name, "");
    else if (value !== false && value != null) element.setAttribute(name, String(value));
  }
  element.append(...nodes(children));
  return element;
}

/** @param {Child[]} children */
function nodes(children) {
  const present = children.flat().filter((child) => child !== false && child != null);
  return present.map((child) => (child instanceof Node ? child : new Text(visible(String(child)))));
}

/** @param {string} text */
function visible(text) {
  const spell = (/** @type {string} */ unseen) => `\\u{${unseen.charCodeAt(0).toString(16)}}`;
  return text.replaceAll("\r\n", "\n").replace(UNSEEN, spell);
}

/**
 * Gives `parent` these children, changing only what differs. Focus, selection and scrolling stay.
 * @param {Element} parent
 * @param {Child[]} children
 */
export function show(parent, ...children) {
  const focused = document.activeElement;
  reconcile(parent, nodes(children));
  // An element that is moved loses the focus.
  if (focused instanceof HTMLElement && focused !== document.activeElement)
    focused.focus({ preventScroll: true });
}

/**
 * @param {Element} parent
 * @param {Node[]} wanted
 */
function reconcile(parent, wanted) {
  const unused = Map.groupBy(/** @type {Node[]} */ ([...parent.childNodes]), identity);
  const children = wanted.map((fresh) => {
    const old = unused.get(identity(fresh))?.shift();
    if (old instanceof Element && fresh instanceof Element) update(old, fresh);
    else if (old && old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return old ?? fresh;
  });
  const leftovers = [...unused.values()].flat();
  if (parent.matches("table:hover > tbody")) return holdStill(parent, children, leftovers);
  for (const node of leftovers) parent.removeChild(node);
  let place = parent.firstChild;
  for (const node of children) {
    if (node === place) place = place.nextSibling;
    else parent.insertBefore(node, place);
  }
}

/** @param {Node} node */
function identity(node) {
  return `${node.nodeName} ${node instanceof Element ? node.getAttribute("data-key") : null}`;
}

/**
 * Under the pointer no row moves: one that has gone keeps its place, and new ones come last.
 * @param {Element} body
 * @param {Node[]} rows
 * @param {Node[]} gone
 */
function holdStill(body, rows, gone) {
  for (const row of gone) if (row instanceof HTMLElement) row.inert = true;
  const room = rows.length + MOST_LEFTOVERS - body.childNodes.length;
  body.append(...rows.filter((row) => row.parentNode !== body).slice(0, Math.max(0, room)));
}

/**
 * @param {Element} old
 * @param {Element} fresh
 */
function update(old, fresh) {
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  if (old instanceof HTMLElement && fresh instanceof HTMLElement) {
    for (const name of HANDLERS) Object.assign(old, { [name]: fresh[name] });
  }
  reconcile(old, [...fresh.childNodes]);
}

/** @param {string} id */
export function byId(id) {
  const element = document.getElementById(id);
  if (!element) throw new Error(`the page has no #${id}`);
  return element;
}
