import { Injectable, type OnApplicationBootstrap } from '@nestjs/common';
import { HotCache, HotCacheMany } from 'nestjs-cache-guard';
import { type Category, HOT_PRODUCTS, type NewProduct, type Product } from './product.js';
import { ProductRepository } from './product.repository.js';

/** What keeps the database alive on a bad day. */
const GUARDS = {
  // Redis is down: serve what this process has seen.
  outageTtl: '1m',
  // The database keeps failing: leave it alone for a while.
  breaker: { failures: 20, openFor: '5s' },
  // A flood of ids that do not exist: load only a few of them each second.
  knownIds: {
    all(this: ProductService): Promise<number[]> {
      return this.repository.ids();
    },
  },
};

/** One entry for each product, which its page and the cart share. */
const PRODUCT = {
  ...GUARDS,
  key: (id: number) => `product:${id}`,
  ttl: '5m',
  // The database is slow: after this long, an expired product is better than none.
  softTimeout: '2s',
};

/** No method evicts anything: the cache follows the database. See `postgres` in app.module.ts. */
@Injectable()
export class ProductService implements OnApplicationBootstrap {
  constructor(readonly repository: ProductRepository) {}

  /** Warms the hot products, so that not even their first visitor waits. */
  async onApplicationBootstrap(): Promise<void> {
    await Promise.allSettled(HOT_PRODUCTS.map((id) => this.findOnSale(id)));
  }

  /** Callers wait for one load in the whole fleet. One who has left gives up its place. */
  @HotCache({ ...PRODUCT, signalOf: (_id, signal) => signal })
  findOne(id: number, _signal?: AbortSignal): Promise<Product | null> {
    return this.repository.find(id);
  }

  /** Runs with only the ids that are not cached. Calls that come together share a query. */
  @HotCacheMany({ ...PRODUCT, idOf: (product) => product.id })
  findByIds(ids: number[]): Promise<Product[]> {
    return this.repository.findMany(ids);
  }

  /** No wait once it is cached: an expired value is served while one load refreshes it. */
  @HotCache({ ...GUARDS, strategy: 'logical-expire', ttl: '30s', staleTtl: '1h' })
  findOnSale(id: number): Promise<Product | null> {
    return this.repository.find(id);
  }

  /** Any write in the category evicts this list, and no other. */
  @HotCache({ ttl: '1m' })
  latest(category: Category): Promise<Product[]> {
    return this.repository.latest(category);
  }

  /** For comparison: it does not follow the database, so it serves an old price until its ttl ends. */
  @HotCache({ ttl: '5m', postgres: false })
  findByTtl(id: number): Promise<Product | null> {
    return this.repository.find(id);
  }

  /** Once it returns, the new id is no longer cached as missing. */
  create(product: NewProduct): Promise<Product> {
    return this.repository.insert(product);
  }

  /** Once it returns, no process serves the old price, not even from a load that was under way. */
  setPrice(id: number, priceCents: number): Promise<Product | null> {
    return this.repository.setPrice(id, priceCents);
  }
}
