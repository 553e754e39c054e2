import type { Product } from '../products/product.js';

/** How one request ended. `ms` runs from sending it to the last byte of the response. */
export type Visit =
  | { outcome: 'answered'; sentAt: number; ms: number; body: string }
  /** The cache turned it away on purpose, to spare the database. */
  | { outcome: 'refused' }
  | { outcome: 'failed'; reason: string };

export interface Summary {
  answered: number;
  refused: number;
  failed: number;
  /** Of the answered requests, in milliseconds; `null` if there are none. */
  p50: number | null;
  p99: number | null;
}

/** Percentiles are by nearest rank. They leave out errors, which would pass for fast answers. */
export function summarize(visits: readonly Visit[]): Summary {
  const times = visits
    .filter((visit) => visit.outcome === 'answered')
    .map(({ ms }) => ms)
    .sort((a, b) => a - b);
  const percentile = (p: number): number | null =>
    times[Math.ceil((p * times.length) / 100) - 1] ?? null;
  const refused = visits.filter(({ outcome }) => outcome === 'refused').length;
  const failed = visits.length - times.length - refused;
  return { answered: times.length, refused, failed, p50: percentile(50), p99: percentile(99) };
}

/** Why requests failed, each reason once. */
export function reasonsOf(visits: readonly Visit[]): string[] {
  return [...new Set(visits.flatMap((visit) => (visit.outcome === 'failed' ? visit.reason : [])))];
}

/** A new price, and the `performance.now()` of its commit. */
export interface PriceChange {
  at: number;
  priceCents: number;
}

export interface Staleness {
  /** Requests that were sent after the commit, and got the old price. */
  stale: number;
  /** Milliseconds from the commit to the first answer after which all had the new price. */
  freshAfter: number | null;
}

export function stalenessOf(visits: readonly Visit[], change?: PriceChange): Staleness {
  if (!change) return { stale: 0, freshAfter: null };
  const answers = visits
    .filter((visit) => visit.outcome === 'answered')
    .filter(({ sentAt }) => sentAt >= change.at)
    .sort((a, b) => a.sentAt - b.sentAt);
  const isStale = ({ body }: { body: string }): boolean => priceIn(body) !== change.priceCents;
  const fresh = answers[answers.findLastIndex(isStale) + 1];
  return {
    stale: answers.filter(isStale).length,
    freshAfter: fresh ? fresh.sentAt + fresh.ms - change.at : null,
  };
}

export function priceIn(body: string): number {
  return (JSON.parse(body) as Product).priceCents;
}
