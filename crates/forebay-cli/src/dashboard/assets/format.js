// Numbers and times, for people.

const WHOLE = new Intl.NumberFormat("en");
const BRIEF = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const CLOCK = new Intl.DateTimeFormat("en-GB", { timeStyle: "medium" });
const WEEKDAY = new Intl.DateTimeFormat("en-GB", { weekday: "short" });
const UNITS = /** @type {const} */ ([
  ["d", 86400],
  ["h", 3600],
  ["m", 60],
  ["s", 1],
]);

/** @param {number} value */
export function whole(value) {
  return WHOLE.format(Math.round(value));
}

/** @param {number} value */
export function brief(value) {
  return BRIEF.format(value);
}

/**
 * An estimate.
 * @param {number} value
 */
export function about(value) {
  return `~${brief(value)}`;
}

/** @param {number} perSecond */
export function rate(perSecond) {
  return perSecond > 0 && perSecond < 10 ? perSecond.toFixed(1) : whole(perSecond);
}

/**
 * @param {number} value
 * @param {string} noun
 */
export function count(value, noun) {
  return `${whole(value)} ${noun}${value === 1 ? "" : "s"}`;
}

/** @param {number} value */
export function bytes(value) {
  const [unit, size] = value >= 2 ** 30 ? ["GiB", 2 ** 30] : ["MiB", 2 ** 20];
  return `${(value / size).toFixed(1)} ${unit}`;
}

/**
 * The two largest units, such as `3h 12m`.
 * @param {number} seconds
 */
export function duration(seconds) {
  const first = UNITS.findIndex(([, size]) => seconds >= size);
  if (first < 0) return "<1s";
  const parts = UNITS.slice(first, first + 2).map(([unit, size], index) => {
    const amount = Math.floor((index ? seconds % UNITS[first][1] : seconds) / size);
    return amount ? `${amount}${unit}` : "";
  });
  return parts.join(" ").trim();
}

/**
 * Such as `5m ago` or `in 2h`.
 * @param {number} millis
 */
export function relative(millis) {
  const seconds = (millis - Date.now()) / 1000;
  if (Math.abs(seconds) < 1) return "now";
  return seconds < 0 ? `${duration(-seconds)} ago` : `in ${duration(seconds)}`;
}

/** @param {number} millis */
export function clock(millis) {
  return CLOCK.format(millis);
}

/**
 * Such as `Fri 09:12`.
 * @param {number} millis
 */
export function minute(millis) {
  const day = WEEKDAY.format(millis);
  return `${day} ${clock(millis).slice(0, 5)}`;
}

/**
 * A date and a time of day in an IANA time zone, such as `Sat 2 Jan 2027, 03:00`.
 * @param {string} time RFC 3339
 * @param {string} timeZone
 * @returns {string}
 */
export function dateIn(time, timeZone) {
  const date = new Date(time);
  /** @type {Intl.DateTimeFormatOptions} */
  const day = { timeZone, weekday: "short", day: "numeric", month: "short", year: "numeric" };
  try {
    const hour = date.toLocaleTimeString("en-GB", { timeZone, timeStyle: "short" });
    return `${date.toLocaleDateString("en-GB", day).replace(",", "")}, ${hour}`;
  } catch {
    // Postgres knows some zones that browsers do not.
    return `${dateIn(time, "UTC")} UTC`;
  }
}

/** @param {string} text */
export function sentence(text, end = ".") {
  return text.charAt(0).toUpperCase() + text.slice(1) + end;
}

/**
 * Indents JSON as text. Parsing it would round large numbers, and it may have been cut short.
 * @param {string} json
 */
export function indent(json) {
  let depth = 0;
  const line = () => `\n${"  ".repeat(Math.max(0, Math.min(depth, 20)))}`;
  return json.replace(/"(?:[^"\\]|\\.)*"?|\{\}|\[\]|[{}[\],:]|\s+/g, (token) => {
    if (token === "{" || token === "[") depth += 1;
    else if (token === "}" || token === "]") depth -= 1;
    else if (token !== ",") return token === ":" ? ": " : token.trim();
    return token === "}" || token === "]" ? line() + token : token + line();
  });
}
