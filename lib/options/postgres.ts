import { isObject } from '../runtime/objects.js';
import type { Duration } from './cache-policy.interface.js';
import * as parse from './parsers.js';

/** The `pg` module, as `import pg from 'pg'` gives it. */
export interface PostgresDriver {
  Client: abstract new (...args: never[]) => unknown;
  Pool: abstract new (...args: never[]) => unknown;
}

/** The database that the cache follows. */
export interface PostgresOptions {
  /** The primary's connection string. Each process opens up to two connections of its own. */
  url?: string | undefined;
  /**
   * Options of `pg.Client` for those connections, such as `ssl` or a `password` function. They
   * override `url`, or stand in for it.
   */
  connection?: object;
  /** The `pg` module that the application's queries go through, or each copy of it. */
  driver: PostgresDriver | readonly PostgresDriver[];
  /**
   * If no process has followed the database for this long, entries that depend on it are not served.
   * @default '5s'
   */
  maxLag?: Duration;
}

const drivers: parse.Parser<PostgresDriver[]> = (value, place) => {
  const list: unknown[] = Array.isArray(value) ? value : [value];
  const isDriver = (item: unknown): item is PostgresDriver =>
    isObject(item) && typeof item.Client === 'function' && typeof item.Pool === 'function';
  if (list.length > 0 && list.every(isDriver)) return list;
  throw parse.invalid(place, "the pg module (import pg from 'pg'), or a list of its copies", value);
};

const connection: parse.Parser<object> = (value, place) => {
  if (isObject(value) && !Array.isArray(value)) return value;
  // A string may be a URL with a password, so it is not shown.
  throw parse.misconfigured(place, 'must be an object with options of pg.Client.');
};

const schema = {
  url: parse.text,
  connection,
  driver: drivers,
  // A process learns how far the fleet has followed a few times a second.
  maxLag: parse.or(parse.duration({ min: 1_000 }), 5_000),
};

/** `PostgresOptions`: checked, complete, and in milliseconds. */
export type PostgresSettings = parse.Complete<typeof schema, 'driver'>;

export const postgres: parse.Parser<PostgresSettings> = (value, place) => {
  const hasConnection = isObject(value) && value.connection !== undefined;
  return parse.complete(schema, hasConnection ? ['driver'] : ['url', 'driver'])(value, place);
};
