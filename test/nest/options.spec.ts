import { describe, expect, test } from '@jest/globals';
import { Injectable, Module, Scope } from '@nestjs/common';
import { Test } from '@nestjs/testing';
import {
  CacheConfigError,
  CacheGuardModule,
  CacheGuardService,
  EnvelopeSerializer,
  HotCache,
} from 'nestjs-cache-guard';
import type { CacheGuardAsyncOptions, CacheGuardOptions } from 'nestjs-cache-guard';
import { startApp, watch } from '../support/app.js';
import { rejection, sleep } from '../support/async.js';
import { RedisServer } from '../support/redis-server.js';

const redis = 'in-process';

function serviceWith(policy: object, scope = Scope.DEFAULT) {
  @Injectable({ scope })
  class Products {
    loads = 0;

    @HotCache(policy)
    async findOne() {
      return ++this.loads;
    }
  }
  return Products;
}

describe('forRootAsync', () => {
  const options: CacheGuardOptions = { redis, defaults: { ttl: '1m' } };

  @Injectable()
  class Config {
    async createCacheGuardOptions() {
      return options;
    }
  }
  @Module({ providers: [Config], exports: [Config] })
  class ConfigModule {}

  const imports = [ConfigModule];
  const useFactory = (config: Config) => config.createCacheGuardOptions();

  test.each<[string, CacheGuardAsyncOptions]>([
    ['useFactory', { imports, inject: [Config], useFactory }],
    ['useClass', { useClass: Config }],
    ['useExisting', { imports, useExisting: Config }],
  ])('takes %s, and serves modules that do not import it', async (_, given) => {
    const Products = serviceWith({});
    @Module({ providers: [Products] })
    class Feature {}

    const module = await Test.createTestingModule({
      imports: [Feature, CacheGuardModule.forRootAsync(given)],
    }).compile();
    watch(await module.init());
    await module.get(Products).findOne();
    expect(await module.get(Products).findOne()).toBe(1);
  });

  test('boots where Nest breaks a cycle at an optional dependency on the cache', async () => {
    const inject = [{ token: CacheGuardService, optional: true }];
    const cacheGuard = CacheGuardModule.forRootAsync({
      provideInjectionTokensFrom: [{ provide: 'config', inject, useFactory: () => options }],
      inject: ['config'],
      useFactory: (config: CacheGuardOptions) => sleep(20, config),
    });
    const module = await Test.createTestingModule({ imports: [cacheGuard] }).compile();
    const { cache } = watch(await module.init());
    expect(await cache.getOrLoad('key', async () => 1)).toBe(1);
  });
});

describe('the boot fails, naming the option and the fix, for', () => {
  test.each([
    [{ redis: undefined }, /`redis` is not set\. Give a URL .* or 'in-process'/],
    [{ redis: '' }, /`redis` is not set/],
    [{ namespce: 'shop' }, /`namespce` is not an option\. Use: redis, namespace/],
    [{ namespace: 'a{b}' }, /`namespace` must be a name without/],
    [{ defaults: { ttl: 'soon' } }, /`defaults.ttl` must be a duration such as '30s'/],
    [{ defaults: { key: 'k' } }, /`defaults.key` is not an option/],
    [{ lock: { lease: -1 } }, /`lock.lease` must be a duration/],
    [{ lock: { quorum: ['in-process'] } }, /`lock.quorum` must be an array of three or more/],
    [{ maxConcurrentLoads: 0 }, /`maxConcurrentLoads` must be a whole number from 1 up, but got 0/],
    [{ memory: { maxBytes: '64MB' } }, /`memory.maxBytes` must be a whole number/],
    [{ serializer: Map }, /`serializer` must be a class that extends EnvelopeSerializer/],
    [{ enabled: 'maybe' }, /`enabled` must be true or false/],
  ])('the module option %j', async (given, message) => {
    const error = await rejection(startApp({ redis, ...given } as CacheGuardOptions));
    expect(error).toBeInstanceOf(CacheConfigError);
    expect(error.message).toMatch(message);
  });

  test.each([
    [{}, /`ttl` is missing/],
    [{ ttl: undefined }, /`ttl` must be a duration .* but got undefined/],
    [{ ttl: 'soon' }, /`ttl` must be a duration .* but got 'soon'/],
    [{ ttl: NaN }, /`ttl` must be a duration/],
    [{ ttl: '1m', stratgy: 'mutex' }, /`stratgy` is not an option\. Use: strategy/],
    [{ ttl: '1m', strategy: 'lock' }, /`strategy` must be 'mutex' or 'logical-expire'/],
    [{ ttl: '1m', jitter: 10 }, /`jitter` must be a share from 0 to 1/],
    [{ ttl: '1m', renew: { below: '1s' } }, /`renew.maxAge` must be a duration/],
    [{ ttl: '1m', fallback: null }, /`fallback` must be a function/],
    [{ ttl: '1m', types: [URL] }, /`types\[0\]` has private or native state/],
    [
      { ttl: '1m', tags: Array.from({ length: 10_001 }, (_, n) => `t${n}`) },
      /`tags` gives 10001 tags/,
    ],
  ])('policy %#, even on a provider that is made for each request', async (policy, message) => {
    const error = await rejection(
      startApp({ redis }, { providers: [serviceWith(policy, Scope.REQUEST)] }),
    );
    expect(error).toBeInstanceOf(CacheConfigError);
    expect(error.message).toContain('@HotCache on Products.findOne');
    expect(error.message).toMatch(message);
  });
});

test('the service rejects bad input in the same words', async () => {
  const { cache } = await startApp({ redis });
  const load = async () => 1;
  await expect(cache.getOrLoad('k', load)).rejects.toThrow('getOrLoad: `ttl` is missing');
  await expect(cache.getOrLoad('', load, { ttl: '1m' })).rejects.toThrow('`key` must be a string');
  await expect(cache.getOrLoad('k', 1 as any, { ttl: '1m' })).rejects.toThrow(
    '`load` must be a function',
  );
  await expect(cache.evict(undefined as any)).rejects.toThrow('evict: `keys` must be a string');
});

test('values from environment variables just work', async () => {
  const { cache, logs } = await startApp({
    redis: ' in-process\n',
    enabled: 'TRUE',
    redisTimeout: '250',
    maxConcurrentLoads: '20',
    memory: { maxBytes: '1000000' },
    lock: { lease: '5 seconds' },
    defaults: { ttl: '60000', jitter: '0.2' },
  });
  await cache.getOrLoad('k', async () => 1);
  expect(await cache.peek('k')).toEqual({ value: 1, stale: false });
  expect(logs).toEqual([]);
});

test('a small bare ttl earns one warning that the unit is milliseconds', async () => {
  const Products = serviceWith({ ttl: 60 });
  const { module, logs } = await startApp(
    { redis, defaults: { ttl: 300 } },
    { providers: [Products] },
  );
  await module.get(Products).findOne();
  expect(logs.map(({ message }) => message)).toEqual([
    expect.stringContaining('CacheGuardModule: `defaults.ttl: 300` is in milliseconds'),
    expect.stringContaining('Products.findOne: `ttl: 60` is in milliseconds'),
  ]);
});

test('a replacement serializer is the one that is injected and used', async () => {
  class Reversed extends EnvelopeSerializer {
    override encode(value: unknown) {
      return [...super.encode(value)].reverse().join('');
    }
    override decode(payload: string) {
      return super.decode([...payload].reverse().join(''));
    }
  }
  const server = await RedisServer.start();
  const { cache, module } = await startApp({
    redis: server.url,
    namespace: 'shop',
    serializer: Reversed,
  });
  await cache.set('k', 'abc', { ttl: '1m' });
  expect(module.get(EnvelopeSerializer)).toBeInstanceOf(Reversed);
  expect(await server.admin.get('shop:{k}:entry')).toContain(']"cba"[');
  expect(await cache.peek('k')).toMatchObject({ value: 'abc' });
});

test('enabled: false runs methods as written, and connects only for a lock', async () => {
  const server = await RedisServer.start();
  const Products = serviceWith({ ttl: '1m' });
  const { cache, locks, module } = await startApp(
    { redis: server.url, enabled: false },
    { providers: [Products] },
  );
  await module.get(Products).findOne();
  expect(await module.get(Products).findOne()).toBe(2);
  expect(await cache.getOrLoad('k', async ({ signal }) => signal.aborted, { ttl: '1m' })).toBe(
    false,
  );
  await cache.set('k', 1, { ttl: '1m' });
  await Promise.all([cache.evict('k'), cache.expire('k'), cache.evictTags('t'), cache.clear()]);
  expect(await cache.peek('k')).toBeUndefined();
  expect(await server.admin.info('stats')).toMatch(/total_connections_received:1\b/);

  expect(await locks.withLock('job', () => server.admin.keys('*:lock'))).toHaveLength(1);
});
