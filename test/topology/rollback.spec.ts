import { describe, expect, it } from '@jest/globals';
import type { CacheGuardOptions, CacheGuardService } from 'nestjs-cache-guard';
import { changes, expectCaching, read, recovered, start } from '../outage/helpers.js';
import { type App, PATIENT } from '../support/app.js';
import { gate, sleep, until } from '../support/async.js';
import { allowDebug, HOST, RedisServer } from '../support/redis-server.js';
import { Relay } from '../support/relay.js';
import { cutOff, isPrimary, RedisCluster, startSentinel } from '../support/topologies.js';
import { CREDENTIALS } from './acl.js';

const policy = { tags: ['tag'] };
const RECORD = 'shop:{record-0}:fleet';

/** With a long timeout, a read waits for the new server, and is sent to it as soon as it connects. */
const open = (redis: CacheGuardOptions['redis'], options = {}) =>
  start(redis, { namespace: 'shop', ...PATIENT, ...options });

/** Reads all the time, until the key is stored again. */
async function expectNeverOld(app: App, key = 'key', own: object = policy) {
  await until(async () => {
    expect(await read(app, key, 'new', own)).toBe('new');
    return !app.cache.stats().degraded && (await app.cache.peek(key));
  });
}

async function expectKept(app: App, key = 'key') {
  await until(() => app.cache.peek(key));
  expect(await read(app, key, 'new')).toBe('old');
}

async function withSnapshot(options = {}) {
  const redis = await RedisServer.start();
  const app = await open(redis.url, options);
  await read(app, 'key', 'old', policy);
  await redis.admin.save();
  const restart = async () => (await redis.kill(), redis.restart());
  return { redis, app, restart };
}

describe('a restart from a snapshot', () => {
  it.each<[string, (cache: CacheGuardService) => Promise<void>]>([
    ['evict', (cache) => cache.evict('key')],
    ['expire', (cache) => cache.expire('key')],
    ['set', (cache) => cache.set('key', 'set')],
    ['a large set', (cache) => cache.set('key', 'x'.repeat(600_000))],
    ['evictTags', (cache) => cache.evictTags('tag')],
    ['clear', (cache) => cache.clear()],
  ])('does not undo %s', async (_, invalidate) => {
    const { app, restart } = await withSnapshot();
    await invalidate(app.cache);
    await restart();
    await expectNeverOld(app);
    expect(app.logs[0]?.message).toMatch(/may have lost evictions/);
    expect(changes(app)).toEqual(['degraded', 'recovered']);
  });

  it('serves nothing evicted when every process has restarted too, and locks work meanwhile', async () => {
    const { redis, app, restart } = await withSnapshot();
    await app.cache.evict('key');
    await app.close();
    await restart();
    const apps = await Promise.all([open(redis.url), open(redis.url)]);
    expect(await apps[0].locks.tryAcquire('lock')).not.toBeNull();
    await Promise.all(apps.map((each) => expectNeverOld(each)));
  });

  it('serves nothing that a process evicted before it ended', async () => {
    const { redis, app, restart } = await withSnapshot();
    const other = await open(redis.url);
    await read(app, 'later', 'old', { memoryTtl: '10m' });
    await other.cache.evict('key');
    // Notices come in order, so the app has then heard of the count of the first.
    await other.cache.evict('later');
    await until(async () => (await read(app, 'later', 'new', { memoryTtl: '10m' })) === 'new');
    await other.close();
    await restart();
    await expectNeverOld(app);
  });

  it('is found out by a process that comes late, after another has vouched', async () => {
    const { redis, app } = await withSnapshot();
    const relay = await Relay.start(redis);
    const late = await open(relay.url);
    await redis.admin.call('acl', 'setuser', 'default', '-publish');
    await late.cache.evict('key');
    relay.partition();
    await redis.kill();
    await redis.restart();
    await until(() => app.cache.peek('key'));
    await app.cache.evict('another');

    relay.heal();
    await expectNeverOld(late);
    await expectNeverOld(app);
  });

  it('does not store a load whose eviction it has lost', async () => {
    const { redis, app, restart } = await withSnapshot();
    const load = gate<string>();
    const call = app.cache.getOrLoad('running', load.pass);
    await load.reached;
    await redis.admin.save();
    await app.cache.evict('running');
    await restart();
    await expectNeverOld(app);
    load.open('old');
    await call;
    expect(await app.cache.peek('running')).toBeUndefined();
  });

  it('keeps the cache if no eviction is lost', async () => {
    const { redis, app, restart } = await withSnapshot();
    await app.cache.evict('another');
    await redis.admin.save();
    await restart();
    expect(await read(app, 'key', 'new')).toBe('old');
    expect(await read(await open(redis.url), 'key', 'new')).toBe('old');
    expect(app.logs).toEqual([]);
  });
});

describe('the same server', () => {
  it.each<[string, (redis: RedisServer) => Promise<unknown>]>([
    ['a dropped connection', ({ admin }) => admin.call('client', 'kill', 'type', 'normal')],
    [
      'the loss of the record',
      async ({ admin }) => {
        expect(await admin.del(RECORD)).toBe(1);
        await admin.call('client', 'kill', 'type', 'normal');
      },
    ],
  ])('keeps the cache through %s', async (_, fault) => {
    const { redis, app } = await withSnapshot();
    await app.cache.evict('another');
    await fault(redis);
    await app.cache.evict('another');
    expect(await read(app, 'key', 'new')).toBe('old');
    expect(app.logs).toEqual([]);
  });

  it.each([
    ['small', 'old'],
    ['large', 'old'.repeat(30_000)],
  ])(
    'serves an evicted %s value for a second at most when it goes back in time',
    async (_, old) => {
      const redis = await RedisServer.start({ config: allowDebug() });
      const app = await open(redis.url);
      for (let call = 0; call < 3; call++) await read(app, 'key', old);
      await redis.admin.save();
      await app.cache.evict('key');
      await redis.admin.call('debug', 'reload', 'nosave');
      expect(await redis.admin.exists('shop:{key}:entry')).toBe(1);

      await sleep(1_000);
      await expectNeverOld(app, 'key', {});
    },
  );

  it('serves data that has no record, as older versions left it', async () => {
    const { redis, app } = await withSnapshot();
    await app.close();
    expect(await redis.admin.del(RECORD)).toBe(1);
    expect(await read(await open(redis.url), 'key', 'new')).toBe('old');
  });
});

describe('a user who lacks a command of the check', () => {
  async function without(rule: string) {
    const redis = await RedisServer.start({ config: [`user shop on >secret ~* &* +@all ${rule}`] });
    const source = { host: HOST, port: redis.port, enableReadyCheck: false, ...CREDENTIALS };
    return { redis, app: await open(source) };
  }

  it.each(['info', 'scan', 'unlink'])('is told at boot to add +%s', async (name) => {
    const { redis, app } = await without(`-${name}`);
    expect(app.logs).toEqual([{ level: 'warn', message: expect.stringContaining(`\`+${name}\``) }]);

    await app.cache.evict('key');
    await redis.kill();
    await redis.restart();
    await expectCaching(app);
  });
});

describe('a failover under Sentinel', () => {
  async function setUp() {
    const { options, primary, replica, sentinels } = await startSentinel();
    const app = await open(options);
    await read(app, 'key', 'old', policy);
    await app.cache.evict('another');
    const failOver = async () => {
      await sentinels[0]!.admin.call('sentinel', 'failover', options.name);
      await until(async () => (await replica.admin.get(RECORD))?.startsWith(await replica.runId()));
    };
    return { app, options, primary, replica, failOver };
  }

  it('to a replica that lagged serves nothing evicted', async () => {
    const { app, primary, replica, failOver } = await setUp();
    await cutOff(replica, primary);
    await app.cache.evict('key');
    expect(await replica.admin.exists('shop:{key}:entry')).toBe(1);
    await failOver();
    await expectNeverOld(app);
  });

  it('that lost nothing keeps the cache', async () => {
    const { app, options, primary, replica, failOver } = await setUp();
    await cutOff(replica, primary);
    await failOver();
    await expectKept(app);
    await expectKept(await open(options));
  });
});

describe('a failover in a Cluster', () => {
  async function setUp() {
    const cluster = await RedisCluster.start({ replicas: 1 });
    const [primary, replica] = [cluster.primaries[0]!, cluster.replicas[0]!];
    const app = await open(cluster.client());
    const [key, beside, tag] = [cluster.keyOn(0), cluster.keyOn(1), cluster.keyOn(0, 'tag')];
    const tagged = cluster.keyOn(1, 'tagged');
    for (const each of [key, beside]) await read(app, each, 'old');
    await read(app, tagged, 'old', { tags: [tag] });
    await app.cache.evict(cluster.keyOn(0, 'another'));
    await cutOff(replica, primary);
    const failOver = async () => {
      await replica.admin.call('cluster', 'failover', 'takeover');
      await until(async () => !(await isPrimary(primary)));
    };
    return { cluster, app, key, beside, tag, tagged, failOver };
  }

  it('to a replica that lagged serves nothing evicted, and other shards keep their entries', async () => {
    const { app, key, beside, tag, tagged, failOver } = await setUp();
    await app.cache.evict(key);
    await app.cache.evictTags(tag);
    await failOver();
    await Promise.all([expectNeverOld(app, key, {}), expectNeverOld(app, tagged, { tags: [tag] })]);
    await expectKept(app, beside);
  });

  it('that lost nothing keeps the cache, and so does a move of the record', async () => {
    const { cluster, app, key, beside, tagged, failOver } = await setUp();
    await failOver();
    for (const each of [key, tagged]) await expectKept(app, each);

    cluster.primaries[0] = cluster.replicas[0]!;
    const [, from, to] = cluster.primaries as [RedisServer, RedisServer, RedisServer];
    const [record] = await from.admin.keys('*{record-*');
    await cluster.migrate(record!, from, to);
    await app.cache.evict(cluster.keyOn(1, 'another'));
    await recovered(app);
    for (const each of [key, beside]) await expectKept(await open(cluster.client()), each);
  });
});
