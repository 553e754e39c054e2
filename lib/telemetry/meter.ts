/** What is counted for each method, with the unit and the description of its metric. */
export const COUNTERS = {
  /** Calls that got a fresh value at once. */
  hits: ['call', 'Calls that got a fresh value at once'],
  /** Those of the `hits` that the memory tier served. */
  memoryHits: ['call', 'Hits that the memory tier served'],
  /** Calls that got an expired value. */
  staleHits: ['call', 'Calls that got an expired value'],
  /** Those of the `hits` and `staleHits` that `outageTtl` served. */
  outageHits: ['call', 'Calls that memory served while Redis was away'],
  /** Calls that found no value that they may be given. */
  misses: ['call', 'Calls that found no value to serve'],
  /** Those of the `misses` that waited for another call's load, or for a load slot. */
  waits: ['call', 'Misses that waited for a load or a load slot'],
  /** Runs of the method that have started, background ones too. */
  loads: ['load', 'Runs of a guarded method'],
  /** Loads whose result was not stored, as an eviction or another write overtook them. */
  fenced: ['load', 'Loads whose result was not stored, as they were overtaken'],
  /** Calls that `fallback` answered. */
  fallbacks: ['call', 'Calls that a fallback answered'],
  /** `refused` events. */
  refusals: ['call', 'Calls whose load was refused, to protect the database'],
  /** Hits that `verify` found to differ from the method's result. */
  mismatches: ['call', "Hits that differed from the method's result"],
  /** `error` events. */
  errors: ['error', 'Failures, seen by a caller or not'],
};

/** Counts since the application started, in this process. More may be added. */
export type MethodStats = { [Name in keyof typeof COUNTERS]: number };

export const COUNTER_NAMES = Object.keys(COUNTERS) as (keyof MethodStats)[];

export function zeroCounts(): MethodStats {
  return Object.fromEntries(COUNTER_NAMES.map((name) => [name, 0])) as MethodStats;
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
  /** What `cache-guard report` shows, for this process: each method's savings, the worst first. */
  report: MethodReport[];
}

/** How often something happened. `text` holds no key, argument or query parameter. */
export interface ReportCount {
  text: string;
  count: number;
}

/** What caching one method has saved, and what keeps it from saving more. */
export interface MethodReport {
  /** `'ProductService.findOne'`, or `'getOrLoad'`. */
  method: string;
  /** With those that ran uncached. A batch counts each id. */
  calls: number;
  /** The share of `calls` that got a cached value at once, fresh or stale: 0 to 1. */
  hitRate: number;
  /** Runs of the method without the cache, less those with it. Background loads count against it. */
  loadsSpared: number;
  /**
   * An estimate of the statements that PostgreSQL was spared, less those that the cache added.
   * Only for a method that has had a load under the module's `postgres`.
   */
  statementsSpared?: number;
  /** The misses that followed an eviction, by what was evicted. The five most frequent. */
  evictedBy: ReportCount[];
  /** Tables in which a write to any row evicts its entries, with what would narrow that. */
  wholeTables: { table: string; advice?: string }[];
  /** Why results were not stored, each with its remedy. The five most frequent. */
  notStored: ReportCount[];
}

/** One method's counts. A call holds it, so counting needs no lookup. */
export class Meter {
  readonly counts = zeroCounts();
  readonly costs = new Costs();
  /** Calls of a batch method, whose `counts` are of ids. */
  batches = 0;
  /** Calls that ran uncached, and so are neither hits nor misses. */
  bypassed = 0;
  /** Calls that are among both the `misses` and the `staleHits`. */
  staleAfterMiss = 0;
  readonly evictedBy = new Map<string, number>();
  readonly notStored = new Map<string, number>();

  constructor(readonly method: string) {}
}

/** What a method's loads ask of PostgreSQL. What follows the database writes it. */
export class Costs {
  /** Statements that the method's loads sent, without those of nested loads. */
  statements = 0;
  /** Statements that its nested cached calls would have cost uncached. */
  nested = 0;
  /** The loads that the two counts above are from. */
  followedLoads = 0;
  /** Statements that the cache itself sent for these loads. */
  added = 0;
  /** Each table that is followed whole, with advice such as an index. The writer bounds it. */
  readonly wholeTables = new Map<string, string | undefined>();
}

/** A call, as far as telemetry needs to know it. */
export interface Subject {
  readonly key: string;
  readonly scope: string | null;
  readonly meter: Meter;
}
