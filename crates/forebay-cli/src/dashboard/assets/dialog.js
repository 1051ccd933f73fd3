// Questions, with or without fields to fill in. One is open at a time.

import { Refusal } from "./api.js";
import { h, show } from "./dom.js";
import { sentence } from "./format.js";
import { button, notice } from "./parts.js";

/** @typedef {import("./dom.js").Child} Child */
/** @typedef {Record<string, string>} Values */

/**
 * Asks, and gives the values of the fields, or null if the operator went back.
 * @param {object} question
 * @param {string} question.title
 * @param {Child} question.effect
 * @param {string} question.verb
 * @param {boolean} [question.destroys]
 * @param {Child[]} [question.fields]
 * @param {(values: Values) => Promise<void>} [question.submit] If the server refuses the values,
 *   the dialog says why and stays open.
 * @returns {Promise<Values | null>}
 */
export function ask({ title, effect, verb, destroys = false, fields = [], submit }) {
  /** @type {Values | null} */
  let answer = null;
  const problem = h("div", { role: "alert" });
  const back = button("Go back", () => dialog.close());
  const go = h("button", { class: destroys ? "primary fault" : "primary" }, verb);
  const onsubmit = async (/** @type {Event} */ event) => {
    event.preventDefault();
    const values = valuesOf(form);
    go.disabled = true;
    try {
      await submit?.(values);
      answer = values;
      dialog.close();
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      show(problem, notice("fault", "Not changed.", sentence(error.message)));
      go.disabled = false;
    }
  };
  const buttons = h("div", { class: "end" }, back, go);
  const form = h("form", { onsubmit }, h("p", {}, effect), ...fields, problem, buttons);
  const dialog = open(title, form);
  // Unless something must be filled in, the focus starts on the way out, so a stray Enter does no harm.
  const first = /** @type {HTMLInputElement | null} */ (form.querySelector("input, select"));
  (first?.required ? first : back).focus();
  return new Promise((resolve) => dialog.addEventListener("close", () => resolve(answer)));
}

/**
 * Shows how far a long change has come, until it is closed. Closing it asks for a stop.
 * @param {string} title
 * @param {number} total
 */
export function showProgress(title, total) {
  const bar = h("progress", { max: total, value: 0 });
  const text = h("p", { role: "status" }, "Keep this tab open.");
  const stop = button("Stop", () => dialog.close());
  const dialog = open(title, h("div", {}, bar, text, h("div", { class: "end" }, stop)));
  return {
    isStopped: () => !dialog.open,
    close: () => dialog.close(),
    update(/** @type {number} */ done, /** @type {string} */ words) {
      bar.value = done;
      show(text, words);
    },
  };
}

/** @param {HTMLFormElement} form */
export function valuesOf(form) {
  return Object.fromEntries([...new FormData(form)].map(([name, value]) => [name, String(value)]));
}

/**
 * @param {string} title
 * @param {Element} content
 */
function open(title, content) {
  closeDialog();
  const dialog = h("dialog", { "aria-label": title }, h("h2", {}, title), content);
  dialog.addEventListener("close", () => dialog.remove());
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

export function closeDialog() {
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
}
