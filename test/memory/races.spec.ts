import { beforeAll, describe, expect, it } from '@jest/globals';
import { uniqueNamespace } from '../support/app.js';
import { until } from '../support/async.js';
import { RedisServer } from '../support/redis-server.js';
import { holdReply, startShop, stopClock } from './helpers.js';
import { type Eviction, EVICTIONS } from './shop.js';

let server: RedisServer;
beforeAll(async () => {
  server = await RedisServer.start();
});

/** Two applications of one fleet. `here` has a client whose replies a test can hold. */
async function startPair(defaults = {}) {
  const [namespace, client] = [uniqueNamespace(), server.client()];
  const here = await startShop({ redis: client, namespace, defaults });
  const there = await startShop({ redis: server.url, namespace, defaults });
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
