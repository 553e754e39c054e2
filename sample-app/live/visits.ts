/** How one request ended. `ms` runs from sending it to the last byte of the response. */
export type Visit =
  | { outcome: 'answered'; sentAt: number; ms: number; body: string }
  /** The cache turned it away on purpose, to spare the database. */
  | { outcome: 'refused' }
  /** `missing` is a 404 for a product that should exist. */
  | { outcome: 'missing'; reason: string }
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

/** A write of a new price, in cents. */
export interface PriceChange {
  from: number;
  to: number;
  /** What it put in the row's `updated_at`. */
  updatedAt: string;
  /** The `performance.now()` of its commit. */
  at: number;
}

export interface Staleness {
  /** The price in the answer to the latest request, in cents. */
  price: number | null;
  /** Whether that answer has the write. `null` until a request sent after the commit is answered. */
  isFresh: boolean | null;
  /** Requests that were sent after the commit, and got the row as it was before. */
  stale: number;
  /** Milliseconds from the commit to the first answer after which none was old. */
  freshAfter: number | null;
}

/** An answer is old by the row's date, not its price: someone may have changed the price again. */
export function stalenessOf(visits: readonly Visit[], change?: PriceChange): Staleness {
  const all = visits
    .filter((visit) => visit.outcome === 'answered')
    .sort((a, b) => a.sentAt - b.sentAt);
  const last = all.at(-1);
  const price = (last && productIn(last).priceCents) ?? null;
  const answers = all.filter(({ sentAt }) => change && sentAt >= change.at);
  if (!change || answers.length === 0) return { price, isFresh: null, stale: 0, freshAfter: null };
  const areOld = answers.map((answer) => productIn(answer).updatedAt < change.updatedAt);
  const fresh = answers[areOld.lastIndexOf(true) + 1];
  return {
    price,
    isFresh: Boolean(fresh),
    stale: areOld.filter(Boolean).length,
    freshAfter: fresh ? fresh.sentAt + fresh.ms - change.at : null,
  };
}

function productIn({ body }: { body: string }): { priceCents?: number; updatedAt: string } {
  return JSON.parse(body) as { priceCents?: number; updatedAt: string };
}
