import type { MethodStats } from './cache-stats.interface.js';

/** One method's counts. A call holds it, so counting needs no lookup. */
export interface Meter {
  readonly method: string;
  readonly counts: MethodStats;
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
