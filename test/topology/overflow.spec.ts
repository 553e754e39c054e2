import { expect } from '@jest/globals';
import { read, recovered, start, UNAVAILABLE } from '../outage/helpers.js';
import type { App } from '../support/app.js';
import { until } from '../support/async.js';
import { RedisServer } from '../support/redis-server.js';
import { Relay } from '../support/relay.js';
import { overlapping } from '../outage/overlapping.js';

const TOO_MANY = 10_001;

overlapping('a sweep for evictions that were dropped', (it) => {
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

  it('does for each process that dropped its own before it began', async () => {
    const { redis, app } = await setUp();
    const relay = await Relay.start(redis);
    const late = await start(relay.url, { namespace: 'shop' });
    relay.partition();
    await expect(late.cache.evict(keys)).rejects.toMatchObject(UNAVAILABLE);
    const allow = await overflow(redis, app);
    await allow();
    await recovered(app);
    expect(await read(app, 'key-0', 'after the sweep')).toBe('after the sweep');

    relay.heal();
    await recovered(late);
    expect(await read(late, 'key-0', 'swept again')).toBe('after the sweep');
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
    expect(await redis.admin.exists('shop:{key-0}:entry')).toBe(1);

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
