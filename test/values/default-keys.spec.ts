import { describe, expect, it } from '@jest/globals';
import { Injectable } from '@nestjs/common';
import { HotCache } from 'nestjs-cache-guard';
import { startApp } from '../support/app.js';

@Injectable()
class Products {
  loads = 0;

  @HotCache({ ttl: '1h' })
  async list(..._args: unknown[]) {
    return ++this.loads;
  }
}

async function start(redis = 'in-process', namespace = 'shop') {
  const app = await startApp({ redis, namespace }, { providers: [Products] });
  return { ...app, products: app.module.get(Products), handle: app.cache.of(Products, 'list') };
}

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
