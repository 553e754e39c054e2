// A small application, which `npm run check:install` copies into one that `nest new` has made.
import { Controller, Get, Injectable, Module, Scope, UseInterceptors } from '@nestjs/common';
import type { DynamicModule, OnApplicationShutdown, OnModuleInit } from '@nestjs/common';
import { CacheGuardModule, HotCache, HotCacheEvict, HotCacheInterceptor } from 'nestjs-cache-guard';
import { randomUUID } from 'node:crypto';
import { Observable, of } from 'rxjs';

/** Each load gives a new id, so calls that got the same one shared a load. */
@Injectable()
export class Products {
  /** Lets the caller hold a load open. */
  query = async (): Promise<void> => {};

  @HotCache({ strategy: 'mutex', key: (id) => `product:${id}` })
  async mutex(_id: number): Promise<string> {
    await this.query();
    return randomUUID();
  }

  @HotCache({ strategy: 'logical-expire' })
  async logicalExpire(_id: number): Promise<string> {
    await this.query();
    return randomUUID();
  }

  @HotCache()
  observed(): Observable<string> {
    return of(randomUUID());
  }

  @HotCache()
  async typed() {
    return { id: randomUUID(), at: new Date(0), stock: new Map([['eu', BigInt(1)]]) };
  }

  @HotCacheEvict({ key: (id) => `product:${id}` })
  async update(_id: number): Promise<void> {}
}

export class Counter {
  @HotCache({ key: (name) => `counter:${name}` })
  async load(_name: string): Promise<string> {
    return randomUUID();
  }
}

@Injectable()
export class WarmUp implements OnModuleInit, OnApplicationShutdown {
  results: string[] = [];

  constructor(private readonly products: Products) {}

  async onModuleInit() {
    this.results = [await this.products.mutex(0), await this.products.mutex(0)];
  }

  /** A lost eviction would be logged, and a connection that it reopened would stop the exit. */
  async onApplicationShutdown() {
    await this.products.update(-1);
  }
}

@Controller()
export class ShopController {
  @Get('intercepted')
  @UseInterceptors(HotCacheInterceptor)
  intercepted() {
    return randomUUID();
  }

  @HotCache()
  @Get('decorated')
  async decorated() {
    return randomUUID();
  }
}

export const counters = () => [
  { provide: 'value', useValue: new Counter() },
  { provide: 'factory', useFactory: () => new Counter() },
  { provide: 'async factory', useFactory: async () => new Counter() },
  { provide: 'request factory', useFactory: () => new Counter(), scope: Scope.REQUEST },
  { provide: 'request', useClass: Counter, scope: Scope.REQUEST },
  { provide: 'transient', useClass: Counter, scope: Scope.TRANSIENT },
];

@Module({ controllers: [ShopController] })
export class Shop {
  static within(namespace: string): DynamicModule {
    const options = { redis: process.env.REDIS_URL, namespace, redisTimeout: '10s' };
    return {
      module: Shop,
      imports: [CacheGuardModule.forRoot({ ...options, defaults: { ttl: '5m' } })],
      providers: [Products, WarmUp, ...counters()],
    };
  }
}
