import type { MethodStats } from './cache-stats.interface.js';

/** One method's counts. A call holds it, so counting needs no lookup. */
export interface Meter {
  readonly method: string;
  readonly counts: MethodStats;
  readonly costs: Costs;
  /** Misses that found an entry whose names were evicted. */
  evicted: number;
}

/** What a method's loads ask of PostgreSQL. What follows the database writes it. */
export interface Costs {
  /** Statements that the method's loads sent, without those of nested loads. */
  statements: number;
  /** Statements that its nested cached calls would have cost uncached. */
  nested: number;
  /** The loads that the two counts above are from. */
  followedLoads: number;
  /** Statements that the cache itself sent for these loads. */
  added: number;
  /** Each table that is followed whole, with advice such as an index. The writer bounds it. */
  readonly wholeTables: Map<string, string | undefined>;
}

export function newMeter(method: string): Meter {
  const costs = { statements: 0, nested: 0, followedLoads: 0, added: 0, wholeTables: new Map() };
  return { method, counts: zeroCounts(), costs, evicted: 0 };
}

/** A call, as far as telemetry needs to know it. */
export interface Subject {
  readonly key: string;
  readonly scope: string | null;
  readonly meter: Meter;
}

export function zeroCounts(): MethodStats {
  return {
    hits: 0,
    memoryHits: 0,
    staleHits: 0,
    outageHits: 0,
    misses: 0,
    waits: 0,
    loads: 0,
    fenced: 0,
    fallbacks: 0,
    refusals: 0,
    mismatches: 0,
    errors: 0,
  };
}

export const COUNTERS = Object.keys(zeroCounts()) as readonly (keyof MethodStats)[];
