import { Controller, Get, Inject, Param, Redirect } from '@nestjs/common';
import { CacheGuardService, type CacheStats } from 'nestjs-cache-guard';
import { POOL_SIZE } from '../database/connection.js';
import { Database } from '../database/database.js';
import { notFound } from '../products/product.controller.js';
import { type Product, productId } from '../products/product.js';
import { ProductRepository } from '../products/product.repository.js';
import { ProductService } from '../products/product.service.js';
import { VisitorLeft } from '../products/visitor-left.js';
import { SETTINGS, type Settings } from '../settings.js';
import { type Scenario, SCENARIOS } from './scenarios.js';

/** Routes for watching the cache at work. A real shop would have none of them. */
@Controller()
export class LiveController {
  constructor(
    private readonly repository: ProductRepository,
    private readonly products: ProductService,
    private readonly database: Database,
    private readonly cache: CacheGuardService,
    @Inject(SETTINGS) private readonly settings: Settings,
  ) {}

  @Get()
  @Redirect('/live/')
  livePage(): void {}

  @Get('unguarded/:id')
  async unguarded(
    @Param('id', { schema: productId }) id: number,
    @VisitorLeft() signal: AbortSignal,
  ): Promise<Product> {
    return (await this.repository.find(id, signal)) ?? notFound(id);
  }

  @Get('ttl-only/:id')
  async ttlOnly(@Param('id', { schema: productId }) id: number): Promise<Product> {
    return (await this.products.findByTtl(id)) ?? notFound(id);
  }

  @Get('stats')
  stats(): { queries: number; cache: CacheStats } {
    return { queries: this.database.queries, cache: this.cache.stats() };
  }

  /** What the page is built from. */
  @Get('scenarios')
  scenarios(): readonly Scenario[] {
    return SCENARIOS;
  }

  /** The settings that a run's figures depend on. */
  @Get('set-up')
  setUp(): object {
    const { QUERY_LATENCY_MS, MAX_CONCURRENT_LOADS, REDIS_URL } = this.settings;
    return {
      store: REDIS_URL === 'in-process' ? 'the app’s memory' : 'Redis',
      connections: POOL_SIZE,
      latencyMs: QUERY_LATENCY_MS,
      maxConcurrentLoads: MAX_CONCURRENT_LOADS,
    };
  }
}
