// Talks to the server.

import { isWellFormed, token } from "./token.js";

const PATIENCE_MS = 30_000;

/** The server said no, or with status 0 said nothing. */
export class Refusal extends Error {
  /**
   * @param {number} status
   * @param {string} message
   */
  constructor(status, message) {
    super(message);
    this.status = status;
  }

  /** Whether the request itself was at fault, so that nothing was done and a repeat would not help. */
  get isFinal() {
    return this.status >= 400 && this.status < 500;
  }
}

/**
 * @template T
 * @param {string} route
 * @param {Record<string, string>} query
 * @returns {Promise<T>}
 */
export function get(route, query = {}) {
  return call(`${route}?${new URLSearchParams(query)}`, "GET");
}

/**
 * @template T
 * @param {string} route
 * @param {object} body
 * @returns {Promise<T>}
 */
export function post(route, body) {
  return call(route, "POST", JSON.stringify(body));
}

/**
 * @param {string} route
 * @param {string} method
 * @param {string} [body]
 */
async function call(route, method, body) {
  if (!isWellFormed()) throw new Refusal(401, "the token is missing or wrong");
  const headers = new Headers({ Authorization: `Bearer ${token()}` });
  if (body) headers.set("Content-Type", "application/json");
  const signal = AbortSignal.timeout(PATIENCE_MS);
  try {
    const response = await fetch(`api/${route}`, { method, headers, body, signal });
    const text = await response.text();
    if (response.ok) return JSON.parse(text, exact);
    // A proxy may answer with a whole page, and HTTP's own limits with nothing.
    const isOurs = text && response.headers.get("Content-Type")?.startsWith("text/plain");
    throw new Refusal(response.status, isOurs ? text.trim() : `HTTP status ${response.status}`);
  } catch (error) {
    throw error instanceof Refusal ? error : new Refusal(0, "the dashboard does not answer");
  }
}

/**
 * Like `get`, but for what the operator has just asked for. The server shares recent answers among
 * tabs by their address, so the time in this one keeps an earlier answer from being given.
 * @template T
 * @param {string} route
 * @param {Record<string, string>} query
 * @returns {Promise<T>}
 */
export function getFresh(route, query) {
  return get(route, { ...query, asked_at: String(Date.now()) });
}

/**
 * Like `get`, but gives null for what does not exist.
 * @template T
 * @param {string} route
 * @param {Record<string, string>} query
 * @returns {Promise<T | null>}
 */
export function find(route, query = {}) {
  return get(route, query).catch((error) => {
    if (error instanceof Refusal && error.status === 404) return null;
    throw error;
  });
}

/**
 * Keeps an id that is too large for a number as text.
 * @param {string} _key
 * @param {unknown} value
 * @param {{ source: string }} [context]
 */
function exact(_key, value, context) {
  return context && Number.isInteger(value) && !Number.isSafeInteger(value)
    ? context.source
    : value;
}
