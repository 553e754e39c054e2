import { type DynamicModule, Module } from '@nestjs/common';
import { CacheGuardModule } from 'nestjs-cache-guard';
import { randomUUID } from 'node:crypto';
import { Database } from './database/database.js';
import { Drain } from './drain.js';
import { FilterWarmUp } from './live/filter-warm-up.js';
import { LiveController } from './live/live.controller.js';
import { QueryMeter } from './live/query-meter.js';
import { RunService } from './live/run.service.js';
import { ProductController } from './products/product.controller.js';
import { ProductRepository } from './products/product.repository.js';
import { ProductService } from './products/product.service.js';
import { SETTINGS, type Settings } from './settings.js';

@Module({
  controllers: [ProductController, LiveController],
  providers: [
    Database,
    Drain,
    FilterWarmUp,
    ProductRepository,
    ProductService,
    QueryMeter,
    RunService,
  ],
})
export class AppModule {
  static register(settings: Settings): DynamicModule {
    // An embedded database starts anew with each process, so its entries must too.
    const namespace = settings.DATABASE_URL ? 'flash-sale' : `flash-sale-${randomUUID()}`;
    const limit = settings.MAX_CONCURRENT_LOADS;
    return {
      module: AppModule,
      providers: [{ provide: SETTINGS, useValue: settings }],
      imports: [
        CacheGuardModule.forRoot({
          redis: settings.REDIS_URL,
          redisTimeout: settings.REDIS_TIMEOUT_MS,
          namespace: settings.CACHE_NAMESPACE ?? namespace,
          maxConcurrentLoads: limit === 'off' ? undefined : limit,
          maxLoadsInOutage: settings.MAX_LOADS_IN_OUTAGE,
        }),
      ],
    };
  }
}
