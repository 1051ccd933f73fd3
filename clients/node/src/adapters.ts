// The seam between this package and database libraries. Every statement takes one text parameter and
// answers with one text value, so no library's type parsers or name mappings can change the data.
// Libraries are known by their shape, so that none of them is a dependency.
import { InvalidError, LeaseLostError } from './errors.js';

/** Adapts any other library. Run `sql` with `parameter` as `$1`, and return the rows. */
export interface Adapter {
  forebayQuery(sql: string, parameter: string): PromiseLike<readonly object[]>;
}

// biome-ignore lint/suspicious/noExplicitAny: it stands for each library's own overloads.
type Method = (...args: any[]) => any;

/** One connection or transaction. A pool does not fit this type. */
export type Transaction =
  | { query: Method; escapeLiteral: Method } // pg
  | { unsafe: Method; savepoint: Method } // postgres.js
  | { unsafe: Method; release: Method } // postgres.js, a reserved connection
  | { raw: Method; commit: Method } // Knex
  | { executeQuery: Method; isTransaction: true } // Kysely
  | { execute: Method; rollback: Method } // Drizzle
  | { $queryRawUnsafe: Method; $connect?: never } // Prisma
  | Adapter;

/** A transaction, a pool or a library's top-level object. Any of them will do for reading. */
export type Database =
  | Transaction
  | { query: Method; totalCount: number }
  | { unsafe: Method }
  | { raw: Method }
  | { executeQuery: Method }
  | { execute: Method }
  | { $queryRawUnsafe: Method };

// biome-ignore lint/suspicious/noExplicitAny: an object of one of the libraries below.
type Handle = any;

interface Library {
  owns(db: Handle): boolean;
  /** Whether each statement may run on a different connection, outside the caller's transaction. */
  isPool(db: Handle): boolean;
  /** What to pass instead of a pool. */
  remedy: string;
  query(db: Handle, sql: string, parameter: string): PromiseLike<Handle>;
}

const has = (db: Handle, ...methods: string[]): boolean => methods.every((name) => typeof db[name] === 'function');

const LIBRARIES: readonly Library[] = [
  {
    owns: (db) => has(db, 'forebayQuery'),
    isPool: () => false,
    remedy: '',
    query: (db, sql, parameter) => db.forebayQuery(sql, parameter),
  },
  {
    owns: (db) => has(db, 'query', 'connect') && (has(db, 'escapeLiteral') || 'totalCount' in db),
    isPool: (db) => 'totalCount' in db,
    remedy: "the client from pg's `pool.connect()` on which you ran BEGIN",
    query: (db, sql, parameter) => db.query(sql, [parameter]),
  },
  {
    owns: (db) => has(db, 'unsafe'),
    isPool: (db) => !has(db, 'savepoint') && !has(db, 'release'),
    remedy: "the `tx` of postgres.js's `sql.begin((tx) => ...)`",
    query: (db, sql, parameter) => db.unsafe(sql, [parameter]),
  },
  {
    owns: (db) => has(db, 'raw', 'queryBuilder'),
    isPool: (db) => db.isTransaction !== true,
    remedy: 'the `trx` of `knex.transaction((trx) => ...)`',
    query: (db, sql, parameter) => db.raw(sql.replace('$1', '?'), [parameter]),
  },
  {
    owns: (db) => has(db, 'executeQuery', 'withoutPlugins'),
    isPool: (db) => db.isTransaction !== true,
    remedy: "the `trx` of Kysely's `db.transaction().execute((trx) => ...)`",
    // A plugin could parse the answer, and round its numbers.
    query: (db, sql, parameter) =>
      db.withoutPlugins().executeQuery({
        sql,
        parameters: [parameter],
        query: { kind: 'RawNode', sqlFragments: [sql], parameters: [] },
        queryId: { queryId: 'forebay' },
      }),
  },
  {
    owns: (db) => has(db, 'execute', 'selectDistinctOn'),
    isPool: (db) => !has(db, 'rollback'),
    remedy: "the `tx` of Drizzle's `db.transaction((tx) => ...)`",
    query: async (db, sql, parameter) => {
      try {
        return await db.execute({ getSQL: () => ({ toQuery: () => ({ sql, params: [parameter] }) }) });
      } catch (error) {
        // Drizzle's own error quotes the parameter, and so the payload.
        const { cause } = error as { cause?: Error & { code?: string } };
        throw cause ? Object.assign(new Error(cause.message, { cause }), { code: cause.code }) : error;
      }
    },
  },
  {
    owns: (db) => has(db, '$queryRawUnsafe'),
    isPool: (db) => has(db, '$connect'),
    remedy: 'the `tx` of `prisma.$transaction(async (tx) => ...)`',
    query: (db, sql, parameter) => db.$queryRawUnsafe(sql, parameter),
  },
];

function libraryOf(db: unknown): Library {
  const library = Object(db) === db && LIBRARIES.find(({ owns }) => owns(db));
  if (library) return library;
  throw new InvalidError(
    db instanceof Promise
      ? 'expected a transaction, but got a promise; await it first'
      : 'expected a transaction of pg, postgres.js, Knex, Kysely, Drizzle or Prisma, or an object with forebayQuery',
  );
}

/** Gives the errors that Forebay's SQL raises one type, whatever the library. Others stay as they are. */
function translate(error: Handle): unknown {
  const prisma = error?.meta?.driverAdapterError?.cause ?? error?.meta;
  const code = prisma?.originalCode ?? prisma?.code ?? error?.code;
  // Knex puts the statement before the message.
  const message = String(prisma?.originalMessage ?? prisma?.message ?? error?.message).replace(/^SELECT .*? - /s, '');
  if (code === '22023') return new InvalidError(message, { cause: error });
  if (code === 'FB001') return new LeaseLostError(message, { cause: error });
  return error;
}

/** Refuses what would commit a statement by itself, although the caller's transaction rolls back. */
export function requireTransaction(db: Transaction): void {
  const { isPool, remedy } = libraryOf(db);
  if (isPool(db)) throw new InvalidError(`a pool would run this outside your transaction; pass ${remedy}`);
  // Only pg says whether a connection is idle.
  if (has(db, 'getTransactionStatus') && (db as Handle).getTransactionStatus() === 'I') {
    throw new InvalidError('this connection is in no transaction; run BEGIN first, and await it');
  }
}

/** Runs a statement, and returns its one value, or null if it gave no row. */
export async function query(db: Database, sql: string, parameter: string): Promise<string | null> {
  const library = libraryOf(db);
  try {
    const result = await library.query(db, sql, parameter);
    const [row] = Array.isArray(result) ? result : result.rows;
    return row ? (Object.values(row)[0] as string | null) : null;
  } catch (error) {
    throw translate(error);
  }
}
