import { beforeAll, describe, expect, it } from '@jest/globals';
import { Injectable } from '@nestjs/common';
import { HotCache } from 'nestjs-cache-guard';
import { startApp, uniqueNamespace } from '../support/app.js';
import { RedisServer } from '../support/redis-server.js';

@Injectable()
class Products {
  loads = 0;

  @HotCache({ ttl: '1h' })
  async list(..._args: unknown[]) {
    return ++this.loads;
  }
}

let server: RedisServer;
beforeAll(async () => void (server = await RedisServer.start()));

async function start() {
  const app = await startApp(
    { redis: server.url, namespace: uniqueNamespace() },
    { providers: [Products] },
  );
  return { ...app, products: app.module.get(Products), handle: app.cache.of(Products, 'list') };
}

describe('fields that may be a sort order', () => {
  const [byPrice, byName] = [
    { price: 1, name: 1 },
    { name: 1, price: 1 },
  ];
  /** The key of both orders before they were told apart. */
  const SHARED_KEY = 'Products.list(7,{"name":1,"price":1})';

  it.each([
    [1, 1],
    ['1', '-1'],
    ['ASC_NULLS_LAST', 'DESC'],
    [{ direction: 'ASC', nulls: 'LAST' }, 'ASC'],
    [{ $meta: 'textScore' }, -1],
  ])('have an entry for each order, with %j and %j', async (price, name) => {
    const { products } = await start();
    const got = [];
    for (const sort of [
      { price, name },
      { name, price },
    ]) {
      got.push(
        await products.list(sort),
        await products.list(sort),
        await products.list({ by: sort }),
      );
    }
    expect(got).toEqual([1, 1, 2, 3, 3, 4]);
  });

  it('do not get what was stored for both orders', async () => {
    const { cache, products } = await start();
    await cache.set(SHARED_KEY, 0, { ttl: '1h' });
    expect([await products.list(7, byPrice), await products.list(7, byName)]).toEqual([1, 2]);
  });

  it.each<[string, (app: Awaited<ReturnType<typeof start>>) => Promise<unknown>]>([
    ['their arguments', ({ handle }) => handle.evict(7, byPrice)],
    ['their arguments, with the id as text', ({ handle }) => handle.evict('7', byPrice)],
    ['the first argument', ({ handle }) => handle.evict(7)],
    ['the key of one order', ({ cache, handle }) => cache.evict(handle.key(7, byPrice))],
    ['the key that has no order', ({ cache }) => cache.evict(SHARED_KEY)],
    ['`expire`', ({ handle }) => handle.expire(7, byPrice)],
    ['`refresh`', ({ handle }) => handle.refresh(7, byPrice)],
    ['`set`', ({ handle }) => handle.set([7, byPrice], 3)],
  ])('are replaced in every order by %s', async (_, change) => {
    const app = await start();
    const both = async () => [
      await app.products.list(7, byPrice),
      await app.products.list(7, byName),
    ];
    expect(await both()).toEqual([1, 2]);
    await change(app);
    expect(Math.min(...(await both()))).toBe(3);
  });

  it('are evicted in every order as leading arguments', async () => {
    const { products, handle } = await start();
    await products.list(byName, 'de');
    await handle.evict(byPrice);
    expect(await products.list(byName, 'de')).toBe(2);
  });
});

describe('an argument that makes no key', () => {
  class Product {
    id = 7;
  }
  class Context {
    constructor(readonly product: Product) {}
  }
  class Request extends Product {
    headers = {};
  }
  const marked = <T extends object>(object: T) => Object.assign(object, { [Symbol()]: 1 });
  const cyclic = new Product();
  Object.assign(cyclic, { reviews: [{ product: cyclic }] });

  it.each([
    ['an entity with a symbol', 'Pass the id in place of the Product', marked(new Product())],
    ['an entity with a cycle', 'Pass the id in place of the Product', cyclic],
    ['a list of entities', 'Pass the id in place of the Product', [cyclic]],
    ['a context that holds an entity', 'Give a `key`', new Context(cyclic)],
    ['a request with an id', 'Give a `key`', marked(new Request())],
    ['a query by id', 'Give a `key`', marked({ id: 7 })],
  ])('and is %s gets the advice "%s"', async (_, advice, argument) => {
    const { products } = await start();
    await expect(products.list(argument)).rejects.toThrow(`can be made of it. ${advice}`);
  });
});
