import { afterEach, beforeEach, jest } from '@jest/globals';
import { Injectable } from '@nestjs/common';
import { HotCache, HotCacheMany } from 'nestjs-cache-guard';
import type { CacheGuardOptions, HotCacheManyOptions, HotCacheOptions } from 'nestjs-cache-guard';
import { startApp } from '../support/app.js';

export interface Row {
  id: number;
  price: number;
}

/** A table whose queries a test can count, hold up and fail. */
export class Database {
  readonly prices = new Map([1, 2, 3, 4, 5].map((id) => [id, 10]));
  /** The ids of each query. */
  readonly queries: number[][] = [];
  listings = 0;
  running = 0;
  peak = 0;
  /** Each query waits for this, once it has read its rows. */
  during: (ids: number[]) => unknown = () => {};

  async select(ids: number[]) {
    this.queries.push(ids);
    this.peak = Math.max(this.peak, ++this.running);
    const rows = ids.flatMap((id) =>
      this.prices.has(id) ? { id, price: this.prices.get(id)! } : [],
    );
    try {
      await this.during(ids);
      return rows;
    } finally {
      this.running--;
    }
  }

  ids() {
    this.listings++;
    return [...this.prices.keys()];
  }
}

export const SHAPES = ['one id', 'a batch'] as const;
export type Shape = (typeof SHAPES)[number];
type Policy = Omit<HotCacheOptions & HotCacheManyOptions, 'key'>;

/** An app with one cached method. `find` asks for one id, whichever shape the method has. */
export async function startShop(
  shape: Shape,
  { maxBatch, ...policy }: Policy,
  options: Partial<CacheGuardOptions> = {},
  db = new Database(),
) {
  const common = { ttl: '1m', jitter: 0, key: (id: number) => `product:${id}` };

  @Injectable()
  class Products {
    readonly db = db;

    @HotCache({ ...common, ...policy })
    async findOne(id: number, _signal?: AbortSignal): Promise<Row | null> {
      return (await db.select([id]))[0] ?? null;
    }

    @HotCacheMany({ ...common, ...policy, maxBatch, idOf: (row) => row.id })
    findMany(ids: number[], _signal?: AbortSignal): Promise<Row[]> {
      return db.select(ids);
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

/** The clock then moves only by `advance`. */
export function useFakeClock() {
  beforeEach(
    () => void jest.useFakeTimers({ doNotFake: ['setImmediate', 'nextTick', 'queueMicrotask'] }),
  );
  afterEach(() => void jest.useRealTimers());
}

/** With the 'in-process' store, lets all happen that needs no timer. */
export async function settle(turns = 30) {
  for (let turn = 0; turn < turns; turn++) await new Promise((resolve) => setImmediate(resolve));
}

/** Moves in steps, so that leases are renewed on the way. */
export async function advance(time: number, step = 500) {
  await settle();
  for (let left = time; left > 0; left -= step) {
    jest.advanceTimersByTime(Math.min(step, left));
    await settle();
  }
}

/** What has become of a call so far. */
export function track<T>(call: Promise<T>) {
  const state: { value?: T; error?: any } = {};
  call.then(
    (value) => (state.value = value),
    (error) => (state.error = error),
  );
  return state;
}

export const range = (from: number, count: number) =>
  Array.from({ length: count }, (_, index) => from + index);
