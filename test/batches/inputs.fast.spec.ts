import { describe, expect, it } from '@jest/globals';
import { Injectable, Scope } from '@nestjs/common';
import DataLoader from 'dataloader';
import { HotCache, HotCacheMany } from 'nestjs-cache-guard';
import { Observable, lastValueFrom, of } from 'rxjs';
import { startApp } from '../support/app.js';
import { gate, rejection, times, until } from '../support/async.js';
import { Database, type Row, range, rows, sorted } from '../support/database.js';
import { type Policy, keyOf, startBatches } from '../support/shop.js';

const IN_PROCESS = { redis: 'in-process', defaults: { ttl: '1h' } };
const open = (policy?: Policy, options = {}) => startBatches({ ...IN_PROCESS, ...options }, policy);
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
    ['findMany', undefined, /returned undefined. With `idOf`, return an array/],
    ['findMany', new Map(), /an instance of Map. With `idOf`/],
    ['findMany', [rows([1, 2]), 2], /a row for which `idOf` gives undefined/],
    ['findMany', [{ productId: 1 }], /a row for which `idOf` gives undefined/],
    ['findMany', rows([1, 2, 2]), /two rows for one id.*Map of arrays/],
    ['findMany', rows([1, 20]), /a row that matches no id, and no row for another/],
    ['byId', null, /returned null. Return a Map by id/],
    ['byId', { 1: {} }, /an instance of Object. Return a Map by id/],
    ['byId', new Map([[keyOf(1), 1]]), /matches no id/],
  ] as const)('%s (%#)', async (method, result, message) => {
    const { products, db, cache } = await open();
    db.after = () => result;
    expect(await rejection(products[method]([1, 2]))).toMatchObject(misconfigured(message));
    expect(await times(2, (index) => cache.peek(keyOf(index + 1)))).toEqual([undefined, undefined]);
  });

  it('is logged when a fallback hides it', async () => {
    const { products, db, logs } = await open({ fallback: () => null });
    db.after = () => undefined;
    expect(await products.findMany([1, 2])).toEqual([]);
    expect(logs.at(-1)?.message).toMatch(/Products.findMany.*return an array of rows/);
  });

  it('getOrLoadMany', async () => {
    const { cache } = await open();
    expect(await rejection(cache.getOrLoadMany(['a'], async () => [1] as never))).toMatchObject(
      misconfigured(/^getOrLoadMany: .*an instance of Array. Return a Map/),
    );
  });

  it('takes null rows, and rows that nobody asked for, if no id is then in doubt', async () => {
    const { products, db, cache } = await open();
    db.after = () => [null, ...rows([1, 9]), undefined];
    expect(await products.findMany([1])).toEqual(rows([1]));
    expect(await cache.peek(keyOf(9))).toBeUndefined();
  });
});

describe('Bad input is refused before any load', () => {
  it.each([
    [7, /first argument must be an array of ids, but got number/],
    ['12', /but got string/],
    [undefined, /but got undefined/],
    [new Set([1]), /but got an instance of Set/],
    [range(1, 100_001), /100001 ids are over the limit of 100000/],
  ])('ids (%#)', async (ids, message) => {
    const { products, cache, db } = await open();
    expect(await rejection(products.findMany(ids as never))).toMatchObject(misconfigured(message));
    const many = cache.getOrLoadMany(ids as never, (keys) => db.select(keys));
    expect(await rejection(many)).toMatchObject(misconfigured(/^getOrLoadMany/));
    expect(db.queries).toEqual([]);
  });

  it('different ids whose key is "[object Object]", which would all get one row', async () => {
    const { products, db } = await open();
    expect(await rejection(products.byId([{ id: 1 }, { id: 2 }] as never))).toMatchObject(
      misconfigured(/`key\(\)`.*\[object Object\].*fields/),
    );
    expect(db.queries).toEqual([]);
  });

  it('a key of getOrLoadMany that is no text', async () => {
    const { cache, db } = await open();
    const many = cache.getOrLoadMany(['a', 2 as never], (keys) => db.select(keys));
    expect(await rejection(many)).toMatchObject(misconfigured(/keys.*a string/));
    expect(db.queries).toEqual([]);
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
    const { products, db } = await open();
    db.after = ([row]: Row[]) => products.findMany([3 - row!.id]);
    expect(await rejection(products.findMany([1]))).toMatchObject(misconfigured(/cycle/));
  });
});

describe('A call that is not cached has the same shape, and the same maxBatch', () => {
  it.each([
    ['bypass', { bypass: (ids: readonly number[]) => ids.length === 5 }, {}],
    ['a lost scope', {}, { scope: () => undefined }],
    ['enabled: false', {}, { enabled: false }],
  ])('%s', async (_name, policy, options) => {
    const { products, db } = await open({ maxBatch: 2, ...policy }, options);
    expect(await products.findMany([3, 1, -1, 3, 2])).toEqual(rows([3, 1, 2]));
    expect([...(await products.byId([3, 1, -1, 3, 2])).keys()]).toEqual([3, 1, 2]);
    expect(await products.findMany([])).toEqual([]);
    expect(db.queries.join(' ')).toBe('1,3 -1,2 1,3 -1,2');
  });
});

describe('Ordinary methods', () => {
  it('serve one-to-many, and values that are falsy, with a Map', async () => {
    const { products, db } = await open();
    const values = new Map(Object.entries({ a: rows([1, 2]), b: [], c: 0, d: false, e: '' }));
    db.after = () => new Map([...values, ['f', undefined]]);
    const ask = () => products.byId([...'abcdef']);
    expect([await ask(), await ask(), db.queries.length]).toEqual([values, values, 1]);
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
    const { products, db, cache } = await open({
      key: ({ id }) => keyOf(id),
      idOf: (row) => row,
    });
    const held = gate();
    db.select = (async (ids: unknown[]) => (await held.pass(), ids)) as never;
    const ids = rows(range(1, 5_001));
    const found = products.findMany(ids as never);
    ids[5_000]!.id = 0;
    await until(() => held.arrivals >= 10);
    expect(cache.stats().misses).toBe(5_000);
    held.open();
    expect(await found).toEqual(rows(range(1, 5_001)));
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
    const { products, db } = await open();
    await Promise.all([products.findMany([1]), products.findMany([2], undefined)]);
    expect(db.queries).toEqual([[1, 2]]);
  });

  it('share no run between instances, or between enclosing loads', async () => {
    const db = Database.withEveryId();
    @Injectable({ scope: Scope.TRANSIENT })
    class Service {
      @HotCacheMany({ key: keyOf, idOf: (row) => row.id })
      find(ids: number[]): Promise<Row[]> {
        return db.select(ids);
      }
    }
    const { service, module, cache } = await start(Service);
    const other = await module.resolve(Service);
    await Promise.all([service.find([1]), other.find([2]), service.find([3])]);
    const pair = (id: number) => Promise.all([service.find([id]), service.find([id + 1])]);
    await Promise.all([4, 6].map((id) => cache.getOrLoad(`pair:${id}`, () => pair(id))));
    expect(db.queries.join(' ')).toBe('1,3 2 4,5 6,7');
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
    const db = Database.withEveryId();
    @Injectable()
    class Service {
      @HotCache({ key: keyOf })
      async findOne(id: number) {
        return (await this.find([id]))[0] ?? null;
      }

      @HotCacheMany({ key: keyOf, idOf: (row) => row.id })
      find(ids: number[]): Promise<Row[]> {
        return db.select(ids);
      }
    }
    const { service } = await start(Service, { maxConcurrentLoads: 1 });
    expect([await service.findOne(1)]).toEqual(await service.find([1]));
    expect(db.queries).toEqual([[1]]);
  });
});

it('A DataLoader behind a cached findOne still fills a query for each round of slots', async () => {
  const db = Database.withEveryId();
  const loader = new DataLoader<number, Row>(async (ids) => (await db.select(ids)).reverse(), {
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
  expect(await times(500, (index) => service.findOne(index + 1))).toEqual(rows(range(1, 500)));
  expect(sorted(db.queries.flat())).toEqual(range(1, 500));
  expect(db.queries).toHaveLength(25);
});
