import { describe, expect, it } from '@jest/globals';
import { Injectable, NotFoundException } from '@nestjs/common';
import type { CacheGuardOptions } from 'nestjs-cache-guard';
import { CacheConfigError, HotCache, HotCacheEvict } from 'nestjs-cache-guard';
import { Observable, defer, lastValueFrom } from 'rxjs';
import { startApp } from '../support/app.js';
import { gate, rejection } from '../support/async.js';
import { onEachStore, startCache, useRedis } from '../support/stores.js';

useRedis();

@Injectable()
class Products {
  readonly prefix = 'product';
  readonly prices = new Map([[1, 10]]);
  beforeWrite = async () => {};

  @HotCache({ key: (id: number) => `product:${id}` })
  async find(id: number) {
    if (!this.prices.has(id)) throw new NotFoundException();
    return this.prices.get(id);
  }

  @HotCache({ tags: ['products'] })
  async list() {
    return [...this.prices.values()];
  }

  @HotCacheEvict({ key: (id: number) => `product:${id}`, tags: ['products'] })
  async setPrice(id: number, price: number) {
    await this.beforeWrite();
    this.prices.set(id, price);
    return 'saved';
  }

  @HotCacheEvict({ key: (id: number) => `product:${id}` })
  setPrice$(id: number, price: number): Observable<string> {
    return defer(async () => (this.prices.set(id, price), 'saved'));
  }

  @HotCacheEvict({ fromResult: (id: number) => ({ key: `product:${id}`, tags: ['products'] }) })
  async create(price: number): Promise<number> {
    return this.prices.set(this.prices.size + 1, price).size;
  }

  /** Like TypeORM's `remove`, it unsets the ids. */
  @HotCacheEvict({
    key(this: Products, rows: { id?: number }[]) {
      return rows.map(({ id }) => `${this.prefix}:${id}`);
    },
  })
  async remove(rows: { id?: number }[]) {
    for (const row of rows) {
      this.prices.delete(row.id!);
      delete row.id;
    }
  }
}

onEachStore('a write', startCache, (start) => {
  async function shop(options?: Partial<CacheGuardOptions>) {
    const app = await start(options, { providers: [Products] });
    const products = app.module.get(Products);
    await Promise.all([products.find(1), products.list()]);
    return { ...app, products };
  }

  describe('@HotCacheEvict', () => {
    it('has evicted its key and its tags by the time it gives its result', async () => {
      const { products, eventsOf } = await shop();

      expect(await products.setPrice(1, 20)).toBe('saved');

      expect(eventsOf('evict')).toHaveLength(2);
      expect(await Promise.all([products.find(1), products.list()])).toEqual([20, [20]]);
    });

    it('evicts after the write, so a read during it leaves no old row', async () => {
      const { products, cache } = await shop();
      const write = gate();
      products.beforeWrite = write.pass;
      await cache.clear();
      const saving = products.setPrice(1, 20);
      await write.reached;
      expect(await products.find(1)).toBe(10);

      write.open();
      await saving;

      expect(await products.find(1)).toBe(20);
    });

    it('evicts when the method fails, since it may have committed, and passes its error on', async () => {
      const { products, cache } = await shop();
      const error = new Error('constraint');
      products.beforeWrite = () => Promise.reject(error);

      expect(await rejection(products.setPrice(1, 20))).toBe(error);

      expect(await cache.peek('product:1')).toBeUndefined();
    });

    it('evicts the 404 that was cached for the id of a new row', async () => {
      const { products } = await shop();
      await expect(products.find(2)).rejects.toThrow(NotFoundException);

      expect(await products.create(30)).toBe(2);

      expect(await Promise.all([products.find(2), products.list()])).toEqual([30, [10, 30]]);
    });

    it('names its keys before the method can change its arguments', async () => {
      const { products } = await shop();
      await products.find(await products.create(30));

      await products.remove([{ id: 1 }, { id: 2 }]);

      for (const id of [1, 2]) await expect(products.find(id)).rejects.toThrow(NotFoundException);
    });

    it('writes and evicts when an Observable is subscribed to', async () => {
      const { products } = await shop();
      const saving = products.setPrice$(1, 20);
      expect(await products.find(1)).toBe(10);

      expect(await lastValueFrom(saving)).toBe('saved');

      expect(await products.find(1)).toBe(20);
    });

    it('only runs the method while the cache is disabled', async () => {
      const { products, events } = await shop({ enabled: false });

      expect(await products.setPrice(1, 20)).toBe('saved');

      expect(events).toEqual([]);
    });
  });
});

describe('@HotCacheEvict with', () => {
  async function writer(evict: any, options: Partial<CacheGuardOptions> = {}) {
    @Injectable()
    class Writer {
      writes = 0;

      @HotCacheEvict(evict)
      async save(_name?: string) {
        return ++this.writes;
      }
    }
    const app = await startApp(
      { redis: 'in-process', defaults: { ttl: '1h' }, ...options },
      { providers: [Writer] },
    );
    await app.cache.set('key', 'old');
    return { ...app, writer: app.module.get(Writer) };
  }

  it.each<[unknown, RegExp]>([
    [{ key: undefined, tags: [] }, /name nothing to evict/],
    [{ key: '' }, /`key` must be a string that is not empty/],
    [{ keys: ['a'] }, /`keys` is not an option. Use: key, tags, fromResult/],
    [{ fromResult: { key: 'a' } }, /`fromResult` must be a function/],
    [{ fromResult: 'id' }, /`fromResult` must be a function/],
    ['key', /must be an object/],
  ])('%j is a boot error', async (options, message) => {
    const error = await rejection(writer(options));

    expect(error).toBeInstanceOf(CacheConfigError);
    expect(error.message).toMatch(message);
    expect(error.message).toContain('@HotCacheEvict on Writer.save');
  });

  it('a key function that gives no key stops the write before it is made', async () => {
    const app = await writer({ key: (name: string) => name });

    await expect(app.writer.save()).rejects.toThrow(/Writer.save: `key\(\)` must be a string/);

    expect(app.writer.writes).toBe(0);
  });

  it('a fromResult that gets the arguments too, and may name nothing', async () => {
    const app = await writer({ fromResult: (_: number, key?: string) => key && { key } });

    await app.writer.save();
    expect(await app.cache.peek('key')).toBeDefined();
    await app.writer.save('key');

    expect(await app.cache.peek('key')).toBeUndefined();
    expect(app.eventsOf('error')).toEqual([]);
  });

  it.each([
    ['throws', (result: any) => result.row.id],
    ['gives a bare key', () => 'other'],
    ['rejects', () => Promise.reject(new Error('no id'))],
  ])(
    'a fromResult that %s keeps the result, evicts the rest and reports',
    async (_, fromResult) => {
      const app = await writer({ key: 'key', fromResult });

      expect(await app.writer.save()).toBe(1);

      expect(await app.cache.peek('key')).toBeUndefined();
      expect(app.eventsOf('error')).toMatchObject([{ phase: 'evict', method: 'Writer.save' }]);
      expect(app.logs).toMatchObject([{ level: 'error' }]);
    },
  );

  it('a fromResult that is async still evicts', async () => {
    const app = await writer({ fromResult: async () => ({ key: 'key' }) });

    await app.writer.save();

    expect(await app.cache.peek('key')).toBeUndefined();
  });

  it('a deferEvict that fails evicts at once, and reports', async () => {
    const error = new Error('No transaction is open.');
    const app = await writer({ key: 'key' }, { deferEvict: () => Promise.reject(error) });

    expect(await app.writer.save()).toBe(1);

    expect(await app.cache.peek('key')).toBeUndefined();
    expect(app.eventsOf('error')).toMatchObject([{ phase: 'evict', error }]);
  });
});
