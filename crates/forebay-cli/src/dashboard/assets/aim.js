// Keeps a press from landing on a button that was not the one aimed at, because the page moved.

/** How many pixels a pointer may drift and still count as resting. */
const DRIFT = { mouse: 4, finger: 24 };
/** After the page has jumped, it takes no presses for about as long as it takes to notice that. */
const SETTLE_MS = 500;

/**
 * Where the pointer came to rest, and the button that was there then.
 * @type {{ x: number, y: number, button: Element | null } | null}
 */
let rest = null;
let settleTimer = 0;

/** @param {PointerEvent} event */
function follow({ clientX: x, clientY: y, pointerType, target }) {
  const drift = pointerType === "mouse" ? DRIFT.mouse : DRIFT.finger;
  if (rest && Math.hypot(x - rest.x, y - rest.y) <= drift) return;
  rest = { x, y, button: target instanceof Element ? target.closest("button") : null };
}

/** Says that the operator has been told what is under the pointer, and may press it. */
export function aimAgain() {
  rest = null;
}

/**
 * Whether a press is meant for `button`. It is not if the button has slid under a resting pointer.
 * @param {MouseEvent} press
 * @param {Element} button
 */
export function isAimed(press, button) {
  const isByKeyboard = press.detail === 0;
  return isByKeyboard || !rest || rest.button === button || button.closest("dialog") !== null;
}

/** Says that the whole page has just moved up or down. */
export function settle() {
  clearTimeout(settleTimer);
  document.body.classList.add("settling");
  settleTimer = setTimeout(() => document.body.classList.remove("settling"), SETTLE_MS);
}

addEventListener("pointermove", follow);
addEventListener("pointerdown", follow);
// The operator moved the page, and so has seen what is under the pointer now.
for (const name of ["wheel", "touchmove", "keydown", "hashchange"])
  addEventListener(name, aimAgain);
