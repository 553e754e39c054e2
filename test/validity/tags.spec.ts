import { describe, expect, it } from '@jest/globals';
import { Injectable } from '@nestjs/common';
import { Cluster } from 'ioredis';
import {
  type CacheGuardOptions,
  CacheUnavailableError,
  HotCache,
  HotCacheEvict,
  HotCacheMany,
} from 'nestjs-cache-guard';
import { uniqueNamespace } from '../support/app.js';
import { sleep, times, until } from '../support/async.js';
import { Origin } from '../support/database.js';
import { RedisServer } from '../support/redis-server.js';
import { Relay } from '../support/relay.js';
import {
  CLUSTER,
  STORES,
  cluster,
  server,
  startCache,
  startWith,
  useRedis,
} from '../support/stores.js';

useRedis({ withCluster: true });

const PAGE = 200;
let ledgersAreOld: Promise<void> | undefined;

@Injectable()
class Users {
  names = new Map<number, string>();
  loads = 0;
  db = new Origin('rows');

  @HotCache({ tags: 'pages', resultTags: (rows) => rows.map(({ id }) => `user:${id}`) })
  async page(number: number, size = PAGE) {
    this.loads++;
    const ids = Array.from({ length: size }, (_, index) => number * size + index);
    const rows = ids.map((id) => ({ id, name: this.names.get(id) ?? 'old' }));
    await this.db.load();
    return rows;
  }

  @HotCacheMany({ key: (id) => `team:${id}`, resultTags: ({ lead }) => [`user:${lead}`] })
  async teams(ids: number[]) {
    const teams = ids.map((id) => [id, { lead: id, name: this.names.get(id) ?? 'old' }] as const);
    await this.db.load();
    return new Map(teams);
  }

  @HotCacheEvict({ tags: (id) => `user:${id}` })
  async rename(id: number) {
    this.names.set(id, 'new');
  }
}

async function start(options: CacheGuardOptions) {
  const app = await startWith(Users, options);
  // Another slot's ledger speaks only if it is older than the load by the time that its reply takes.
  if (options.redis instanceof Cluster) await (ledgersAreOld ??= sleep(500));
  return { ...app, users: app.service, pages: app.cache.of(Users, 'page') };
}

describe.each([...STORES, CLUSTER])('resultTags, on %s', (_, redis) => {
  it('a cold list with 200 result tags is one load', async () => {
    const { users, pages, logs } = await start({ redis: redis() });

    await times(50, () => users.page(0));
    await users.page(0);

    expect([users.loads, logs]).toEqual([1, []]);
    expect((await pages.inspect(0)).tags).toHaveLength(PAGE + 1);
  });

  it.each([0, '1h'])(
    'a write evicts only the list with its row (memoryTtl %s)',
    async (memoryTtl) => {
      const { users } = await start({ redis: redis(), defaults: { memoryTtl } });
      await times(2, (number) => users.page(number));

      await users.rename(7);

      const [first] = await times(2, (number) => users.page(number));
      expect([first![7]!.name, users.loads]).toEqual(['new', 3]);
    },
  );

  it('in a batch, a write spoils only the id that has its tag', async () => {
    const { users, cache } = await start({ redis: redis() });
    const slow = users.db.holdNext();
    const early = users.teams([1, 2]);
    await slow.reached;

    await users.rename(1);
    slow.open();
    await early;

    expect((await cache.inspect('team:2')).state).toBe('fresh');
    expect((await users.teams([1])).get(1)).toMatchObject({ name: 'new' });
  });

  it('`set` and each new load take the tags of their own value', async () => {
    const { users, pages } = await start({ redis: redis() });
    await pages.set([0, 1], [{ id: 999, name: 'set' }]);
    expect((await pages.inspect(0, 1)).tags).toEqual(['pages', 'user:999']);

    await pages.refresh(0, 1);
    await users.rename(999);

    expect(await pages.inspect(0, 1)).toMatchObject({ state: 'fresh', tags: ['pages', 'user:0'] });
  });

  it('an entry of another version, or of none, is a miss under the same key', async () => {
    const { cache } = await start({ redis: redis(), defaults: { memoryTtl: '1h' } });
    let loads = 0;
    const policy = { strategy: 'logical-expire', resultTags: () => ['tag'] } as const;
    const get = (version?: string | number) =>
      cache.getOrLoad('key', async () => ++loads, { ...policy, version });

    const got = [];
    for (const version of [undefined, 1, '1', 2, undefined, 0]) got.push(await get(version));
    await cache.evictTags('~version');

    expect([...got, await get(0)]).toEqual([1, 2, 2, 3, 4, 5, 5]);
    expect(await Promise.all([get('a'), get('b'), get('a')])).toEqual([6, 7, 6]);
    await cache.evictTags('tag');
    expect(await get('b')).toBe(8);
  });
});

it('a hit takes one round trip once the process has seen the entry', async () => {
  const relay = await Relay.start(server);
  const options = { redis: relay.url, namespace: uniqueNamespace() };
  const [loader, other] = [await start(options), await start(options)];
  await loader.users.page(0);
  /** Whether it asks for every tag while the server's replies are held back. */
  const asksAtOnce = async ({ users }: typeof loader) => {
    let sent = '';
    relay.onRequest = (chunk) => void (sent += String(chunk));
    server.freeze();
    const hit = users.page(0);
    await until(() => sent.includes(':entry') && sent.includes('{pages}'));
    const isComplete = await until(() => sent.includes(`user:${PAGE - 1}`), 1_000).catch(
      () => false,
    );
    server.thaw();
    await hit;
    return isComplete;
  };

  expect(await asksAtOnce(loader)).toBe(true);
  expect([await asksAtOnce(other), await asksAtOnce(other)]).toEqual([false, true]);
  expect(loader.users.loads + other.users.loads).toBe(1);
});

it('a write still beats a load when Redis is full', async () => {
  const full = await RedisServer.start();
  const options = { redis: full.url, namespace: uniqueNamespace() };
  const [{ users, pages }, writer] = [await start(options), await start(options)];
  const slow = users.db.holdNext();
  const early = users.page(0);
  await slow.reached;

  await full.admin.config('SET', 'maxmemory', 1);
  await writer.cache.evictTags('user:7');
  await full.admin.config('SET', 'maxmemory', 0);
  slow.open();
  await early;

  expect(await pages.peek(0)).toBeUndefined();
  await users.page(0);
  expect(await pages.peek(0)).toBeDefined();
});

it.each(STORES)(
  'on %s, a list is stored though 10,000 other tags were evicted during its load',
  async (_, redis) => {
    const { users, pages, cache } = await start({ redis: redis() });
    const slow = users.db.holdNext();
    const list = users.page(0, 2);
    await slow.reached;

    await cache.evictTags(Array.from({ length: 10_000 }, (_, index) => `order:${index}`));
    slow.open();

    expect(await list).toHaveLength(2);
    expect((await pages.inspect(0, 2)).state).toBe('fresh');
  },
);

it('a result with too many tags, or with a bad one, is returned but not stored', async () => {
  const { users, pages, cache, logs } = await start({ redis: 'in-process' });

  expect(await users.page(0, 10_000)).toHaveLength(10_000);
  expect(await cache.getOrLoad('key', async () => 7, { resultTags: () => [7 as never] })).toBe(7);

  expect([await pages.peek(0, 10_000), await cache.peek('key')]).toEqual([undefined, undefined]);
  expect(logs).toMatchObject([
    { level: 'error', message: expect.stringContaining('more than 10000 tags') },
    { level: 'error', message: expect.stringContaining('`resultTags()` must be a string') },
  ]);
});

// Last, as the shard stays dead.
it("a Cluster's dead shard affects only its own names", async () => {
  const dead = 0;
  const [hot, cold, tag] = ['hot', 'cold', 'tag'].map((stem) => cluster.keyOn(1, stem));
  const [lost, lostTag] = [cluster.keyOn(2, 'lost'), cluster.keyOn(dead, 'tag')];
  const { cache } = await startCache({
    redis: cluster.client(),
    namespace: 'shared',
    redisTimeout: '1s',
  });
  const get = (key: string, value: string, name = tag!) =>
    cache.getOrLoad(key, async () => value, { resultTags: () => [name] });
  await get(hot!, 'old');

  await cluster.primaries[dead]!.kill();

  expect([await get(hot!, 'new'), await get(cold!, 'old')]).toEqual(['old', 'old']);
  expect(await get(cold!, 'new')).toBe('old');
  await cache.evictTags(tag!);
  expect(await get(hot!, 'new')).toBe('new');
  expect([await get(lost, 'first', lostTag), await get(lost, 'second', lostTag)]).toEqual([
    'first',
    'second',
  ]);
  await expect(cache.evictTags(lostTag)).rejects.toThrow(CacheUnavailableError);
});
