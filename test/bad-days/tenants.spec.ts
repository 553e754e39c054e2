import { beforeAll, describe, expect, it } from '@jest/globals';
import type { CacheGuardOptions } from 'nestjs-cache-guard';
import { AsyncLocalStorage } from 'node:async_hooks';
import { startApp } from '../support/app.js';
import { gate, rejection, times, until } from '../support/async.js';
import { RedisServer } from '../support/redis-server.js';
import { range, type Shape, SHAPES, startShop } from './harness.js';

const DOWN = new Error('The database is down.');
const breaker = { failures: 2, openFor: '1h' };

let redis: RedisServer;
beforeAll(async () => void (redis = await RedisServer.start()));

async function start(shape: Shape, policy: object, options: Partial<CacheGuardOptions> = {}) {
  const tenant = new AsyncLocalStorage<string>();
  const scope = () => tenant.getStore();
  const shop = await startShop(shape, policy, { redis: redis.url, scope, ...options });
  return { ...shop, scope, findAs: (name: string, id: number) => tenant.run(name, shop.find, id) };
}

describe.each(SHAPES)('One tenant does not shut out another, on a method for %s', (shape) => {
  it('when its database is down', async () => {
    const { findAs, db, scope, eventsOf, method } = await start(shape, { breaker });
    db.during = () => scope() === 'a' && Promise.reject(DOWN);
    for (const id of [1, 2]) {
      expect(await rejection(findAs('a', id))).toBe(DOWN);
      expect(await findAs('b', id)).toMatchObject({ id });
    }
    expect(await rejection(findAs('a', 3))).toMatchObject({ reason: 'breaker' });
    expect(await findAs('b', 3)).toMatchObject({ id: 3 });
    expect(eventsOf('breaker')).toEqual([{ type: 'breaker', method, scope: 'a', state: 'open' }]);
  });

  it('when it floods with unknown ids', async () => {
    const knownIds = { all: () => [1], unknownPerSecond: 3 };
    const { findAs, db } = await start(shape, { knownIds });
    let unknown = 1_000;
    const flood = async (name: string) => {
      const all = await Promise.allSettled(
        range((unknown += 20), 20).map((id) => findAs(name, id)),
      );
      return all.some(({ status }) => status === 'rejected');
    };
    await until(() => flood('b'));
    // A second of the flood alone, after which the other tenant's ration is new.
    const over = performance.now() + 1_100;
    await until(async () => (await flood('a')) && performance.now() > over);

    for (const id of [7, 8, 9]) db.prices.set(id, 10);
    const [, ...found] = await Promise.all([flood('a'), ...[7, 8, 9].map((id) => findAs('b', id))]);
    expect(found).toMatchObject([{ id: 7 }, { id: 8 }, { id: 9 }]);
  });

  it('when it fills the queue for slots', async () => {
    const { findAs, db, eventsOf } = await start(shape, { maxBatch: 1 }, { maxConcurrentLoads: 1 });
    const held = gate();
    db.during = held.pass;
    const calls = range(100, 30).map((id) => findAs('a', id));
    await until(() => eventsOf('wait').length === 29);
    calls.push(findAs('b', 1), findAs('b', 2), findAs('c', 3));
    await until(() => eventsOf('wait').length === 32);
    held.open();
    await Promise.all(calls);
    expect(db.queries.slice(1, 6).flat()).toEqual(expect.arrayContaining([1, 2, 3]));
  });
});

it('Each source of getOrLoad has its own breaker, with its own numbers', async () => {
  const { cache, eventsOf } = await startApp({ redis: redis.url, defaults: { ttl: '1h' } });
  const fail = (key: string, failures: number) =>
    rejection(
      cache.getOrLoad(key, () => Promise.reject(DOWN), { breaker: { ...breaker, failures } }),
    );
  await fail('rates:eur', 1);
  expect(await fail('rates:usd:today', 1)).toMatchObject({ reason: 'breaker' });
  expect([await fail('user:1', 2), await fail('user:2', 2)]).toEqual([DOWN, DOWN]);
  expect(await cache.getOrLoad('weather:oslo', async () => 'rain', { breaker })).toBe('rain');
  expect(eventsOf('breaker').map(({ source }) => source)).toEqual(['rates', 'user']);
});

it('A process keeps 10,000 breakers, and forgets the one that was used longest ago', async () => {
  const defaults = { ttl: '1h', breaker: { failures: 1, openFor: '1h' } };
  const { cache } = await startApp({ redis: 'in-process', defaults });
  const fail = (key: string) => rejection(cache.getOrLoad(key, () => Promise.reject(DOWN)));
  await fail('first');
  await fail('second');
  await times(9_999, (index) => fail(String(index)));
  expect(await fail('second')).toMatchObject({ reason: 'breaker' });
  expect(await fail('first')).toBe(DOWN);
});
