import { Crowd } from './crowd.js';
import { QueryCount } from './query-meter.js';
import { reasonsOf, stalenessOf, summarize } from './visits.js';
import type { PriceChange, Staleness, Summary, Visit } from './visits.js';

/** A volley so far. Counts are since its start. */
export interface Sample extends Summary, Staleness {
  ms: number;
  queries: number;
  /** The most queries that were open at once. */
  peak: number;
  /** Why requests failed. */
  reasons: string[];
  /** Since the sample before. */
  recent: Summary & { peak: number };
  /** Only in the last sample, once every request has ended. */
  done: boolean;
}

/** The requests that a run sends to one variant, and what became of them. */
export class Volley {
  readonly queries = new QueryCount();
  readonly crowd = new Crowd({ headers: this.queries.headers });
  /** Set once the product's price has changed. */
  change: PriceChange | undefined;
  private readonly visits: Visit[] = [];
  private sent = 0;
  private sampled = 0;

  /** `status` is that of a right answer. */
  constructor(
    private readonly urls: readonly string[],
    private readonly status: number,
  ) {}

  /** Whether the app has nothing left to do for it. */
  get isDrained(): boolean {
    return this.visits.length === this.sent && this.queries.open === 0;
  }

  /** Sends requests until this share of them, from 0 to 1, is on its way. */
  send(share: number): void {
    while (this.sent < Math.floor(this.urls.length * share)) {
      const visit = this.crowd.visit(this.urls[this.sent++]!, this.status);
      void visit.then((ended) => this.visits.push(ended));
    }
  }

  takeSample(ms: number): Sample {
    const { visits, queries, sampled } = this;
    this.sampled = visits.length;
    return {
      ms,
      queries: queries.total,
      peak: queries.peak,
      ...summarize(visits),
      ...stalenessOf(visits, this.change),
      reasons: reasonsOf(visits),
      recent: { peak: queries.takeRecentPeak(), ...summarize(visits.slice(sampled)) },
      // One sample after the last answer, as a refresh may start after the request that asked.
      done: sampled === this.urls.length,
    };
  }
}
