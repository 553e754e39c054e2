import { type DynamicModule, Module } from '@nestjs/common';
import { CacheGuardModule } from 'nestjs-cache-guard';
import pg from 'pg';
import { Database } from './database/database.js';
import { Drain } from './drain.js';
import { Events } from './live/events.js';
import { FilterWarmUp } from './live/filter-warm-up.js';
import { LiveController } from './live/live.controller.js';
import { QueryMeter } from './live/query-meter.js';
import { RunController } from './live/run.controller.js';
import { Servers } from './live/servers.js';
import { Turns } from './live/turns.js';
import { Volleys } from './live/volleys.js';
import { ProductController } from './products/product.controller.js';
import { ProductRepository } from './products/product.repository.js';
import { ProductService } from './products/product.service.js';
import { type AppSettings, SETTINGS } from './settings.js';

@Module({
  controllers: [ProductController, LiveController, RunController],
  providers: [
    Database,
    Drain,
    Events,
    FilterWarmUp,
    ProductRepository,
    ProductService,
    QueryMeter,
    Servers,
    Turns,
    Volleys,
  ],
})
export class AppModule {
  static register(settings: AppSettings): DynamicModule {
    const limit = settings.MAX_CONCURRENT_LOADS;
    return {
      module: AppModule,
      providers: [{ provide: SETTINGS, useValue: settings }],
      imports: [
        CacheGuardModule.forRoot({
          redis: settings.REDIS_URL,
          redisTimeout: settings.REDIS_TIMEOUT_MS,
          namespace: settings.CACHE_NAMESPACE ?? 'flash-sale',
          // Any committed write evicts the entries that read its rows, whoever made it.
          // Following needs both servers. While one is down, what is cached is served for `maxLag`.
          postgres: { url: settings.DATABASE_URL, driver: pg, maxLag: '1m' },
          // With no replica and no identity map, a load that follows a write reads the new row.
          settleTime: 0,
          maxConcurrentLoads: limit === 'off' ? undefined : limit,
          maxLoadsInOutage: settings.MAX_LOADS_IN_OUTAGE,
        }),
      ],
    };
  }
}
