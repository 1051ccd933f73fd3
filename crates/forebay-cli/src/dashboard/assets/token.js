// The token that signs this tab in. It is never a cookie, which the browser would send on any
// site's behalf.

const NAME = "forebay-token";
const WELL_FORMED = /^[!-~]{16,512}$/;

/** A token that was typed is never written to disk, so a new tab asks the open ones for it. */
const tabs = new BroadcastChannel(NAME);

/**
 * A token that the server has not accepted yet.
 * @type {{ text: string, storage: Storage } | null}
 */
let candidate = null;
let isAsking = false;

export function token() {
  return candidate?.text ?? sessionStorage.getItem(NAME) ?? localStorage.getItem(NAME);
}

/** Whether the token could be right. One that could not is never sent. */
export function isWellFormed() {
  return WELL_FORMED.test(token() ?? "");
}

/** @param {string} text */
export function tryToken(text) {
  candidate = { text, storage: sessionStorage };
}

/**
 * Takes the token out of the link that the command printed, so that it does not stay in the address
 * bar. That token may go to disk, since it is of no use once the command has ended.
 */
export function takeTokenFromLink() {
  const found = location.hash.match(/^#token=(.*)$/s);
  if (!found) return;
  candidate = { text: found[1], storage: localStorage };
  history.replaceState(null, "", "#/");
}

/** Keeps the token, which the server has accepted. */
export function keepToken() {
  isAsking = false;
  if (!candidate) return;
  sessionStorage.removeItem(NAME);
  candidate.storage.setItem(NAME, candidate.text);
  candidate = null;
}

/**
 * Answers the other tabs, and calls `retry` when one of them has given this one a token.
 * @param {() => void} retry
 */
export function shareWithTabs(retry) {
  tabs.onmessage = ({ data }) => {
    const own = sessionStorage.getItem(NAME);
    if (data === null && own) tabs.postMessage(own);
    if (data === null || !isAsking) return;
    isAsking = false;
    tryToken(data);
    retry();
  };
}

/** Asks the other tabs for their token, unless one has just been refused. */
export function askTabs() {
  isAsking = candidate === null;
  if (isAsking) tabs.postMessage(null);
}
