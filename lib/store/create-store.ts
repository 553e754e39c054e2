import type { Runtime } from '../runtime/runtime.js';
import { InProcessStore } from './in-process/in-process.store.js';
import { IN_PROCESS, type RedisSource } from './redis/redis-source.js';
import { RedisStore } from './redis/redis.store.js';
import type { Store, StoreObserver } from './store.interface.js';

export interface StoreOptions {
  readonly namespace: string;
  readonly redisTimeout: number;
  readonly maxBytes: number;
}

/** Nothing connects until the store is opened or used. */
export function createStore(
  source: RedisSource,
  { namespace, redisTimeout, maxBytes }: StoreOptions,
  {
    runtime,
    observer,
    subscribe,
  }: { runtime: Runtime; observer: StoreObserver; subscribe: boolean },
): Store {
  return source === IN_PROCESS
    ? new InProcessStore(runtime, maxBytes)
    : new RedisStore(source, { namespace, redisTimeout, subscribe }, observer, runtime);
}
