import { Crowd } from './crowd.js';
import { QueryCount } from './query-meter.js';
import type { Scenario, Variant } from './scenarios.js';
import { reasonsOf, stalenessOf, summarize } from './visits.js';
import type { PriceChange, Staleness, Summary, Visit } from './visits.js';

/** Requests that are further apart would only show when they were sent, not when a price changed. */
const TIMING_GAP_MS = 100;

/** A volley so far. Counts are since its start. */
export interface Sample extends Summary, Staleness {
  ms: number;
  queries: number;
  /** The most queries that were open at once. */
  peak: number;
  /** The write, once it is committed. The prices are in cents. */
  change?: Pick<PriceChange, 'from' | 'to'>;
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
  readonly visits: Visit[] = [];
  private sent = 0;
  private sampled = 0;

  constructor(
    readonly variant: Variant,
    private readonly urls: readonly string[],
    private readonly scenario: Scenario,
  ) {}

  /** True one sample after the last answer, as a refresh may start after the request that asked. */
  get isDone(): boolean {
    return this.sampled === this.urls.length;
  }

  /** Sends requests until this share of them, from 0 to 1, is on its way. */
  send(share: number): void {
    while (this.sent < Math.floor(this.urls.length * share)) {
      const visit = this.crowd.visit(this.urls[this.sent++]!, this.scenario.status);
      void visit.then((ended) => this.visits.push(ended));
    }
  }

  takeSample(ms: number, done: boolean): Sample {
    const { visits, queries, sampled, change } = this;
    const isTimed = this.scenario.arrivalMs / this.urls.length <= TIMING_GAP_MS;
    this.sampled = visits.length;
    return {
      ms,
      queries: queries.total,
      peak: queries.peak,
      ...summarize(visits),
      ...stalenessOf(visits, change),
      ...(!isTimed && { freshAfter: null }),
      change: change && { from: change.from, to: change.to },
      reasons: reasonsOf(visits),
      recent: { peak: queries.takeRecentPeak(), ...summarize(visits.slice(sampled)) },
      done,
    };
  }
}
