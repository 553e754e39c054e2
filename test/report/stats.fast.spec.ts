import { describe, expect, it } from '@jest/globals';
import { Injectable } from '@nestjs/common';
import { cacheTag, HotCache, HotCacheMany } from 'nestjs-cache-guard';
import type { CacheGuardOptions, HotCacheOptions } from 'nestjs-cache-guard';
import { startApp } from '../support/app.js';
import { gate, times, until } from '../support/async.js';

async function start(
  policy: HotCacheOptions = {},
  load: (...args: any[]) => unknown = () => 'row',
  options: Partial<CacheGuardOptions> = {},
) {
  @Injectable()
  class Rows {
    @HotCache(policy)
    async find(...args: any[]): Promise<any> {
      return load(...args);
    }

    @HotCache()
    async page(id: number) {
      cacheTag('pages');
      return this.find(id);
    }

    @HotCacheMany({ key: (id: number) => `row:${id}` })
    async many(ids: number[]) {
      return new Map(ids.map((id) => [id, id]));
    }
  }
  const defaults = { ttl: '1h' };
  const app = await startApp({ redis: 'in-process', defaults, ...options }, { providers: [Rows] });
  const row = (method = 'Rows.find') =>
    app.cache.stats().report.find((each) => each.method === method)!;
  return { ...app, rows: app.module.get(Rows), row };
}

describe('what a method has saved', () => {
  it('counts a call that shares a load as spared, though it is no hit', async () => {
    const { rows, cache } = await start();
    await times(3, () => rows.find(1));
    await rows.find(1);
    const lists = { evictedBy: [], wholeTables: [], notStored: [] };
    expect(cache.stats().report).toEqual([
      { method: 'Rows.find', calls: 4, hitRate: 0.25, loadsSpared: 3, ...lists },
    ]);
  });

  it('counts a batch as spared only if it needed no load', async () => {
    const { rows, row } = await start();
    for (const ids of [
      [1, 2, 3],
      [1, 2, 3, 4],
      [2, 3, 4],
    ])
      await rows.many(ids);
    expect(row('Rows.many')).toMatchObject({ calls: 10, hitRate: 0.6, loadsSpared: 1 });
  });

  it('counts a call once that gets an expired value after its load failed', async () => {
    let loads = 0;
    const load = () => (loads++ ? Promise.reject(new Error('alice')) : 'row');
    const { rows, row, cache } = await start({ key: 'k', staleIfError: true }, load);
    await rows.find();
    await cache.expire('k');
    expect(await rows.find()).toBe('row');
    expect(row()).toMatchObject({ calls: 2, hitRate: 0, loadsSpared: 0 });
    expect(row().notStored).toEqual([{ text: expect.stringContaining('method threw'), count: 1 }]);
  });

  it('counts a background load against it', async () => {
    const { rows, row, cache } = await start({ key: 'k', strategy: 'logical-expire' });
    await rows.find();
    await cache.expire('k');
    await rows.find();
    await until(() => cache.stats().loads === 2);
    expect(row()).toMatchObject({ calls: 2, hitRate: 0.5, loadsSpared: 0 });
  });
});

describe('what evicts it', () => {
  const made = (id: unknown) => `user:${id as string}`;

  it.each<[string, HotCacheOptions, unknown, string]>([
    ['tag top-10', { tags: 'top-10' }, 1, 'top-10'],
    ['tag rows', { tags: () => ['rows'] }, 1, 'rows'],
    ['tag rows', { resultTags: () => ['rows'] }, 1, 'rows'],
    ['tag user:*', { tags: (id) => [made(id)] }, 'alice', 'user:alice'],
    ['tag user:*', { tags: ({ user }) => [`user:${user}`] }, { user: 'alice' }, 'user:alice'],
    ['tag user-*', { tags: (id) => [`user-${id}`] }, 42, 'user-42'],
    ['a computed tag', { tags: (name) => [name] }, 'alice', 'alice'],
    ['a computed tag', { tags: (name) => [name] }, 'alice-1984', 'alice-1984'],
    ['a computed tag', { tags: (name) => [`${name.toLowerCase()}:posts`] }, 'Acme', 'acme:posts'],
    ['a computed tag', { tags: ({ org }) => [`${org}:posts`] }, { org: 'acme' }, 'acme:posts'],
    ['a computed tag', { resultTags: (value) => [value] }, 1, 'row'],
    ['a computed tag', { tags: (text) => [made(text)] }, 'x'.repeat(300), made('x'.repeat(300))],
  ])('shows %s (%#)', async (text, policy, argument, tag) => {
    const { rows, row, cache } = await start(policy);
    await rows.find(argument);
    await cache.evictTags(tag);
    await rows.find(argument);
    expect(row().evictedBy).toEqual([{ text, count: 1 }]);
  });

  it('does not show a tag of getOrLoad whole, nor a scope', async () => {
    const { cache, row } = await start();
    for (const tag of ['user:42', 'alice', 'acme:posts']) {
      const read = () => cache.getOrLoad(tag, async () => 1, { tags: tag, scope: 'acme' });
      await read();
      await cache.evictTags(tag);
      await read();
    }
    expect(row('getOrLoad').evictedBy).toEqual([
      { text: 'a computed tag', count: 2 },
      { text: 'tag user:*', count: 1 },
    ]);
  });

  it('tells an evicted key from a cold one, and from the key of an inner call', async () => {
    const { rows, row, cache } = await start({ key: (id) => `row:${id}` });
    await rows.page(1);
    await rows.page(2);
    expect(row().evictedBy).toEqual([]);
    await cache.evict('row:1');
    await rows.page(1);
    await cache.evictTags('pages');
    await rows.page(1);
    expect(row().evictedBy).toEqual([{ text: 'its key', count: 1 }]);
    expect(row('Rows.page').evictedBy.map(({ text }) => text)).toEqual([
      'the key of a call inside it',
      'tag pages',
    ]);
  });

  it('keeps the most frequent cause among any number of rare ones', async () => {
    const { cache, row } = await start();
    const miss = async (tag: string) => {
      await cache.getOrLoad(tag, async () => 1, { tags: tag });
      await cache.evictTags(tag);
      await cache.getOrLoad(tag, async () => 1, { tags: tag });
    };
    for (let round = 1; round <= 30; round++) {
      await miss(`${'a'.repeat(round)}:1`);
      for (const id of round > 20 ? [round, -round] : []) await miss(`common:${id}`);
    }
    const { evictedBy } = row('getOrLoad');
    expect([evictedBy.length, evictedBy[0]]).toEqual([5, { text: 'tag common:*', count: 20 }]);
  });
});

describe('why it is not stored', () => {
  class Secret {}
  const fail = (value: unknown) => {
    throw new RangeError(`No ttl for ${value as string}`);
  };

  it.each<[RegExp, HotCacheOptions, unknown]>([
    [/Secret\. .*`types: \[Secret\]`/, {}, { alice: [{ 'Dr. Alice (alice)': new Secret() }] }],
    [/`ttl\(\)` must be a duration/, { ttl: (value) => value }, 'alice (x). Alice'],
    [/threw RangeError/, { ttl: fail }, 'alice'],
    [/ran uncached: `bypass`/, { bypass: () => true }, 'alice'],
  ])('says %s, and shows no value', async (reason, policy, value) => {
    const { rows, row } = await start(policy, () => value);
    await rows.find('alice');
    await rows.find('alice');
    expect(row()).toMatchObject({ calls: 2, loadsSpared: 0 });
    expect(row().notStored).toEqual([{ text: expect.stringMatching(reason), count: 2 }]);
    expect(JSON.stringify(row())).not.toMatch(/alice/i);
  });

  it('names an eviction that overtook the load', async () => {
    const query = gate<string>();
    const { rows, row, cache } = await start({ key: 'k' }, query.pass);
    const call = rows.find();
    await query.reached;
    await cache.evict('k');
    query.open('old');
    await call;
    expect(row().notStored).toEqual([{ text: expect.stringContaining('An eviction'), count: 1 }]);
  });
});

describe('the log', () => {
  it('says once that a method saves nothing, and why', async () => {
    const { rows, cache, logs } = await start({ tags: 'rows' });
    for (let call = 0; call < 2_000; call++) {
      await rows.find(1);
      await cache.evictTags('rows');
    }
    const message = expect.stringMatching(/^Rows.find has saved next to nothing.*by: tag rows\./);
    expect(logs).toEqual([{ level: 'warn', message }]);
  });

  it('says nothing of one that is filling the cache, until its keys have long failed to repeat', async () => {
    const { rows, logs } = await start();
    for (let id = 0; id < 19_999; id++) await rows.find(id);
    expect(logs).toEqual([]);
    await rows.find(-1);
    expect(logs).toMatchObject([{ message: expect.stringContaining('saved next to nothing') }]);
  });

  it('says nothing of one that saves a little', async () => {
    const { rows, cache, logs } = await start({ tags: 'rows' });
    for (let call = 0; call < 1_060; call++) {
      await rows.find(1);
      if (call % 20 > 0) await cache.evictTags('rows');
    }
    expect([cache.stats().loads > 1_000, logs]).toEqual([true, []]);
  });
});
