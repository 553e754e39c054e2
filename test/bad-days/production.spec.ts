import { expect, it } from '@jest/globals';
import { Injectable } from '@nestjs/common';
import { type CacheGuardOptions, HotCache } from 'nestjs-cache-guard';
import { startApp } from '../support/app.js';
import { gate, until } from '../support/async.js';
import { RedisServer } from '../support/redis-server.js';
import { Database, range, type Row } from './harness.js';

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
