import { describe, expect, it } from '@jest/globals';
import { NotFoundException } from '@nestjs/common';
import fc from 'fast-check';
import { EnvelopeSerializer } from 'nestjs-cache-guard';
import type { CachePolicy, CacheType } from 'nestjs-cache-guard';
import { AsyncLocalStorage } from 'node:async_hooks';
import { randomUUID } from 'node:crypto';
import { advance, settle, useFakeClock } from '../support/clock.js';
import { SHAPES, startShop } from '../support/shop.js';
import { startApp } from '../support/app.js';
import { gate, rejection } from '../support/async.js';

useFakeClock();

const SECOND = 1_000;

describe.each(SHAPES)('verify, on a method for %s', (shape) => {
  /** Product 1 is cached at a price of 10, and costs 4711 in the database. */
  async function forget(policy = {}, options = {}) {
    const shop = await startShop(shape, { verify: 1, ...policy }, options);
    await shop.find(1);
    shop.db.prices.set(1, 4711);
    return shop;
  }

  it.each([{}, { memoryTtl: '1m' }])('reports a forgotten eviction with %j', async (policy) => {
    const { find, eventsOf, logs, method, counts, cache } = await forget(policy);
    await find(1);
    await advance(SECOND);

    expect(eventsOf('mismatch')).toEqual([
      { type: 'mismatch', method, key: 'product:1', scope: null, paths: ['result.price'] },
    ]);
    expect(counts()).toMatchObject({ mismatches: 1, memoryHits: 'memoryTtl' in policy ? 1 : 0 });
    expect(logs).toEqual([{ level: 'warn', message: expect.stringContaining(method) }]);
    expect(logs[0]!.message).toContain('at result.price.');
    expect(logs[0]!.message).not.toMatch(/\d/);
    expect(await cache.peek('product:1')).toEqual({ value: { id: 1, price: 10 }, stale: false });
  });

  it('never runs the method when it is off', async () => {
    const { find, db } = await forget({ verify: undefined });
    await find(1);
    await advance(SECOND);
    expect(db.queries).toHaveLength(1);
  });

  it('reports a row that was deleted, and one that was created', async () => {
    const { find, db, eventsOf } = await startShop(shape, { verify: 1 });
    for (const id of [1, 8, 9]) await find(id);
    db.prices.delete(1);
    db.prices.set(9, 10);
    for (const id of [1, 8, 9]) await find(id).then(() => advance(SECOND));
    expect(eventsOf('mismatch')).toMatchObject([
      { key: 'product:1', paths: ['result'] },
      { key: 'product:9', paths: ['result'] },
    ]);
  });

  it('runs the method once a second at most, and one check at a time', async () => {
    const { find, db } = await forget();
    for (let step = 0; step < 12; step++) await find(1).then(() => advance(250));
    expect(db.queries).toHaveLength(1 + 3);

    const slow = gate();
    db.during = slow.pass;
    for (let step = 0; step < 5; step++) await find(1).then(() => advance(SECOND));
    expect(slow.arrivals).toBe(1);
    slow.open();
  });

  it('reports an entry that was renewed meanwhile', async () => {
    const { find, eventsOf } = await forget({ renew: { below: '59s', maxAge: '1h' } });
    await advance(2 * SECOND);
    await find(1);
    await advance(SECOND);
    expect([eventsOf('renew').length, eventsOf('mismatch').length]).toEqual([1, 1]);
  });

  it('waits for a slot behind callers', async () => {
    const { find, db } = await forget({}, { maxConcurrentLoads: 1 });
    const slow = gate();
    db.during = slow.pass;
    const calls = [find(2)];
    await slow.reached;
    await find(1);
    await settle();
    calls.push(find(3));
    await settle();
    slow.open();
    await Promise.all(calls);
    await advance(SECOND);
    expect([db.queries, db.peak]).toEqual([[[1], [2], [3], [1]], 1]);
  });

  it('takes a failure for no mismatch, and obeys the breaker', async () => {
    const { find, db, eventsOf, counts } = await forget({
      breaker: { failures: 1, openFor: '30s' },
    });
    db.during = () => Promise.reject(new Error('down'));
    for (let step = 0; step < 3; step++) await find(1).then(() => advance(SECOND));
    expect(eventsOf('error')).toMatchObject([{ phase: 'verify' }]);
    expect(counts()).toMatchObject({ loads: 2, hits: 3, mismatches: 0, refusals: 0 });
  });

  it("runs in the caller's async context", async () => {
    const { find, db } = await forget();
    const tenant = new AsyncLocalStorage<string>();
    const seen: unknown[] = [];
    db.during = () => seen.push(tenant.getStore());
    await tenant.run('acme', () => find(1));
    await settle();
    expect(seen).toEqual(['acme']);
  });

  it('drops a queued check at shutdown', async () => {
    const { find, db, close } = await forget({}, { maxConcurrentLoads: 1 });
    const slow = gate();
    db.during = slow.pass;
    const running = find(2);
    await slow.reached;
    await find(1);
    await settle();
    await close();
    slow.open();
    await running;
    await advance(SECOND);
    expect(db.queries).toEqual([[1], [2]]);
  });

  it('reports none of the writes that evict, in a long run', async () => {
    const tags = (id: number) => [`tag:${id}`];
    const policy = { tags, strategy: 'logical-expire', ttl: '20s' } as const;
    const renew = { below: '15s', maxAge: '1m' };
    const shop = await startShop(shape, { ...policy, renew, memoryTtl: '2s', verify: 1 });
    const { cache, db, find, eventsOf } = shop;
    const evictions = [
      (id: number) => cache.evict(`product:${id}`),
      (id: number) => cache.evictTags(tags(id)),
      (id: number) => cache.expire(`product:${id}`),
      (id: number) =>
        cache.set(
          `product:${id}`,
          { id, price: db.prices.get(id) },
          { ttl: '20s', tags: tags(id) },
        ),
    ];
    const step = fc.record({
      id: fc.integer({ min: 1, max: 3 }),
      price: fc.nat(2),
      eviction: fc.constantFrom(...evictions),
      lag: fc.nat(900),
      pause: fc.nat(900),
    });

    let outdatedHits = 0;
    const steps = fc.sample(step, { seed: 15, numRuns: 500, unbiased: true });
    for (const { id, price, eviction, lag, pause } of steps) {
      db.prices.set(id, price);
      if ((await find(id))!.price !== price) outdatedHits++;
      await advance(lag, SECOND);
      await eviction(id);
      await find(id);
      await advance(pause, SECOND);
    }
    expect(eventsOf('mismatch')).toEqual([]);
    expect(outdatedHits).toBeGreaterThan(200);
    expect(db.queries.length).toBeGreaterThan(500);

    // What was loaded just after an eviction is kept for `settleTime` only.
    await advance(2 * SECOND);
    await find(steps.at(-1)!.id);
    await advance(2 * SECOND);
    db.prices.set(steps.at(-1)!.id, 4711);
    await find(steps.at(-1)!.id);
    await advance(SECOND);
    expect(eventsOf('mismatch')).toHaveLength(1);
  });
});

describe('verify', () => {
  it('checks the hits of one batch call in one run', async () => {
    const { products, db, eventsOf } = await startShop('a batch', { verify: 1 });
    await products.findMany([1, 2, 3]);
    db.prices.set(3, 11);
    await products.findMany([1, 2, 3]);
    await advance(SECOND);
    expect(db.queries.slice(1)).toEqual([[1, 2, 3]]);
    expect(eventsOf('mismatch')).toMatchObject([{ key: 'product:3' }]);
  });

  it('gives the method the arguments as they were at a memory hit', async () => {
    const key = (query: any) => `product:${query.id}`;
    const shop = await startShop('one id', { verify: 1, memoryTtl: '1m', key } as object);
    await shop.find({ id: 1 } as never);
    const query = { id: 1 };
    const hit = shop.find(query as never);
    query.id = 2;
    await hit.then(() => settle());
    expect(shop.db.queries).toEqual([[{ id: 1 }], [{ id: 1 }]]);
  });

  it('refuses a share over 1', async () => {
    const error = await rejection(startShop('one id', { verify: 5 }));
    expect(error.message).toContain('`verify` must be a share from 0 to 1');
  });

  /** Caches `before`, and gives the paths reported once the method gives `after`. */
  async function pathsOf(before: unknown, after: unknown, policy: CachePolicy = {}, options = {}) {
    const { cache, eventsOf } = await startApp({ redis: 'in-process', ...options });
    for (const result of [before, after]) {
      const load = async () => (result instanceof Error ? Promise.reject(result) : result);
      await cache.getOrLoad('key', load, { ttl: '1m', verify: 1, ...policy }).catch(() => {});
    }
    await advance(SECOND);
    expect([eventsOf('load').length, eventsOf('error')]).toEqual([2, []]);
    return eventsOf('mismatch').flatMap(({ paths }) => paths);
  }

  const missing = new NotFoundException();
  const bare = (fields: object) => Object.assign(Object.create(null), fields);
  it.each<[string, unknown, unknown, string[]]>([
    ['fields in another order', { a: 1, b: NaN }, { b: NaN, a: 1 }, []],
    ['a set in another order', new Set([1, 2]), new Set([2, 1]), []],
    ['a row that is still missing', missing, new NotFoundException('gone'), []],
    ['a row that is now missing', { a: 1 }, missing, ['result']],
    ['a row that is now there', missing, { a: 1 }, ['result']],
    ['rows', [{ a: 1 }, { a: 2 }], [{ a: 3 }, { a: 4 }], ['result[].a']],
    ['a longer list', { rows: [1] }, { rows: [0, 1] }, ['result.rows.length']],
    ['a date', { at: new Date(1) }, { at: new Date(2) }, ['result.at']],
    ['bytes', { file: Buffer.from('a') }, { file: Buffer.from('b') }, ['result.file']],
    ['a set', new Set(['ann']), new Set(['bob']), ['result.*']],
    ['a map', new Map([['ann', { a: 1 }]]), new Map([['ann', { a: 2 }]]), ['result.*.a']],
    ['a map by objects', new Map([[{ a: 1 }, 1]]), new Map([[{ a: 2 }, 1]]), ['result.*']],
    ['keys that are no names', { 'a@b.c': 1, ann: 1 }, { 'a@b.c': 2, ann: 2 }, ['result.*']],
    ['keys that come and go', { ann: 1 }, { bob: 1 }, ['result.*']],
    ['keys of a bare object', bare({ ann: 1 }), bare({ ann: 2 }), ['result.*']],
    ['keys of like values', { ann: [1], bob: [1] }, { ann: [2], bob: [1] }, ['result.*[]']],
  ])('compares %s', async (_, before, after, paths) => {
    expect(await pathsOf(before, after)).toEqual(paths);
  });

  it('names ten paths at most', async () => {
    const row = (value: number) => Object.fromEntries([...'abcdefghijklm'].map((k) => [k, value]));
    expect(await pathsOf(row(1), row(2))).toHaveLength(10);
  });

  it('sees private state through its codec', async () => {
    class Money {
      readonly #cents: number;
      constructor(cents: number) {
        this.#cents = cents;
      }
      valueOf() {
        return this.#cents;
      }
    }
    const types = [
      { name: 'Money', type: Money, encode: Number, decode: (n: any) => new Money(n) },
    ];
    const row = (cents: number) => ({ price: new Money(cents), tax: new Money(1) });
    expect(await pathsOf(row(1), row(2), { types })).toEqual(['result.price']);
  });

  it('compares values, where a serializer gives another text each time', async () => {
    class Salted extends EnvelopeSerializer {
      override encode(value: unknown, types?: readonly CacheType[]) {
        return randomUUID() + super.encode(value, types);
      }
      override decode(payload: string, types?: readonly CacheType[]) {
        return super.decode(payload.slice(36), types);
      }
    }
    expect(await pathsOf({ a: 1 }, { a: 1 }, {}, { serializer: Salted })).toEqual([]);
    expect(await pathsOf({ a: 1 }, { a: 2 }, {}, { serializer: Salted })).toEqual(['result.a']);
  });
});
