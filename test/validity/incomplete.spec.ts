import { expect, it } from '@jest/globals';
import { Injectable } from '@nestjs/common';
import { HotCache, HotCacheMany } from 'nestjs-cache-guard';
import { Core } from '../../lib/core/core.js';
import { Store } from '../../lib/store/store.interface.js';
import { server, startWith, useRedis } from '../support/stores.js';

useRedis();
const range = (length: number) => Array.from({ length }, (_, index) => index + 1);

const QUIET: NonNullable<Core['validity']['follower']> = {
  reasonToBypass: () => undefined,
  afterTransaction: () => false,
  run: (_, method) => method(),
  complete: () => {},
  aside: (work) => work(),
  requiredName: () => undefined,
  objectsTo: () => false,
  catchUp: () => undefined,
};

@Injectable()
class Shop {
  prices = new Map<number, number>();
  runs = 0;
  failingRun = 0;

  /** Id 0 is the sum of the others. */
  @HotCache()
  async price(id: number): Promise<number> {
    if (id > 0) return this.prices.get(id) ?? 1;
    const prices = await Promise.all(range(10_500).map((other) => this.price(other)));
    return prices.reduce((sum, price) => sum + price);
  }

  /** Its origin gives ten rows at most. */
  @HotCacheMany({ key: (id) => `row:${id}`, idOf: (row) => row })
  async rows(ids: number[]) {
    if (++this.runs === this.failingRun) throw new Error('The query failed.');
    return ids.slice(0, 10);
  }

  @HotCache({ tags: ['shared'], ttl: '1h' })
  async lasting() {
    return 1;
  }
  @HotCache({ tags: ['shared'], ttl: '2s' })
  async brief() {
    return 1;
  }
}

it('a load with more names than an entry can list is not stored', async () => {
  const { service: shop, cache, logs } = await startWith(Shop, { redis: 'in-process' });
  expect(await shop.price(0)).toBe(10_500);
  shop.prices.set(10_400, 2);
  await cache.of(Shop, 'price').evict(10_400);
  expect(await shop.price(0)).toBe(10_501);
  expect(logs.map(({ message }) => message).join()).toContain('more than 10000 tags');
});

it('ids that a row limit may have cut off are not cached as missing when the check fails', async () => {
  const { service: shop } = await startWith(Shop, { redis: server.url });
  shop.failingRun = 2;
  expect(await shop.rows(range(12))).toEqual(range(10));
  expect(await shop.rows([11, 12])).toEqual([11, 12]);
});

it('a stamp lasts as long as the longest-lived of the entries that are stored together', async () => {
  const { service: shop } = await startWith(Shop, { redis: server.url, namespace: 'both' });
  await Promise.all([shop.lasting(), shop.brief()]);
  const client = server.client();
  const lives = await Promise.all(
    (await client.keys('both*shared*')).map((key) => client.pttl(key)),
  );
  expect(lives).toHaveLength(1);
  expect(lives[0]).toBeGreaterThan(30 * 60_000);
});

it('a batch refresh evicts its ids together', async () => {
  const { cache, module } = await startWith(Shop, { redis: 'in-process' });
  const [store, sizes] = [module.get(Store), [] as number[]];
  const evict = store.evict.bind(store);
  store.evict = (names, ...rest) => (sizes.push(names.length), evict(names, ...rest));
  await cache.of(Shop, 'rows').refresh(range(9));
  expect(sizes).toEqual([9]);
});

it('a batch waits for a follower that is catching up, and then hits', async () => {
  const { service: shop, module } = await startWith(Shop, { redis: server.url });
  await shop.rows(range(9));
  let isBehind = true;
  module.get(Core).validity.follower = {
    ...QUIET,
    objectsTo: () => isBehind,
    catchUp: () =>
      isBehind ? new Promise(setImmediate).then(() => void (isBehind = false)) : undefined,
  };
  expect([await shop.rows(range(9)), shop.runs]).toEqual([range(9), 1]);
});

it('memory serves nothing that a follower objects to', async () => {
  const { cache, module } = await startWith(Shop, { redis: 'in-process' });
  let loads = 0;
  const read = () => cache.getOrLoad('kept', async () => ++loads, { memoryTtl: '1h' });
  expect([await read(), await read()]).toEqual([1, 1]);
  module.get(Core).validity.follower = { ...QUIET, objectsTo: () => true };
  expect(await read()).toBe(2);
});
