// JSON that keeps every digit. Node 20 can neither read nor write a number's own text, so such a
// number crosses JSON.parse and JSON.stringify as a string that starts with a mark.
import { randomUUID } from 'node:crypto';
import { InvalidError } from './errors.js';

const MARK = randomUUID();
const MARKED = new RegExp(`"${MARK}([^"]+)"`, 'g');
const NUMBER = /^-?(0|[1-9]\d*)(\.\d+)?([eE][+-]?\d+)?$/;
const STRING_OR_NUMBER = /"[^"\\]*(?:\\.[^"\\]*)*"|-?\d[\d.eE+-]*/g;
// A double keeps any 15 digits, and Postgres prints no exponents.
const MAY_BE_ROUNDED = /[\d.]{16}/;
// JSON.stringify escapes a surrogate only if it is unpaired.
const UNSTORABLE = /(?<!\\)(?:\\\\)*\\u(?:0000|d[89a-f])/;

/** A fraction with more digits than a `number` holds. `String` gives them all; arithmetic rounds. */
export class ExactNumber extends Number {
  readonly text: string;

  constructor(text: string) {
    if (!NUMBER.test(text)) throw new InvalidError('an ExactNumber needs the text of a JSON number');
    super(text);
    this.text = text;
  }

  override toString(): string {
    return this.text;
  }
}

/** What a value of type `T` is once it has been through JSON. */
export type Decoded<T> = unknown extends T
  ? T
  : T extends bigint
    ? number | bigint
    : T extends ExactNumber
      ? number | bigint | ExactNumber
      : T extends string | number | boolean | null | undefined
        ? T
        : T extends { toJSON(): infer Json }
          ? Json
          : { [Key in keyof T]: Decoded<T[Key]> };

const significantDigits = (number: string): string => {
  const digits = number.replace(/[eE].*|\D/g, '').replace(/^0+/, '');
  let end = digits.length;
  while (digits[end - 1] === '0') end--;
  return digits.slice(0, end);
};

function exactly(text: string): number | bigint | ExactNumber {
  const number = Number(text);
  if (/^-?\d+$/.test(text)) return Number.isSafeInteger(number) ? number : BigInt(text);
  const isKept = Number.isFinite(number) && significantDigits(String(number)) === significantDigits(text);
  return isKept ? number : new ExactNumber(text);
}

/** Parses JSON. A number that would be rounded becomes a `bigint` or an `ExactNumber`. */
export function parse<T>(json: string): T {
  if (!MAY_BE_ROUNDED.test(json)) return JSON.parse(json);
  const marked = json.replace(STRING_OR_NUMBER, (token) =>
    token[0] === '"' || typeof exactly(token) === 'number' ? token : `"${MARK}${token}"`,
  );
  if (marked.length === json.length) return JSON.parse(json);
  return JSON.parse(marked, (_, value) =>
    typeof value === 'string' && value.startsWith(MARK) ? exactly(value.slice(MARK.length)) : value,
  );
}

/** Writes a huge `number` with a decimal point, which Postgres keeps, so that it is not read as a `bigint`. */
function withPoint(number: number): string {
  const [digits = '', exponent] = Math.abs(number).toExponential().replace('.', '').split('e');
  return `${number < 0 ? '-' : ''}${digits.padEnd(Number(exponent) + 1, '0')}.0`;
}

/** Writes `value`, which errors call `name`, as JSON that Postgres can store. No error quotes it. */
export function stringify(name: string, value: unknown): string {
  const replace = (_: string, part: unknown): unknown => {
    if (typeof part === 'bigint' || part instanceof ExactNumber) return MARK + String(part);
    if (part instanceof Map || part instanceof Set || part instanceof Promise) {
      throw new InvalidError(`${name} holds a ${part.constructor.name}, which JSON would leave empty`);
    }
    if (typeof part !== 'number' || Math.abs(part) <= Number.MAX_SAFE_INTEGER) return part;
    if (!Number.isFinite(part)) throw new InvalidError(`${name} holds ${part}, which JSON does not have`);
    return MARK + withPoint(part);
  };
  const json: string | undefined = JSON.stringify(value, replace);
  if (json === undefined) throw new InvalidError(`${name} must be JSON, not a ${typeof value}`);
  if (json.includes('\\u') && UNSTORABLE.test(json)) {
    throw new InvalidError(`${name} holds a NUL or half of a surrogate pair, which Postgres cannot store`);
  }
  return json.includes(MARK) ? json.replace(MARKED, '$1') : json;
}
