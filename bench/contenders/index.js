// Each module here exports `open({ url, load, ...options })`, which gives `{ get, evict }` for
// numeric ids, and may give `getMany`. The others key a row as `product:<id>`, and ours has its
// default keys. Values live for an hour. The options that they share:
//   memory   also keep values in the process, with invalidation across the fleet where offered
//   entities the rows are instances of classes
//   timeout  give up on a Redis command after this many milliseconds

const contender = (name, module, options = {}) => ({ name, module, options });

export const OURS = contender('nestjs-cache-guard', 'cache-guard');
export const BARE = contender('bare ioredis', 'bare-ioredis');
export const MUTEX = contender('sleep-and-retry mutex', 'mutex');
export const CACHE_MANAGER = contender('cache-manager', 'cache-manager');
export const BENTOCACHE = contender('bentocache', 'bentocache');
export const DEDUPE = contender('async-cache-dedupe', 'async-cache-dedupe');
export const LAYERED = contender('layered-loader', 'layered-loader');

export const ALL = [OURS, BARE, MUTEX, CACHE_MANAGER, BENTOCACHE, DEDUPE, LAYERED];

/** The same contender with more options, and perhaps a word after its name. */
export function variant({ name, module, options }, more, label) {
  return contender(label ? `${name}, ${label}` : name, module, { ...options, ...more });
}
