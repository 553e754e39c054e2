// An application with cached methods on a `Database`.
import { Injectable } from '@nestjs/common';
import type { CacheGuardOptions, HotCacheManyOptions, HotCacheOptions } from 'nestjs-cache-guard';
import { HotCache, HotCacheMany } from 'nestjs-cache-guard';
import { startApp, uniqueNamespace } from './app.js';
import { until } from './async.js';
import { Database, type Row } from './database.js';
import { RedisServer } from './redis-server.js';

export const SHAPES = ['one id', 'a batch'] as const;
export type Shape = (typeof SHAPES)[number];
export type Policy = Partial<HotCacheManyOptions>;
type Options = Partial<CacheGuardOptions>;

export const keyOf = (id: number | string) => `product:${id}`;

/** Its three methods share their entries. `find` asks for one id, from the method of that shape. */
export async function startShop(
  shape: Shape,
  { maxBatch, idOf = ({ id }: Row) => id, ...given }: Policy,
  options: Options = {},
  db = new Database(),
) {
  const policy = { ttl: '1m', jitter: 0, key: keyOf, ...given };

  @Injectable()
  class Products {
    readonly db = db;

    @HotCache(policy as HotCacheOptions)
    async findOne(id: number, _signal?: AbortSignal): Promise<Row | null> {
      return (await db.select([id]))[0] ?? null;
    }

    @HotCacheMany({ ...policy, maxBatch, idOf })
    findMany(ids: readonly (number | string)[], ...others: unknown[]): Promise<Row[]> {
      return db.select(ids, ...others);
    }

    @HotCacheMany({ ...policy, maxBatch })
    async byId(ids: readonly (number | string)[]): Promise<Map<number | string, Row>> {
      const found = await db.select(ids);
      return Array.isArray(found) ? new Map(found.map((row: Row) => [row.id, row])) : found;
    }
  }

  const app = await startApp({ redis: 'in-process', ...options }, { providers: [Products] });
  const products = app.module.get(Products);
  const method = shape === 'one id' ? 'Products.findOne' : 'Products.findMany';
  const find = async (id: number, signal?: AbortSignal) =>
    shape === 'one id'
      ? products.findOne(id, signal)
      : ((await products.findMany([id], signal))[0] ?? null);
  return { ...app, db, products, method, find, counts: () => app.cache.stats().methods[method]! };
}

export type Shop = Awaited<ReturnType<typeof startShop>>;

/** A shop for tests of batches, whose table has every id. */
export const startBatches = (options: Options, policy?: Policy) =>
  startShop('a batch', { ttl: '1h', ...policy }, options, Database.withEveryId());

/** A dead server is noticed within this, and a busy machine is not taken for one. */
export const QUICK = { redisTimeout: '600ms' };

/** Shops on one database and a Redis of their own. `stop` and `resume` return when all have noticed. */
export async function startShops(size: number, shape: Shape, policy: object, options = {}) {
  const [redis, db, namespace] = [await RedisServer.start(), new Database(), uniqueNamespace()];
  const shops: Shop[] = [];
  const add = async () => {
    const shop = await startShop(shape, policy, { redis: redis.url, namespace, ...options }, db);
    return (shops.push(shop), shop);
  };
  while (shops.length < size) await add();
  const all = (degraded: boolean) =>
    until(async () => {
      for (const { cache } of shops) await cache.peek('any');
      return shops.every(({ cache }) => cache.stats().degraded === degraded);
    });
  const stop = async () => (await redis.kill(), await all(true), void db.queries.splice(0));
  const resume = async () => (await redis.restart(), all(false));
  return { ...shops[0]!, shops: shops as [Shop, Shop], redis, add, stop, resume };
}
