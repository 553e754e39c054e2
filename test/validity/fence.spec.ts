import { describe, expect, it } from '@jest/globals';
import { Injectable } from '@nestjs/common';
import { HotCache, HotCacheMany, cacheTag } from 'nestjs-cache-guard';
import { Core } from '../../lib/core/core.js';
import { Store } from '../../lib/store/store.interface.js';
import { sleep } from '../support/async.js';
import { Origin } from '../support/database.js';
import { STORES, startWith, useRedis } from '../support/stores.js';

useRedis();

let tenant = 'a';

@Injectable()
class Shop {
  db = new Origin<string>('old');
  runs: number[][] = [];
  onLoad = () => {};

  @HotCache({ tags: ['prices'] })
  async price(_id: number) {
    this.onLoad();
    return this.db.load();
  }
  @HotCache()
  async page(id: number) {
    return this.price(id);
  }
  @HotCache()
  async slow(duration: number) {
    await sleep(duration);
    cacheTag('late');
    return 'slow';
  }
  @HotCache({ session: () => ({ 'app.tenant': tenant }) })
  async mine(_id: number) {
    return this.db.load();
  }
  @HotCacheMany({ key: (id) => `many:${id}`, session: (id) => ({ 'app.tenant': Number(id) % 2 }) })
  async many(ids: number[]) {
    this.runs.push(ids);
    return new Map(ids.map((id) => [id, id]));
  }
}

describe.each(STORES)('on %s', (_, redis) => {
  async function start(settleTime = 0) {
    const app = await startWith(Shop, { redis: redis(), settleTime });
    const [{ validity }, store] = [app.module.get(Core), app.module.get(Store)];
    return { ...app, shop: app.service, validity, store, price: app.cache.of(Shop, 'price') };
  }

  it.each(['tag', 'key', 'row'])(
    'a replica that is behind the eviction of a %s stores nothing',
    async (what) => {
      const { shop, cache, price, validity, store } = await start();
      await shop.price(0);
      await sleep(100);
      let replayed = store.now() - 20;
      shop.onLoad = () => {
        validity.sources!.add(['~test row']);
        validity.sources!.readAsOf(replayed);
      };
      if (what === 'tag') await cache.evictTags('prices');
      else await (what === 'key' ? price.evict(1) : validity.evict(['~test row']));
      await shop.page(1);
      expect(await price.peek(1)).toBeUndefined();
      expect(await cache.of(Shop, 'page').peek(1)).toBeUndefined();

      await sleep(100);
      replayed = store.now();
      await shop.page(1);
      expect(await cache.of(Shop, 'page').peek(1)).toBeDefined();
    },
  );

  it("settleTime applies to a tag, and not to a follower's name", async () => {
    const { shop, cache, price, validity } = await start(60_000);
    shop.onLoad = () => validity.sources!.add(['~test row']);
    await validity.evict(['~test row']);
    await shop.price(1);
    expect((await price.inspect(1)).freshFor).toBeGreaterThan(60_000);
    await cache.evictTags('prices');
    expect(await price.inspect(1)).toMatchObject({ state: 'evicted', evictedBy: 'prices' });
    await shop.price(1);
    expect((await price.inspect(1)).freshFor).toBeLessThanOrEqual(60_000);
  });

  it('settleTime counts from the start of a load that takes longer than it', async () => {
    const { shop, cache } = await start(1_000);
    await cache.evictTags('late');
    await shop.slow(1_100);
    expect((await cache.of(Shop, 'slow').inspect(1_100)).freshFor ?? 0).toBeLessThanOrEqual(1_000);
  });

  it.each(['evict', 'refresh', 'set'] as const)(
    'each session has an entry, and %s reaches them all',
    async (operation) => {
      const { shop, cache } = await start();
      const as = (who: string) => ((tenant = who), shop.mine(1));
      await Promise.all([as('a'), as('b'), as('b')]);
      await Promise.all([as('a'), as('b')]);
      expect(shop.db.loads).toBe(2);

      shop.db.answer = 'new';
      const mine = cache.of(Shop, 'mine');
      await (operation === 'set' ? mine.set([1], 'new') : mine[operation](1));
      expect(await Promise.all([as('a'), as('b')])).toEqual(['new', 'new']);
    },
  );

  it('ids of different sessions share no run', async () => {
    const { shop } = await start();
    await shop.many([1, 2, 3, 4]);
    expect(shop.runs.map(String).sort()).toEqual(['1,3', '2,4']);
  });
});
