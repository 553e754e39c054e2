/** Counts since the application started, in this process. More may be added. */
export interface MethodStats {
  /** Calls that got a fresh value at once. */
  hits: number;
  /** Those of the `hits` that the memory tier served. */
  memoryHits: number;
  /** Calls that got an expired value. */
  staleHits: number;
  /** Those of the `hits` and `staleHits` that `outageTtl` served. */
  outageHits: number;
  /** Calls that found no value that they may be given. */
  misses: number;
  /** Those of the `misses` that waited for another call's load, or for a load slot. */
  waits: number;
  /** Runs of the method that have started, background ones too. */
  loads: number;
  /** Loads whose result was not stored, as an eviction or another write overtook them. */
  fenced: number;
  /** Calls that `fallback` answered. */
  fallbacks: number;
  /** `refused` events. */
  refusals: number;
  /** Hits that `verify` found to differ from the method's result. */
  mismatches: number;
  /** `error` events. */
  errors: number;
}

/** How closely the fleet follows PostgreSQL, as far as this process knows. */
export interface PostgresStats {
  /** Milliseconds. Every write that was committed longer ago than this has been evicted. */
  lag: number;
  /** `false` past `maxLag`: entries that depend on the database are then not served. */
  following: boolean;
  /** Whether polling has stopped, as no call has needed it lately. The next one catches up first. */
  resting?: boolean;
  /** Polls, and the cache's other statements that belong to no method. */
  statements?: number;
}

/** What `CacheGuardService.stats()` returns: the totals, and the same for each method. */
export interface CacheStats extends MethodStats {
  /** `evict` events. */
  evictions: number;
  /** Whether Redis is unreachable or refusing writes now. */
  degraded: boolean;
  /** Only with the module's `postgres`. */
  postgres?: PostgresStats;
  /** By `'Class.method'`. All calls of `getOrLoad` count under that name. */
  methods: Record<string, MethodStats>;
}
