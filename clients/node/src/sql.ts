// Calls Forebay's SQL functions by named arguments. The arguments of any number of calls travel as
// one JSON parameter, so a user's text never becomes part of a statement.
import { query, requireTransaction, type Transaction } from './adapters.js';
import { InvalidError, milliseconds } from './errors.js';
import { parse, stringify } from './json.js';

const MAX_BYTES = 128 * 1024 * 1024;

/** The id of a job or a workflow, or an object that has one. Ids have 64 bits, so they are returned as strings. */
export type Id = string | bigint | number | { readonly id: string };

export function idText(name: string, id: unknown): string {
  const value = typeof id === 'object' && id !== null && 'id' in id ? id.id : id;
  const isExact = typeof value === 'string' || typeof value === 'bigint' || Number.isSafeInteger(value);
  if (isExact && /^\d{1,19}$/.test(String(value)) && BigInt(String(value)) < 2n ** 63n) return String(value);
  throw new InvalidError(`${name} must be an id: a string of digits, a bigint or a safe integer`);
}

/** How one kind of JavaScript value becomes an SQL argument. */
export interface ArgumentType {
  /** The type of its column in the JSON parameter. */
  column: string;
  check(name: string, value: unknown): unknown;
  /** The argument, if it is not just the column. */
  expression?(column: string): string;
}

function argument(column: string, expected: string, isValid: (value: unknown) => boolean): ArgumentType {
  const check = (name: string, value: unknown): unknown => {
    if (!isValid(value)) throw new InvalidError(`${name} must be ${expected}`);
    return value;
  };
  return { column, check };
}

export const TEXT = argument('text', 'a string', (value) => typeof value === 'string');
export const BOOLEAN = argument('boolean', 'true or false', (value) => typeof value === 'boolean');
export const INTEGER = argument('integer', 'a 32-bit integer', (value) => value === ((value as number) | 0));
export const NUMBER = argument('float8', 'a number', Number.isFinite);
export const JSONB = argument('jsonb', 'JSON', (value) => typeof value !== 'function' && typeof value !== 'symbol');
export const TIME = argument(
  'timestamptz',
  'a Date in the years 1970 to 9999',
  (value) => value instanceof Date && value.getUTCFullYear() >= 1970 && value.getUTCFullYear() <= 9999,
);
/** Postgres reads JSON's `null` as NULL, but it is a valid payload. */
export const PAYLOAD: ArgumentType = { ...JSONB, expression: (column) => `coalesce(${column}, 'null')` };
export const DURATION: ArgumentType = {
  column: 'float8',
  check: milliseconds,
  expression: (column) => `${column} * interval '1 millisecond'`,
};
export const ID: ArgumentType = { column: 'bigint', check: idText };
export const IDS: ArgumentType = {
  column: 'bigint[]',
  check(name, ids) {
    if (!Array.isArray(ids)) throw new InvalidError(`${name} must be an array`);
    return ids.map((id) => idText(`each of ${name}`, id));
  },
};

/** An SQL function, with its arguments under their camel-case names. */
export interface SqlFunction {
  name: string;
  arguments: Readonly<Record<string, ArgumentType>>;
}

/** The quoted name of the schema. The default is that of the `forebay` command. */
export function quoteSchema(given: string | undefined): string {
  const schema = given ?? (process.env.FOREBAY_SCHEMA?.trim() || 'forebay');
  if (/^(?!pg_)[a-z_][a-z0-9_]{0,47}$/.test(schema)) return `"${schema}"`;
  throw new InvalidError('schema must be 1 to 48 of a-z 0-9 _ and start with neither a digit nor pg_');
}

const snakeCase = (name: string): string => name.replace(/[A-Z]/g, (letter) => `_${letter.toLowerCase()}`);

function statement(schema: string, name: string, used: ReadonlyMap<string, ArgumentType>): string {
  const columns = [...used].map(([key, type]) => `"${key}" ${type.column}`);
  const named = [...used].map(
    ([key, type]) => `"${snakeCase(key)}" => ${type.expression?.(`given."${key}"`) ?? `given."${key}"`}`,
  );
  return `SELECT json_agg(answer ORDER BY ordinality)::text
    FROM ROWS FROM (json_to_recordset($1::text::json) AS (${columns.join(', ')})) WITH ORDINALITY AS given,
    LATERAL ${schema}.${name}(${named.join(', ')}) AS answer`;
}

/** Calls a function once for each set of arguments, in one statement, and returns the answers in order. */
export async function callMany<Answer>(
  tx: Transaction,
  schema: string | undefined,
  fn: SqlFunction,
  calls: readonly object[],
): Promise<Answer[]> {
  requireTransaction(tx);
  const used = new Map<string, ArgumentType>();
  const [first = ''] = Object.keys(fn.arguments);
  let bytes = 0;
  const rows = calls.map((given) => {
    const row: Record<string, unknown> = {};
    for (const [key, value] of Object.entries(given)) {
      const type = Object.hasOwn(fn.arguments, key) ? fn.arguments[key] : undefined;
      if (!type)
        throw new InvalidError(`unknown option ${key}; the options are ${Object.keys(fn.arguments).join(', ')}`);
      if (value === undefined || (value === null && type.column !== 'jsonb')) continue;
      row[key] = type.check(key, value);
      used.set(key, type);
    }
    if (!(first in row)) throw new InvalidError(`${first} is missing`);
    const json = stringify('the job', row);
    bytes += Buffer.byteLength(json);
    if (bytes > MAX_BYTES) throw new InvalidError('one call takes at most 128 MiB of JSON; make several');
    return json;
  });
  if (rows.length === 0) return [];
  return parse((await query(tx, statement(quoteSchema(schema), fn.name, used), `[${rows.join(',')}]`)) as string);
}

export async function call<Answer>(
  tx: Transaction,
  schema: string | undefined,
  fn: SqlFunction,
  given: object,
): Promise<Answer> {
  return (await callMany<Answer>(tx, schema, fn, [given]))[0] as Answer;
}
