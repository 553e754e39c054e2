import { describe, expect, it } from '@jest/globals';
import { Injectable } from '@nestjs/common';
import { cacheTag, HotCache } from 'nestjs-cache-guard';
import type { Redis } from 'ioredis';
import { startApp, uniqueNamespace } from '../support/app.js';
import { times } from '../support/async.js';
import { Rows, startWith, useServers } from './harness.js';

@Injectable()
class Shop {
  rows = new Rows();

  @HotCache({ tags: 'products' })
  async find(id: number) {
    cacheTag(`row:${id}`);
    return this.rows.read(id);
  }

  @HotCache()
  page(id: number) {
    return this.find(id);
  }
}

const { servers } = useServers({ cluster: true });

async function deleteAll(nodes: Redis[], pattern: string) {
  let count = 0;
  for (const node of nodes) {
    const pipeline = node.pipeline((await node.keys(pattern)).map((key) => ['del', key]));
    count += (await pipeline.exec())!.length;
  }
  expect(count).toBeGreaterThan(0);
}

describe.each(['one server', 'Cluster'])('on %s', (topology) => {
  async function start() {
    const { single, cluster } = servers;
    const namespace = uniqueNamespace();
    const redis = topology === 'Cluster' ? cluster.client() : single.url;
    const nodes = (topology === 'Cluster' ? cluster.primaries : [single]).map(({ admin }) => admin);
    const app = await startWith(Shop, { redis, namespace });
    return { ...app, lose: (kind: string) => deleteAll(nodes, `${namespace}:*:${kind}`) };
  }

  it.each(['key', 'tag'])('a lost ledger hides no eviction of a %s from a load', async (name) => {
    const { service: shop, cache, lose } = await start();
    const slow = shop.rows.holdNext();
    const early = shop.find(1);
    await slow.reached;
    shop.rows.values.set(1, 'new');
    await (name === 'key' ? cache.evict('Shop.find(1)') : cache.evictTags('row:1'));

    await lose('ledger');
    slow.open();

    expect([await early, await shop.find(1)]).toEqual(['old', 'new']);
  });

  it.each(['tag', 'stamp'])(
    'a lost %s key is a miss, and the next load is stored',
    async (kind) => {
      const { service: shop, eventsOf, lose } = await start();
      await shop.page(1);
      const misses = () => eventsOf('miss').filter(({ method }) => method === 'Shop.page').length;

      await lose(kind);

      await shop.page(1);
      await shop.page(1);
      expect(misses()).toBe(2);
    },
  );
});

describe('the ledger', () => {
  /** Makes its notes, and all its positions, older by a minute. */
  async function age(key: string) {
    const { admin } = servers.single;
    const pairs = await admin.zrange(key, 0, '-1', 'WITHSCORES');
    for (let at = 0; at < pairs.length; at += 2) {
      const [member, score] = [pairs[at]!, Number(pairs[at + 1])];
      if (member !== 'keep' && member !== 'epoch')
        await admin.zadd(key, score - Math.sign(score) * 6e7, member);
    }
  }

  it('drops its old notes', async () => {
    const namespace = uniqueNamespace();
    const { cache } = await startWith(Shop, { redis: servers.single.url, namespace });
    const key = `${namespace}:{0}:ledger`;
    const notes = () => servers.single.admin.zcount(key, 0, '+inf');
    await cache.evictTags(Array.from({ length: 50 }, (_, index) => `tag:${index}`));
    expect(await notes()).toBe(50);

    await age(key);
    await cache.evictTags('another');

    expect(await notes()).toBe(1);
  });

  it('cannot vouch for a load that is older than the notes that it has dropped', async () => {
    const namespace = uniqueNamespace();
    const { service: shop, cache } = await startWith(Shop, {
      redis: servers.single.url,
      namespace,
    });
    const slow = shop.rows.holdNext();
    const early = shop.find(1);
    await slow.reached;
    shop.rows.values.set(1, 'new');
    await cache.evictTags('row:1');

    await servers.single.admin.zadd(`${namespace}:{0}:ledger`, -0.001, 'keep');
    await cache.evictTags('another');
    expect(await servers.single.admin.zcount(`${namespace}:{0}:ledger`, 0, '+inf')).toBe(1);
    slow.open();

    expect([await early, await shop.find(1)]).toEqual(['old', 'new']);
  });
});

it('a miss with tags from before and during its load is four round trips, and a hit one', async () => {
  const client = servers.single.client();
  const { service: shop } = await startWith(Shop, { redis: client });
  await times(2, (id) => shop.find(id));
  let [waiting, trips] = [0, 0];
  const send = client.sendCommand.bind(client);
  client.sendCommand = (command, stream) => {
    if (!/mget|eval/.test(command.name)) return send(command, stream);
    if (waiting++ === 0) trips++;
    void command.promise.finally(() => waiting--);
    return send(command, stream);
  };
  const roundTrips = async (work: () => Promise<unknown>) => ((trips = 0), await work(), trips);

  expect(await roundTrips(() => shop.find(7))).toBe(4);
  expect(await roundTrips(() => shop.find(7))).toBe(1);
});

it('notes are kept for settleTime', async () => {
  const namespace = uniqueNamespace();
  const { cache } = await startApp({ redis: servers.single.url, namespace, settleTime: '2m' });
  await cache.evict('key');
  await cache.getOrLoad('key', async () => 1, { ttl: '1h' });
  const keep = -Number(await servers.single.admin.zscore(`${namespace}:{0}:ledger`, 'keep'));
  expect(keep).toBeGreaterThanOrEqual(120_000);
});
