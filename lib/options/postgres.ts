import * as parse from './parsers.js';

/** The database that the cache follows. */
export interface PostgresOptions {
  url: string | undefined;
}

export const postgres = parse.options({ url: parse.text }, ['url']);
