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
  url: string | undefined;
  /** The `pg` module that the application's queries go through, or each copy of it. */
  driver: PostgresDriver | readonly PostgresDriver[];
  /**
   * If no process has followed the database for this long, entries that depend on it are not served.
   * @default '5s'
   */
  maxLag?: Duration;
}

/** `PostgresOptions`: checked, complete, and in milliseconds. */
export interface PostgresSettings {
  readonly url: string;
  readonly drivers: readonly PostgresDriver[];
  readonly maxLag: number;
}

const drivers: parse.Parser<PostgresDriver[]> = (value, place) => {
  const list: unknown[] = Array.isArray(value) ? value : [value];
  const isDriver = (item: unknown): item is PostgresDriver =>
    isObject(item) && typeof item.Client === 'function' && typeof item.Pool === 'function';
  if (list.length > 0 && list.every(isDriver)) return list;
  throw parse.invalid(place, "the pg module (import pg from 'pg'), or a list of its copies", value);
};

const given = parse.options(
  // A process learns how far the fleet has followed a few times a second.
  { url: parse.text, driver: drivers, maxLag: parse.duration({ min: 1_000 }) },
  ['url', 'driver'],
);

export const postgres: parse.Parser<PostgresSettings> = (value, place) => {
  const { url, driver, maxLag = 5_000 } = given(value, place);
  return { url: url as string, drivers: driver as PostgresDriver[], maxLag };
};
