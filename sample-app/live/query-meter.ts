import { Injectable } from '@nestjs/common';
import { AsyncLocalStorage } from 'node:async_hooks';
import { randomUUID } from 'node:crypto';
import type { IncomingMessage } from 'node:http';
import { Database } from '../database/database.js';

const HEADER = 'x-live-run';

/** The queries that one run's requests caused. */
export class QueryCount {
  readonly id = randomUUID();
  /** What a request sends to be counted. */
  readonly headers = { [HEADER]: this.id };
  total = 0;
  /** The most that were open at once, running or waiting for a connection. */
  peak = 0;
  open = 0;
  private recentPeak = 0;

  record(change: 1 | -1): void {
    if (change === 1) this.total++;
    this.open += change;
    this.peak = Math.max(this.peak, this.open);
    this.recentPeak = Math.max(this.recentPeak, this.open);
  }

  /** The peak since the last call. */
  takeRecentPeak(): number {
    const peak = this.recentPeak;
    this.recentPeak = this.open;
    return peak;
  }
}

/**
 * Tells a run's queries from all other traffic. A load runs in the async context of the request
 * that began it, so a background refresh counts too.
 */
@Injectable()
export class QueryMeter {
  private readonly context = new AsyncLocalStorage<QueryCount>();
  private readonly counts = new Map<unknown, QueryCount>();

  constructor(database: Database) {
    database.started$.subscribe((ended) => {
      const count = this.context.getStore();
      count?.record(1);
      void ended.then(() => count?.record(-1));
    });
  }

  readonly middleware = (
    { headers }: IncomingMessage,
    _response: unknown,
    next: () => void,
  ): void => {
    const count = this.counts.get(headers[HEADER]);
    if (count) this.context.run(count, next);
    else next();
  };

  start(count: QueryCount): void {
    this.counts.set(count.id, count);
  }

  stop(count: QueryCount): void {
    this.counts.delete(count.id);
    // On Node 20 an enabled storage slows every promise in the process.
    if (this.counts.size === 0) this.context.disable();
  }
}
