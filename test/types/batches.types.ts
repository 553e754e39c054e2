// The options of a batch are checked against its method. Compiled, never run.
import { applyDecorators } from '@nestjs/common';
import { type BatchPolicy, type CacheGuardService, HotCacheMany } from 'nestjs-cache-guard';
import type { Observable } from 'rxjs';
import { exactly, type Product } from './exactly.js';

declare const product: Product;
declare const rows: Promise<Product[]>;
declare const byId: Promise<Map<number, Product>>;
declare const rows$: Observable<Product[]>;
declare const cache: CacheGuardService;

const key = (id: number | string) => `product:${id}`;
const idOf = ({ id }: { id: number }) => id;
const SHARED: BatchPolicy = { ttl: '1m', maxBatch: 100 };

export class Inferred {
  region = 'eu';

  @HotCacheMany({
    key: (id) => exactly<number>()(id),
    idOf: (row) => exactly<Product>()(row),
    tags: (id) => [exactly<number>()(id)],
    resultTags: (row, id) => [exactly<Product>()(row), exactly<number>()(id)],
    ttl: (row) => exactly<Product>()(row),
    bypass: (ids) => exactly<readonly number[]>()(ids) === '',
    signalOf: (ids) => (exactly<readonly number[]>()(ids), undefined),
    fallback: (error, id) => (exactly<unknown>()(error), exactly<number>()(id), null),
  })
  rows(_ids: number[]): Promise<Product[]> {
    return rows;
  }

  @HotCacheMany({
    key: (id, locale, page) =>
      exactly<string>()(id) + exactly<string | undefined>()(locale) + (page ?? 1).toFixed(),
    idOf: (row) => exactly<Product>()(row),
    bypass: (_ids, locale) => exactly<string | undefined>()(locale) === '',
  })
  async readonlyAndOptional(
    _ids: readonly string[],
    _locale?: string,
    _page = 1,
  ): Promise<readonly (Product | null)[]> {
    return rows;
  }

  @HotCacheMany({ key: (id) => exactly<number>()(id), idOf: (row) => exactly<Product>()(row) })
  observable(_ids: number[]): Observable<Product[]> {
    return rows$;
  }

  @HotCacheMany({ key, ttl: (list) => exactly<Product[]>()(list), fallback: () => [] })
  async oneToMany(_ids: number[]): Promise<ReadonlyMap<number, Product[]>> {
    return new Map();
  }

  @HotCacheMany({ key: ({ shop, sku }) => shop + sku, idOf: (row) => ({ shop: '', sku: row.id }) })
  objectsAsIds(_ids: { shop: string; sku: number }[]) {
    return rows;
  }

  @HotCacheMany({
    key(id) {
      return exactly<string>()(this.region) + id;
    },
  })
  instance(_ids: number[]) {
    return byId;
  }

  @HotCacheMany({ ...SHARED, key, idOf })
  sharedOptions(_ids: number[], _locale: string) {
    return rows;
  }

  @HotCacheMany({ key, idOf })
  async generic<Row extends Product>(_ids: Row['id'][]): Promise<Row[]> {
    return [];
  }

  @applyDecorators(HotCacheMany({ key: (id) => `product:${id}`, idOf: (row) => row.id }))
  composed(_ids: number[]) {
    return rows;
  }
}

export class Refused {
  // @ts-expect-error `key` is required
  @HotCacheMany({ idOf })
  noKey(_ids: number[]) {
    return rows;
  }

  // @ts-expect-error one text cannot be the key of every id
  @HotCacheMany({ key: 'products', idOf })
  fixedKey(_ids: number[]) {
    return rows;
  }

  // @ts-expect-error `key` gets one id
  @HotCacheMany({ key: (ids: number[]) => ids.join(), idOf })
  keyOfTheList(_ids: number[]) {
    return rows;
  }

  // @ts-expect-error rows need `idOf`
  @HotCacheMany({ key })
  noIdOf(_ids: number[]) {
    return rows;
  }

  // @ts-expect-error a Map has its ids already
  @HotCacheMany({ key, idOf })
  mapWithIdOf(_ids: number[]) {
    return byId;
  }

  // @ts-expect-error a row has no such field
  @HotCacheMany({ key, idOf: (row) => row.sku })
  wrongField(_ids: number[]) {
    return rows;
  }

  // @ts-expect-error `fallback` gives the value of one id
  @HotCacheMany({ key, idOf, fallback: () => [product] })
  fallbackForAll(_ids: number[]) {
    return rows;
  }

  // @ts-expect-error the first parameter is no array
  @HotCacheMany({ key, idOf })
  oneId(_id: number) {
    return rows;
  }

  // @ts-expect-error the ids are not in one parameter
  @HotCacheMany({ key, idOf })
  spreadIds(..._ids: number[]) {
    return rows;
  }

  // @ts-expect-error the cache does not see a default
  @HotCacheMany({ key, idOf })
  idsWithADefault(_ids = [1]) {
    return rows;
  }

  // @ts-expect-error there are no ids
  @HotCacheMany({ key, idOf })
  noIds() {
    return rows;
  }

  // @ts-expect-error the result is neither rows nor a Map
  @HotCacheMany({ key })
  async record(_ids: number[]): Promise<Record<number, Product>> {
    return {};
  }

  // @ts-expect-error the method is not async
  @HotCacheMany({ key, idOf })
  synchronous(_ids: number[]): Product[] {
    return [];
  }
}

export async function getOrLoadMany(keys: readonly string[]) {
  const found = await cache.getOrLoadMany(
    keys,
    async (missing, { signal }) =>
      new Map([[exactly<string[]>()(missing) + exactly<AbortSignal>()(signal), product]]),
    {
      ttl: (value) => exactly<Product>()(value),
      tags: (one) => [exactly<string>()(one)],
      fallback: () => null,
      maxBatch: 10,
      scope: null,
    },
  );
  exactly<Map<string, Product>>()(found);

  const sparse = await cache.getOrLoadMany(keys, async () => new Map<string, Product | null>());
  exactly<Map<string, Product>>()(sparse);

  // @ts-expect-error keys are text
  await cache.getOrLoadMany([1], async () => new Map<string, Product>());
  // @ts-expect-error the load gives a Map
  await cache.getOrLoadMany(keys, () => rows);
  // @ts-expect-error the keys are given, so there is no `key`
  await cache.getOrLoadMany(keys, async () => new Map<string, Product>(), { key });
}
