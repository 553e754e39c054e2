import { describe, expect, it, jest } from '@jest/globals';
import { Injectable } from '@nestjs/common';
import type { CacheGuardOptions, HotCacheOptions, KnownIdsOptions } from 'nestjs-cache-guard';
import { CacheLoadRefusedError, HotCache } from 'nestjs-cache-guard';
import { AsyncLocalStorage } from 'node:async_hooks';
import { LearntKeys } from '../../lib/extras/known-ids/bloom-filter.js';
import { startApp } from '../support/app.js';
import { gate, rejection, track } from '../support/async.js';
import { MINUTE, advance, settle, useFakeClock } from '../support/clock.js';
import { Database, range } from '../support/database.js';
import { SHAPES, type Shape, startShop } from '../support/shop.js';

useFakeClock();

const REFUSED = { code: 'CACHE_LOAD_REFUSED', reason: 'unknown-id' };

function all(this: { db: Database }) {
  return this.db.ids();
}

/** The first miss, of id 1, has set off the filter's build. */
async function start(
  shape: Shape,
  known: Partial<KnownIdsOptions> = {},
  options: Partial<CacheGuardOptions> = {},
  policy = {},
) {
  const shop = await startShop(
    shape,
    { knownIds: { all, unknownPerSecond: 0, ...known }, ...policy },
    options,
  );
  await shop.find(1);
  await settle();
  shop.db.queries.length = 0;
  return shop;
}

describe.each(SHAPES)('knownIds, on a method for %s', (shape) => {
  it('loads ten unknown ids a second, refuses the rest, and loads every known id', async () => {
    const { find, db, counts, eventsOf, method, logs } = await start(shape, {
      unknownPerSecond: undefined,
    });
    const calls = [...range(100, 50), 2, 3].map((id) => track(find(id)));
    await settle();

    expect(db.queries.flat().sort()).toEqual([...range(100, 10), 2, 3]);
    expect(calls.slice(0, 10)).toEqual(Array(10).fill({ value: null }));
    expect(calls[10]!.error).toBeInstanceOf(CacheLoadRefusedError);
    expect(calls[10]!.error).toMatchObject({ ...REFUSED, key: 'product:110', status: 503 });
    expect(counts().refusals).toBe(40);
    expect(eventsOf('refused')[0]).toEqual({
      type: 'refused',
      reason: 'unknown-id',
      key: 'product:110',
      scope: null,
      method,
    });
    expect(logs).toEqual([{ level: 'warn', message: expect.stringContaining('refuses ids') }]);

    await advance(999);
    await expect(find(110)).rejects.toMatchObject(REFUSED);
    await advance(1);
    expect(await find(110)).toBeNull();
  });

  it("does not ration a handle's refresh", async () => {
    const { products, db, cache, find } = await start(shape);
    db.prices.set(9, 90);
    if (shape === 'one id') await cache.of(products, 'findOne').refresh(9);
    else await cache.of(products, 'findMany').refresh([9]);
    expect(await find(9)).toEqual({ id: 9, price: 90 });
  });

  it('gives a refused id its fallback, and stores nothing for it', async () => {
    const fallback = (error: CacheLoadRefusedError, id: number) => ({ id, price: error.reason });
    const { find, cache } = await start(shape, {}, {}, { fallback });
    expect(await find(9)).toEqual({ id: 9, price: 'unknown-id' });
    expect(await cache.inspect('product:9')).toMatchObject({ state: 'missing' });
  });

  it('finds a row that another service inserted, and knows it from then on', async () => {
    const { find, db } = await start(shape, { unknownPerSecond: 2 });
    db.prices.set(9, 90);
    expect([await find(9), await find(8)]).toEqual([{ id: 9, price: 90 }, null]);

    jest.advanceTimersByTime(2 * MINUTE);
    await Promise.all([find(100), find(101)]);
    expect(await find(9)).toEqual({ id: 9, price: 90 });
    await expect(find(8)).rejects.toMatchObject(REFUSED);
  });

  it('knows an id whose key was evicted', async () => {
    const { find, db, cache } = await start(shape);
    db.prices.set(9, 90);
    await expect(find(9)).rejects.toMatchObject(REFUSED);
    await cache.evict('product:9');
    expect(await find(9)).toEqual({ id: 9, price: 90 });
  });

  it('loads unknown ids behind callers and refreshes', async () => {
    const policy = { strategy: 'logical-expire' };
    const { find, db } = await start(
      shape,
      { unknownPerSecond: 10 },
      { maxConcurrentLoads: 1 },
      policy,
    );
    jest.advanceTimersByTime(MINUTE + 1);
    const slow = gate();
    db.during = slow.pass;
    void find(2);
    await settle();
    void find(100);
    void find(3);
    void find(1);
    await settle();
    slow.open();
    await settle();
    expect(db.queries).toEqual([[2], [3], [1], [100]]);
  });

  it('refuses what queued before the first filter came', async () => {
    const knownIds = { all, unknownPerSecond: 0 };
    const { find, db } = await startShop(shape, { knownIds }, { maxConcurrentLoads: 1 });
    const slow = gate();
    db.during = slow.pass;
    db.ids = () => listing.pass() as never;
    const listing = gate<number[]>();
    void find(1);
    await settle();
    const calls = [100, 2, 101].map((id) => track(find(id)));
    await settle();
    listing.open([1, 2]);
    await settle();
    slow.open();
    await settle();

    expect(db.queries).toEqual([[1], [2]]);
    expect(calls).toMatchObject([{ error: REFUSED }, { value: { id: 2 } }, { error: REFUSED }]);
  });
});

describe.each(SHAPES)('a tenant that floods with unknown ids, on a method for %s', (shape) => {
  it('does not use up the ration of another', async () => {
    const tenant = new AsyncLocalStorage<string>();
    const knownIds = { all: () => [1], unknownPerSecond: 3 };
    const { find, db } = await startShop(shape, { knownIds }, { scope: () => tenant.getStore() });
    const ask = async (name: string, ids: number[]) => {
      const calls = ids.map((id) => track(tenant.run(name, find, id)));
      await settle();
      return calls;
    };
    for (const name of 'ab') await ask(name, [1]);
    for (const id of [7, 8, 9]) db.prices.set(id, 10);

    expect((await ask('a', range(100, 20))).at(-1)).toMatchObject({ error: REFUSED });

    expect(await ask('b', [7, 8, 9])).toMatchObject([7, 8, 9].map((id) => ({ value: { id } })));
  });
});

describe('a batch of known and unknown ids', () => {
  it('loads them in separate runs, and leaves out those that its fallback answers with null', async () => {
    const { products, db } = await start(
      'a batch',
      { unknownPerSecond: 2 },
      {},
      { fallback: () => null },
    );
    db.prices.set(9, 90);
    expect(await products.findMany([9, 2, 100, 101, 3])).toMatchObject([
      { id: 9 },
      { id: 2 },
      { id: 3 },
    ]);
    expect(db.queries).toEqual([
      [9, 100],
      [2, 3],
    ]);
  });
});

describe('the filter', () => {
  it('is built again by the first miss after refreshEvery, and the old one serves meanwhile', async () => {
    const { find, db, cache } = await start('one id');
    db.prices.set(9, 90);
    jest.advanceTimersByTime(9 * MINUTE);
    await expect(find(9)).rejects.toMatchObject(REFUSED);
    await settle();
    expect(db.listings).toBe(1);

    jest.advanceTimersByTime(MINUTE + 1);
    await expect(find(9)).rejects.toMatchObject(REFUSED);
    await settle();
    expect(await find(9)).toEqual({ id: 9, price: 90 });
    expect(db.listings).toBe(2);
    expect(cache.stats().methods['Products.findOne.knownIds']).toMatchObject({ loads: 2 });
  });

  it('keeps what was learnt while it was built', async () => {
    const { find, db, cache } = await start('one id', { unknownPerSecond: 1 });
    const listing = gate<number[]>();
    db.ids = () => listing.pass() as never;
    jest.advanceTimersByTime(11 * MINUTE);
    await find(2);
    await listing.reached;
    db.prices.set(8, 80).set(9, 90);
    await find(8);
    await cache.evict('product:9');
    listing.open([1, 2]);
    await settle();

    jest.advanceTimersByTime(2 * MINUTE);
    await find(100);
    expect([await find(8), await find(9)]).toMatchObject([{ id: 8 }, { id: 9 }]);
    await expect(find(3)).rejects.toMatchObject(REFUSED);
  });

  it('holds up no call while `all` hangs, on one slot, and gives `all` two minutes', async () => {
    const { find, logs } = await start(
      'one id',
      { all: () => new Promise(() => {}) },
      { maxConcurrentLoads: 1 },
    );
    expect(await find(100)).toBeNull();
    await advance(2 * MINUTE, 1_000);
    expect(logs).toEqual([
      { level: 'warn', message: expect.stringContaining('ran past loadTimeout (120000 ms)') },
    ]);
  });

  it('lets `all` call cached methods, its own too, on one slot', async () => {
    async function viaCache(this: any) {
      return [(await this.findOne(1)).id, (await this.findOne(9))?.id ?? 2];
    }
    const { find, db } = await start('one id', { all: viaCache }, { maxConcurrentLoads: 1 });
    db.prices.set(9, 90);
    await expect(find(9_000)).rejects.toMatchObject(REFUSED);

    jest.advanceTimersByTime(11 * MINUTE);
    await find(2);
    await settle();
    jest.advanceTimersByTime(2 * MINUTE);
    expect(await find(9)).toEqual({ id: 9, price: 90 });
  });

  it.each<[string, () => any]>([
    ['a promise', async () => range(1, 2_500)],
    ['a Set', () => new Set(range(1, 2_500))],
    ['text', () => range(1, 2_500).map(String)],
    [
      'an async iterable',
      async function* () {
        yield* range(1, 2_500);
      },
    ],
  ])('takes the ids as %s', async (_, ids) => {
    const { find, db } = await start('one id', { all: ids });
    await Promise.all([2, 1_000, 1_001, 2_500].map((id) => find(id)));
    expect(db.queries).toHaveLength(4);
    await expect(find(2_501)).rejects.toMatchObject(REFUSED);
  });

  it('passes about one unknown id in a thousand', async () => {
    const policy = { fallback: () => null };
    const { products, db } = await start('a batch', { all: () => range(1, 5_000) }, {}, policy);
    await products.findMany(range(1_000_000, 10_000));
    expect(db.queries.flat().length).toBeGreaterThan(3);
    expect(db.queries.flat().length).toBeLessThan(20);
  });

  it.each<[string, () => any, string]>([
    ['throws', () => Promise.reject(new Error('No such table.')), 'No such table.'],
    ['gives rows', () => [{ id: 1 }], 'Give the ids alone'],
    [
      'gives pages',
      async function* () {
        yield [1, 2];
      },
      'Give the ids alone',
    ],
    ['gives a field that is not there', () => [undefined], 'It gave undefined for an id'],
    ['gives nothing', () => undefined, 'must give an array or an async iterable'],
    ['gives too many', () => Array(5_000_001), 'more than 5000000 ids'],
  ])('knows every id, and says why, when `all` %s', async (_, ids, reason) => {
    const { find, logs, eventsOf } = await start('one id', { all: ids });
    expect(await find(100)).toBeNull();
    expect(logs).toEqual([{ level: 'warn', message: expect.stringContaining(reason) }]);
    expect(logs[0]!.message).toContain('Products.findOne takes every id for known');
    expect(eventsOf('error')).toMatchObject([{ method: 'Products.findOne.knownIds' }]);
  });

  it('is dropped when its refresh fails, and tried again a minute later', async () => {
    const { find, db } = await start('one id');
    const ids = jest.spyOn(db, 'ids').mockImplementationOnce(() => JSON.parse('{'));
    jest.advanceTimersByTime(11 * MINUTE);
    await find(2);
    await advance(MINUTE - 1, MINUTE);
    expect(await find(100)).toBeNull();
    await advance(2);
    expect(ids).toHaveBeenCalledTimes(1);

    await find(3);
    await settle();
    await expect(find(101)).rejects.toMatchObject(REFUSED);
  });

  it('is dropped by clear, even while it is built', async () => {
    const { find, db, cache } = await start('one id');
    const listing = gate<number[]>();
    jest.spyOn(db, 'ids').mockImplementationOnce(() => listing.pass() as never);
    db.prices.set(8, 80).set(9, 90);
    await cache.clear();
    expect(await find(100)).toBeNull();

    await listing.reached;
    await cache.clear();
    listing.open([1]);
    await settle();
    expect(await find(8)).toEqual({ id: 8, price: 80 });
    await settle();
    expect(await find(9)).toEqual({ id: 9, price: 90 });
    await expect(find(101)).rejects.toMatchObject(REFUSED);
  });

  it('stops reading ids at shutdown, and logs nothing', async () => {
    let isEnded = false;
    async function* endless() {
      try {
        for (let id = 0; ; id++) yield id;
      } finally {
        isEnded = true;
      }
    }
    const { find, close, logs } = await startShop('one id', { knownIds: { all: endless } });
    await find(1);
    await settle(5);
    await close();
    await settle(5);
    expect([isEnded, logs]).toEqual([true, []]);
  });

  it("ignores the module's defaults", async () => {
    const tags = jest.fn((id: number) => [`tag:${id.toFixed()}`]);
    const { find } = await start('one id', {}, { defaults: { tags } });
    await expect(find(100)).rejects.toMatchObject(REFUSED);
  });

  it('is one for each scope, built in that scope', async () => {
    const tenant = new AsyncLocalStorage<string>();
    const knownIds = {
      all: () => (tenant.getStore() === 'a' ? [1, 2] : [1, 3]),
      unknownPerSecond: 0,
    };
    const { find, cache } = await startShop(
      'one id',
      { knownIds },
      { scope: () => tenant.getStore() },
    );
    const isKnown = (scope: string, id: number) =>
      tenant.run(scope, () => find(id)).then(Boolean, () => false);
    await Promise.all([isKnown('a', 1), isKnown('b', 1)]);
    await cache.evict('product:4', { scope: 'a' });
    await settle();

    expect(await Promise.all([2, 3, 4].map((id) => isKnown('a', id)))).toEqual([true, false, true]);
    expect(await Promise.all([2, 3, 4].map((id) => isKnown('b', id)))).toEqual([
      false,
      true,
      false,
    ]);
  });
});

describe('the key of an id', () => {
  async function startWith(key: HotCacheOptions['key'], ids: (this: any) => unknown[]) {
    @Injectable()
    class Texts {
      constructor(readonly table = 'a') {}

      @HotCache({ ttl: '1m', key, knownIds: { all: ids, unknownPerSecond: 0 } })
      async find(..._args: any[]) {
        return 'row';
      }
    }
    // Two instances with default keys would fail the boot.
    const first = new Texts('a');
    const providers = [
      { provide: 'a', useValue: first },
      { provide: 'b', useValue: key ? new Texts('b') : first },
    ];
    const app = await startApp({ redis: 'in-process' }, { providers });
    const [texts, others] = [app.module.get<Texts>('a'), app.module.get<Texts>('b')];
    return { ...app, texts, others };
  }

  it.each<[string, HotCacheOptions['key'], unknown[], unknown[], unknown[]]>([
    ['a default key, for text', undefined, [2], ['2'], ['3']],
    ['a default key, for a number', undefined, ['2'], [2], [3]],
    ['a default key, for a bigint', undefined, [2n], [2], [3]],
    ['a default key, with more arguments', undefined, [2], [2, { page: 1 }], [3, { page: 1 }]],
    ['a key of two arguments', (id, locale) => `${id}:${locale}`, [2], [2, 'en'], [3, 'en']],
    [
      'a key that needs its second',
      (id, { page }) => `${id}:${page}`,
      [2],
      [2, { page: 1 }],
      [3, { page: 1 }],
    ],
    ['a key that ignores case', (name) => name.toLowerCase(), ['Ann'], ['ANN'], ['Bob']],
    [
      'a key of an object',
      ({ a, b }) => `${a}:${b}`,
      [{ a: 1, b: 2 }],
      [{ b: 2, a: 1 }],
      [{ a: 2, b: 1 }],
    ],
  ])('is matched with %s', async (_, key, ids, known, unknown) => {
    const { texts, cache } = await startWith(key, () => ids);
    await texts.find(typeof known[0] === 'object' ? {} : 'first', ...known.slice(1));
    await settle();

    expect(await texts.find(...known)).toBe('row');
    await expect(texts.find(...unknown)).rejects.toMatchObject(REFUSED);
    await cache.evict(cache.keyFor(texts, 'find', ...unknown));
    expect(await texts.find(...unknown)).toBe('row');
  });

  it('may depend on the instance, which then has a filter of its own', async () => {
    const { texts, others } = await startWith(
      function (this: any, id) {
        return `${this.table}:${id}`;
      },
      function () {
        return this.table === 'a' ? [2] : [3];
      },
    );
    await Promise.all([texts.find(1), others.find(1)]);
    await settle();
    expect([await texts.find(2), await others.find(3)]).toEqual(['row', 'row']);
    await expect(others.find(2)).rejects.toMatchObject(REFUSED);
  });
});

describe('the learnt keys', () => {
  it('are the last million, and say from when on they are complete', () => {
    const learnt = new LearntKeys();
    const hashOf = (n: number) =>
      [Math.imul(n, 0x9e3779b1), Math.imul(n ^ (n >>> 7), 0x85ebca6b)] as const;
    for (let n = 1; n <= 1_000_000; n++) learnt.add(hashOf(n), n);
    expect([learnt.has(hashOf(1)), learnt.forgottenUntil]).toEqual([true, -Infinity]);

    for (let n = 1_000_001; n <= 1_050_000; n++) learnt.add(hashOf(n), n);
    const { forgottenUntil } = learnt;
    expect([learnt.has(hashOf(1)), learnt.has(hashOf(forgottenUntil + 1))]).toEqual([false, true]);
    expect(forgottenUntil).toBeLessThan(110_000);
  });
});

describe('a refusal inside another load', () => {
  it("does not open that load's breaker", async () => {
    const { find, cache } = await start('one id');
    const policy = { ttl: '1m', breaker: { failures: 1, openFor: '1m' } };
    await expect(cache.getOrLoad('a', () => find(100), policy)).rejects.toMatchObject(REFUSED);
    expect(await cache.getOrLoad('b', () => find(2), policy)).toMatchObject({ id: 2 });
  });
});

describe('a mistake in knownIds', () => {
  const knownIds = { all: () => [] };

  it.each<[object, string]>([
    [{ knownIds: {} }, '`knownIds.all` must be a function'],
    [
      { knownIds: { ...knownIds, unknownPerSecond: -1 } },
      '`knownIds.unknownPerSecond` must be a whole number',
    ],
    [{ knownIds: { ...knownIds, refreshEvery: 0 } }, '`knownIds.refreshEvery` must be a duration'],
    [{ knownIds, key: 'fixed' }, '`knownIds` needs a key for each id'],
  ])('fails the boot: %j', async (policy, message) => {
    expect((await rejection(startShop('one id', policy))).message).toContain(message);
  });

  it('is refused in the defaults and in getOrLoad', async () => {
    const policy = { ttl: '1m', knownIds };
    const atBoot = await rejection(startApp({ redis: 'in-process', defaults: policy }));
    expect(atBoot.message).toContain('`defaults.knownIds` lists the ids of one method');
    const { cache } = await startApp({ redis: 'in-process' });
    await expect(cache.getOrLoad('key', async () => 1, policy)).rejects.toThrow(
      'getOrLoad: `knownIds` lists',
    );
  });
});
