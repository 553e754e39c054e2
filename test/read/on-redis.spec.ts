import { describe, expect, it, jest } from '@jest/globals';
import { EnvelopeSerializer } from 'nestjs-cache-guard';
import { AsyncLocalStorage } from 'node:async_hooks';
import { uniqueNamespace } from '../support/app.js';
import { times, until } from '../support/async.js';
import { stopClock } from '../support/clock.js';
import { cluster, holdReply, server, useRedis } from '../support/stores.js';
import { EVICTIONS, type Eviction, startInMemory } from './in-memory.js';

useRedis({ withCluster: true });

const defaults = { memoryTtl: 0 };

/** The read commands that the server runs during `work`, and the keys that they look up. */
async function readsDuring(work: () => Promise<unknown>) {
  const { byName } = await server.commandsDuring(work);
  const found = /keyspace_hits:(\d+)/.exec(await server.admin.info('stats'))![1];
  return { commands: (byName.mget ?? 0) + (byName.get ?? 0), keys: Number(found) };
}

describe('calls of one tick', () => {
  it("share one read of a key, of its tag and of its method's stamp", async () => {
    const { shop } = await startInMemory({ redis: server.url, defaults });
    await shop.byDefaultKey(1);
    const reads = await readsDuring(() => times(100, () => shop.byDefaultKey(1)));
    expect(reads).toEqual({ commands: 1, keys: 3 });
  });

  it('share one command for many keys, however many awaits come first', async () => {
    const { shop } = await startInMemory({ redis: server.url, defaults });
    await times(30, (id) => shop.byDefaultKey(id));
    const later = async (id: number) => {
      for (let step = 0; step < id; step++) await Promise.resolve();
      return shop.byDefaultKey(id);
    };
    expect(await readsDuring(() => times(30, later))).toEqual({ commands: 1, keys: 32 });
  });

  it('each get their own entry, among hits and misses beyond one command', async () => {
    const { cache } = await startInMemory({ redis: server.url, defaults });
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
    const { cache } = await startInMemory({ redis: server.url, defaults });
    const request = new AsyncLocalStorage<number>();
    const get = (id: number) => cache.getOrLoad(`key:${id}`, async () => request.getStore());
    expect(await times(4, (id) => request.run(id, get, id))).toEqual([0, 1, 2, 3]);
  });

  it('reach each Cluster node in one write', async () => {
    const client = cluster.client();
    const { cache } = await startInMemory({
      redis: client,
      namespace: await cluster.namespace(),
      defaults,
    });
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
    const { shop, module } = await startInMemory({ redis: client, namespace, defaults });
    const { cache } = await startInMemory({ redis: server.url, namespace, defaults });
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

/** Two applications of one fleet. `here` has a client whose replies a test can hold. */
async function startPair(defaults = {}) {
  const [namespace, client] = [uniqueNamespace(), server.client()];
  const here = await startInMemory({ redis: client, namespace, defaults });
  const there = await startInMemory({ redis: server.url, namespace, defaults });
  await here.cache.getOrLoad('marker', async () => 'kept', { tags: [], memoryTtl: '1h' });

  /** Notices keep their order: once the marker's has come, so has every earlier one. */
  const hearNotices = async () => {
    await there.cache.evict('marker');
    const peek = () => here.cache.getOrLoad('marker', async () => 'gone', { ttl: 0 });
    await until(async () => (await peek()) === 'gone');
  };
  const key = here.shop.keyOf('byDefaultKey', 1);
  return { here, there, client, hearNotices, key };
}

describe.each(Object.keys(EVICTIONS) as Eviction[])('memory does not refill after %s', (how) => {
  it('from a reply that was on its way', async () => {
    const { here, there, client, hearNotices, key } = await startPair();
    await there.shop.byDefaultKey(1);
    const reply = holdReply(client);
    const early = here.shop.byDefaultKey(1);
    await reply.reached;

    here.shop.row = 'new';
    await EVICTIONS[how](there.cache, key);
    await hearNotices();
    reply.open();

    expect(await early).toBe('old');
    expect(await here.shop.byDefaultKey(1)).toBe('new');
  });

  it('from its own load, whose commit was answered late', async () => {
    const { here, there, client, hearNotices, key } = await startPair();
    const isCommit = ({ args }: { args: unknown[] }) => String(args.at(-1)).includes(':result-');
    const reply = holdReply(client, isCommit);
    const early = here.shop.byDefaultKey(1);
    await reply.reached;
    expect(here.shop.loads).toBe(1);

    here.shop.row = 'new';
    await EVICTIONS[how](there.cache, key);
    await hearNotices();
    reply.open();

    expect(await early).toBe('old');
    expect(await here.shop.byDefaultKey(1)).toBe('new');
  });
});

describe('a late reply', () => {
  it('does not refill memory after more evictions than are remembered', async () => {
    const { here, there, client, hearNotices, key } = await startPair();
    await there.shop.byDefaultKey(1);
    const reply = holdReply(client);
    const early = here.shop.byDefaultKey(1);
    await reply.reached;

    here.shop.row = 'new';
    await there.cache.evict([key, ...Array.from({ length: 10_001 }, (_, id) => `other:${id}`)]);
    await hearNotices();
    reply.open();
    await early;
    expect(await here.shop.byDefaultKey(1)).toBe('new');
  });

  it('is kept for `memoryTtl` from when its read was sent', async () => {
    const { here, there, client } = await startPair({ memoryTtl: '3s' });
    await there.shop.byDefaultKey(1);
    const advance = stopClock();
    const reply = holdReply(client);
    const call = here.shop.byDefaultKey(1);
    await reply.reached;
    advance(2_000);
    reply.open();
    await call;

    await here.warm('byDefaultKey');
    advance(1_000);
    expect(await here.isInMemory('byDefaultKey', 1)).toBe(false);
  });
});

describe('a gap in the subscription', () => {
  it('empties memory, and keeps out a reply from before it', async () => {
    const { here, there, client } = await startPair();
    await here.warm('byDefaultKey', 2);
    await there.shop.byDefaultKey(1);
    const reply = holdReply(client);
    const early = here.shop.byDefaultKey(1);
    await reply.reached;

    // The entries go with no notice, as they would while no one listens.
    here.shop.row = 'new';
    await server.admin.multi().call('client', 'kill', 'type', 'pubsub').flushall().exec();
    await until(async () => (await here.shop.byDefaultKey(2)) === 'new');
    reply.open();

    expect(await early).toBe('old');
    expect(await here.shop.byDefaultKey(1)).toBe('new');
  });
});
