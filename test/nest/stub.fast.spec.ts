import { describe, expect, it } from '@jest/globals';
import { Injectable, Module } from '@nestjs/common';
import { Test } from '@nestjs/testing';
import {
  CacheGuardService,
  cacheTag,
  createCacheGuardStub,
  evictAfter,
  HotCache,
  HotCacheEvict,
  HotCacheMany,
} from 'nestjs-cache-guard';
import { lastValueFrom, Observable, of } from 'rxjs';
import { recordingLogger, startApp } from '../support/app.js';

@Injectable()
class Rows {
  table = 'rows';
  loads = 0;

  constructor(readonly cache: CacheGuardService) {}

  @HotCache()
  async find(_id: number, _language?: string) {
    cacheTag('rows');
    return ++this.loads;
  }

  @HotCacheMany({
    key(id) {
      return `${this.table}:${id}`;
    },
  })
  async findMany(ids: number[]) {
    return new Map(ids.map((id) => [id, id]));
  }

  @HotCache()
  observed(): Observable<number> {
    return of(1, 2);
  }

  @HotCacheEvict({
    key: (row) => `row:${row.id}`,
    methods: { find: (row) => [row.id!] },
    fromResult: (owner) => ({ tags: `owner:${owner}` }),
  })
  async remove(row: { id?: number }, error?: Error) {
    delete row.id;
    evictAfter({ tags: 'lists' });
    if (error) throw error;
    return 'ann';
  }

  async plain() {}
}

const REMOVED = [{ key: 'row:7' }, { method: 'Rows.find', args: [7] }, { tag: 'lists' }];

describe('The stub', () => {
  it('has every member of the service and of a handle', async () => {
    const { cache, module } = await startApp(
      { redis: 'in-process', defaults: { ttl: '1m' } },
      { providers: [Rows] },
    );
    const stub = createCacheGuardStub();
    const rows = stub.attach(new Rows(stub));
    expect(stub).toBeInstanceOf(CacheGuardService);
    expect(Object.keys(stub.of(Rows, 'find')).sort()).toEqual(
      Object.keys(cache.of(Rows, 'find')).sort(),
    );
    expect(stub.stats()).toEqual({ ...cache.stats(), methods: {} });
    expect(stub.keyFor(rows, 'find', 7, 'de')).toBe(
      cache.keyFor(module.get(Rows), 'find', 7, 'de'),
    );
    expect(stub.of(Rows, 'findMany').key([7])).toBe(cache.of(Rows, 'findMany').key([7]));
  });

  it('runs every load, and holds nothing', async () => {
    const cache = createCacheGuardStub();
    await cache.set('a', 'set');
    expect(await cache.getOrLoad('a', async ({ signal }) => signal.aborted)).toBe(false);
    const load = async () => new Map(Object.entries({ a: 1, b: null, c: 3 }));
    const found = await cache.getOrLoadMany(['c', 'b', 'a', 'd'], load);
    expect([...found].join(' ')).toBe('c,3 a,1');
    expect([await cache.peek('a'), await cache.of(Rows, 'find').peek(1)]).toEqual([
      undefined,
      undefined,
    ]);
    expect((await cache.inspect('a')).state).toBe('missing');
  });

  it('records what the service and its handles change', async () => {
    const cache = createCacheGuardStub();
    const find = cache.of(cache.attach(new Rows(cache)), 'find', { scope: null });
    await cache.evict(['a', 'b'], { scope: 'acme' });
    await cache.aroundTransaction(async () => evictAfter({ key: 'c' }));
    await find.evict();
    await cache.clear();
    await cache.expire('d');
    await find.expire(7);
    await cache.set('e', 5);
    await find.set([8], 6);
    expect(await cache.of(Rows, 'find').refresh(9)).toBe(1);

    const method = 'Rows.find';
    expect(cache.evicted).toEqual([
      { key: 'a', scope: 'acme' },
      { key: 'b', scope: 'acme' },
      { key: 'c' },
      { method, args: [], scope: null },
      { all: true },
    ]);
    expect(cache.expired).toEqual([{ key: 'd' }, { method, args: [7], scope: null }]);
    expect(cache.stored).toEqual([
      { key: 'e', value: 5 },
      { method, args: [8], scope: null, value: 6 },
      { method, args: [9], value: 1 },
    ]);
  });

  it('records the decorator of an attached instance, also when it throws', async () => {
    const cache = createCacheGuardStub();
    const rows = cache.attach(new Rows(cache));
    await expect(rows.remove({ id: 7 }, new RangeError())).rejects.toThrow(RangeError);
    expect(cache.evicted).toEqual(REMOVED);
  });

  it('serves an imported module, with no warning', async () => {
    @Module({ providers: [Rows] })
    class Feature {}
    const [cache, { logs, logger }] = [createCacheGuardStub(), recordingLogger()];
    const builder = Test.createTestingModule({ imports: [Feature, cache.module] });
    const rows = (await builder.setLogger(logger).compile()).get(Rows);

    expect(rows.cache).toBe(cache);
    expect([await rows.find(1), await rows.find(1)]).toEqual([1, 2]);
    expect(await cache.of(Rows, 'find').refresh(1)).toBe(3);
    expect(await lastValueFrom(rows.observed())).toBe(2);
    expect(await rows.remove({ id: 7 })).toBe('ann');
    expect(cache.evicted).toEqual([...REMOVED, { tag: 'owner:ann' }]);
    expect(logs).toEqual([]);
  });

  it('takes a mock for a cached class', async () => {
    const cache = createCacheGuardStub();
    const handle = cache.of({ find: async (id: number) => id * 2 }, 'find');
    expect(await handle.refresh(2)).toBe(4);
    await handle.evict(2);
    expect(cache.evicted).toEqual([{ method: 'Object.find', args: [2] }]);
  });

  it('refuses what the service refuses', async () => {
    const cache = createCacheGuardStub();
    await expect(cache.evict(undefined as never)).rejects.toThrow('`keys` must be');
    expect(() => cache.of(Rows, 'plain')).toThrow('plain is not a method with @HotCache');
    const stray = async () => new Map([['other', 1]]);
    await expect(cache.getOrLoadMany(['a'], stray)).rejects.toThrow('matches no id');
    await expect(cache.set('a', 1, { ttl: 'soon' })).rejects.toThrow('`ttl` must be');
    expect([cache.evicted, cache.stored]).toEqual([[], []]);
  });
});
