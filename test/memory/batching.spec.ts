import { beforeAll, describe, expect, it, jest } from '@jest/globals';
import { EnvelopeSerializer } from 'nestjs-cache-guard';
import { AsyncLocalStorage } from 'node:async_hooks';
import { uniqueNamespace } from '../support/app.js';
import { times } from '../support/async.js';
import { RedisServer } from '../support/redis-server.js';
import { RedisCluster } from '../support/topologies.js';
import { holdReply, startShop } from './helpers.js';
import { type Eviction, EVICTIONS } from './shop.js';

const defaults = { memoryTtl: 0 };
let server: RedisServer;
beforeAll(async () => {
  server = await RedisServer.start();
});

/** The read commands that the server runs during `work`, and the keys that they look up. */
async function readsDuring(work: () => Promise<unknown>) {
  const { byName } = await server.commandsDuring(work);
  const found = /keyspace_hits:(\d+)/.exec(await server.admin.info('stats'))![1];
  return { commands: (byName.mget ?? 0) + (byName.get ?? 0), keys: Number(found) };
}

describe('calls of one tick', () => {
  it("share one read of a key, of its tag and of its method's stamp", async () => {
    const { shop } = await startShop({ redis: server.url, defaults });
    await shop.byDefaultKey(1);
    const reads = await readsDuring(() => times(100, () => shop.byDefaultKey(1)));
    expect(reads).toEqual({ commands: 1, keys: 3 });
  });

  it('share one command for many keys, however many awaits come first', async () => {
    const { shop } = await startShop({ redis: server.url, defaults });
    await times(30, (id) => shop.byDefaultKey(id));
    const later = async (id: number) => {
      for (let step = 0; step < id; step++) await Promise.resolve();
      return shop.byDefaultKey(id);
    };
    expect(await readsDuring(() => times(30, later))).toEqual({ commands: 1, keys: 32 });
  });

  it('each get their own entry, among hits and misses beyond one command', async () => {
    const { cache } = await startShop({ redis: server.url, defaults });
    const get = (id: number, source: string) =>
      cache.getOrLoad(`key:${id}`, async () => `${source} ${id}`, { tags: [`tag:${id % 7}`] });
    await times(150, (half) => get(2 * half, 'stored'));
    await cache.evictTags('tag:3');

    const isStored = (id: number) => id % 2 === 0 && id % 7 !== 3;
    expect(await times(300, (id) => get(id, 'loaded'))).toEqual(
      await times(300, (id) => `${isStored(id) ? 'stored' : 'loaded'} ${id}`),
    );
  });

  it('each load in their own async context', async () => {
    const { cache } = await startShop({ redis: server.url, defaults });
    const request = new AsyncLocalStorage<number>();
    const get = (id: number) => cache.getOrLoad(`key:${id}`, async () => request.getStore());
    expect(await times(4, (id) => request.run(id, get, id))).toEqual([0, 1, 2, 3]);
  });

  it('reach each Cluster node in one write', async () => {
    const client = (await RedisCluster.start()).client();
    const { cache } = await startShop({ redis: client, defaults });
    const getAll = () => times(60, (id) => cache.getOrLoad(`key:${id}`, async () => id));
    const ids = await getAll();

    const sockets = client.nodes('master').map((node) => node.stream);
    const spies = sockets.map((socket) => [
      jest.spyOn(socket, '_write'),
      jest.spyOn(socket, '_writev'),
    ]);
    expect(await getAll()).toEqual(ids);
    const readsIn = (pair: (typeof spies)[number]) =>
      pair
        .flatMap((spy): unknown[] => spy.mock.calls)
        .filter((call) => /get/.test(JSON.stringify(call)));
    expect(spies.map((pair) => readsIn(pair).length)).toEqual([1, 1, 1]);
    expect(cache.stats()).toMatchObject({ hits: 60, loads: 60 });
  });
});

describe.each(Object.keys(EVICTIONS) as Eviction[])('after %s in another application', (how) => {
  async function startPair() {
    const [namespace, client] = [uniqueNamespace(), server.client()];
    const { shop, module } = await startShop({ redis: client, namespace, defaults });
    const { cache } = await startShop({ redis: server.url, namespace, defaults });
    await shop.byDefaultKey(1);
    shop.row = 'new';
    return {
      shop,
      module,
      client,
      evict: () => EVICTIONS[how](cache, shop.keyOf('byDefaultKey', 1)),
    };
  }

  it('a call does not join a read that was sent before it began', async () => {
    const { shop, client, evict } = await startPair();
    const reply = holdReply(client);
    const early = shop.byDefaultKey(1);
    await reply.reached;
    await evict();

    const late = shop.byDefaultKey(1);
    reply.open();
    expect([await early, await late]).toEqual(['old', 'new']);
  });

  it('a hot key, no longer decoded for each call, gives the new value', async () => {
    const { shop, evict, module } = await startPair();
    const read = () => shop.byDefaultKey(1);
    for (let call = 0; call < 40; call++) await read();
    const decode = jest.spyOn(module.get(EnvelopeSerializer), 'decode');
    expect([await read(), decode.mock.calls.length]).toEqual(['old', 0]);

    await evict();
    expect([await read(), await read(), await read()]).toEqual(['new', 'new', 'new']);
  });
});
