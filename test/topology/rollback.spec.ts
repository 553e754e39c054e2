import { describe, expect, it } from '@jest/globals';
import type { CacheGuardOptions, CacheGuardService } from 'nestjs-cache-guard';
import { changes, expectCaching, expectNeverOld, read, start } from '../outage/helpers.js';
import { PATIENT } from '../support/app.js';
import { gate, sleep, until } from '../support/async.js';
import { allowDebug, HOST, RedisServer } from '../support/redis-server.js';
import { Relay } from '../support/relay.js';
import { CREDENTIALS } from './acl.js';
import { overlapping } from '../outage/overlapping.js';

const policy = { tags: ['tag'] };
const RECORD = 'shop:{record-0}:fleet';

/** With a long timeout, a read waits for the new server, and is sent to it as soon as it connects. */
const open = (redis: CacheGuardOptions['redis'], options = {}) =>
  start(redis, { namespace: 'shop', ...PATIENT, ...options });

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

  it('answers reads if the server then refuses every write', async () => {
    const { redis, app } = await withSnapshot();
    // As if another server had written the record, and no check could store a new one.
    await redis.admin.set(RECORD, (await redis.admin.get(RECORD))!.replace(/^\w+/, 'another'));
    await redis.admin.call('acl', 'setuser', 'default', '-set');
    await redis.admin.call('client', 'kill', 'type', 'normal');
    await until(() => changes(app).length > 0);
    expect(await read(app, 'cold', 'loaded')).toBe('loaded');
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

overlapping('a Redis that goes back in time', (it) => {
  it.each([
    ['small', 'old'],
    ['large', 'old'.repeat(30_000)],
  ])(
    'serves an evicted %s value for a second at most behind an open connection',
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
