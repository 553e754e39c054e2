import { describe, expect, it } from '@jest/globals';
import { Injectable, Scope } from '@nestjs/common';
import DataLoader from 'dataloader';
import { HotCache, HotCacheMany } from 'nestjs-cache-guard';
import { lastValueFrom, Observable, of } from 'rxjs';
import { startApp } from '../support/app.js';
import { gate, rejection, times, until } from '../support/async.js';
import { keyOf, type Policy, range, type Row, rows, sorted, startShop, Table } from './shop.js';

const IN_PROCESS = { redis: 'in-process', defaults: { ttl: '1h' } };
const open = (policy?: Policy, options = {}) => startShop({ ...IN_PROCESS, ...options }, policy);
const misconfigured = (message: RegExp) => ({
  name: 'CacheConfigError',
  message: expect.stringMatching(message),
});

async function start<T>(service: new () => T, options = {}) {
  const app = await startApp({ ...IN_PROCESS, ...options }, { providers: [service] });
  return { ...app, service: await app.module.resolve<T>(service) };
}

describe('A load that returns the wrong shape gets a clear error, and stores nothing', () => {
  it.each([
    ['findByIds', undefined, /returned undefined. With `idOf`, return an array/],
    ['findByIds', new Map(), /an instance of Map. With `idOf`/],
    ['findByIds', [rows([1, 2]), 2], /a row for which `idOf` gives undefined/],
    ['findByIds', [{ productId: 1 }], /a row for which `idOf` gives undefined/],
    ['findByIds', rows([1, 2, 2]), /two rows for one id.*Map of arrays/],
    ['findByIds', rows([1, 20]), /a row that matches no id, and no row for another/],
    ['byId', null, /returned null. Return a Map by id/],
    ['byId', { 1: {} }, /an instance of Object. Return a Map by id/],
    ['byId', new Map([[keyOf(1), 1]]), /matches no id/],
  ] as const)('%s (%#)', async (method, result, message) => {
    const { products, table, cache } = await open();
    table.after = () => result;
    expect(await rejection(products[method]([1, 2]))).toMatchObject(misconfigured(message));
    expect(await times(2, (index) => cache.peek(keyOf(index + 1)))).toEqual([undefined, undefined]);
  });

  it('is logged when a fallback hides it', async () => {
    const { products, table, logs } = await open({ fallback: () => null });
    table.after = () => undefined;
    expect(await products.findByIds([1, 2])).toEqual([]);
    expect(logs.at(-1)?.message).toMatch(/ProductService.findByIds.*return an array of rows/);
  });

  it('getOrLoadMany', async () => {
    const { cache } = await open();
    expect(await rejection(cache.getOrLoadMany(['a'], async () => [1] as never))).toMatchObject(
      misconfigured(/^getOrLoadMany: .*an instance of Array. Return a Map/),
    );
  });

  it('takes null rows, and rows that nobody asked for, if no id is then in doubt', async () => {
    const { products, table, cache } = await open();
    table.after = () => [null, ...rows([1, 9]), undefined];
    expect(await products.findByIds([1])).toEqual(rows([1]));
    expect(await cache.peek(keyOf(9))).toBeUndefined();
  });
});

describe('Bad input is refused before any load', () => {
  it.each([
    [7, /first argument must be an array of ids, but got number/],
    ['12', /but got string/],
    [undefined, /but got undefined/],
    [new Set([1]), /but got an instance of Set/],
    [range(100_001), /100001 ids are over the limit of 100000/],
  ])('ids (%#)', async (ids, message) => {
    const { products, cache, table } = await open();
    expect(await rejection(products.findByIds(ids as never))).toMatchObject(misconfigured(message));
    const many = cache.getOrLoadMany(ids as never, (keys) => table.select(keys));
    expect(await rejection(many)).toMatchObject(misconfigured(/^getOrLoadMany/));
    expect(table.queries).toEqual([]);
  });

  it('different ids whose key is "[object Object]", which would all get one row', async () => {
    const { products, table } = await open();
    expect(await rejection(products.byId([{ id: 1 }, { id: 2 }] as never))).toMatchObject(
      misconfigured(/`key\(\)`.*\[object Object\].*fields/),
    );
    expect(table.queries).toEqual([]);
  });

  it('a key of getOrLoadMany that is no text', async () => {
    const { cache, table } = await open();
    const many = cache.getOrLoadMany(['a', 2 as never], (keys) => table.select(keys));
    expect(await rejection(many)).toMatchObject(misconfigured(/keys.*a string/));
    expect(table.queries).toEqual([]);
  });

  it.each([
    [undefined, /key.*is missing/],
    [{ key: 'products' }, /key.*a function/],
    [{ key: keyOf, idOf: 'id' }, /idOf.*a function/],
    [{ key: keyOf, maxBatch: 0 }, /maxBatch/],
    [{ key: keyOf, maxBatchSize: 5 }, /maxBatchSize/],
  ])('the options %p, at boot', async (options, message) => {
    @Injectable()
    class Service {
      @HotCacheMany(options as never)
      async find(_ids: number[]) {
        return new Map();
      }
    }
    expect(await rejection(start(Service))).toMatchObject(misconfigured(message));
  });

  it('rows that refer to each other in a cycle', async () => {
    const { products, table } = await open();
    table.after = ([row]: Row[]) => products.findByIds([3 - row!.id]);
    expect(await rejection(products.findByIds([1]))).toMatchObject(misconfigured(/cycle/));
  });
});

describe('A call that is not cached has the same shape, and the same maxBatch', () => {
  it.each([
    ['bypass', { bypass: (ids: readonly number[]) => ids.length === 5 }, {}],
    ['a lost scope', {}, { scope: () => undefined }],
    ['enabled: false', {}, { enabled: false }],
  ])('%s', async (_name, policy, options) => {
    const { products, table } = await open({ maxBatch: 2, ...policy }, options);
    expect(await products.findByIds([3, 1, -1, 3, 2])).toEqual(rows([3, 1, 2]));
    expect([...(await products.byId([3, 1, -1, 3, 2])).keys()]).toEqual([3, 1, 2]);
    expect(await products.findByIds([])).toEqual([]);
    expect(table.queries.join(' ')).toBe('1,3 -1,2 1,3 -1,2');
  });
});

describe('Ordinary methods', () => {
  it('serve one-to-many, and values that are falsy, with a Map', async () => {
    const { products, table } = await open();
    const values = new Map(Object.entries({ a: rows([1, 2]), b: [], c: 0, d: false, e: '' }));
    table.after = () => new Map([...values, ['f', undefined]]);
    const ask = () => products.byId([...'abcdef']);
    expect([await ask(), await ask(), table.queries.length]).toEqual([values, values, 1]);
  });

  it('take objects as ids, and give a Map by the very objects of the caller', async () => {
    type Id = { shop: string; sku: bigint };
    @Injectable()
    class Stock {
      @HotCacheMany({ key: ({ shop, sku }) => `${shop}:${sku}` })
      async levels(ids: Id[]) {
        return new Map(ids.map((id) => [{ ...id }, Number(id.sku)]));
      }
    }
    const { service } = await start(Stock);
    const ids = [1n, 2n].map((sku) => ({ shop: 'a', sku }));
    const levels = await service.levels(ids);
    expect(ids.map((id) => levels.get(id))).toEqual([1, 2]);
  });

  it('may change their list of ids, as may their callers', async () => {
    @Injectable()
    class Service {
      @HotCacheMany({ key: keyOf, idOf: (row) => row.id })
      async find(ids: number[]) {
        return rows(ids.splice(0));
      }
    }
    const { service } = await start(Service);
    const ids = [1, 2];
    const found = service.find(ids);
    ids.fill(9);
    expect(await found).toEqual(rows([1, 2]));
  });

  it('load a very long list 5,000 ids at a time, as it was at the call', async () => {
    const { products, table, cache } = await open({
      key: ({ id }) => keyOf(id),
      idOf: (row) => row,
    });
    const held = gate();
    table.select = (async (ids: unknown[]) => (await held.pass(), ids)) as never;
    const ids = rows(range(5_001));
    const found = products.findByIds(ids as never);
    ids[5_000]!.id = 0;
    await until(() => held.arrivals >= 10);
    expect(cache.stats().misses).toBe(5_000);
    held.open();
    expect(await found).toEqual(rows(range(5_001)));
  });

  it('return an Observable', async () => {
    let runs = 0;
    @Injectable()
    class Service {
      @HotCacheMany({ key: keyOf, idOf: (row) => row.id })
      find(ids: number[]): Observable<Row[]> {
        return (runs++, of(rows(ids)));
      }
    }
    const { service } = await start(Service);
    const found = await times(2, (index) => lastValueFrom(service.find([index + 1])));
    expect([found, runs]).toEqual([[rows([1]), rows([2])], 1]);
  });

  it('share a run whether an optional argument is left out or undefined', async () => {
    const { products, table } = await open();
    await Promise.all([products.findByIds([1]), products.findByIds([2], undefined)]);
    expect(table.queries).toEqual([[1, 2]]);
  });

  it('share no run between instances, or between enclosing loads', async () => {
    const table = new Table();
    @Injectable({ scope: Scope.TRANSIENT })
    class Service {
      @HotCacheMany({ key: keyOf, idOf: (row) => row.id })
      find(ids: number[]): Promise<Row[]> {
        return table.select(ids);
      }
    }
    const { service, module, cache } = await start(Service);
    const other = await module.resolve(Service);
    await Promise.all([service.find([1]), other.find([2]), service.find([3])]);
    const pair = (id: number) => Promise.all([service.find([id]), service.find([id + 1])]);
    await Promise.all([4, 6].map((id) => cache.getOrLoad(`pair:${id}`, () => pair(id))));
    expect(table.queries.join(' ')).toBe('1,3 2 4,5 6,7');
  });

  it('load their ids one by one, through a findOne with the same key', async () => {
    @Injectable()
    class Service {
      @HotCache({ key: keyOf })
      async findOne(id: number) {
        return rows([id])[0]!;
      }

      @HotCacheMany({ key: keyOf, idOf: (row) => row.id })
      find(ids: number[]) {
        return Promise.all(ids.map((id) => this.findOne(id)));
      }
    }
    const { service, cache } = await start(Service, { maxConcurrentLoads: 1 });
    expect(await service.find([1, 2])).toEqual(rows([1, 2]));
    expect((await cache.peek(keyOf(2)))?.value).toEqual(rows([2])[0]);
  });

  it('are called by a findOne with the same key', async () => {
    const table = new Table();
    @Injectable()
    class Service {
      @HotCache({ key: keyOf })
      async findOne(id: number) {
        return (await this.find([id]))[0] ?? null;
      }

      @HotCacheMany({ key: keyOf, idOf: (row) => row.id })
      find(ids: number[]): Promise<Row[]> {
        return table.select(ids);
      }
    }
    const { service } = await start(Service, { maxConcurrentLoads: 1 });
    expect([await service.findOne(1)]).toEqual(await service.find([1]));
    expect(table.queries).toEqual([[1]]);
  });
});

it('A DataLoader behind a cached findOne still fills a query for each round of slots', async () => {
  const table = new Table();
  const loader = new DataLoader<number, Row>(async (ids) => (await table.select(ids)).reverse(), {
    cache: false,
  });
  @Injectable()
  class Service {
    @HotCache({ key: keyOf })
    findOne(id: number) {
      return loader.load(id);
    }
  }
  const { service } = await start(Service, { maxConcurrentLoads: 20 });
  expect(await times(500, (index) => service.findOne(index + 1))).toEqual(rows(range(500)));
  expect(sorted(table.queries.flat())).toEqual(range(500));
  expect(table.queries).toHaveLength(25);
});
