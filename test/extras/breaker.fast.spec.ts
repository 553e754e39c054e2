import { describe, expect, it, jest } from '@jest/globals';
import { ForbiddenException } from '@nestjs/common';
import type { CacheGuardOptions } from 'nestjs-cache-guard';
import { CacheLoadRefusedError, CacheLoadTimeoutError } from 'nestjs-cache-guard';
import { AsyncLocalStorage } from 'node:async_hooks';
import { startApp } from '../support/app.js';
import { gate, rejection, times, track } from '../support/async.js';
import { advance, settle, useFakeClock } from '../support/clock.js';
import { range } from '../support/database.js';
import { SHAPES, type Shape, type Shop, startShop } from '../support/shop.js';

useFakeClock();

const DOWN = new Error('The database is down.');
const fail = () => Promise.reject(DOWN);
const OLD = { id: 1, price: 10 };
const NEW = { id: 1, price: 11 };

/** Id 1 has an expired entry, with the old price. */
async function expire(shop: Shop) {
  await shop.find(1);
  jest.advanceTimersByTime(61_000);
  shop.db.prices.set(1, 11);
  shop.db.queries.length = 0;
  return shop;
}

describe.each(SHAPES)('breaker, on a method for %s', (shape) => {
  const breaker = { failures: 2, openFor: '10s' };
  const REFUSED = { code: 'CACHE_LOAD_REFUSED', reason: 'breaker' };

  async function trip({ db, find }: Shop) {
    db.during = fail;
    for (const id of [4, 5]) await find(id).catch(() => {});
    db.queries.length = 0;
  }

  it('opens after failures in a row, lets one load try for each openFor, and closes', async () => {
    const shop = await startShop(shape, { breaker });
    const { find, db, eventsOf, counts, method, logs } = shop;
    await trip(shop);
    await expect(find(1)).rejects.toBeInstanceOf(CacheLoadRefusedError);

    for (const trials of [1, 2]) {
      await advance(9_999, 10_000);
      await expect(find(1)).rejects.toMatchObject({ ...REFUSED, key: 'product:1' });
      await advance(1);
      const slow = gate();
      db.during = slow.pass;
      const trial = track(find(1));
      await settle();
      await expect(find(2)).rejects.toMatchObject(REFUSED);
      slow.fail(DOWN);
      await settle();
      expect([trial.error, db.queries.length]).toEqual([DOWN, trials]);
    }

    db.during = () => {};
    await advance(10_000, 10_000);
    expect([await find(1), await find(2)]).toMatchObject([{ id: 1 }, { id: 2 }]);
    expect(eventsOf('breaker')).toEqual(
      ['open', 'closed'].map((state) => ({ type: 'breaker', method, state })),
    );
    expect(counts().refusals).toBe(5);
    expect(eventsOf('refused')).toHaveLength(5);
    expect(logs.map(({ message }) => message)).toEqual([
      `${method} keeps failing, so its breaker is open.`,
      `${method} works, so its breaker is closed.`,
    ]);
  });

  it('lets one load try when many calls come at once, and counts each refused call', async () => {
    const shop = await startShop(shape, { breaker });
    await trip(shop);
    await advance(10_000, 10_000);
    const signals = range(0, 10).map(() => new AbortController().signal);
    const calls = range(0, 20).map((index) =>
      track(shop.find(100 + (index % 10), signals[index % 10])),
    );
    await settle();
    expect(shop.db.queries).toHaveLength(1);
    expect(calls.filter(({ error }) => error.reason === 'breaker')).toHaveLength(18);
    expect(shop.counts().refusals).toBe(18);
  });

  it('counts neither failures with a success between them, nor answers, nor aborts', async () => {
    const { find, db, eventsOf } = await startShop(shape, { breaker });
    const controller = new AbortController();
    const abort = () => (controller.abort(), fail());
    const forbid = () => Promise.reject(new ForbiddenException());
    for (const [id, during] of [fail, () => {}, fail, forbid, forbid, fail, abort].entries()) {
      db.during = during;
      await find(100 + id, controller.signal).catch(() => {});
    }
    expect([db.queries.length, eventsOf('breaker')]).toEqual([7, []]);
  });

  it('counts a load that hangs, and refuses what queued behind it', async () => {
    const policy = { breaker: { ...breaker, failures: 1 }, loadTimeout: '1s' };
    const { find, db } = await startShop(shape, policy, { maxConcurrentLoads: 1 });
    db.during = gate().pass;
    const first = track(find(1));
    await settle();
    const second = track(find(2));
    await advance(1_000);
    expect(first.error).toBeInstanceOf(CacheLoadTimeoutError);
    expect([second.error, db.queries]).toMatchObject([REFUSED, [[1]]]);
  });

  it('counts a load that hangs on after its caller has aborted, and fails its other calls', async () => {
    const signalOf = (_id: unknown, signal?: AbortSignal) => signal;
    const policy = { breaker: { ...breaker, failures: 1 }, loadTimeout: '1s', signalOf };
    const { find, db, eventsOf } = await startShop(shape, policy);
    db.during = gate().pass;
    const client = new AbortController();
    const [, other] = [track(find(1, client.signal)), track(find(1))];
    await settle();
    client.abort();
    await advance(1_000);
    expect(eventsOf('breaker')).toMatchObject([{ state: 'open' }]);
    expect(other.error).toBeInstanceOf(CacheLoadTimeoutError);
  });

  it('leaves hits alone, and gives the stale value or else the fallback', async () => {
    const fallback = (error: any, id: number) => ({ id, price: error.reason });
    const shop = await expire(await startShop(shape, { breaker, staleIfError: true, fallback }));
    await shop.find(2);
    await trip(shop);
    const rows = await Promise.all([1, 2, 3].map((id) => shop.find(id)));
    expect(rows.map((row) => row!.price)).toEqual([10, 10, 'breaker']);
    expect(shop.db.queries).toEqual([]);
  });

  it('stops background refreshes, and is closed by one', async () => {
    const shop = await expire(await startShop(shape, { breaker, strategy: 'logical-expire' }));
    await trip(shop);
    shop.db.during = () => {};
    expect(await shop.find(1)).toEqual(OLD);
    await advance(10_000);
    expect(shop.db.queries).toEqual([]);

    expect(await shop.find(1)).toEqual(OLD);
    await settle();
    expect(await shop.find(1)).toEqual(NEW);
    expect(shop.eventsOf('breaker').at(-1)).toMatchObject({ state: 'closed' });
  });

  it('is not opened again by loads that began before it last opened', async () => {
    const shop = await startShop(shape, { breaker });
    const hanging = gate();
    shop.db.during = hanging.pass;
    for (const id of [100, 101]) await (track(shop.find(id)), settle());
    await trip(shop);
    shop.db.during = () => {};
    await advance(10_000);
    await shop.find(1);
    hanging.fail(DOWN);
    await settle();
    expect(await shop.find(2)).toMatchObject({ id: 2 });
  });

  it('is one for each method', async () => {
    const shop = await startShop(shape, { breaker });
    await trip(shop);
    shop.db.during = () => {};
    const other = shape === 'one id' ? shop.products.findMany([1]) : shop.products.findOne(1);
    expect([await other].flat()).toEqual([OLD]);
  });
});

const breaker = { failures: 2, openFor: '1h' };

async function start(shape: Shape, policy: object, options: Partial<CacheGuardOptions> = {}) {
  const tenant = new AsyncLocalStorage<string>();
  const scope = () => tenant.getStore();
  const shop = await startShop(shape, policy, { scope, ...options });
  return { ...shop, scope, findAs: (name: string, id: number) => tenant.run(name, shop.find, id) };
}

describe.each(SHAPES)('The breaker of one tenant, on a method for %s', (shape) => {
  it('does not shut out another', async () => {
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
});

it('Each source of getOrLoad has its own breaker, with its own numbers', async () => {
  const { cache, eventsOf } = await startApp({ redis: 'in-process', defaults: { ttl: '1h' } });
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
  // Fake timers are slow by the thousand.
  jest.useRealTimers();
  const defaults = { ttl: '1h', breaker: { failures: 1, openFor: '1h' } };
  const { cache } = await startApp({ redis: 'in-process', defaults });
  const fail = (key: string) => rejection(cache.getOrLoad(key, () => Promise.reject(DOWN)));
  await fail('first');
  await fail('second');
  await times(9_999, (index) => fail(String(index)));
  expect(await fail('second')).toMatchObject({ reason: 'breaker' });
  expect(await fail('first')).toBe(DOWN);
});
