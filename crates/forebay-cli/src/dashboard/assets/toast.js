// The line at the foot of the window that says what came of a change.

import { byId, show } from "./dom.js";

const TOAST_MS = 10_000;

let timer = 0;

/** @param {string} [message] */
export function tell(message) {
  clearTimeout(timer);
  show(byId("toast"), message);
  if (message) timer = setTimeout(tell, TOAST_MS);
}
