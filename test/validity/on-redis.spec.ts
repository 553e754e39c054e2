import { describe, expect, it } from '@jest/globals';
import { Injectable } from '@nestjs/common';
import type { Redis } from 'ioredis';
import type { CacheGuardOptions, CacheGuardService } from 'nestjs-cache-guard';
import { HotCache, cacheTag } from 'nestjs-cache-guard';
import { randomUUID } from 'node:crypto';
import { UNAVAILABLE, read, recovered } from '../outage/helpers.js';
import { startApp, uniqueNamespace } from '../support/app.js';
import { gate, times } from '../support/async.js';
import { delay } from '../support/commands.js';
import { Origin } from '../support/database.js';
import { RedisServer } from '../support/redis-server.js';
import { startServer, urlAs } from '../support/redis-users.js';
import { cluster, server, startCache, startWith, useRedis } from '../support/stores.js';

useRedis({ withCluster: true });

async function start(options: Partial<CacheGuardOptions> = {}) {
  const { namespace = uniqueNamespace() } = options;
  const app = await startApp({ redis: server.url, defaults: { ttl: '1h' }, ...options, namespace });
  return { ...app, keyOf: (name: string, kind: string) => `${namespace}:{${name}}:${kind}` };
}

const valueOf = async (cache: CacheGuardService, key: string) => (await cache.peek(key))?.value;

/** Stores a value and removes it again in each way there is, with `between` before every step. */
async function invalidateEveryWay(cache: CacheGuardService, between = async () => {}) {
  const policy = { tags: ['one', '{two}'] };
  const keys = ['plain', '}odd', '{a}b', '{}', 'b', 'c'];
  const ways = [
    () => cache.evict(keys),
    () => cache.expire(keys),
    () => cache.evictTags(policy.tags),
    () => cache.clear(),
  ];
  const readAll = (value: string) =>
    Promise.all(keys.map((key) => cache.getOrLoad(key, async () => value, policy)));

  for (const invalidate of ways) {
    await between();
    await Promise.all(keys.map((key) => cache.set(key, 'old', policy)));
    expect(await readAll('unused')).toEqual(keys.map(() => 'old'));
    await between();
    await invalidate();
    await between();
    expect(await readAll('new')).toEqual(keys.map(() => 'new'));
    expect(await readAll('unused')).toEqual(keys.map(() => 'new'));
  }
  expect(cache.stats().degraded).toBe(false);
}

describe("a tag's stamp", () => {
  it.each<[string, (key: string) => Promise<unknown>]>([
    ['deleted', (key) => server.admin.del(key)],
    ['overwritten', (key) => server.admin.set(key, 'garbage')],
    ['replaced by a list', (key) => server.admin.multi().del(key).lpush(key, 'x').exec()],
  ])("%s behind the library's back gives a miss, and heals", async (_, damage) => {
    const { cache, keyOf } = await start({ defaults: { ttl: '1h', tags: 'tag' } });
    await cache.set('first', 'old');
    await cache.set('second', 'old');

    await damage(keyOf('tag', 'tag'));

    expect(await cache.getOrLoad('first', async () => 'new')).toBe('new');
    expect(await valueOf(cache, 'first')).toBe('new');
    expect(await valueOf(cache, 'second')).toBeUndefined();
  });

  it('deleted during a load does not come back with its commit', async () => {
    const { cache, keyOf } = await start({ defaults: { ttl: '1h', tags: 'tag' } });
    const slow = gate<string>();
    const answer = cache.getOrLoad('key', slow.pass);
    await slow.reached;

    await server.admin.del(keyOf('tag', 'tag'));
    slow.open('old');

    await answer;
    expect(await cache.peek('key')).toBeUndefined();
  });

  it('outlives its entry, stale period and all', async () => {
    const { cache, keyOf } = await start();
    const policy = { strategy: 'logical-expire', staleTtl: '1d', tags: 'tag' } as const;

    await cache.getOrLoad('key', async () => 1, policy);

    // The tag is asked first, so time that passes in between only shortens the entry's.
    const tagLife = await server.admin.pttl(keyOf('tag', 'tag'));
    const entryLife = await server.admin.pttl(keyOf('key', 'entry'));
    expect(entryLife).toBeGreaterThan(86_400_000);
    expect(tagLife).toBeGreaterThan(entryLife);
  });

  it.each([
    ['1d', '1m'],
    ['1m', '1d'],
  ])('outlives both entries that are loaded in one tick, for %s and for %s', async (...ttls) => {
    const { cache, keyOf } = await start();

    await Promise.all(
      ttls.map((ttl) => cache.getOrLoad(ttl, async () => 1, { ttl, jitter: 0, tags: 'tag' })),
    );

    expect(await server.admin.pttl(keyOf('tag', 'tag'))).toBeGreaterThan(86_000_000);
  });

  it('costs a hit no second command', async () => {
    const { cache } = await start({ defaults: { ttl: '1h', tags: ['one', 'two'] } });
    await cache.getOrLoad('key', async () => 1);

    const { byName } = await server.commandsDuring(() => cache.getOrLoad('key', async () => 2));

    expect({ ...byName, ping: undefined }).toEqual({ mget: 1 });
  });
});

describe('evictTags', () => {
  it('sends the same commands for one entry as for 500', async () => {
    const { cache } = await start();
    await cache.set('only', 1, { tags: 'few' });
    await times(500, (index) => cache.set(`key:${index}`, 1, { tags: 'many' }));
    await cache.evictTags('so that Redis knows the script');

    const commandsFor = async (tag: string) => {
      const { byName } = await server.commandsDuring(() => cache.evictTags(tag));
      return { ...byName, ping: undefined };
    };
    const few = await commandsFor('few');
    // One notice of the eviction, and one of the server's count of them.
    expect(few).toMatchObject({ publish: 2 });
    expect(await commandsFor('many')).toEqual(few);

    const left = await times(500, (index) => cache.peek(`key:${index}`));
    expect(left.filter(Boolean)).toEqual([]);
  });
});

describe('invalidating what is not there', () => {
  it('leaves nothing behind but the ledger', async () => {
    const { cache, keyOf } = await start();

    await Promise.all([cache.evict('a'), cache.expire('b'), cache.evictTags('c'), cache.clear()]);

    expect(await server.admin.keys(keyOf('?', '*'))).toEqual([keyOf('0', 'ledger')]);
  });
});

describe('expire', () => {
  it("keeps the entry's physical expiry", async () => {
    const { cache, keyOf } = await start();
    await cache.set('key', 1);

    await cache.expire('key');

    expect(await server.admin.pttl(keyOf('key', 'entry'))).toBeGreaterThan(0);
  });
});

describe('clear', () => {
  it.each(['app', 'app*', 'a?p', '[a]pp', 'ap\\p'])(
    "of the namespace %s spares other namespaces and other applications' keys",
    async (namespace) => {
      const others = ['app', 'app:v2', 'apple', 'my:app'].filter((name) => name !== namespace);
      const own = await start({ namespace });
      const neighbours = [];
      for (const name of others) neighbours.push(await start({ namespace: name }));
      const foreign = [namespace, `${namespace}:session:1`, `${namespace}:{user}:cart`];
      for (const key of foreign) await server.admin.set(key, 'theirs');
      for (const { cache } of [own, ...neighbours]) await cache.set('key', 1);

      await own.cache.clear();

      expect(await valueOf(own.cache, 'key')).toBeUndefined();
      for (const { cache } of neighbours) expect(await valueOf(cache, 'key')).toBe(1);
      expect(await server.admin.exists(foreign)).toBe(foreign.length);
    },
  );

  it('works in small steps', async () => {
    const { cache, keyOf } = await start();
    const keys = Array.from({ length: 10_000 }, (_, index) => keyOf(`key:${index}`, 'entry'));
    await server.admin.mset(Object.fromEntries(keys.map((key) => [key, 'x'])));

    const { byName } = await server.commandsDuring(() => cache.clear());

    expect(await server.admin.exists(keys)).toBe(0);
    expect(byName.unlink).toBeGreaterThan(8);
    expect(Object.keys(byName).filter((name) => /keys|flush/.test(name))).toEqual([]);
  });

  it('beats a load that ends at any step of it', async () => {
    const own = await startServer();
    for (let step = 1, isLast = false; !isLast; step++) {
      const [namespace, client] = [uniqueNamespace(), own.client()];
      const clearer = await start({ namespace, redis: client });
      const loader = await start({ namespace, redis: urlAs(own, 'deaf') });
      const slow = gate<string>();
      const answer = loader.cache.getOrLoad('key', slow.pass);
      await slow.reached;

      let sent = 0;
      const held = delay(client, () => ++sent === step);
      const clearing = clearer.cache.clear();
      isLast = await Promise.race([held.reached.then(() => false), clearing.then(() => true)]);
      slow.open('old');
      await answer;
      held.open();
      await clearing;

      expect([step, await valueOf(loader.cache, 'key')]).toEqual([step, undefined]);
    }
  });

  it('keeps two borrowed clients with different key prefixes apart', async () => {
    const namespace = uniqueNamespace();
    const one = await start({ namespace, redis: server.client({ keyPrefix: 'one:' }) });
    const two = await start({ namespace, redis: server.client({ keyPrefix: 'two:' }) });
    await two.cache.set('plain', 'theirs', { tags: 'one' });

    await invalidateEveryWay(one.cache);

    expect(await valueOf(two.cache, 'plain')).toBe('theirs');
  });
});

describe('every invalidation works', () => {
  it('with SCRIPT FLUSH between any two steps', async () => {
    const { cache, eventsOf } = await start();

    await invalidateEveryWay(cache, async () => void (await server.admin.script('FLUSH')));

    expect(eventsOf('error')).toEqual([]);
  });

  it('on Cluster, which refuses a command whose keys are in two slots', async () => {
    const client = cluster.client();
    await client.set('foreign', 'theirs');
    const { cache, eventsOf } = await start({
      redis: client,
      namespace: await cluster.namespace(),
    });

    await invalidateEveryWay(cache);

    expect([eventsOf('error'), await client.get('foreign')]).toEqual([[], 'theirs']);
  });

  it('for a user who is denied KEYS, CONFIG, SCRIPT and pub/sub', async () => {
    await server.admin.script('FLUSH');
    const { cache } = await start({ redis: urlAs(server, 'limited') });

    await invalidateEveryWay(cache);
  });
});

@Injectable()
class Shop {
  db = new Origin<string>('old');

  @HotCache({ tags: 'products' })
  async find(id: number) {
    cacheTag(`row:${id}`);
    return this.db.load();
  }

  @HotCache()
  page(id: number) {
    return this.find(id);
  }
}

async function deleteAll(nodes: Redis[], pattern: string) {
  let count = 0;
  for (const node of nodes) {
    const pipeline = node.pipeline((await node.keys(pattern)).map((key) => ['del', key]));
    count += (await pipeline.exec())!.length;
  }
  expect(count).toBeGreaterThan(0);
}

describe.each(['one server', 'Cluster'])('keys that Redis loses, on %s', (topology) => {
  async function start() {
    const namespace = 'losing';
    const redis = topology === 'Cluster' ? cluster.client() : server.url;
    const nodes = (topology === 'Cluster' ? cluster.primaries : [server]).map(({ admin }) => admin);
    const scope = randomUUID();
    const app = await startWith(Shop, { redis, namespace, scope: () => scope });
    return { ...app, lose: (kind: string) => deleteAll(nodes, `${namespace}:*:${kind}`) };
  }

  it.each(['key', 'tag'])('a lost ledger hides no eviction of a %s from a load', async (name) => {
    const { service: shop, cache, lose } = await start();
    const slow = shop.db.holdNext();
    const early = shop.find(1);
    await slow.reached;
    shop.db.answer = 'new';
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

it('a miss with tags from before and during its load is four round trips, and a hit one', async () => {
  const client = server.client();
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

it('an eviction that the ledger cannot note rejects, and is sent again', async () => {
  const redis = await RedisServer.start();
  const allow = (...rules: string[]) => redis.admin.call('acl', 'setuser', 'writer', ...rules);
  await allow('on', '>secret', '~*', '&*', '+@all');
  const options = { namespace: uniqueNamespace() };
  const reader = await startCache({ ...options, redis: redis.url });
  const writer = await startCache({
    ...options,
    redis: redis.url.replace('//', '//writer:secret@'),
  });
  const [policy, slow] = [{ resultTags: () => ['row:1'] }, gate<string>()];
  const early = reader.cache.getOrLoad('list', slow.pass, policy);
  await slow.reached;

  await allow('-zadd');
  await expect(writer.cache.evictTags('row:1')).rejects.toMatchObject(UNAVAILABLE);
  slow.open('old');
  await early;
  await allow('+zadd');
  await recovered(writer);

  expect(await read(reader, 'list', 'new', policy)).toBe('new');
});
