import { describe, expect, it } from '@jest/globals';
import { Injectable, NotFoundException } from '@nestjs/common';
import { cacheTag, HotCache, HotCacheMany } from 'nestjs-cache-guard';
import { uniqueNamespace } from '../support/app.js';
import { gate, until } from '../support/async.js';
import { Rows, startWith, useServers } from './harness.js';

@Injectable()
class Shop {
  rows = new Rows();
  pages = 0;
  afterPrice = async () => {};

  @HotCache({ tags: 'prices' })
  async price(id: number, _currency?: string) {
    cacheTag(`row:${id}`);
    const value = await this.rows.read(id);
    if (value === 'deleted') throw new NotFoundException();
    return value;
  }

  @HotCache()
  async card(id: number) {
    const price = await this.price(id, 'eur').catch(() => 'none');
    await this.afterPrice();
    return `card ${price}`;
  }

  @HotCache()
  async page(id: number) {
    this.pages++;
    return `page ${await this.card(id)}`;
  }

  @HotCacheMany({ key: (id) => `stock:${id}` })
  async stock(ids: number[]) {
    return new Map(
      await Promise.all(ids.map(async (id) => [id, await this.rows.read(id)] as const)),
    );
  }

  @HotCache()
  async shelf() {
    return [...(await this.stock([1, 2])).values()];
  }
}

type App = Awaited<ReturnType<typeof startWith<Shop>>>;
const price = ({ cache }: App) => cache.of(Shop, 'price');
const EVICTIONS: [string, (app: App) => Promise<unknown>][] = [
  ['evict', (app) => price(app).evict(1, 'eur')],
  ['evict by key text', (app) => app.cache.evict('Shop.price(1,"eur")')],
  ['evict by leading arguments', (app) => price(app).evict(1)],
  ['expire', (app) => price(app).expire(1, 'eur')],
  ['set', (app) => price(app).set([1, 'eur'], 'new')],
  ['refresh', (app) => price(app).refresh(1, 'eur')],
  ['its tag', (app) => app.cache.evictTags('prices')],
  ['its cacheTag', (app) => app.cache.evictTags('row:1')],
];

const { servers, stores } = useServers({ cluster: true });

describe.each(stores)('on %s', (_, redis) => {
  describe.each(EVICTIONS)('%s of an inner entry', (_, evict) => {
    it('evicts the entries around it, whether they hit or missed', async () => {
      const app = await startWith(Shop, { redis: redis(), defaults: { memoryTtl: '1h' } });
      const { service: shop, cache } = app;
      const other = () => cache.getOrLoad('other', () => shop.price(1, 'eur'));
      await shop.page(1);
      await other();
      await shop.page(1);
      expect([shop.pages, shop.rows.reads]).toEqual([1, 1]);

      shop.rows.values.set(1, 'new');
      await evict(app);

      expect([await shop.page(1), await other()]).toEqual(['page card new', 'new']);
    });

    it('beats an outer load that has read it', async () => {
      const app = await startWith(Shop, { redis: redis() });
      const { service: shop } = app;
      const slow = gate();
      shop.afterPrice = slow.pass;
      const early = shop.page(1);
      await slow.reached;

      shop.rows.values.set(1, 'new');
      await evict(app);
      const late = shop.page(1);
      await until(() => app.eventsOf('wait').length);
      slow.open();

      const pages = [await early, await late, await shop.page(1)];
      expect(pages).toEqual(['page card old', 'page card new', 'page card new']);
    });
  });

  it('an eviction of something else leaves the outer entry', async () => {
    const app = await startWith(Shop, { redis: redis() });
    await app.service.page(1);
    await Promise.all([price(app).evict(2), app.cache.evictTags('row:2')]);
    await app.service.page(1);
    expect(app.service.pages).toBe(1);
  });

  it('an outer entry depends on a 404 that it caught', async () => {
    const app = await startWith(Shop, { redis: redis() });
    app.service.rows.values.set(1, 'deleted');
    expect(await app.service.page(1)).toBe('page card none');
    app.service.rows.values.set(1, 'new');
    await app.cache.evictTags('row:1');
    expect(await app.service.page(1)).toBe('page card new');
  });

  it('an outer entry depends on each id of a batch', async () => {
    const { service: shop, cache } = await startWith(Shop, { redis: redis() });
    await shop.stock([1]);
    await shop.shelf();
    for (const id of [1, 2]) {
      shop.rows.values.set(id, 'new');
      await cache.evict(`stock:${id}`);
      expect((await shop.shelf())[id - 1]).toBe('new');
    }
  });

  it('an outer load does not keep the value of an inner load that was evicted before it', async () => {
    const app = await startWith(Shop, { redis: redis() });
    const { service: shop } = app;
    const slow = shop.rows.holdNext();
    const inner = shop.price(1, 'eur');
    await slow.reached;
    shop.rows.values.set(1, 'new');
    await app.cache.evictTags('row:1');

    const page = shop.page(1);
    await until(() => app.eventsOf('wait').length);
    slow.open();

    expect([await inner, await page]).toEqual(['old', 'page card new']);
  });
});

it('an outer load does not take a copy in memory that lags behind an eviction', async () => {
  const options = { redis: servers.single.url, namespace: uniqueNamespace() };
  const { service: shop } = await startWith(Shop, { ...options, defaults: { memoryTtl: '1h' } });
  await shop.price(1, 'eur');

  // As if the notice were still on its way.
  shop.rows.values.set(1, 'new');
  await servers.single.admin.del(`${options.namespace}:{row:1}:tag`);

  expect([await shop.price(1, 'eur'), await shop.card(1)]).toEqual(['old', 'card new']);
});

it('inspect shows what an entry was built from', async () => {
  const { service: shop, cache } = await startWith(Shop, { redis: servers.single.url });
  await shop.page(1);
  expect(await cache.of(Shop, 'page').inspect(1)).toMatchObject({
    tags: ['prices', 'row:1'],
    dependsOn: ['key Shop.card(1)', 'key Shop.price(1,"eur")'],
  });
});

it('cacheTag does nothing outside a load, and refuses a bad tag inside one', async () => {
  expect(await new Shop().price(1)).toBe('old');
  const { cache } = await startWith(Shop, { redis: servers.single.url });
  const load = async () => cacheTag(undefined as never);
  await expect(cache.getOrLoad('key', load)).rejects.toThrow(/cacheTag: `tags/);
});

it('an entry may have 10,000 names. With more, neither it nor those around it are stored', async () => {
  const { cache, logs } = await startWith(Shop, { redis: servers.single.url });
  const tagged = (count: number) =>
    cache.getOrLoad(`${count}`, async () => {
      for (let tag = 0; tag < count; tag++) cacheTag(`tag:${tag}`);
      return count;
    });
  await tagged(10_000);
  expect(await cache.getOrLoad('outer', () => tagged(10_001))).toBe(10_001);

  const found = await Promise.all(['10000', '10001', 'outer'].map((key) => cache.peek(key)));
  expect(found).toEqual([{ value: 10_000, stale: false }, undefined, undefined]);
  expect(logs[0]!.message).toContain('more than 10000');
});
