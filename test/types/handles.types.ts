// Handles and `methods` are checked against the cached method. Compiled, never run.
import { applyDecorators } from '@nestjs/common';
import {
  type CacheGuardService,
  type CacheHandle,
  type CacheInspection,
  HotCache,
  HotCacheEvict,
  type HotCacheEvictOptions,
} from 'nestjs-cache-guard';
import type { Observable } from 'rxjs';
import { exactly, type Product } from './exactly.js';

declare const cache: CacheGuardService;
declare const product: Product;

declare class Products {
  private secret: string;
  region: string;
  findOne(id: number, locale?: string): Promise<Product | null>;
  findAll(): Promise<Product[]>;
  findByIds(ids: number[]): Promise<Map<number, Product>>;
  watch(id: number): Observable<Product>;
  count(): number;
}
declare class Heir extends Products {}
declare abstract class Repository<Row> {
  abstract find(id: string): Promise<Row>;
}
declare const products: Products;

export async function handles() {
  const one = cache.of(Products, 'findOne');
  exactly<CacheHandle<[id: number, locale?: string], Product | null>>()(one);
  exactly<string>()(one.key(7, 'de'));
  exactly<Product | null>()(await one.refresh(7));
  exactly<Product | null | undefined>()((await one.peek(7))?.value);
  exactly<CacheInspection>()(await one.inspect(7));
  await one.set([7], product);
  await one.set([7, 'de'] as const, null);
  await cache.of(products, 'findAll', { scope: null }).evict();
  await cache.of(Heir, 'findOne').expire(7);
  await cache.of(Repository, 'find').evict('7');
  await cache.of(products as any, 'anyName').evict(7);
  exactly<Product>()(await cache.of(products, 'watch').refresh(7));
  exactly<Map<number, Product>>()(await cache.of(Products, 'findByIds').refresh([1, 2]));

  // @ts-expect-error -- no such method
  cache.of(Products, 'findOen');
  // @ts-expect-error -- no such method
  cache.of(products, 'findOen');
  // @ts-expect-error -- a field
  cache.of(Products, 'region');
  // @ts-expect-error -- a synchronous method
  cache.of(Products, 'count');
  // @ts-expect-error -- no such option
  cache.of(Products, 'findOne', { ttl: '1m' });
  // @ts-expect-error -- the id is a number
  await one.evict('7');
  // @ts-expect-error -- the id is missing
  await one.peek();
  // @ts-expect-error -- one argument too many
  one.key(7, 'de', true);
  // @ts-expect-error -- the arguments are an array
  await one.set(7, product);
  // @ts-expect-error -- not a whole product
  await one.set([7], { id: 7 });
  // @ts-expect-error -- a list of ids
  await cache.of(Products, 'findByIds').evict(7);

  exactly<Product[]>()(await cache.aroundTransaction(() => products.findAll()));
}

export class Own {
  private readonly handle = cache.of(Own, 'findOne');

  @HotCache()
  async findOne(_id: number): Promise<Product> {
    return product;
  }

  @HotCache()
  async findAll() {
    return [product];
  }

  @HotCacheEvict({
    methods: { findOne: (id, name) => (exactly<string>()(name), [id]), findAll: () => [] },
  })
  async rename(id: number, _name: string) {
    exactly<Product>()(await this.handle.refresh(id));
    exactly<Product>()(await cache.of(this, 'findOne').refresh(id));
    // @ts-expect-error -- the id is a number
    await cache.of(this, 'findOne').evict('7');
  }

  @HotCacheEvict({ fromResult: (row) => ({ methods: { findOne: [row.id], findAll: [] } }) })
  async create(): Promise<Product> {
    return product;
  }

  @HotCacheEvict({
    of: () => Products,
    methods: { findOne: (id) => [id, 'de'], findByIds: (id) => [[id]] },
    fromResult: (row) => ({ methods: { watch: [row.id] } }),
  })
  async another(_id: number): Promise<Product> {
    return product;
  }

  // @ts-expect-error -- no such method
  @HotCacheEvict({ methods: { findOen: (id: number) => [id] } })
  async misspelled(_id: number) {}

  // @ts-expect-error -- the id is a number
  @HotCacheEvict({ methods: { findOne: (id) => [id] } })
  async wrongArgument(_id: string) {}

  // @ts-expect-error -- the arguments are an array
  @HotCacheEvict({ methods: { findOne: (id) => id } })
  async noArray(_id: number) {}

  @HotCacheEvict({ methods: { findOne: () => [] } })
  async wholeMethod() {}

  // @ts-expect-error -- that is a method of this class, not of the other
  @HotCacheEvict({ of: () => Products, methods: { rename: () => [1, ''] } })
  async wrongClass() {}

  // @ts-expect-error -- a function that gives the class
  @HotCacheEvict({ of: Products, key: 'key' })
  async bareClass() {}

  // @ts-expect-error -- the id is a number
  @HotCacheEvict({ fromResult: (row) => ({ methods: { findOne: [row.name] } }) })
  async wrongResult(): Promise<Product> {
    return product;
  }

  // @ts-expect-error -- no such method
  @HotCacheEvict({ fromResult: (row) => ({ methods: { findOen: [row.id] } }) })
  async misspelledResult(): Promise<Product> {
    return product;
  }
}

export abstract class Crud<Row extends { id: number }> {
  @HotCache()
  async findOne(_id: number): Promise<Row | null> {
    return null;
  }

  @HotCacheEvict({ methods: { findOne: (row) => [row.id] } })
  async save(_row: Row) {}
}

// With no method in sight, any name fits.
export const Evicts = (options: HotCacheEvictOptions) => applyDecorators(HotCacheEvict(options));
Evicts({ methods: { findOne: (id: number) => [id] } });
applyDecorators(HotCacheEvict({ methods: { findOne: (id: number) => [id] } }));
