import { describe, expect, it, jest } from '@jest/globals';
import { Injectable } from '@nestjs/common';
import { type CacheGuardOptions, HotCache } from 'nestjs-cache-guard';
import { setImmediate } from 'node:timers/promises';
import { ENDLESS_LEASE, startApp, uniqueNamespace } from '../support/app.js';
import { gate, sleep, times, until } from '../support/async.js';
import { onCleanUp } from '../support/cleanup.js';
import { Database, type Row, range } from '../support/database.js';
import { RedisServer } from '../support/redis-server.js';
import { QUICK, SHAPES, startShops } from '../support/shop.js';

const OLD = { id: 1, price: 10 };
const NEW = { id: 1, price: 11 };
const UNAVAILABLE = { code: 'CACHE_UNAVAILABLE' };

describe.each(SHAPES)('outageTtl, on a method for %s', (shape) => {
  const start = (policy = {}, size = 1) =>
    startShops(size, shape, { outageTtl: '5m', ...policy }, QUICK);

  it('serves what was loaded or read while Redis is frozen, and not once it is back', async () => {
    const { shops, db, redis } = await start({}, 2);
    for (const { find } of shops) await Promise.all([find(1), find(100)]);
    db.queries.length = 0;
    db.prices.set(1, 11);
    redis.freeze();

    for (const { find, counts, eventsOf, method } of shops) {
      expect([await find(1), await find(100)]).toEqual([OLD, null]);
      expect(counts().outageHits).toBe(2);
      expect(eventsOf('outage-hit')[0]).toEqual({
        type: 'outage-hit',
        key: 'product:1',
        scope: null,
        method,
      });
    }
    expect(db.queries).toEqual([]);
    redis.thaw();
    await until(() => shops.every(({ cache }) => !cache.stats().degraded));
    await redis.admin.flushall();
    expect(await shops[0].find(1)).toEqual(NEW);
    expect(shops[0].counts().outageHits).toBe(2);
  });

  it('loads a new key once in the outage, also for calls that come during that load', async () => {
    const { find, db, stop, counts } = await start();
    await stop();
    const slow = gate();
    db.during = slow.pass;
    const first = find(1);
    await slow.reached;
    const late = find(1);
    await until(() => counts().misses === 2);
    slow.open();
    expect([await first, await late, await find(1)]).toEqual([OLD, OLD, OLD]);
    expect(db.queries).toEqual([[1]]);
  });

  it('keeps the new value when a read of the old one is sent just before its commit', async () => {
    const { find, db, stop, cache } = await start({ staleIfError: true });
    await find(1);
    await cache.expire('product:1');
    db.prices.set(1, 11);
    const slow = gate();
    db.during = slow.pass;
    const first = find(1);
    await slow.reached;
    // The two values must not be of the same millisecond.
    await until(async () => (await cache.inspect('product:1')).age! > 2);
    slow.open();
    await Promise.all([first, find(1)]);
    await stop();
    expect([await find(1), db.queries]).toEqual([NEW, []]);
  });

  it('changes nothing while Redis answers reads but takes no writes', async () => {
    const { find, db, redis, counts } = await start();
    await redis.admin.config('SET', 'maxmemory', '1');
    const slow = gate();
    db.during = slow.pass;
    const first = find(1);
    await slow.reached;
    db.prices.set(1, 11);
    const late = find(1);
    await until(() => counts().misses === 2);
    slow.open();
    expect([await first, await late, counts().outageHits]).toEqual([OLD, NEW, 0]);
  });

  it('drops what this process evicts, by key or tag, also during a load', async () => {
    const { find, db, stop, cache } = await start({ tags: ['products'] });
    await find(1);
    await stop();
    db.prices.set(1, 11);
    await expect(cache.evict('product:1')).rejects.toMatchObject(UNAVAILABLE);
    const slow = gate();
    db.during = slow.pass;
    const overtaken = find(1);
    await slow.reached;
    db.prices.set(1, 12);
    await expect(cache.evictTags('products')).rejects.toMatchObject(UNAVAILABLE);
    const late = find(1);
    slow.open();
    expect([await overtaken, await late]).toEqual([NEW, { id: 1, price: 12 }]);
  });

  it('drops what another process had evicted before the outage', async () => {
    const { shops, find, db, stop } = await start({ memoryTtl: '1m' }, 2);
    await Promise.all([find(1), find(2)]);
    db.prices.set(1, 11).set(2, 22);
    await shops[1].cache.evict(['product:1', 'product:2']);
    // Notices come in order, so the first has come too.
    await until(async () => (await find(2))!.price === 22);
    await stop();
    expect(await find(1)).toEqual(NEW);
  });

  it.each([{ outageTtl: '50ms' }, { ttl: '50ms' }])('serves nothing past %j', async (policy) => {
    const { find, db, stop } = await start(policy);
    await find(1);
    db.prices.set(1, 11);
    await stop();
    await until(async () => (await find(1))!.price === 11, 10_000);
    expect(db.queries).toEqual([[1]]);
  });

  it("serves a stale value under 'logical-expire', and refreshes it in the outage", async () => {
    const { find, db, stop, eventsOf } = await start({ strategy: 'logical-expire', ttl: '50ms' });
    await find(1);
    db.prices.set(1, 11);
    await stop();
    await until(async () => (await find(1))!.price === 11);
    expect(eventsOf('miss')).toHaveLength(1);
    expect(eventsOf('load')[1]).toMatchObject({ background: true });
  });

  it('gives a stale value when the database fails too', async () => {
    const { find, db, stop, counts } = await start({ staleIfError: true, ttl: '50ms' });
    await find(1);
    db.during = () => Promise.reject(new Error('The database is down.'));
    await stop();
    await until(async () => (expect(await find(1)).toEqual(OLD), counts().staleHits > 0));
  });
});

describe.each(SHAPES)('softTimeout in a fleet, on a method for %s', (shape) => {
  it("gives the stale value while another process's load hangs, and adds no load", async () => {
    const { shops, db, find, cache } = await startShops(2, shape, { softTimeout: '20ms' });
    await find(1);
    await cache.expire('product:1');
    const slow = gate();
    db.during = slow.pass;
    db.prices.set(1, 11);
    expect(await find(1)).toEqual(OLD);
    await slow.reached;
    expect(await shops[1].find(1)).toEqual(OLD);
    slow.open();
    await until(async () => (await shops[1].find(1))!.price === 11);
    expect(db.queries).toEqual([[1], [1]]);
  });
});

describe('while Redis is away', () => {
  it('without Redis, no call fails for waiting through a load that it could not take', async () => {
    const doomed = await RedisServer.start();
    const { cache, eventsOf } = await startApp({
      ...ENDLESS_LEASE,
      defaults: { ttl: '1h' },
      redis: doomed.url,
      redisTimeout: 250,
    });
    await doomed.kill();
    await until(async () => (await cache.peek('a'), cache.stats().degraded));
    jest.useFakeTimers({ doNotFake: ['setImmediate', 'nextTick'] });
    onCleanUp(() => jest.useRealTimers());

    const load = () => new Promise((resolve) => setTimeout(resolve, 750, 'row'));
    const calls: Promise<unknown>[] = [];
    for (let time = 0; time < 4_000; time += 50) {
      if (time < 2_000 && time % 100 === 0) {
        calls.push(cache.getOrLoad('a', load, { waitTimeout: '1s' }).catch(String));
      }
      for (let tick = 0; tick < 5; tick++) await setImmediate();
      jest.advanceTimersByTime(50);
    }
    expect(await Promise.all(calls)).toEqual(Array(20).fill('row'));
    expect(eventsOf('load').length).toBeLessThanOrEqual(4);
  });

  it('in an outage, a late call may sit out the load before the one that it shares', async () => {
    const own = await RedisServer.start();
    await own.kill();
    const { cache } = await startApp({
      redis: own.url,
      defaults: { ttl: '1m', loadTimeout: 1_500, waitTimeout: 1_500 },
    });
    let loads = 0;
    const call = () => cache.getOrLoad('k', () => sleep(800, ++loads));
    const first = call();
    await until(() => loads === 1);
    expect(await Promise.all([first, call(), call()])).toEqual([1, 2, 2]);
  });

  it('a wait for a quorum lock that stands in never fails a read', async () => {
    const [dead, ...members] = await times(4, () => RedisServer.start());
    await dead!.kill();
    const lock = { quorum: members.map(({ url }) => url) };
    const namespace = uniqueNamespace();
    const [one, other] = await times(2, () =>
      startApp({ redis: dead!.url, namespace, defaults: { ttl: '1m' }, lock }),
    );
    const loading = gate<string>();
    const first = one!.cache.getOrLoad('k', loading.pass);
    await loading.reached;

    expect(await other!.cache.getOrLoad('k', async () => 'own', { waitTimeout: 20 })).toBe('own');
    expect(other!.eventsOf('bypass')).toMatchObject([{ reason: 'starving' }]);
    loading.open('first');
    await first;
  });
});

const recommended = (redis: string): CacheGuardOptions => ({
  redis,
  maxConcurrentLoads: 20,
  maxLoadsInOutage: 4,
  defaults: {
    ttl: '5m',
    staleTtl: '1h',
    softTimeout: '500ms',
    loadTimeout: '10s',
    outageTtl: '5m',
    breaker: { failures: 5, openFor: '10s' },
  },
});

@Injectable()
class Products {
  readonly db = new Database();

  @HotCache({
    key: (id) => `product:${id}`,
    knownIds: {
      all() {
        return this.db.ids();
      },
    },
  })
  async findOne(id: number): Promise<Row | null> {
    return (await this.db.select([id]))[0] ?? null;
  }
}

it('the recommended set-up keeps answering through a flood, a hang, an outage and a dead database', async () => {
  const redis = await RedisServer.start();
  const { module, cache, eventsOf } = await startApp(
    { ...recommended(redis.url), settleTime: '1s' },
    {
      providers: [Products],
    },
  );
  const products = module.get(Products);
  const { db } = products;
  const prices = (...ids: number[]) =>
    Promise.all(ids.map(async (id) => (await products.findOne(id))?.price));
  await prices(1, 2);
  let unknown = 100;
  await until(async () => {
    await Promise.allSettled(range((unknown += 50), 50).map((id) => prices(id)));
    return cache.stats().refusals > 0;
  });
  expect(await prices(3)).toEqual([10]);

  const slow = gate();
  db.during = slow.pass;
  db.prices.set(1, 11);
  await cache.expire('product:1');
  expect(await prices(1)).toEqual([10]);
  slow.open();
  await until(async () => (await prices(1))[0] === 11);
  // What was loaded just after an eviction is kept for `settleTime` only.
  await until(async () => (await prices(1), db.queries.filter(([id]) => id === 1).length > 2));
  await prices(1);

  await redis.kill();
  db.queries.length = 0;
  expect([await prices(1, 2, 3), db.queries]).toEqual([[11, 10, 10], []]);

  db.during = () => Promise.reject(new Error('The database is down.'));
  for (let call = 0; call < 8; call++) await expect(prices(4)).rejects.toThrow();
  expect([db.queries.length, eventsOf('breaker').length]).toEqual([5, 1]);
  expect(await prices(1, 2, 3)).toEqual([11, 10, 10]);
});
