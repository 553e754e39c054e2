import { describe, expect, it } from '@jest/globals';
import { NotFoundException } from '@nestjs/common';
import { times, until } from '../support/async.js';
import { stopClock } from '../support/clock.js';
import { EVICTIONS, type Eviction, METHODS, startInMemory } from './in-memory.js';

describe.each(METHODS)('the memory tier, %s', (method) => {
  it('is off unless `memoryTtl` is given', async () => {
    const { isInMemory } = await startInMemory({ defaults: { memoryTtl: 0 } });
    for (let call = 0; call < 3; call++) expect(await isInMemory(method, 1)).toBe(false);
  });

  it('keeps nothing while the cache is disabled', async () => {
    const { shop } = await startInMemory({ enabled: false });
    for (let call = 0; call < 4; call++) await shop[method](1);
    expect(shop.loads).toBe(4);
  });

  it('counts and reports each of its hits', async () => {
    const { shop, cache, eventsOf } = await startInMemory();
    for (let call = 0; call < 5; call++) await shop[method](1);

    const key = shop.keyOf(method, 1);
    const hit = { type: 'hit', source: 'memory', key, scope: null, method: `Shop.${method}` };
    expect(eventsOf('hit')).toEqual([hit, hit, hit, hit]);
    expect(cache.stats()).toMatchObject({ loads: 1, hits: 4, memoryHits: 4 });
  });

  it.each(Object.keys(EVICTIONS) as Eviction[])('forgets once %s has resolved', async (how) => {
    const { shop, cache, warm } = await startInMemory();
    await warm(method);
    shop.row = 'new';
    await EVICTIONS[how](cache, shop.keyOf(method, 1));
    expect(await shop[method](1)).toBe('new');
  });

  it('keeps what an eviction does not name', async () => {
    const { shop, cache, warm, isInMemory } = await startInMemory();
    await warm(method);
    await cache.evict(shop.keyOf(method, 2));
    await cache.evictTags('orders');
    expect(await isInMemory(method, 1)).toBe(true);
  });

  it('serves up to `memoryTtl` and no longer, however often it is read', async () => {
    const advance = stopClock();
    const { shop, cache, warm, isInMemory } = await startInMemory({
      defaults: { memoryTtl: '10s' },
    });
    await warm(method);
    advance(9_999);
    expect([await isInMemory(method, 1), await isInMemory(method, 1)]).toEqual([true, true]);
    advance(1);
    expect(await isInMemory(method, 1)).toBe(false);
    expect(shop.loads).toBe(1);

    // What replaced it still answers to its tag.
    await warm(method);
    await cache.evictTags('products');
    expect(await isInMemory(method, 1)).toBe(false);
  });

  it("never serves past the entry's freshness", async () => {
    const advance = stopClock();
    const { shop, warm, isInMemory } = await startInMemory({ defaults: { ttl: '10s' } });
    await warm(method);
    shop.row = 'new';
    advance(9_998);
    expect([await isInMemory(method, 1), await isInMemory(method, 1)]).toEqual([true, true]);
    advance(3);
    expect(await shop[method](1)).toBe('new');
  });

  it('throws a cached 404 each time', async () => {
    const { shop, warm } = await startInMemory();
    shop.row = undefined;
    await warm(method);
    await expect(shop[method](1)).rejects.toBeInstanceOf(NotFoundException);
    expect(shop.loads).toBe(1);
  });

  it('keeps scopes apart', async () => {
    let tenant = 'a';
    const { shop, warm } = await startInMemory({ scope: () => tenant });
    await warm(method);
    [tenant, shop.row] = ['b', 'of b'];
    expect(await shop[method](1)).toBe('of b');
    tenant = 'a';
    expect(await shop[method](1)).toBe('old');
  });

  it('is not asked on `bypass`', async () => {
    let inTransaction = false;
    const { shop, warm } = await startInMemory({ defaults: { bypass: () => inTransaction } });
    await warm(method);
    [inTransaction, shop.row] = [true, 'uncommitted'];
    expect(await shop[method](1)).toBe('uncommitted');
  });

  it('makes a load that it answers depend on the entry', async () => {
    const { shop, cache, warm } = await startInMemory();
    await warm(method);
    const outer = () => cache.getOrLoad('outer', () => shop[method](1), { tags: [] });
    await outer();
    shop.row = 'new';
    await cache.evict(shop.keyOf(method, 1));
    expect(await outer()).toBe('new');
  });

  it('asks a `tags` function on each call', async () => {
    let tag = 'a';
    const { shop, warm } = await startInMemory({ defaults: { tags: () => [tag] } });
    await warm(method);
    [tag, shop.row] = ['b', 'new'];
    expect(await shop[method](1)).toBe('new');
  });

  it('starts `refreshAhead` on the first hit that is due, and then serves the new value', async () => {
    const advance = stopClock();
    const { shop, cache, warm } = await startInMemory({
      defaults: { ttl: '1m', refreshAhead: '10s' },
    });
    await warm(method);
    advance(49_990);
    await warm(method);
    shop.row = 'new';
    advance(20);

    expect(await shop[method](1)).toBe('old');
    await until(async () => (await shop[method](1)) === 'new');
    expect(cache.stats()).toMatchObject({ loads: 2, misses: 1 });
  });

  it('renews an entry that only memory is asked for', async () => {
    const advance = stopClock();
    const renew = { below: '10s', maxAge: '1h' };
    const { shop, warm, eventsOf } = await startInMemory({ defaults: { ttl: '1m', renew } });
    await warm(method);
    advance(49_990);
    await warm(method);
    advance(20);
    await shop[method](1);
    await until(() => eventsOf('renew').length === 1);

    advance(30_000);
    await warm(method);
    expect(shop.loads).toBe(1);
  });
});

describe('the memory tier tells calls apart', () => {
  it('by the type of an argument, and by their number', async () => {
    const { shop } = await startInMemory();
    const calls = [[], [1], ['1'], [1n], [null], [true], [1, 2], [1, 3], [undefined, 2]];
    for (let round = 0; round < 4; round++) {
      for (const [index, args] of calls.entries()) {
        shop.row = index;
        expect(await shop.byDefaultKey(...args)).toBe(index);
      }
    }
    expect(shop.loads).toBe(calls.length);
  });

  it('by what an object holds now', async () => {
    const { shop, warm } = await startInMemory();
    const filter = { colour: 'red' };
    await warm('byDefaultKey', filter);
    [filter.colour, shop.row] = ['blue', 'blue ones'];
    expect(await shop.byDefaultKey(filter)).toBe('blue ones');
  });
});

describe.each(METHODS)('`memory.maxBytes`, %s', (method) => {
  const memory = { maxBytes: 1_000_000 };
  /** About 100 KB in memory, as text and decoded. */
  const row = 'x'.repeat(50_000);

  it('drops the entries that were used least recently', async () => {
    const advance = stopClock();
    const { shop, warm, isInMemory } = await startInMemory({ memory });
    shop.row = row;
    await warm(method, 0);
    for (let id = 1; id <= 30; id++) {
      await warm(method, id);
      advance(100);
      expect(await isInMemory(method, 0)).toBe(true);
    }
    expect(await isInMemory(method, 30)).toBe(true);
    expect(await isInMemory(method, 20)).toBe(false);
  });

  it('counts what a value takes once decoded, which can be many times its text', async () => {
    const { shop, isInMemory } = await startInMemory({ memory });
    shop.row = await times(30_000, () => ({}));
    for (let call = 0; call < 3; call++) expect(await isInMemory(method, 1)).toBe(false);
    expect(shop.loads).toBe(1);
  });
});
