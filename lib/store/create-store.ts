import type { Runtime } from '../runtime/runtime.js';
import { InProcessStore } from './in-process/in-process.store.js';
import { IN_PROCESS, type RedisSource } from './redis/redis-source.js';
import { type StoreOptions, RedisStore } from './redis/redis.store.js';
import type { Store, StoreObserver } from './store.interface.js';

/** Nothing connects until the store is opened or used. */
export function createStore(
  source: RedisSource,
  options: StoreOptions & { readonly maxBytes: number },
  observer: StoreObserver,
  runtime: Runtime,
): Store {
  return source === IN_PROCESS
    ? new InProcessStore(runtime, options.maxBytes)
    : new RedisStore(source, options, observer, runtime);
}
