/** Says which call an event is about. */
interface OfCall {
  readonly key: string;
  /** `null` is the shared scope. */
  readonly scope: string | null;
  /** `'ProductService.findOne'`, or `'getOrLoad'`. */
  readonly method: string;
}

/** What the library was doing when an error came. More may be added. */
export type ErrorPhase =
  'load' | 'refresh' | 'verify' | 'wait' | 'encode' | 'decode' | 'evict' | 'lock' | 'redis';

/** What `CacheGuardService.events$` emits. More types may be added, so ignore those you do not know. */
export type CacheEvent =
  /** A call got a fresh value. */
  | (OfCall & { readonly type: 'hit'; readonly source: 'store' | 'memory' })
  /** A call got an expired value. */
  | (OfCall & { readonly type: 'stale' })
  /** Redis was away, and `outageTtl` served a call. A `hit` or `stale` event follows. */
  | (OfCall & { readonly type: 'outage-hit' })
  /** A call found no value that it may be given. */
  | (OfCall & { readonly type: 'miss' })
  /** A call began to wait for another call's load, or for a load slot. */
  | (OfCall & { readonly type: 'wait' })
  /** A load ended, after `duration` milliseconds. */
  | (OfCall & {
      readonly type: 'load';
      readonly duration: number;
      readonly background: boolean;
      readonly outcome: 'value' | 'answer' | 'failure';
      /** For a batch, how many ids the run had. `key` is that of the first. */
      readonly batchSize?: number;
    })
  /** A load's result was not stored, as an eviction or another write overtook it. */
  | (OfCall & { readonly type: 'fenced' })
  /** An entry was extended with no load. */
  | (OfCall & { readonly type: 'renew' })
  /** A call's load was not started, to protect the database. */
  | (OfCall & { readonly type: 'refused'; readonly reason: 'breaker' | 'unknown-id' })
  /** `verify` found a fresh entry that differs from the method's result. */
  | (OfCall & {
      readonly type: 'mismatch';
      /** At most ten, such as `result.items[].price`. `*` stands for a key that may be data. */
      readonly paths: readonly string[];
    })
  /** A `breaker` opened, or closed again. Each method, scope and source has its own. */
  | {
      readonly type: 'breaker';
      readonly method: string;
      /** Left out for the shared scope. */
      readonly scope?: string;
      /** For `getOrLoad` and `getOrLoadMany`, the key's text before the first `:`. */
      readonly source?: string;
      readonly state: 'open' | 'closed';
    }
  /** A call was answered by its `fallback`. */
  | (OfCall & { readonly type: 'fallback'; readonly error: unknown })
  /** A method ran uncached. */
  | {
      readonly type: 'bypass';
      readonly method: string;
      /**
       * - `bypass`: that option or `aroundTransaction` said so.
       * - `transaction`: it was called inside a transaction on `postgres.driver`.
       * - `session`: the method reads several databases, and its key does not say which.
       * - `lost-scope`: `scope` gave `undefined`.
       * - `starving`: no other load reached its callers.
       */
      readonly reason: 'bypass' | 'transaction' | 'session' | 'lost-scope' | 'starving';
    }
  /** An invalidation by this process reached Redis. */
  | {
      readonly type: 'evict';
      readonly operation: 'evict' | 'expire' | 'evictTags' | 'clear' | 'postgres';
      readonly keys: readonly string[];
      readonly tags: readonly string[];
      /** With the operation `postgres`: the tables that were written. */
      readonly tables?: readonly string[];
    }
  /** Following PostgreSQL changed its state. */
  | {
      readonly type: 'postgres';
      /**
       * - `behind`: `maxLag` has passed, so entries that depend on the database are not served.
       * - `following`: it has caught up again.
       * - `reset`: every entry that depends on the database was evicted.
       */
      readonly state: 'behind' | 'following' | 'reset';
      readonly reason?: string;
    }
  /** A server stopped answering or taking writes. `server` is `'redis'` or `'lock.quorum[0]'`. */
  | { readonly type: 'degraded'; readonly server: string; readonly error: Error }
  /** That server is back, and has been sent the evictions that it missed. */
  | { readonly type: 'recovered'; readonly server: string }
  /** Something failed, whether or not a caller saw it. */
  | (Partial<OfCall> & {
      readonly type: 'error';
      readonly phase: ErrorPhase;
      readonly error: unknown;
    });
