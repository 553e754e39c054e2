import * as parse from './parsers.js';

/** How `HotCacheInterceptor` keys GET routes. */
export interface RouteOptions {
  /** More request headers that no response depends on, which are left out of the key. */
  ignoreHeaders?: string | readonly string[];
}

export const routes = parse.options({ ignoreHeaders: parse.texts });
