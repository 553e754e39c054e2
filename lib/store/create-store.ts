import type { Settings } from '../options/settings.js';
import { InProcessStore } from './in-process/in-process.store.js';
import { IN_PROCESS, type RedisSource } from './redis/redis-source.js';
import { RedisStore } from './redis/redis.store.js';
import type { Store, StoreObserver } from './store.interface.js';

/** Nothing connects until the store is opened or used. */
export function createStore(
  source: RedisSource,
  { namespace, redisTimeout, maxBytes }: Settings,
  observer: StoreObserver,
  { subscribe }: { subscribe: boolean },
): Store {
  return source === IN_PROCESS
    ? new InProcessStore(maxBytes)
    : new RedisStore(source, { namespace, redisTimeout, subscribe }, observer);
}
