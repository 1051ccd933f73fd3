// The form that asks for the token.

import { h } from "../dom.js";
import { code, notice } from "../parts.js";
import { isWellFormed, token, tryToken } from "../token.js";

/** @param {() => void} retry */
export function signIn(retry) {
  const input = h("input", { type: "password", required: true });
  const onsubmit = (/** @type {Event} */ event) => {
    event.preventDefault();
    tryToken(input.value.trim());
    retry();
  };
  const form = !isWellFormed() && "A token has 16 to 512 ASCII characters, and no space.";
  return h(
    "form",
    { class: "card sign-in", onsubmit },
    h("h1", {}, "Sign in"),
    h(
      "p",
      { class: "soft" },
      "Open the link that the command printed when it last started, or give the token from ",
      code("FOREBAY_DASHBOARD_TOKEN"),
      " or ",
      code("--token-file"),
      ".",
    ),
    token() !== null && notice("fault", "That token is wrong.", form),
    h("label", {}, "Token", input),
    h("button", { class: "primary" }, "Sign in"),
  );
}
