import type { DynamicModule } from '@nestjs/common';
import type { CacheGuardService } from '../cache-guard.service.js';

/**
 * What an operation named: a key, a tag, a call such as `{ method: 'PriceService.find', args: [7] }`,
 * or with `clear()`, all. It has a `scope` only if the operation was given one.
 */
export type StubRecord =
  | { key: string; scope?: string | null }
  | { method: string; args: unknown[]; scope?: string | null }
  | { tag: string }
  | { all: true };

/** A `CacheGuardService` that caches nothing, and records what would have changed the cache. */
export interface CacheGuardStub extends CacheGuardService {
  /** For the `imports` of a testing module. It provides this stub, and attaches each class provider. */
  readonly module: DynamicModule;
  /** What was evicted, in order: by the service, a handle, `@HotCacheEvict` or `evictAfter`. */
  readonly evicted: StubRecord[];
  /** What was marked stale. */
  readonly expired: StubRecord[];
  /** What `set` and a handle's `refresh` would have stored. */
  readonly stored: (StubRecord & { value: unknown })[];
  /**
   * Makes the stub record the `@HotCacheEvict` methods of an instance that you made with `new`.
   * A handle on its class then uses it too: without an instance, `refresh` gives `undefined`.
   */
  attach<Instance extends object>(instance: Instance): Instance;
}
