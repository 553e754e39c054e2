import { Injectable } from '@nestjs/common';
import { CacheGuardHealthIndicator, CacheGuardService } from 'nestjs-cache-guard';
import { Database } from '../database/database.js';

/** A server that does not answer. */
export type Outage = 'redis' | 'database';

/** Ends a run whose figures would say nothing about the guards. */
export class Trouble extends Error {
  constructor(readonly kind: Outage | 'pause') {
    super(kind);
  }
}

/** Tells which of the app's servers is away. */
@Injectable()
export class Outages {
  constructor(
    private readonly database: Database,
    private readonly cache: CacheGuardService,
    private readonly health: CacheGuardHealthIndicator,
  ) {}

  /** The one that the app's traffic has met. */
  known(): Outage | undefined {
    if (!this.database.isUp) return 'database';
    return this.cache.stats().degraded ? 'redis' : undefined;
  }

  /** Asks both servers. */
  async find(): Promise<Outage | undefined> {
    await Promise.all([this.database.probe(), this.health.check()]);
    return this.known();
  }
}
