import { Controller, Get, Inject, Param, Redirect } from '@nestjs/common';
import { CacheGuardService, type CacheStats } from 'nestjs-cache-guard';
import { Database, POOL_SIZE } from '../database/database.js';
import { notFound } from '../products/product.controller.js';
import { type Product, productId } from '../products/product.js';
import { ProductRepository } from '../products/product.repository.js';
import { ProductService } from '../products/product.service.js';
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
  async unguarded(@Param('id', { schema: productId }) id: number): Promise<Product> {
    return (await this.repository.find(id)) ?? notFound(id);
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
  scenarios(): { scenarios: readonly Scenario[]; setUp: string } {
    const { QUERY_LATENCY_MS, MAX_CONCURRENT_LOADS } = this.settings;
    const database = `${POOL_SIZE} database connections, ${QUERY_LATENCY_MS} ms added to each query`;
    return {
      scenarios: SCENARIOS,
      setUp: `${database}, maxConcurrentLoads: ${MAX_CONCURRENT_LOADS}`,
    };
  }
}
