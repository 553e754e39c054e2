import { CacheConfigError } from '../errors.js';
import { describe } from '../telemetry/quiet-logger.js';
import type { FoundRow } from './hidden-rows.js';
import { abridge } from './parser.js';

const OPT_OUT = 'give the method `postgres: false` to rely on its ttl and tags';
const migrate = (table: string): string => `Run the SQL of \`cache-guard sql ${table}\``;

/** Why a query cannot be followed, and the fix. Each completes "The query ...". */
export const CAUSES = {
  unwatched: (table: string) => `reads ${table}, which is not watched. ${migrate(table)}`,
  disabled: (table: string) => `reads ${table}, whose triggers are disabled. ${migrate(table)}`,
  'not always': (table: string) =>
    `reads ${table}, whose triggers no longer fire for every writer, as after ENABLE TRIGGER ALL. ` +
    migrate(table),
  outdated: (table: string) =>
    `reads ${table}, whose triggers are from an earlier release. ${migrate(table)}`,
  materialized: (view: string) =>
    `reads the materialized view ${view}, whose refresh fires no trigger. Read its tables`,
  foreign: (name: string) =>
    `reads ${name}, a foreign table or a sequence, whose changes are unseen. Read a table`,
  system: (table: string) =>
    `reads ${table}, a part of PostgreSQL's own catalog. Move it out of the cached method`,
  temporary: (table: string) => `reads the temporary table ${table}. Read a lasting table`,
  unknown: (table: string) => `reads ${table}, which was not found. Check the name`,
  sample: () => 'reads a random sample. Read the rows by a condition',
  call: (name: string) =>
    `uses ${name}, which may depend on more than the rows that are seen. Pass its value as a ` +
    'parameter. If it is yours, write it in SQL, or declare it IMMUTABLE if it reads no table',
  ambiguous: (table: string) =>
    `names ${table} without a schema, and several schemas have it. Name the schema, or set a ` +
    '`scope` or a `session` with `search_path`',
  noSession: (why: string, setting: string) =>
    `${why}, so its result depends on the session. Declare that with \`session\`, as in ` +
    `\`session: () => ({ '${setting}': ... })\``,
  otherSession: (setting: string) =>
    `ran with another ${setting} than \`session\` gives. Make \`session\` return the value that ` +
    'the connection has',
  costly: () =>
    'ran on a connection whose settings were not known, and asking each time would cost more ' +
    'than the cache saves. Keep connections open longer, and change settings with SET or set_config',
  write: () => 'is not a plain read. Move it out of the cached method',
  several: () => 'has several statements. Send them one by one',
  cursor: () => 'is a cursor, a stream or has no text. Send it as a plain query',
  transaction: () =>
    'ran in a transaction that the method did not begin, or that others write in. Use another connection',
  server: () =>
    'ran on another database than `postgres.url` and its replicas, or just after a restart. Send it there',
  failed: () => 'failed, so what it read is unknown. Let the method throw',
  unchecked: (error: unknown) => `could not be checked (${describe(error)}). Check the database`,
};

/** Why a load cannot be followed though its queries can, and the fix. */
export const REASONS = {
  elsewhere: () =>
    'The method waited for something other than `postgres.driver`, such as HTTP or another ' +
    'database client. Give it a tag, and evict that tag when the other data changes',
  outside: (sql: string | undefined) =>
    `${sql === undefined ? 'Some code' : `The query \`${abridge(sql)}\``} ran outside the ` +
    'followed methods, or for another session, and seems to have answered this one, as a shared ' +
    'DataLoader or limiter does. Give the method a loader of its own, and limit it by `maxConcurrentLoads`',
  earlier: () =>
    'It waited for a load that had read before it began, as with a shared DataLoader or limiter. ' +
    'If that is frequent, give the method a loader of its own, and limit it by `maxConcurrentLoads`',
  rowAsArgument: ({ table, path }: FoundRow) =>
    `An argument looks like a row of ${table.fullName} (at ${path}), which was read before the ` +
    'method ran and is not wholly in its `key`. Pass the id and query the row in the method, ' +
    'or cache only the methods that it calls',
  unreadRow: ({ table, path }: FoundRow) =>
    `The method used what looks like a row of ${table.fullName} that no query of its own read ` +
    `(at ${path}). If it comes from an identity map or a DataLoader, use a new one in the method. ` +
    'If the application remembers it, give the method a tag and evict that when the row changes',
  unchecked: (error: unknown) =>
    `The result could not be checked (${describe(error)}). Check the database`,
};

/** Thrown where a query turns out not to be followable. Its message is one of `CAUSES`. */
export class Unfollowable extends Error {}

export function queryRefusal(sql: string, cause: string): CacheConfigError {
  return refusal(`The query \`${abridge(sql)}\` ${cause}`);
}

export function refusal(causeAndFix: string): CacheConfigError {
  return new CacheConfigError(`${causeAndFix}, or ${OPT_OUT}.`);
}
