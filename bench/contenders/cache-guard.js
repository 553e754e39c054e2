// Nest is not installed in bench/, so it resolves to the root's copy, as it does for the library.
import 'reflect-metadata';
import { Injectable, Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import {
  CacheGuardModule,
  CacheGuardService,
  HotCache,
  HotCacheMany,
} from '../../dist/esm/index.js';
import { Product, Review } from '../support/rows.js';

export async function open({
  url,
  load,
  memory,
  defaultKeys,
  entities,
  tagged,
  settings,
  ...rest
}) {
  class ProductService {
    async findOne(id) {
      return load(id);
    }
    async findByIds(ids) {
      return Promise.all(ids.map(load));
    }
  }
  class AppModule {}

  const key = (id) => `product:${id}`;
  const policy = {
    ttl: '1h',
    memoryTtl: memory ? '1h' : 0,
    immutable: rest.immutable,
    waitTimeout: rest.waitTimeout,
    ...(tagged && { tags: (id) => ['products', `product:${id}`] }),
    ...(entities && { types: [Product, Review], tags: ['products'] }),
  };
  decorate(ProductService, 'findOne', HotCache(defaultKeys ? policy : { ...policy, key }));
  decorate(ProductService, 'findByIds', HotCacheMany({ ...policy, key, idOf: ({ id }) => id }));
  Injectable()(ProductService);
  const imports = [CacheGuardModule.forRoot({ redis: url, ...settings })];
  Module({ imports, providers: [ProductService] })(AppModule);

  const app = await NestFactory.createApplicationContext(AppModule, { logger: ['error'] });
  const [products, cache] = [app.get(ProductService), app.get(CacheGuardService)];
  return {
    get: (id) => products.findOne(id),
    getMany: (ids) => products.findByIds(ids),
    evict: (id) => cache.evict(cache.keyFor(products, 'findOne', id)),
    clear: () => cache.clear(),
    queries: () => cache.stats().loads,
  };
}

/** Applies a decorator as compiled TypeScript does. */
function decorate({ prototype }, name, decorator) {
  const method = Object.getOwnPropertyDescriptor(prototype, name);
  Object.defineProperty(prototype, name, Reflect.decorate([decorator], prototype, name, method));
}
