import { describe, expect, it } from '@jest/globals';
import { mkdirSync } from 'node:fs';
import { join } from 'node:path';
import type { App } from '../support/app.js';
import { gate, rejection, sleep, until } from '../support/async.js';
import { freePort, HOST, RedisServer } from '../support/redis-server.js';
import { changes, expectCaching, expectEveryFeature, read, recovered } from '../outage/helpers.js';
import { sourcesSent, start, startPair, UNAVAILABLE } from '../outage/helpers.js';
import { overlapping } from '../outage/overlapping.js';
import { ACL, CREDENTIALS } from './acl.js';

async function serverFor(...rules: string[]) {
  const redis = await RedisServer.start();
  await redis.admin.call('acl', 'setuser', 'shop', ...rules);
  return { redis, source: { host: HOST, port: redis.port, ...CREDENTIALS } };
}
const without = (...rules: string[]) => serverFor('on', '>secret', '~*', '&*', '+@all', ...rules);
const complaints = ({ eventsOf }: App) => eventsOf('error').map(({ error }) => String(error));

describe('the ACL in the manual', () => {
  it('allows every feature, and nothing that is not used', async () => {
    const { redis, source } = await serverFor(...ACL.basic);
    const apps: App[] = [];
    const { byName } = await redis.commandsDuring(async () => {
      apps.push(...(await startPair(() => source, { namespace: 'shop' })));
      await expectEveryFeature(apps[0]!, apps[1]!);
      await until(async () => /cmdstat_ping/.test(await redis.admin.info('commandstats')));
    });

    expect(apps.flatMap(({ logs }) => logs)).toEqual([]);
    // ioredis names itself with CLIENT, and goes on if it may not.
    const denials = JSON.stringify(await redis.admin.call('acl', 'log', 100));
    const denied = [...denials.matchAll(/"object".([^,]+)/g)].map(([, name]) => name);
    expect(denied.filter((name) => !/client/.test(name!))).toEqual([]);
    // The count leaves out INFO, which ioredis sends to see whether the server is ready.
    // GET is for processes of the first release, during a rolling deploy.
    const allowed = ACL.basic.filter((rule) => /^\+(?!(info|get)$)/.test(rule));
    expect(allowed.filter((rule) => !byName[rule.slice(1)])).toEqual([]);
  });
});

describe('a restricted server', () => {
  it('needs no SCRIPT, KEYS or CONFIG', async () => {
    const config = ['SCRIPT', 'KEYS', 'CONFIG', 'FLUSHDB'].map(
      (name) => `rename-command ${name} ""`,
    );
    const { url } = await RedisServer.start({ config });
    const [a, b] = await startPair(() => url);
    await expectEveryFeature(a, b);
    expect([...a.logs, ...b.logs]).toEqual([]);
  });

  it.each([
    ['denies pub/sub', async () => (await without('-@pubsub')).source],
    ['denies every channel', async () => (await without('resetchannels')).source],
    ['denies PUBLISH', async () => (await without('-publish')).source],
    [
      'has no pub/sub',
      async () => {
        const config = ['rename-command SUBSCRIBE ""', 'rename-command PUBLISH ""'];
        return (await RedisServer.start({ config })).url;
      },
    ],
  ])('that %s serves every feature, and each app says so once', async (_, startServer) => {
    const source = await startServer();
    const [a, b] = await startPair(() => source);
    await expectEveryFeature(a, b);
    expect(b.logs).toEqual(
      Array(2).fill({ level: 'warn', message: expect.stringMatching(/No pub/) }),
    );
  });

  it('is sent a script once for a whole burst, after each flush', async () => {
    const { redis, source } = await without('-script');
    const app = await start(source, { redisTimeout: '10s' });
    // One more may be the script with which a process looks for intents, soon after its boot.
    for (let flush = 0; flush < 2; flush++) {
      expect((await sourcesSent(app, [redis]))[0]).toBeLessThanOrEqual(2);
    }
  });

  it.each(['-scan', '-unlink'])('with %s fails `clear` alone, and names the fix', async (rule) => {
    const app = await start((await without(rule)).source);
    await read(app, 'key', 'stored');

    const error = await rejection(app.cache.clear());
    expect(error).toMatchObject({
      code: 'CACHE_CONFIG',
      message: expect.stringMatching(/allow SCAN/),
    });
    await recovered(app);
    expect(await read(app, 'key', 'loaded again')).toBe('stored');
    await expectCaching(app);
  });

  it.each(['-mget', '-set'])('with %s fails no read, and the log says why', async (rule) => {
    const app = await start((await without(rule)).source);
    expect(await read(app, 'key', 'loaded')).toBe('loaded');
    expect(app.logs[0]?.message).toMatch(/NOPERM|can't run|ACL/);
  });
});

overlapping('a restricted server', (it) => {
  it('that has no room for the subscription is reported once, until it has', async () => {
    const redis = await RedisServer.start();
    const app = await start(redis.url);
    await read(app, 'key', 'old', { memoryTtl: '10m' });
    await redis.admin.config('SET', 'maxclients', 2);
    await redis.admin.call('client', 'kill', 'type', 'pubsub');

    const rejected = async () => /rejected_connections:(\d+)/.exec(await redis.admin.info())![1];
    await until(async () => Number(await rejected()) >= 6);
    expect(complaints(app)).toEqual([expect.stringMatching(/No pub\/sub/)]);
    await redis.admin.config('SET', 'maxclients', 100);
    await until(async () => (await redis.admin.pubsub('CHANNELS')).length === 1);
    expect(changes(app)).toEqual([]);
  });

  it('that fails again as soon as it has mended does not flood the log', async () => {
    const { redis, source } = await without('-mget');
    const app = await start(source);
    const probes = async () => /cmdstat_set:calls=(\d+)/.exec(await redis.admin.info('all'))![1];
    await until(async () => (await read(app, 'key', 1), Number(await probes()) > 8));

    expect(changes(app).length).toBeLessThanOrEqual(5);
    await redis.admin.call('acl', 'setuser', 'shop', '+mget');
    await recovered(app);
    await expectCaching(app);
  });

  it('may flush its scripts at any time', async () => {
    const redis = await RedisServer.start();
    const [a, b] = await startPair(() => redis.url);
    let done = false;
    const flush = until(async () => (await redis.admin.script('FLUSH'), done));
    await expectEveryFeature(a, b).finally(() => (done = true));
    await flush;
  });
});

describe('a server that refuses writes', () => {
  const refusals = {
    OOM: (redis: RedisServer, on: boolean) => redis.admin.config('SET', 'maxmemory', Number(on)),
    // A snapshot fails, as a directory is in the place of its file.
    MISCONF: async ({ admin }: RedisServer, on: boolean) => {
      await admin.config('SET', 'save', on ? '3600 1' : '');
      if (!on) return;
      mkdirSync(join(((await admin.config('GET', 'dir')) as string[])[1]!, 'dump.rdb'));
      await admin.bgsave();
      await until(async () => /rdb_last_bgsave_status:err/.test(await admin.info('persistence')));
    },
    // Its primary is a port that nothing listens on, so it keeps its data.
    READONLY: async (redis: RedisServer, on: boolean) =>
      redis.admin.call('replicaof', ...(on ? [HOST, await freePort()] : ['no', 'one'])),
  };

  it.each([
    ['OOM', 'stored'],
    ['MISCONF', 'stored'],
    // A replica may have missed evictions.
    ['READONLY', 'loaded'],
  ] as const)('with %s degrades, is no busy lock, and recovers', async (code, cachedRead) => {
    const redis = await RedisServer.start();
    const app = await start(redis.url, { maxConcurrentLoads: 2 });
    await read(app, 'cached', 'stored');
    const load = gate<string>();
    const inFlight = app.cache.getOrLoad('in flight', load.pass);
    await load.reached;

    await refusals[code](redis, true);
    load.open('loaded');
    expect(await inFlight).toBe('loaded');
    expect(await read(app, 'cold', 'loaded', { waitTimeout: 0, tags: ['tag'] })).toBe('loaded');
    expect(await read(app, 'cached', 'loaded')).toBe(cachedRead);
    await expect(app.locks.tryAcquire('lock')).rejects.toMatchObject(UNAVAILABLE);
    await expect(app.cache.set('set', 1)).rejects.toMatchObject(UNAVAILABLE);
    await sleep(500);
    expect(app.logs).toEqual([{ level: 'warn', message: expect.stringContaining(code) }]);

    await refusals[code](redis, false);
    await recovered(app);
    await expectCaching(app, 'in flight');
    expect(changes(app)).toEqual(['degraded', 'recovered']);
  });

  it('with OOM still takes every kind of eviction', async () => {
    const redis = await RedisServer.start();
    const app = await start(redis.url);
    for (const key of ['evicted', 'tagged', 'cleared'])
      await read(app, key, 'old', { tags: [key] });
    await refusals.OOM(redis, true);
    await read(app, 'cold', 1);

    await app.cache.evict('evicted');
    await app.cache.evictTags('tagged');
    expect(await app.cache.peek('evicted')).toBeUndefined();
    expect(await app.cache.peek('tagged')).toBeUndefined();
    expect(await app.cache.peek('cleared')).toBeDefined();
    await app.cache.clear();
    expect(await app.cache.peek('cleared')).toBeUndefined();
  });
});

overlapping('a server that evicts under `maxmemory`', (it) => {
  it('costs misses, and never a failed read or an evicted value', async () => {
    const redis = await RedisServer.start({ config: ['maxmemory-policy volatile-random'] });
    const app = await start(redis.url, { redisTimeout: '10s' });
    await expectCaching(app);
    const used = Number(/used_memory:(\d+)/.exec(await redis.admin.info('memory'))![1]);
    await redis.admin.config('SET', 'maxmemory', used + 1_000_000);

    for (const version of ['a', 'b', 'c']) {
      const value = version.repeat(10_000);
      for (let key = 0; key < 200; key++) {
        expect(await read(app, `key-${key}`, value, { tags: [`tag-${key % 5}`] })).toBe(value);
      }
      await app.cache.evictTags([0, 1, 2, 3, 4].map((tag) => `tag-${tag}`));
    }
    expect(await redis.admin.info('stats')).toMatch(/evicted_keys:[1-9]\d/);
    expect(changes(app)).toEqual([]);
  });
});
