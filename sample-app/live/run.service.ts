import { Injectable } from '@nestjs/common';
import { CacheGuardService } from 'nestjs-cache-guard';
import { setTimeout as sleep } from 'node:timers/promises';
import { ProductService } from '../products/product.service.js';
import { Crowd, reasonsOf, summarize, type Summary, type Visit } from './crowd.js';
import type { Plan } from './plan.js';
import { QueryMeter } from './query-meter.js';

const SAMPLE_MS = 100;
/** A visitor gives up after this long, so that a run ends even if the database hangs. */
const VISIT_TIMEOUT_MS = 30_000;

/** A run so far. Counts are since its start. */
export interface Sample extends Summary {
  ms: number;
  queries: number;
  /** The most queries that were open at once. */
  peak: number;
  /** The `ms` at which the run expired its entries, or `null` if it has not. */
  expiredAt: number | null;
  /** Why requests failed. */
  reasons: string[];
  /** Since the sample before. */
  recent: Summary & { peak: number };
  /** Only in the last sample of a run in which every request has ended. */
  done: boolean;
}

/** Fires the live page's runs. The server does it, as a browser opens only six connections. */
@Injectable()
export class RunService {
  constructor(
    private readonly cache: CacheGuardService,
    private readonly meter: QueryMeter,
  ) {}

  /** Sends the plan's requests to `origin`, until all have ended or `signal` aborts. */
  async run(
    origin: string,
    { scenario, variant, requests }: Plan,
    report: (sample: Sample) => void,
    signal: AbortSignal,
  ): Promise<void> {
    const { arrivalMs, expiryMs, status } = scenario;
    const ids = scenario.ids(requests);
    const urls = ids.map((id) => origin + variant.path(id));
    const entries = variant.method && this.cache.of(ProductService, variant.method);
    const keys = entries ? [...new Set(ids)].map((id) => entries.key(id)) : [];
    if (keys.length > 0) await this.cache.evict(keys);
    if (expiryMs !== undefined) await warm(urls, signal);

    const queries = this.meter.start();
    const crowd = new Crowd({ headers: queries.headers, timeout: VISIT_TIMEOUT_MS });
    const visits: Visit[] = [];
    const start = performance.now();
    const expires = keys.length > 0 && expiryMs !== undefined;
    let expiredAt: number | null = null;
    let [sent, reported, nextSample] = [0, 0, SAMPLE_MS];
    try {
      for (let done = false; !done && !signal.aborted; await sleep(5)) {
        const ms = performance.now() - start;
        if (expires && expiredAt === null && ms >= expiryMs) {
          await this.cache.expire(keys);
          expiredAt = ms;
        }
        for (; sent < Math.floor(requests * Math.min(ms / arrivalMs, 1)); sent++) {
          void crowd.visit(urls[sent]!, status).then((visit) => visits.push(visit));
        }
        if (ms < nextSample) continue;
        // One sample after the last answer, as a refresh may start after the request that asked.
        done = reported === requests;
        const recent = { peak: queries.takeRecentPeak(), ...summarize(visits.slice(reported)) };
        const counts = { queries: queries.total, peak: queries.peak, ...summarize(visits) };
        report({ ms, ...counts, expiredAt, reasons: reasonsOf(visits), recent, done });
        [reported, nextSample] = [visits.length, ms + SAMPLE_MS];
      }
    } finally {
      crowd.leave();
      this.meter.stop();
    }
  }
}

/** Visits each address once, so that its entry is cached. */
async function warm(urls: string[], signal: AbortSignal): Promise<void> {
  if (signal.aborted) return;
  const crowd = new Crowd({ timeout: VISIT_TIMEOUT_MS });
  signal.addEventListener('abort', () => crowd.leave());
  await Promise.all([...new Set(urls)].map((url) => crowd.visit(url)));
  crowd.leave();
}
