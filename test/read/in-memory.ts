import { Injectable, NotFoundException } from '@nestjs/common';
import type { CacheGuardOptions } from 'nestjs-cache-guard';
import { CacheGuardService, HotCache } from 'nestjs-cache-guard';
import { startApp } from '../support/app.js';

/** Its policy is the module's `defaults`, which each test chooses. */
@Injectable()
export class Shop {
  /** What a load finds. `undefined` is a 404. */
  row: unknown = 'old';
  loads = 0;

  constructor(private readonly cache: CacheGuardService) {}

  @HotCache()
  async byDefaultKey(..._args: unknown[]): Promise<any> {
    return this.query();
  }

  @HotCache({ key: (id: number) => `product:${id}` })
  async byOwnKey(_id: number): Promise<any> {
    return this.query();
  }

  keyOf(method: Method, id: number) {
    return this.cache.keyFor(this as Shop, method, id);
  }

  private query() {
    this.loads++;
    if (this.row === undefined) throw new NotFoundException();
    return structuredClone(this.row);
  }
}

/** Only the first has stamps for its arguments, so tests try both. */
export const METHODS = ['byDefaultKey', 'byOwnKey'] as const;
export type Method = (typeof METHODS)[number];

export const EVICTIONS = {
  evict: (cache: CacheGuardService, key: string) => cache.evict(key),
  expire: (cache: CacheGuardService, key: string) => cache.expire(key),
  set: (cache: CacheGuardService, key: string) => cache.set(key, 'new'),
  evictTags: (cache: CacheGuardService) => cache.evictTags('products'),
  clear: (cache: CacheGuardService) => cache.clear(),
};
export type Eviction = keyof typeof EVICTIONS;

export const IN_MEMORY = { ttl: '1h', memoryTtl: '1h', jitter: 0, tags: ['products'] };

export async function startInMemory(options: Partial<CacheGuardOptions> = {}) {
  const app = await startApp(
    { redis: 'in-process', ...options, defaults: { ...IN_MEMORY, ...options.defaults } },
    { providers: [Shop] },
  );
  const shop = app.module.get(Shop);
  const isInMemory = async (method: Method, id: unknown) => {
    const before = app.cache.stats().memoryHits;
    await shop[method](id as number).catch(() => {});
    return app.cache.stats().memoryHits > before;
  };
  /** Calls until memory has answered more than once. */
  const warm = async (method: Method, id: unknown = 1) => {
    await isInMemory(method, id);
    for (let call = 0; call < 3; call++) {
      if (!(await isInMemory(method, id))) throw new Error('Memory did not answer.');
    }
  };
  return { ...app, shop, isInMemory, warm };
}
