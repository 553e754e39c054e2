import { describe, expect, it } from '@jest/globals';
import { Injectable } from '@nestjs/common';
import { HotCache, HotCacheEvict } from 'nestjs-cache-guard';
import { run } from '../cli/command.js';
import { uniqueNamespace } from '../support/app.js';
import { Origin } from '../support/database.js';
import { STORES, server, startWith, useRedis } from '../support/stores.js';

useRedis();

@Injectable()
class Shop {
  db = new Origin<string>('old');

  @HotCache()
  find(..._args: unknown[]) {
    return this.db.load();
  }

  @HotCache()
  findAll(_page: number) {
    return this.db.load();
  }

  @HotCache({ key: (id: number) => `product:${id}` })
  named(_id: number) {
    return this.db.load();
  }

  @HotCacheEvict({ methods: { find: (...args) => args } })
  async update(..._args: unknown[]) {}
}

const DIGITS = [1, 2, 3, 4, 5, 6, 7, 8, 9, 10];
const CALLS: Record<string, unknown[]> = {
  none: [],
  number: [7],
  text: ['7'],
  bigint: [7n],
  language: [7, 'de'],
  options: ['7', 'de', { deep: true }],
  longer: [77],
  padded: ['07'],
  comma: ['7","de'],
  second: [8, 7],
  object: [{ id: 7, shop: 1 }, 'de'],
  many: DIGITS.map(String),
};

/** Stores every call, and gives the names of those that `evict` then removes. */
async function evictedBy(shop: Shop, evict: () => Promise<unknown>) {
  const callAll = () => Promise.all(Object.values(CALLS).map((args) => shop.find(...args)));
  await Promise.all([callAll(), shop.findAll(7)]);
  shop.db.answer = 'new';
  await evict();
  expect(await shop.findAll(7)).toBe('old');
  const values = await callAll();
  return Object.keys(CALLS).filter((_, index) => values[index] === 'new');
}

const SEVEN = ['number', 'text', 'bigint', 'language', 'options'];

describe.each(STORES)('on %s', (_, redis) => {
  it.each<[unknown[], string[]]>([
    [[7], SEVEN],
    [['7', undefined], SEVEN],
    [
      [7, 'de'],
      ['language', 'options'],
    ],
    [[{ shop: 1, id: 7 }], ['object']],
    [DIGITS, ['many']],
    [DIGITS.slice(0, 9), ['many']],
    [[], Object.keys(CALLS)],
  ])('%j evicts the calls that begin so', async (args, expected) => {
    const options = { redis: redis(), defaults: { memoryTtl: '1h' } };
    const { service: shop } = await startWith(Shop, options);
    expect(await evictedBy(shop, () => shop.update(...args))).toEqual(expected);
  });

  it("leaves another scope's calls", async () => {
    let tenant = 'a';
    const { service: shop } = await startWith(Shop, { redis: redis(), scope: () => tenant });
    const inOther = async () => {
      tenant = 'b';
      await shop.update();
      tenant = 'a';
    };
    expect(await evictedBy(shop, inOther)).toEqual([]);
  });
});

it('too few arguments for a method with a key are reported', async () => {
  const { cache, logs } = await startWith(Shop, { redis: 'in-process' });
  await cache.of(Shop, 'named').evict();
  expect(logs).toMatchObject([{ message: expect.stringContaining('give all its arguments') }]);
});

it.each<[string[], string[]]>([
  [['7'], SEVEN],
  [['{"id":7,"shop":1}'], ['object']],
  [[], Object.keys(CALLS)],
])('the command line evicts by %j', async (args, expected) => {
  const [redis, namespace] = [server.url, uniqueNamespace()];
  const { service: shop } = await startWith(Shop, { redis, namespace });
  const evict = async () => {
    const { out } = await run(
      ['evict-calls', 'Shop.find', ...args, '--namespace', namespace],
      redis,
    );
    expect(out[0]).toMatch(/^Evicted Shop.find\(/);
  };
  expect(await evictedBy(shop, evict)).toEqual(expected);
});
