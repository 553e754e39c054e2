import { isObject } from '../runtime/objects.js';
import { IN_PROCESS, isClient, type RedisSource } from '../store/redis/redis-source.js';
import { misconfigured, type Parser } from './parsers.js';

// No message here shows the value: it may hold a password.
export const redisSource: Parser<RedisSource> = (value, place) => {
  const source = typeof value === 'string' ? value.trim() : value;
  if (source === undefined || source === null || source === '') {
    const choices = `a URL such as 'redis://localhost:6379', or '${IN_PROCESS}' for no server`;
    throw misconfigured(place, `is not set. Give ${choices}.`);
  }
  if (typeof source === 'string') {
    if (source === IN_PROCESS || isRedisUrl(source)) return source;
    const form = 'redis://[user:password@]host[:port][/db], or rediss:// for TLS';
    throw misconfigured(place, `is not a valid URL. Write ${form}; percent-encode the password.`);
  }
  if (
    !isObject(source) ||
    Array.isArray(source) ||
    ('sendCommand' in source && !isClient(source))
  ) {
    throw misconfigured(place, 'must be a URL, ioredis options, or an ioredis Redis or Cluster.');
  }
  if ('url' in source) {
    throw misconfigured(place, 'has a `url` field, which ioredis ignores. Give the URL itself.');
  }
  const { keyPrefix } = isClient(source) ? source.options : source;
  if (typeof keyPrefix === 'string' && /^[^{]*\{\}/.test(keyPrefix)) {
    throw misconfigured(place, 'has an empty hash tag, {}, in its `keyPrefix`. Remove it.');
  }
  return source;
};

/** Also takes the `host:port` and `/path/to.sock` forms of ioredis. */
function isRedisUrl(text: string): boolean {
  if (/^\/[^/]/.test(text)) return true;
  // In lower case only: ioredis would take `REDISS://` for a server without TLS.
  const url = /^[\w.-]+:\d+$/.test(text) ? `redis://${text}` : text;
  try {
    const { hostname, pathname, search, hash, username, password } = new URL(url);
    decodeURIComponent(username + password);
    // A bare # or ? cuts a password short, and what is left of it would be logged as the host.
    if (hash !== '' || search.includes('@')) return false;
    return /^rediss?:/.test(url) && hostname !== '' && /^(\/\d*)?$/.test(pathname);
  } catch {
    return false;
  }
}
