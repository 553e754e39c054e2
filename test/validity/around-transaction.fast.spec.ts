import { describe, expect, it, jest } from '@jest/globals';
import { Injectable } from '@nestjs/common';
import { type CacheGuardOptions, HotCache, HotCacheEvict, HotCacheMany } from 'nestjs-cache-guard';
import { AsyncLocalStorage } from 'node:async_hooks';
import { startApp } from '../support/app.js';
import { gate, rejection } from '../support/async.js';

@Injectable()
class Prices {
  price = 10;

  @HotCache({ key: (id) => `price:${id}`, tags: 'prices' })
  async find(_id: number) {
    return this.price;
  }

  @HotCacheMany({ key: (id) => `price:${id}`, tags: 'prices' })
  async findMany(ids: number[]) {
    return new Map(ids.map((id) => [id, this.price]));
  }

  @HotCacheEvict({ methods: { find: (id) => [id] } })
  async update(_id: number, wait?: () => Promise<void>) {
    await wait?.();
  }
}

async function start(options: Partial<CacheGuardOptions> = {}) {
  const all = { redis: 'in-process', defaults: { ttl: '1h' }, ...options };
  const app = await startApp(all, { providers: [Prices] });
  const handle = app.cache.of(Prices, 'find');
  const state = async () => (await handle.inspect(1)).state;

  /** Runs `work` in a transaction that stays open, and returns what ends it. */
  async function begin(work: () => Promise<unknown>) {
    const end = gate();
    const running = app.cache.aroundTransaction(() => work().then(end.pass));
    await Promise.race([end.reached, running]);
    return {
      commit: () => (end.open(), running),
      rollBack: (error: Error) => (end.fail(error), running),
    };
  }
  return { ...app, prices: app.module.get(Prices), handle, state, begin };
}

type Shop = Awaited<ReturnType<typeof start>>;

it('reads past the cache in every way, and stores nothing', async () => {
  const { cache, prices, handle } = await start();
  await prices.find(1);
  prices.price = 11;

  await cache.aroundTransaction(async () => {
    expect(await prices.find(1)).toBe(11);
    expect([...(await prices.findMany([1, 2])).values()]).toEqual([11, 11]);
    expect(await cache.getOrLoad('price:1', async () => 11)).toBe(11);
    expect([await handle.peek(1), await cache.peek('price:1')]).toEqual([undefined, undefined]);
  });

  expect([(await handle.peek(1))?.value, await handle.peek(2)]).toEqual([10, undefined]);
});

it("holds a decorator's evictions, sends each once, and caches for others meanwhile", async () => {
  const { prices, begin, state, eventsOf } = await start();
  const { commit } = await begin(() => Promise.all([1, 2, 1].map((id) => prices.update(id))));
  await prices.find(1);
  expect([await state(), eventsOf('evict')]).toEqual(['fresh', []]);

  await commit();

  expect(await state()).toBe('missing');
  expect(eventsOf('evict')).toMatchObject([{ keys: ['price:1', 'price:2'] }]);
});

it('evicts after a rollback too, and rejects with its error', async () => {
  const { prices, begin, state } = await start();
  const { rollBack } = await begin(() => prices.update(1));
  await prices.find(1);
  const error = new Error('rolled back');

  expect(await rejection(rollBack(error))).toBe(error);
  expect(await state()).toBe('missing');
});

it.each<[string, (shop: Shop) => Promise<unknown>, string]>([
  ['evict', ({ cache }) => cache.evict('price:1'), 'missing'],
  ['expire', ({ cache }) => cache.expire('price:1'), 'stale'],
  ['evictTags', ({ cache }) => cache.evictTags('prices'), 'evicted'],
  ['clear', ({ cache }) => cache.clear(), 'missing'],
  ['set', ({ cache }) => cache.set('price:1', 11), 'missing'],
  ["a handle's evict", ({ handle }) => handle.evict(1), 'missing'],
  ["a handle's set", ({ handle }) => handle.set([1], 11), 'missing'],
  ["a handle's refresh", ({ handle }) => handle.refresh(1), 'missing'],
  ["a batch's set", ({ cache }) => cache.of(Prices, 'findMany').set([[1]], new Map()), 'missing'],
])('%s takes the entry away at once, and again at the end', async (_, operate, after) => {
  const shop = await start();
  await shop.prices.find(1);
  const { commit } = await shop.begin(() => operate(shop));
  expect(await shop.state()).toBe(after);
  await shop.prices.find(1);
  expect(await shop.state()).toBe('fresh');

  await commit();

  expect(await shop.state()).toBe(after);
});

it('evicts each key in the scope that it had', async () => {
  let tenant: string | undefined;
  const { cache, prices } = await start({ scope: () => tenant });
  for (tenant of ['a', 'b', 'c']) await prices.find(1);

  await cache.aroundTransaction(async () => {
    for (tenant of ['a', 'b']) await prices.update(1);
    tenant = undefined;
  });

  const found = ['a', 'b', 'c'].map((scope) => cache.peek('price:1', { scope }));
  expect((await Promise.all(found)).map(Boolean)).toEqual([false, false, true]);
});

describe('nested and unawaited work', () => {
  it('an inner transaction leaves its evictions to the outermost, even if it fails', async () => {
    const { cache, prices, begin, state } = await start();
    await prices.find(1);
    const inner = () => prices.update(1).then(() => Promise.reject(new Error()));
    const { commit } = await begin(() => rejection(cache.aroundTransaction(inner)));
    expect(await state()).toBe('fresh');

    await commit();

    expect(await state()).toBe('missing');
  });

  it('an inner transaction that outlives the outer evicts when it ends itself', async () => {
    const { cache, prices, begin, state } = await start();
    const inner = await cache.aroundTransaction(() => begin(() => prices.update(1)));
    await prices.find(1);

    await inner.commit();

    expect(await state()).toBe('missing');
  });

  it('other work that outlives it evicts at once and is cached, while another is open', async () => {
    const { cache, prices, begin, state } = await start();
    const other = await begin(async () => {});
    await prices.find(1);
    const slow = gate();
    let late!: Promise<string[]>;
    await cache.aroundTransaction(async () => {
      const read = () => prices.find(1).then(state);
      late = prices.update(1, slow.pass).then(async () => [await state(), await read()]);
    });

    slow.open();

    expect(await late).toEqual(['missing', 'fresh']);
    await other.commit();
  });

  it('covers a promise that starts its work only when it is awaited', async () => {
    const { cache, prices, state } = await start();
    const lazy: PromiseLike<number> = { then: (resolve) => prices.find(1).then(resolve) };

    expect(await cache.aroundTransaction(() => lazy)).toBe(10);
    expect(await state()).toBe('missing');
  });
});

it('gives its evictions to deferEvict once, at the end, and not if it has none', async () => {
  const deferred: (() => Promise<void>)[] = [];
  const { cache, prices, state } = await start({
    deferEvict: (evict) => void deferred.push(evict),
  });
  await prices.find(1);

  await cache.aroundTransaction(() => prices.find(1));
  await cache.aroundTransaction(() => prices.update(1).then(() => prices.update(2)));

  expect([deferred.length, await state()]).toEqual([1, 'fresh']);
  await deferred[0]!();
  expect(await state()).toBe('missing');
});

it('costs a hit no look at the async context once it has ended', async () => {
  const { cache, prices } = await start();
  await prices.find(1);
  const getStore = jest.spyOn(AsyncLocalStorage.prototype, 'getStore');
  const disable = jest.spyOn(AsyncLocalStorage.prototype, 'disable');
  await rejection(cache.aroundTransaction(() => prices.find(1).then((p) => Promise.reject(p))));
  const looks = getStore.mock.calls.length;

  await prices.find(1);

  const counts = [getStore.mock.calls.length - looks, disable.mock.calls.length];
  jest.restoreAllMocks();
  expect([looks > 0, ...counts]).toEqual([true, 0, 1]);
});

it('only runs the work while the cache is disabled, and refuses a promise for it', async () => {
  const { cache, prices } = await start({ enabled: false });

  expect(await cache.aroundTransaction(() => prices.update(1).then(() => 'done'))).toBe('done');
  await expect(cache.aroundTransaction(prices.find(1) as never)).rejects.toThrow('be a function');
});
