import * as parse from './parsers.js';

/** How `HotCacheInterceptor` keys GET routes. */
export interface RouteOptions {
  /**
   * More request headers that no response depends on, by their exact names. They are left out of
   * the key, as `user-agent`, `x-request-id`, `traceparent` and their like already are.
   */
  ignoreHeaders?: string | readonly string[];
}

const HEADER_NAME = /^[\w.-]+$/;
const NEVER_IGNORED = ['authorization', 'cookie', 'host'];

const headerNames: parse.Parser<string[]> = (value, place) =>
  parse.texts(value, place).map((given) => {
    const name = given.toLowerCase();
    if (!HEADER_NAME.test(name)) {
      throw parse.invalid(place, "a list of exact names, such as ['x-trace-id']", given);
    }
    if (!NEVER_IGNORED.includes(name)) return name;
    const fix = 'To share a result among all clients, put @HotCache on the service.';
    throw parse.misconfigured(
      place,
      `cannot have ${name}, which says whose response it is. ${fix}`,
    );
  });

export const routes = parse.options({ ignoreHeaders: headerNames });
