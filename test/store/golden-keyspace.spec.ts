import { beforeAll, beforeEach, expect, test } from '@jest/globals';
import { Injectable, NotFoundException } from '@nestjs/common';
import { HotCache } from 'nestjs-cache-guard';
import { readFileSync } from 'node:fs';
import { type App, startApp } from '../support/app.js';
import { RedisServer } from '../support/redis-server.js';

// A whole namespace in format 1, from before entries listed anything but tags. Never edit it.
const FIXTURE = new URL('../fixtures/keyspace-format-1.json', import.meta.url);

@Injectable()
class Shop {
  @HotCache({ tags: 'products' })
  async find(_id: number, _language?: string): Promise<unknown> {
    return 'loaded';
  }

  @HotCache({ resultTags: (rows) => rows.map(({ id }) => `product:${id}`) })
  async list() {
    return [{ id: 3 }];
  }

  @HotCache()
  page() {
    return this.list();
  }
}

let server: RedisServer;
let app: App;
let shop: Shop;
const load = async () => 'loaded';

beforeAll(async () => {
  server = await RedisServer.start();
});

beforeEach(async () => {
  await server.admin.flushall();
  await server.admin.mset(JSON.parse(readFileSync(FIXTURE, 'utf8')));
  const defaults = { ttl: '100y', emptyTtl: '100y' };
  app = await startApp({ redis: server.url, namespace: 'golden', defaults }, { providers: [Shop] });
  shop = app.module.get(Shop);
});

test('every entry is served, with no load', async () => {
  const { cache } = app;
  expect(await shop.find(7)).toEqual({ id: 7, lang: undefined, at: new Date(0) });
  expect(await shop.find(7, 'de')).toMatchObject({ lang: 'de' });
  expect(await shop.list()).toEqual([{ id: 1 }, { id: 2 }]);
  expect(await cache.getOrLoad('scoped', load, { scope: 'acme' })).toBe('of acme');
  expect(await cache.getOrLoad('empty', load)).toBeNull();
  await expect(cache.getOrLoad('gone', load)).rejects.toEqual(new NotFoundException('No such row'));
  expect(await cache.peek('expired')).toEqual({ value: 'stale value', stale: true });
  expect([app.eventsOf('miss'), app.logs]).toEqual([[], []]);
});

test('its keys and tags evict it, and what is built from it', async () => {
  expect(await shop.page()).toHaveLength(2);
  await app.cache.of(Shop, 'find').evict(7);
  await app.cache.evictTags('product:2');
  expect([await shop.find(7), await shop.page()]).toEqual(['loaded', [{ id: 3 }]]);
});

test("a new entry goes when its key or its tag's stamp is deleted, as that format evicts", async () => {
  await Promise.all([shop.find(1), shop.find(2)]);
  const find = app.cache.of(Shop, 'find');
  expect(await server.admin.del('golden:{Shop.find(1)}:entry')).toBe(1);
  expect([await find.peek(1), await find.peek(2)]).toMatchObject([undefined, { stale: false }]);
  await server.admin.del('golden:{products}:tag');
  expect(await find.peek(2)).toBeUndefined();
});
