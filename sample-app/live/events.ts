import { Inject, Injectable } from '@nestjs/common';
import { CacheGuardService } from 'nestjs-cache-guard';
import { ProductService } from '../products/product.service.js';
import { type AppSettings, SETTINGS } from '../settings.js';
import { Outsider } from './outsider.js';
import type { Route, ScenarioEvent } from './scenarios.js';
import type { PriceChange } from './visits.js';

/** Makes a scenario's event happen. */
export type Trigger = () => Promise<PriceChange | void>;

/** Does to a route's entries what a deploy, the clock or another program would. */
@Injectable()
export class Events {
  constructor(
    private readonly cache: CacheGuardService,
    @Inject(SETTINGS) private readonly settings: AppSettings,
  ) {}

  async evict({ method }: Route, ids: number[]): Promise<void> {
    if (!method) return;
    const entries = this.cache.of(ProductService, method);
    await this.cache.evict(ids.map((id) => entries.key(id)));
  }

  /** Does the slow part beforehand, so that the event is on time. `signal` ends what it starts. */
  async prepare(
    { kind }: ScenarioEvent,
    routes: readonly Route[],
    id: number,
    signal: AbortSignal,
  ): Promise<Trigger> {
    if (kind === 'expiry') {
      return async () => {
        for (const { method } of routes) {
          if (method) await this.cache.of(ProductService, method).expire(id);
        }
      };
    }
    const outsider = await Outsider.start(this.settings, signal);
    return () => outsider.raisePrice(id);
  }
}
