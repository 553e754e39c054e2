import { describe, expect, it } from '@jest/globals';
import { Injectable, NotFoundException } from '@nestjs/common';
import { HotCache, HotCacheMany, cacheTag } from 'nestjs-cache-guard';
import { startApp, uniqueNamespace } from '../support/app.js';
import { gate, sleep, times, until } from '../support/async.js';
import { delay } from '../support/commands.js';
import { Origin } from '../support/database.js';
import { Relay } from '../support/relay.js';
import { CLUSTER, STORES, server, startWith, useRedis } from '../support/stores.js';

useRedis({ withCluster: true });

@Injectable()
class Shop {
  db = new Origin<string>('old');
  pages = 0;

  @HotCache({ tags: 'prices' })
  async price(id: number, _currency?: string) {
    cacheTag(`row:${id}`);
    const value = await this.db.load();
    if (value === 'deleted') throw new NotFoundException();
    return value;
  }

  @HotCache()
  async card(id: number) {
    const price = await this.price(id, 'eur').catch(() => 'none');
    return `card ${price}`;
  }

  @HotCache()
  async page(id: number) {
    this.pages++;
    return `page ${await this.card(id)}`;
  }

  @HotCacheMany({ key: (id) => `stock:${id}` })
  async stock(ids: number[]) {
    return new Map(await Promise.all(ids.map(async (id) => [id, await this.db.load()] as const)));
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

describe.each([...STORES, CLUSTER])('on %s', (_, redis) => {
  describe.each(EVICTIONS)('%s of an inner entry', (_, evict) => {
    it('evicts the entries around it, whether they hit or missed', async () => {
      const app = await startWith(Shop, { redis: redis(), defaults: { memoryTtl: '1h' } });
      const { service: shop, cache } = app;
      const other = () => cache.getOrLoad('other', () => shop.price(1, 'eur'));
      await shop.page(1);
      await other();
      await shop.page(1);
      expect([shop.pages, shop.db.loads]).toEqual([1, 1]);

      shop.db.answer = 'new';
      await evict(app);

      expect([await shop.page(1), await other()]).toEqual(['page card new', 'new']);
    });
  });

  it('a refresh of an inner entry beats an outer load that has read it', async () => {
    const app = await startWith(Shop, { redis: redis() });
    const slow = gate();
    const outer = () =>
      app.cache.getOrLoad(
        'outer',
        async () => (await Promise.all([app.service.card(1), slow.pass()]))[0],
      );
    await app.service.card(1);
    const early = outer();
    await until(() => app.cache.stats().hits > 0);

    app.service.db.answer = 'new';
    await price(app).refresh(1, 'eur');
    slow.open();

    expect([await early, await outer()]).toEqual(['card old', 'card new']);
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
    app.service.db.answer = 'deleted';
    expect(await app.service.page(1)).toBe('page card none');
    app.service.db.answer = 'new';
    await app.cache.evictTags('row:1');
    expect(await app.service.page(1)).toBe('page card new');
  });

  it('an outer entry depends on each id of a batch', async () => {
    const { service: shop, cache } = await startWith(Shop, { redis: redis() });
    await shop.stock([1]);
    await shop.shelf();
    for (const id of [1, 2]) {
      shop.db.answer = `new ${id}`;
      await cache.evict(`stock:${id}`);
      expect((await shop.shelf())[id - 1]).toBe(`new ${id}`);
    }
  });
});

it('an outer load does not take a copy in memory that lags behind an eviction', async () => {
  const options = { redis: server.url, namespace: uniqueNamespace() };
  const { service: shop } = await startWith(Shop, { ...options, defaults: { memoryTtl: '1h' } });
  await shop.price(1, 'eur');

  // As if the notice were still on its way.
  shop.db.answer = 'new';
  await server.admin.del(`${options.namespace}:{row:1}:tag`);

  expect([await shop.price(1, 'eur'), await shop.card(1)]).toEqual(['old', 'card new']);
});

it('inspect shows what an entry was built from', async () => {
  const { service: shop, cache } = await startWith(Shop, { redis: server.url });
  await shop.page(1);
  expect(await cache.of(Shop, 'page').inspect(1)).toMatchObject({
    tags: ['prices', 'row:1'],
    dependsOn: ['key Shop.card(1)', 'key Shop.price(1,"eur")'],
  });
});

it('cacheTag does nothing outside a load, and refuses a bad tag inside one', async () => {
  expect(await new Shop().price(1)).toBe('old');
  const { cache } = await startWith(Shop, { redis: server.url });
  const load = async () => cacheTag(undefined as never);
  await expect(cache.getOrLoad('key', load)).rejects.toThrow(/cacheTag: `tags/);
});

it('an entry may have 10,000 names. With more, neither it nor those around it are stored', async () => {
  const { cache, logs } = await startWith(Shop, { redis: server.url });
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

it('clear beats three nested entries that are built while it runs', async () => {
  const namespace = uniqueNamespace();
  const client = server.client();
  const clearer = await startApp({ redis: client, namespace });
  const { cache } = await startApp({
    redis: server.url,
    namespace,
    defaults: { ttl: '1h' },
  });
  let row = 'old';
  let afterCard = async () => {};
  const price = () => cache.getOrLoad('price', async () => row);
  const card = () => cache.getOrLoad('card', price);
  const page = () =>
    cache.getOrLoad('page', async () => {
      const value = await card();
      await afterCard();
      return value;
    });
  await price();
  row = 'new';

  const scanOf = (kind: string) =>
    delay(client, (name, args) => name === 'scan' && args.some((arg) => arg.endsWith(kind)));
  const [entries, stamps] = [scanOf(':entry'), scanOf(':stamp')];
  const unlink = delay(client, (name) => name === 'unlink');
  const clearing = clearer.cache.clear();
  await entries.reached;
  entries.open();
  await unlink.reached;
  await card(); // Written behind the scan's cursor.
  unlink.open();
  await stamps.reached;
  const slow = gate();
  afterCard = slow.pass;
  const early = page();
  await slow.reached;
  stamps.open();
  await clearing;
  slow.open();
  await early;

  expect([await price(), await card(), await page()]).toEqual(['new', 'new', 'new']);
});

it('an outer load that outlasts an inner ttl runs once for the fleet, and is fresh for a while', async () => {
  const options = { redis: server.url, namespace: uniqueNamespace() };
  const apps = await times(4, () => startApp({ ...options, defaults: { ttl: '1h' } }));
  const slow = gate();
  let loads = 0;
  const reports = apps.map(({ cache }) =>
    cache
      .getOrLoad('report', async () => {
        loads++;
        await cache.getOrLoad('rate', async () => 1, { ttl: '50ms' });
        await Promise.all([slow.pass(), sleep(2_000)]);
        return 'report';
      })
      .then(() => cache),
  );
  await until(() => apps.filter(({ eventsOf }) => eventsOf('wait').length > 0).length === 3);
  slow.open();
  const [cache] = await Promise.all(reports);

  expect(loads).toBe(1);
  expect(await cache!.inspect('report')).toMatchObject({ state: 'fresh' });
});

it.each(['hit', 'miss'])(
  'an outer entry ends with the 404 that it caught, on a %s',
  async (how) => {
    const { cache } = await startApp({ redis: server.url, defaults: { ttl: '1h' } });
    const notFound = () => Promise.reject(new NotFoundException());
    const inner = () => cache.getOrLoad('inner', notFound, { emptyTtl: '1m' }).catch(() => 'none');
    if (how === 'hit') await inner();
    await cache.getOrLoad('outer', inner);
    expect((await cache.inspect('outer')).freshFor).toBeLessThanOrEqual(60_000);
  },
);

it('an outer load does not store as fresh what outageTtl gave it from an older load', async () => {
  const relay = await Relay.start(server);
  const options = { namespace: uniqueNamespace(), defaults: { ttl: '1h' } } as const;
  const app = await startApp({ ...options, redis: relay.url, redisTimeout: 200 });
  const writer = await startApp({ ...options, redis: server.url });
  const db = new Origin<string>('old');
  const inner = () => app.cache.getOrLoad('inner', () => db.load(), { outageTtl: '1m' });
  const slow = db.holdNext();
  const early = inner();
  await slow.reached;
  relay.subscriber!.stall();
  db.answer = 'new';
  await writer.cache.evict('inner');

  const [before, after] = [gate(), gate()];
  const outer = app.cache.getOrLoad('outer', async () => {
    await before.pass();
    const value = await inner();
    await after.pass();
    return value;
  });
  await before.reached;
  const main = relay.main!;
  main.stall();
  before.open();
  await until(() => app.eventsOf('wait').length);
  slow.open();
  await early;
  await after.reached;
  await main.resume();
  await until(() => app.eventsOf('recovered').length);
  after.open();
  await outer;
  expect(await writer.cache.getOrLoad('outer', async () => 'new')).toBe('new');
});

it('a load that bypasses an inner method is evicted by its resultTags', async () => {
  const { cache } = await startApp({ redis: server.url, defaults: { ttl: '1h' } });
  let row = 'old';
  const policy = { resultTags: () => ['row'], bypass: () => true };
  const outer = () =>
    cache.getOrLoad('outer', () => cache.getOrLoad('inner', async () => row, policy));
  await outer();
  row = 'new';
  await cache.evictTags('row');
  expect(await outer()).toBe('new');
});
