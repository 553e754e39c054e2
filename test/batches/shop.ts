import { Injectable } from '@nestjs/common';
import { HotCache, HotCacheMany } from 'nestjs-cache-guard';
import type { CacheGuardOptions, CachePolicy, HotCacheManyOptions } from 'nestjs-cache-guard';
import { startApp } from '../support/app.js';
import { gate } from '../support/async.js';
import { onCleanUp } from '../support/cleanup.js';

export interface Row {
  id: number;
  price: number;
}

export const range = (length: number) => Array.from({ length }, (_, index) => index + 1);
export const keyOf = (id: number | string) => `product:${id}`;
export const rows = (ids: number[], price = 1) => ids.map((id) => ({ id, price }));
export const sorted = (ids: unknown[]) => (ids as number[]).toSorted((a, b) => a - b);

/** A table that has a row for each id above 0, and gives them in the opposite order. */
export class Table {
  price = 1;
  /** The ids of each query, sorted: a method gets them in no particular order. */
  readonly queries: number[][] = [];
  /** Runs when a query has read its rows. What it resolves to is the query's result. */
  after: (found: Row[], ...others: any[]) => any = (found) => found;

  async select(ids: readonly (number | string)[], ...others: unknown[]) {
    this.queries.push(sorted([...ids]));
    const existing = ids.map(Number).filter((id) => id > 0);
    return this.after(rows(existing, this.price).reverse(), ...others);
  }

  /** Holds the next query after it has read its rows. */
  holdNext() {
    const [held, { after }] = [gate(), this];
    this.after = (found) => ((this.after = after), held.pass().then(() => after(found)));
    onCleanUp(() => held.open());
    return held;
  }

  failWith(error: unknown) {
    this.after = () => Promise.reject(error);
  }
}

export type Policy = Partial<HotCacheManyOptions>;

/** An app whose three methods read one table, and share their entries. */
export async function startShop(options: CacheGuardOptions, given: Policy = {}) {
  const table = new Table();
  const { maxBatch, idOf = ({ id }: Row) => id, ...policy } = { ttl: '1h', key: keyOf, ...given };

  @Injectable()
  class ProductService {
    @HotCacheMany({ idOf, maxBatch, ...policy })
    findByIds(ids: readonly (number | string)[], ...others: unknown[]): Promise<Row[]> {
      return table.select(ids, ...others);
    }

    @HotCacheMany({ maxBatch, ...policy })
    async byId(ids: readonly (number | string)[]): Promise<Map<number | string, Row>> {
      const found = await table.select(ids);
      return Array.isArray(found) ? new Map(found.map((row: Row) => [row.id, row])) : found;
    }

    @HotCache(policy as CachePolicy)
    async findOne(id: number): Promise<Row | null> {
      return (await table.select([id]))[0] ?? null;
    }
  }

  const app = await startApp(options, { providers: [ProductService] });
  return { ...app, table, products: app.module.get(ProductService) };
}

export type Shop = Awaited<ReturnType<typeof startShop>>;
