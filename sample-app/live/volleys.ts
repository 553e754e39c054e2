import { Injectable } from '@nestjs/common';
import { QueryMeter } from './query-meter.js';
import type { Scenario, Variant } from './scenarios.js';
import { Volley } from './volley.js';

/**
 * Remembers volleys until their queries have ended. That can be after their run was stopped, and
 * those queries would hold up the next run's.
 */
@Injectable()
export class Volleys {
  private recent: Volley[] = [];

  constructor(private readonly meter: QueryMeter) {}

  get areDrained(): boolean {
    this.recent = this.recent.filter(({ queries }) => queries.open > 0);
    return this.recent.length === 0;
  }

  /** A new volley. Its queries are counted, and its crowd stays, until `signal` aborts. */
  add(variant: Variant, urls: string[], scenario: Scenario, signal: AbortSignal): Volley {
    const volley = new Volley(variant, urls, scenario);
    this.recent.push(volley);
    this.meter.start(volley.queries);
    signal.addEventListener('abort', () => {
      volley.crowd.leave();
      this.meter.stop(volley.queries);
    });
    return volley;
  }
}
