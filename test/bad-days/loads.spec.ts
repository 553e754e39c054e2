import { beforeAll, describe, expect, it } from '@jest/globals';
import { Injectable } from '@nestjs/common';
import { cacheTag, HotCache } from 'nestjs-cache-guard';
import { startApp } from '../support/app.js';
import { gate, rejection, times, until } from '../support/async.js';
import { RedisServer } from '../support/redis-server.js';
import { Relay } from '../support/relay.js';
import { Database, range } from './harness.js';

let redis: RedisServer;
beforeAll(async () => void (redis = await RedisServer.start()));

describe.each([undefined, 20])('maxLoadsInOutage, with maxConcurrentLoads: %p', (limit) => {
  /** Reads of the keys `lost:…` get no answer, while Redis answers all else. */
  async function start() {
    const [relay, db, held] = [await Relay.start(redis), new Database(), gate()];
    const limits = { maxLoadsInOutage: 3, maxConcurrentLoads: limit };
    const app = await startApp({ redis: relay.url, ...limits, defaults: { ttl: '1h' } });
    await app.cache.getOrLoad('connected', async () => 1);
    relay.errorFor = (command) => (command.includes('lost:') ? 'ERR not this key' : undefined);
    db.during = held.pass;
    const read = (id: number, policy = {}) =>
      app.cache.getOrLoad(`lost:${id}`, () => db.select([id]), policy);
    return { ...app, db, held, read };
  }

  it('limits the reads that gave up on a Redis that is not down, and no others', async () => {
    const { cache, db, held, read, eventsOf } = await start();
    const calls = times(30, (id) => read(id));
    await until(() => eventsOf('wait').length + db.running === 30);
    expect(await cache.getOrLoad('other', async () => 'loaded')).toBe('loaded');
    held.open();
    await calls;
    expect([db.peak, db.queries.length, eventsOf('degraded')]).toEqual([3, 30, []]);
  });

  it('loses no place to calls that leave the queue', async () => {
    const { db, held, read } = await start();
    const first = times(3, (id) => read(id));
    await until(() => db.running === 3);
    const errors = await times(10, (id) => rejection(read(10 + id, { waitTimeout: 0 })));
    expect(errors).toMatchObject(Array(10).fill({ code: 'CACHE_WAIT_TIMEOUT' }));
    held.open();
    await first;

    const next = gate();
    db.during = next.pass;
    const calls = Promise.all(range(20, 3).map((id) => read(id)));
    await until(() => db.running === 3);
    next.open();
    await calls;
  });
});

it('A query that starts only when it is awaited runs inside its load', async () => {
  let runs = 0;
  const lazy = <T>(query: () => Promise<T>) =>
    ({ then: (resolve, reject) => query().then(resolve, reject) }) as Promise<T>;

  @Injectable()
  class Products {
    @HotCache({ ttl: '1h', waitTimeout: '5s' })
    async price() {
      return 10;
    }

    @HotCache({ ttl: '1h' })
    page() {
      return lazy(() => (runs++, cacheTag('page'), this.price()));
    }
  }
  const options = { redis: redis.url, maxConcurrentLoads: 1 };
  const { module, cache } = await startApp(options, { providers: [Products] });
  const products = module.get(Products);
  expect([await products.page(), await products.page(), runs]).toEqual([10, 10, 1]);
  await cache.evictTags('page');
  expect([await products.page(), runs]).toEqual([10, 2]);
});
