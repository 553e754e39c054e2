import { describe, expect, it } from '@jest/globals';
import { changes, expectCaching, read, recovered, start } from '../outage/helpers.js';
import type { App } from '../support/app.js';
import { until } from '../support/async.js';
import { RedisServer } from '../support/redis-server.js';
import { Relay } from '../support/relay.js';

const allowSelect = ({ admin }: RedisServer, sign: '+' | '-') =>
  admin.call('acl', 'setuser', 'default', `${sign}select`);

async function expectUnused(redis: RedisServer, app: App, why: RegExp) {
  const { byName } = await redis.commandsDuring(async () => {
    await until(
      async () => (await read(app, 'key', 1), why.test(JSON.stringify(app.logs))),
      10_000,
    );
    expect(await read(app, 'key', 'loaded')).toBe('loaded');
  });
  expect([byName.mget, byName.set, byName.subscribe]).toEqual([undefined, undefined, undefined]);
  expect(await redis.admin.dbsize()).toBe(0);
  expect(changes(app)).toEqual(['degraded']);
}

describe.each(['own', 'borrowed'])('a database that the %s client cannot select', (kind) => {
  const source = (redis: RedisServer, db: number, { port, url }: Relay | RedisServer = redis) =>
    kind === 'own' ? `${url}/${db}` : redis.client({ port, db });

  it('as SELECT is denied, is not replaced by another, and is used once allowed', async () => {
    const redis = await RedisServer.start();
    await allowSelect(redis, '-');
    const given = source(redis, 1);
    if (typeof given !== 'string') await given.ping();
    const app = await start(given);
    await expectUnused(redis, app, /database 1.*\+select/);
    expect(await redis.admin.pubsub('CHANNELS')).toEqual([]);

    await allowSelect(redis, '+');
    await recovered(app);
    await expectCaching(app);
    expect(await redis.admin.info('keyspace')).toMatch(/^# Keyspace\s+db1:\S+\s*$/);
  });

  it('as Redis, absent at boot, has too few, is not replaced by another', async () => {
    const redis = await RedisServer.start();
    const relay = await Relay.start(redis);
    relay.partition();
    const app = await start(source(redis, 20, relay));
    relay.heal();
    await expectUnused(redis, app, /no database of that number/);
  });

  it('after a reconnection gets none of the commands that were waiting', async () => {
    const redis = await RedisServer.start();
    const relay = await Relay.start(redis);
    const app = await start(source(redis, 1, relay), { redisTimeout: '10s' });
    await app.locks.withLock('so that Redis has the script', async () => {});
    await allowSelect(redis, '-');

    relay.main!.stall();
    const lock = app.locks.tryAcquire('lock').catch(() => {});
    relay.main!.cut();
    await until(() => app.cache.stats().degraded, 10_000);
    await expectUnused(redis, app, /database 1/);
    await lock;
  });

  it('is not in doubt after an ordinary reconnection', async () => {
    const redis = await RedisServer.start();
    const relay = await Relay.start(redis);
    const app = await start(source(redis, 1, relay), { redisTimeout: '10s' });
    await read(app, 'key', 'stored');
    void relay.cutDuring('mget');
    expect(await read(app, 'key', 'loaded')).toBe('stored');
    expect(app.logs).toEqual([]);
  });
});
