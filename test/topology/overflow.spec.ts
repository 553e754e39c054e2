import { beforeAll, describe, expect, it } from '@jest/globals';
import { read, recovered, start, UNAVAILABLE } from '../outage/helpers.js';
import { type App, uniqueNamespace } from '../support/app.js';
import { times, until } from '../support/async.js';
import { RedisServer } from '../support/redis-server.js';
import { RedisCluster } from '../support/topologies.js';

const TOO_MANY = 10_001;
const redisTimeout = '2s';

let cluster: RedisCluster;
beforeAll(async () => void (cluster = await RedisCluster.start()));

const keysOn = (primary: number, stem: string) =>
  times(TOO_MANY, (index) => cluster.keyOn(primary, `${stem}-${index}`));

const scansOn = async ({ admin }: RedisServer) =>
  Number(/cmdstat_scan:calls=(\d+)/.exec(await admin.info('commandstats'))?.[1] ?? 0);

describe('more evictions than a process can queue for one dead shard', () => {
  it('cost the other shards nothing, and the fleet sweeps that shard once', async () => {
    const namespace = uniqueNamespace();
    const apps = await times(3, () =>
      start(cluster.client({ maxRedirections: 0 }), { namespace, redisTimeout }),
    );
    const [first] = apps as [App];
    const dead = cluster.primaries[2]!;
    const lost = await keysOn(2, 'lost');
    const [kept, tagged, tag] = [cluster.keyOn(1), cluster.keyOn(1, 'tagged'), lost[1]!];
    for (const key of [kept, lost[0]!, lost.at(-1)!]) await read(first, key, 'old');
    await read(first, tagged, 'old', { tags: [tag] });
    await Promise.all(cluster.primaries.map(({ admin }) => admin.config('RESETSTAT')));
    await dead.admin.save();
    const steps = Math.ceil((await dead.admin.dbsize()) / 1_000) + 1;
    await dead.kill();
    for (const { cache } of apps)
      await until(async () => (await cache.peek(tag), cache.stats().degraded));

    await expect(first.cache.evictTags(tag)).rejects.toMatchObject(UNAVAILABLE);
    for (const app of apps) {
      await expect(app.cache.evict(lost)).rejects.toMatchObject(UNAVAILABLE);
      expect(await read(app, kept, 'new')).toBe('old');
    }

    await dead.restart();
    for (const app of apps) await recovered(app);
    // A pass takes a step for each 1,000 keys, and a sweep is one pass for each of five kinds.
    const scans = await Promise.all(cluster.primaries.map(scansOn));
    expect(scans.slice(0, 2)).toEqual([0, 0]);
    expect(scans[2]).toBeLessThanOrEqual(steps + 4);
    expect(await read(first, kept, 'new')).toBe('old');
    for (const key of [lost[0]!, lost.at(-1)!]) expect(await read(first, key, 'new')).toBe('new');
    expect(await read(first, tagged, 'new', { tags: [tag] })).toBe('new');
  });
});

describe('a sweep for evictions that were dropped', () => {
  const keys = Array.from({ length: TOO_MANY }, (_, index) => `key-${index}`);

  /** Makes `app` drop its evictions, and leaves its user unable to send anything. */
  async function overflow(redis: RedisServer, app: App) {
    await redis.admin.call('acl', 'setuser', 'shop', '-eval', '-evalsha');
    await expect(app.cache.evict(keys)).rejects.toMatchObject(UNAVAILABLE);
    return () => redis.admin.call('acl', 'setuser', 'shop', '+@all');
  }

  async function setUp() {
    const redis = await RedisServer.start();
    await redis.admin.call('acl', 'setuser', 'shop', 'on', '>secret', '~*', '&*', '+@all');
    const client = redis.client({ username: 'shop', password: 'secret' });
    const app = await start(client, { namespace: 'shop', redisTimeout: '10s' });
    await read(app, 'key-0', 'old');
    return { redis, app };
  }

  it('does not count for evictions that came after it', async () => {
    const { redis, app } = await setUp();
    for (const value of ['first', 'second']) {
      const allow = await overflow(redis, app);
      expect(await read(app, 'key-0', 'unstored')).toBe('unstored');
      await allow();
      await recovered(app);
      expect(await read(app, 'key-0', value)).toBe(value);
    }
  });

  it('is taken over from a process that died during it', async () => {
    const { redis, app } = await setUp();
    const lock = 'shop:{sweep-0}:fleet';
    await redis.admin.set(lock, 'another process', 'PX', 600_000);
    const allow = await overflow(redis, app);
    await redis.admin.config('RESETSTAT');
    await allow();
    await until(
      async () => /cmdstat_evalsha:calls=[3-9]/.test(await redis.admin.info('all')),
      10_000,
    );
    expect(await read(app, 'key-0', 'unstored')).toBe('unstored');
    expect(await scansOn(redis)).toBe(0);

    await redis.admin.pexpire(lock, 1);
    await recovered(app);
    expect(await read(app, 'key-0', 'new')).toBe('new');
  });

  it('runs on a server that is out of memory', async () => {
    const { redis, app } = await setUp();
    const allow = await overflow(redis, app);
    await redis.admin.config('SET', 'maxmemory', 1);
    await allow();
    await until(async () => (await redis.admin.keys('*:entry')).length === 0);
  });
});
