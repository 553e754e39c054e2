import { describe, expect, it } from '@jest/globals';
import { Injectable, NotFoundException } from '@nestjs/common';
import { CacheConfigError, HotCache, HotCacheMany } from 'nestjs-cache-guard';
import { gate, rejection, until } from '../support/async.js';
import { onEachStore, startCache, useRedis } from '../support/stores.js';

useRedis();

class Product {
  constructor(
    readonly id: number,
    readonly name: string,
  ) {}
}

const shared = { key: (id: number) => `product:${id}`, types: [Product] };

@Injectable()
class Products {
  names = new Map([1, 2, 3].map((id) => [id, 'old']));
  runs: unknown[] = [];
  afterRead = async () => {};

  @HotCache({ types: [Product], tags: (id) => [`product:${id}`], version: 2, fallback: () => null })
  async findOne(id: number, _filter?: { locale: string }): Promise<Product | null> {
    this.runs.push(id);
    const [row] = this.rows([id]);
    await this.afterRead();
    return row ?? null;
  }

  @HotCacheMany({ ...shared, idOf: (row) => row.id })
  async findByIds(ids: number[]) {
    this.runs.push(ids);
    return this.rows(ids);
  }

  @HotCacheMany({ key: (id) => `name:${id}` })
  async namesOf(ids: number[]) {
    return new Map(this.rows(ids).map(({ id, name }) => [id, name]));
  }

  @HotCache(shared)
  async findOrFail(_id: number): Promise<Product> {
    throw new NotFoundException();
  }

  private rows(ids: number[]) {
    return ids.filter((id) => this.names.has(id)).map((id) => new Product(id, this.names.get(id)!));
  }
}

onEachStore('handles', startCache, (startThere) => {
  async function start(options = {}) {
    const app = await startThere(options, { providers: [Products] });
    const [one, many] = [app.cache.of(Products, 'findOne'), app.cache.of(Products, 'findByIds')];
    return { ...app, products: app.module.get(Products), one, many };
  }

  describe('a handle', () => {
    it('evicts the entry of those arguments, and no other', async () => {
      const { products, one, cache } = await start();
      const calls = () => Promise.all([products.findOne(1), products.findOne(1, { locale: 'de' })]);
      await calls();
      products.names.set(1, 'new');

      await one.evict(1, { locale: 'de' });

      expect(await calls()).toMatchObject([{ name: 'old' }, { name: 'new' }]);
      expect([one.key(1), cache.keyFor(products, 'findOne', 1)]).toEqual(
        Array(2).fill('Products.findOne(1)'),
      );
    });

    it("sets, peeks and expires with the method's types, tags and version", async () => {
      const { products, one, cache } = await start();
      const row = new Product(1, 'set');
      expect(await one.peek(1)).toBeUndefined();

      await one.set([1], row);

      expect(await products.findOne(1)).toStrictEqual(row);
      expect(await one.peek(1)).toStrictEqual({ value: row, stale: false });
      await one.expire(1);
      expect(await one.peek(1)).toStrictEqual({ value: row, stale: true });
      await cache.evictTags('product:1');
      expect(await one.inspect(1)).toMatchObject({ state: 'evicted', version: '2' });
      expect(products.runs).toEqual([]);
    });

    it('calls an entry missing if the method would not take it', async () => {
      const { one, cache } = await start();
      await cache.set(one.key(1), 'of another version', { tags: 'product:1', version: 1 });
      await cache.set(one.key(2), 'without the tag', { version: 2 });

      expect(await one.inspect(1)).toMatchObject({ state: 'missing', version: '1' });
      expect(await one.inspect(2)).toMatchObject({ state: 'missing', tags: [] });
      expect((await cache.inspect(one.key(1))).state).toBe('fresh');
    });

    it.each([0, '1h'])(
      'refreshes while readers keep the old value (memoryTtl %s)',
      async (memoryTtl) => {
        const { products, one } = await start({ defaults: { memoryTtl } });
        await products.findOne(1);
        products.names.set(1, 'new');
        const slow = gate();
        products.afterRead = slow.pass;

        const refreshed = one.refresh(1);
        await slow.reached;

        expect(await products.findOne(1)).toMatchObject({ name: 'old' });
        slow.open();
        expect(await refreshed).toMatchObject({ name: 'new' });
        expect(await products.findOne(1)).toMatchObject({ name: 'new' });
        expect(products.runs).toEqual([1, 1]);
      },
    );

    it('never refreshes with a load that began before it', async () => {
      const { products, one, eventsOf } = await start();
      const slow = gate();
      products.afterRead = slow.pass;
      const early = products.findOne(1);
      await slow.reached;
      products.names.set(1, 'new');

      const refreshed = one.refresh(1);
      await until(() => eventsOf('wait').length);
      slow.open();

      expect([await early, await refreshed]).toMatchObject([{ name: 'old' }, { name: 'new' }]);
      expect(await one.peek(1)).toMatchObject({ value: { name: 'new' } });
    });

    it('rejects when a refresh fails, with no fallback, and keeps the entry', async () => {
      const { products, one } = await start();
      await products.findOne(1);
      products.afterRead = () => Promise.reject(new Error('database down'));

      await expect(one.refresh(1)).rejects.toThrow('database down');

      expect(await one.peek(1)).toMatchObject({ value: { name: 'old' }, stale: false });
    });

    it("works in the scope that it was given, or else in each call's own", async () => {
      let tenant: string | undefined = 'a';
      const { products, one, cache } = await start({ scope: () => tenant });
      await cache.of(Products, 'findOne', { scope: 'b' }).set([1], new Product(1, 'of b'));

      expect(await one.peek(1)).toBeUndefined();
      tenant = 'b';
      expect(await products.findOne(1)).toMatchObject({ name: 'of b' });
      expect(await one.peek(1)).toBeDefined();
      tenant = undefined;
      await expect(one.evict(1)).rejects.toThrow(/evict of Products.findOne: .*`scope` gave undef/);
    });

    it('stores nothing while the cache is disabled, and still refreshes', async () => {
      const { one, many } = await start({ enabled: false });
      await one.set([1], new Product(1, 'set'));
      await one.evict(1);

      expect(await one.peek(1)).toBeUndefined();
      expect(await one.inspect(1)).toEqual({ state: 'missing', loading: false });
      expect(await one.refresh(1)).toMatchObject({ name: 'old' });
      expect(await many.refresh([2, 9, 1])).toMatchObject([{ id: 2 }, { id: 1 }]);
    });
  });

  describe('a handle of a batch', () => {
    it('evicts and refreshes a list of ids, in one run', async () => {
      const { products, many } = await start();
      await products.findByIds([1, 2, 3]);
      for (const id of [1, 2, 3]) products.names.set(id, 'new');

      await many.evict([1]);
      expect(await many.refresh([3, 9])).toEqual([new Product(3, 'new')]);

      const rows = await products.findByIds([1, 2, 3, 9]);
      expect(rows.map(({ name }) => name)).toEqual(['new', 'old', 'new']);
      expect(products.runs).toEqual([[1, 2, 3], [3, 9], [1]]);
    });

    it('sets rows or a Map, and an id that has none as missing', async () => {
      const { products, many, cache } = await start();
      const names = cache.of(Products, 'namesOf');
      await many.set([[1, 2]], [new Product(2, 'set')]);
      await names.set([[1]], new Map([[1, 'set']]));
      await many.set([[]], []);

      expect(await products.findByIds([1, 2])).toEqual([new Product(2, 'set')]);
      expect(await names.peek([1])).toEqual({ value: new Map([[1, 'set']]), stale: false });
      expect(products.runs).toEqual([]);
    });

    it('peeks only if every id has an entry, and a 404 is one', async () => {
      const { products, many } = await start();
      await products.findByIds([1, 2]);
      await rejection(products.findOrFail(9));
      await many.expire([2]);

      expect(await many.peek([1, 9])).toEqual({ value: [new Product(1, 'old')], stale: false });
      expect(await many.peek([1, 2])).toMatchObject({ stale: true });
      expect(await many.peek([1, 3])).toBeUndefined();
    });

    it('gives the key and the state of one id only', async () => {
      const { products, many, cache } = await start();
      await products.findByIds([1]);

      expect(many.key([1])).toBe('product:1');
      expect((await many.inspect([1])).state).toBe('fresh');
      expect(() => cache.keyFor(products, 'findByIds', [1, 2])).toThrow('a list of one id, not 2');
      await expect(many.inspect([])).rejects.toThrow('a list of one id, not 0');
      await expect(many.evict(1 as never)).rejects.toThrow('first argument must be an array');
      await expect(many.set(1 as never, [])).rejects.toThrow(CacheConfigError);
    });
  });
});
