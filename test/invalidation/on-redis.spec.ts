import { beforeAll, describe, expect, it } from '@jest/globals';
import type { CacheGuardOptions, CacheGuardService } from 'nestjs-cache-guard';
import { urlAs } from '../fleet/members.js';
import { startApp, uniqueNamespace } from '../support/app.js';
import { gate, times } from '../support/async.js';
import { RedisServer } from '../support/redis-server.js';
import { RedisCluster } from '../support/topologies.js';

let server: RedisServer;
beforeAll(async () => {
  const config = ['user limited on >pw ~* &* +@all -keys -config -script -@pubsub'];
  server = await RedisServer.start({ config });
});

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

  it('costs a hit no second command', async () => {
    const { cache } = await start({ defaults: { ttl: '1h', tags: ['one', 'two'] } });
    await cache.getOrLoad('key', async () => 1);

    const { byName } = await server.commandsDuring(() => cache.getOrLoad('key', async () => 2));

    expect({ ...byName, ping: undefined }).toEqual({ mget: 1 });
  });
});

describe('evictTags', () => {
  it('sends the same commands for one entry as for 2,000', async () => {
    const { cache } = await start();
    await cache.set('only', 1, { tags: 'few' });
    await times(2_000, (index) => cache.set(`key:${index}`, 1, { tags: 'many' }));
    await cache.evictTags('so that Redis knows the script');

    const commandsFor = async (tag: string) => {
      const { byName } = await server.commandsDuring(() => cache.evictTags(tag));
      return { ...byName, ping: undefined };
    };
    const few = await commandsFor('few');
    // One notice of the eviction, and one of the server's count of them.
    expect(few).toMatchObject({ publish: 2 });
    expect(await commandsFor('many')).toEqual(few);

    const left = await times(2_000, (index) => cache.peek(`key:${index}`));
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

  it.each([1, 2])('beats a load that commits just before its SCAN number %d', async (step) => {
    const own = await RedisServer.start();
    const [scan, slow] = [gate(), gate<string>()];
    const client = own.client();
    const send = client.sendCommand.bind(client);
    let scans = 0;
    client.sendCommand = (command, stream) => {
      if (command.name !== 'scan' || ++scans !== step) return send(command, stream);
      return scan.pass().then(() => send(command, stream));
    };
    const namespace = uniqueNamespace();
    const clearer = await start({ namespace, redis: client });
    const loader = await start({ namespace, redis: own.url });
    const answer = loader.cache.getOrLoad('key', slow.pass);
    await slow.reached;
    const clearing = clearer.cache.clear();
    await scan.reached;

    slow.open('old');
    await answer;
    scan.open();
    await clearing;

    expect(await valueOf(loader.cache, 'key')).toBeUndefined();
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

  it('for a user who is denied KEYS, CONFIG, SCRIPT and pub/sub', async () => {
    await server.admin.script('FLUSH');
    const { cache } = await start({ redis: urlAs(server, 'limited') });

    await invalidateEveryWay(cache);
  });

  it('on Cluster, which refuses a command whose keys are in two slots', async () => {
    const cluster = (await RedisCluster.start()).client();
    await cluster.set('foreign', 'theirs');
    const { cache, eventsOf } = await start({ redis: cluster });

    await invalidateEveryWay(cache);

    expect(eventsOf('error')).toEqual([]);
    expect(await cluster.get('foreign')).toBe('theirs');
  });
});
