import { expect, it } from '@jest/globals';
import { Injectable } from '@nestjs/common';
import { HotCache, HotCacheMany } from 'nestjs-cache-guard';
import { uniqueNamespace } from '../support/app.js';
import { until } from '../support/async.js';
import { delay } from '../support/commands.js';
import { Rows, startWith, useServers } from './harness.js';

const { servers } = useServers();

@Injectable()
class Shop {
  rows = new Rows();
  @HotCache()
  async price(id: number) {
    return this.rows.read(id);
  }
  @HotCacheMany({ key: (id) => `stock:${id}`, maxBatch: 1 })
  async stock(ids: number[]) {
    return new Map([[ids[0]!, await this.rows.read(ids[0])]]);
  }
}

it('a refresh is stored though an earlier refresh ends during it', async () => {
  const { service: shop, cache } = await startWith(Shop, { redis: servers.single.url });
  const stock = cache.of(Shop, 'stock');
  const slowTwo = shop.rows.holdNext();
  const first = stock.refresh([2, 1]);
  await slowTwo.reached;
  await until(() => stock.peek([1]));

  shop.rows.values.set(1, 'new');
  const slowOne = shop.rows.holdNext();
  const second = stock.refresh([1]);
  await slowOne.reached;
  slowTwo.open();
  await first;
  slowOne.open();
  expect((await second).get(1)).toBe('new');
  expect((await shop.stock([1])).get(1)).toBe('new');
});

it('the same with one key and two processes', async () => {
  const namespace = uniqueNamespace();
  const client = servers.single.client();
  const a = await startWith(Shop, { redis: client, namespace });
  const b = await startWith(Shop, { redis: servers.single.url, namespace });
  const keep = delay(client, (_, args) => args.includes('keep'));
  const first = a.cache.of(Shop, 'price').refresh(1);
  await keep.reached;
  b.service.rows.values.set(1, 'new');
  const slow = b.service.rows.holdNext();
  const second = b.cache.of(Shop, 'price').refresh(1);
  await slow.reached;
  keep.open();
  await first;
  slow.open();
  expect([await second, await b.service.price(1)]).toEqual(['new', 'new']);
});

it('a refresh that fails does not undo one that works', async () => {
  const { service: shop, cache } = await startWith(Shop, {
    redis: servers.single.url,
    defaults: { waitTimeout: 100 },
  });
  const price = cache.of(Shop, 'price');
  await shop.price(1);
  shop.rows.values.set(1, 'new');
  const slow = shop.rows.holdNext();
  const first = price.refresh(1);
  await slow.reached;
  await expect(price.refresh(1)).rejects.toThrow(/waitTimeout/);
  slow.open();
  expect([await first, await shop.price(1)]).toEqual(['new', 'new']);
});
