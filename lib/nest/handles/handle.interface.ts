import type { Leading } from '../../options/cache-policy.interface.js';
import type { CacheInspection } from '../../read/inspect.js';

/**
 * The entries of one cached method, under its own key, tags, types and policy. Each operation
 * takes the method's arguments: for `@HotCacheMany`, a list of ids.
 */
export interface CacheHandle<Args extends unknown[], Value> {
  /** The key of a call, as `CacheGuardService.evict` takes it. For `@HotCacheMany`, give one id. */
  key(...args: Args): string;
  /**
   * Removes the entry. With default keys, it removes those of all calls that begin with these
   * arguments. Call it after the database has committed. Rejects if Redis is away.
   */
  evict(...args: Leading<Args>): Promise<void>;
  /** Marks the entry stale, so that `'logical-expire'` serves it while it refreshes it. Longer calls are evicted. */
  expire(...args: Leading<Args>): Promise<void>;
  /** What is stored, without loading. For `@HotCacheMany`, nothing unless every id has an entry. */
  peek(...args: Args): Promise<{ value: Value; stale: boolean } | undefined>;
  /** Runs the method now, and stores and returns its result. Readers keep the old value meanwhile. */
  refresh(...args: Args): Promise<Value>;
  /** Stores a value as if the method had returned it. It beats a load in flight. */
  set(args: Readonly<Args>, value: Value): Promise<void>;
  /** The state of the entry, never its value. For `@HotCacheMany`, give one id. */
  inspect(...args: Args): Promise<CacheInspection>;
}
