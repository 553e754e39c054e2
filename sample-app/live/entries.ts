import { Injectable } from '@nestjs/common';
import { CacheGuardService } from 'nestjs-cache-guard';
import { ProductService } from '../products/product.service.js';
import type { Route } from './scenarios.js';

/** Makes the entries behind a route go, as a deploy or the clock would. Some routes have none. */
@Injectable()
export class Entries {
  constructor(private readonly cache: CacheGuardService) {}

  async evict({ method }: Route, ids: number[]): Promise<void> {
    if (!method) return;
    const entries = this.cache.of(ProductService, method);
    await this.cache.evict(ids.map((id) => entries.key(id)));
  }

  async expire({ method }: Route, id: number): Promise<void> {
    if (method) await this.cache.of(ProductService, method).expire(id);
  }
}
