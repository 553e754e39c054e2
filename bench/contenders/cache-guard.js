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

/** As the README shows it: a decorator with a `ttl`, default keys, and the module's defaults. */
export async function open({ url, load, memory, entities, settings, ...options }) {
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
    immutable: options.immutable,
    waitTimeout: options.waitTimeout,
    ...(memory && { memoryTtl: '1h' }),
    ...(options.resultTags && { resultTags: ({ id }) => [`product:${id}`] }),
    ...(options.tagged && { tags: (id) => ['products', `product:${id}`] }),
    ...(entities && { types: [Product, Review], tags: ['products'] }),
  };
  decorate(ProductService, 'findOne', HotCache(options.ownKeys ? { ...policy, key } : policy));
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
    evictTags: (tags) => cache.evictTags(tags),
    clear: () => cache.clear(),
    queries: () => cache.stats().loads,
  };
}

/** Applies a decorator as compiled TypeScript does. */
function decorate({ prototype }, name, decorator) {
  const method = Object.getOwnPropertyDescriptor(prototype, name);
  Object.defineProperty(prototype, name, Reflect.decorate([decorator], prototype, name, method));
}
