import { CacheConfigError } from '../errors.js';
import { describe } from '../telemetry/quiet-logger.js';
import { abridge } from './parser.js';

const OPT_OUT = 'give the method `postgres: false` to rely on its ttl and tags';

/** Why a query cannot be followed, and the fix. Each completes "The query ...". */
export const CAUSES = {
  unwatched: (table: string) =>
    `reads ${table}, which is not watched, or whose triggers are disabled. ` +
    `Run the SQL of \`cache-guard sql ${table}\``,
  materialized: (view: string) =>
    `reads the materialized view ${view}, whose refresh fires no trigger. Read its tables`,
  rowSecurity: (table: string) =>
    `reads ${table}, whose row-level security makes the result depend on the session. ` +
    'Cache a query of other tables',
  foreign: () => 'reads a foreign table or a custom scan, whose changes are unseen. Read a table',
  sample: () => 'reads a random sample. Read the rows by a condition',
  call: (name: string) =>
    `uses ${name}, which may depend on more than the rows that are seen. ` +
    'Pass its value as a parameter, or declare it IMMUTABLE if it is yours and reads no table',
  write: () => 'is not a plain read. Move it out of the cached method',
  several: () => 'has several statements. Send them one by one',
  cursor: () => 'is a cursor, a stream or has no text. Send it as a plain query',
  transaction: () => 'ran in a transaction. Call the method outside it',
  crowded: () => 'shares its connection with a statement that is not a read. Use a pool',
  server: () =>
    'ran on a replica, on another database than `postgres.url`, or just after a restart. Send it to that primary',
  failed: () => 'failed, so what it read is unknown. Let the method throw',
  unexplained: (error: unknown) =>
    `could not be explained (${describe(error)}). Check the database`,
  outside: () =>
    'ran outside the followed methods and seems to have answered this one, as a shared DataLoader ' +
    'does. Give the method a loader of its own',
};

/** Why a load cannot be followed though its queries can, and the fix. */
export const REASONS = {
  elsewhere: () =>
    'The method waited for something other than `postgres.driver`, such as HTTP or another ' +
    'database client. Give it a tag, and evict that tag when the other data changes',
  rowAsArgument: (table: string) =>
    `An argument looks like a row of ${table}, which was read before the method ran and is not ` +
    'wholly in its `key`. Pass the id and query the row in the method',
  unreadRow: (table: string) =>
    `The method used what looks like a row of ${table} that no query of its own read. It may ` +
    'come from an identity map or a DataLoader. Use a new entity manager or loader in the method',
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
