import { Injectable } from '@nestjs/common';
import { CacheGuardHealthIndicator, CacheGuardService } from 'nestjs-cache-guard';
import type { Observable } from 'rxjs';
import { Database } from '../database/database.js';
import { Trouble, troubleOf } from './trouble.js';

/** The state of the app's PostgreSQL and Redis. */
@Injectable()
export class Servers {
  constructor(
    private readonly database: Database,
    private readonly cache: CacheGuardService,
    private readonly health: CacheGuardHealthIndicator,
  ) {}

  /** The error of each query that fails. */
  get failures$(): Observable<unknown> {
    return this.database.failures$;
  }

  /** As far as the app's traffic has shown. */
  get isRedisDown(): boolean {
    return this.cache.stats().degraded;
  }

  /** Asks both, and names the one that does not answer. */
  async check(): Promise<Trouble | undefined> {
    const [outage] = await Promise.all([this.database.probe(), this.health.check()]);
    if (outage) return troubleOf(outage);
    return this.isRedisDown ? new Trouble('redis') : undefined;
  }
}
