import { Injectable } from '@nestjs/common';
import { Settings } from '../options/settings.js';
import { readAll, Store } from '../store/store.interface.js';
import type { PostgresStats } from '../telemetry/meter.js';
import { Telemetry } from '../telemetry/telemetry.js';

/** One indicator's part of a `@nestjs/terminus` report. */
export type CacheGuardHealth<Key extends string = string> = Record<
  Key,
  { status: 'up'; mode: 'healthy' | 'degraded' | 'disabled'; postgres?: PostgresStats }
>;

/** A health indicator for `@nestjs/terminus`, or for a route of your own. */
@Injectable()
export class CacheGuardHealthIndicator {
  /** @internal */
  constructor(
    private readonly settings: Settings,
    private readonly store: Store,
    private readonly telemetry: Telemetry,
  ) {}

  /**
   * Asks Redis, for `redisTimeout` at most. The status is always `up` and `mode` tells the rest:
   * calls are answered without Redis, so failing readiness would only take the whole fleet out.
   */
  async check<Key extends string = 'cache'>(key = 'cache' as Key): Promise<CacheGuardHealth<Key>> {
    const { enabled } = this.settings;
    // An idle process has sent nothing that could have met an outage.
    if (enabled) await readAll(this.store, ['health']);
    const { degraded, postgres } = this.telemetry.stats();
    const state = degraded || postgres?.following === false ? 'degraded' : 'healthy';
    const health = {
      status: 'up',
      mode: enabled ? state : 'disabled',
      ...(postgres && { postgres }),
    };
    return { [key]: health } as CacheGuardHealth<Key>;
  }
}
