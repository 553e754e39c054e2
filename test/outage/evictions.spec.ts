import { Injectable } from '@nestjs/common';
import { describe, expect, it } from '@jest/globals';
import { type CacheGuardService, HotCacheEvict } from 'nestjs-cache-guard';
import { PATIENT, startApp, uniqueNamespace } from '../support/app.js';
import { until } from '../support/async.js';
import { delayReply } from '../support/commands.js';
import { RedisServer } from '../support/redis-server.js';
import { Relay } from '../support/relay.js';
import { changes, read, recovered, start, TIMEOUT, UNAVAILABLE } from './helpers.js';
import { overlapping } from './overlapping.js';

const policy = { tags: ['tag'], memoryTtl: '10m', strategy: 'logical-expire' } as const;

/** Two apps that have read `key`. The first has lost Redis, and knows it. */
async function cutOff() {
  const redis = await RedisServer.start();
  const relay = await Relay.start(redis);
  const namespace = uniqueNamespace();
  const other = await start(redis.url, { namespace });
  // With no offline queue, nothing that failed is sent later: only a replay can evict.
  const client = redis.client({ port: relay.port, enableOfflineQueue: false });
  const app = await start(client, { namespace });
  for (const each of [app, other]) await read(each, 'key', 'old', policy);
  await read(other, 'untouched', 'old');
  relay.partition();
  await until(() => client.status !== 'ready');
  await app.cache.peek('key');
  return { redis, relay, client, app, other };
}

const inMemory = { memoryTtl: '10m' } as const;

async function startTwo(clientOptions?: object) {
  const redis = await RedisServer.start();
  const relay = await Relay.start(redis);
  const namespace = uniqueNamespace();
  const other = await start(redis.url, { namespace });
  const source = clientOptions ? redis.client({ port: relay.port, ...clientOptions }) : relay.url;
  const app = await start(source, { namespace });
  await read(app, 'key', 'old', inMemory);
  const get = () => read(app, 'key', 'new', inMemory);
  return { relay, app, other, get };
}

overlapping('the memory tier', (it) => {
  it('serves through an outage, and is emptied when the subscription is back', async () => {
    const { relay, app, other, get } = await startTwo();
    relay.partition();
    await app.cache.peek('key');
    await other.cache.evict('key');

    expect(changes(app)).toEqual(['degraded']);
    expect(await get()).toBe('old');
    relay.heal();
    await until(async () => (await get()) === 'new');
  });

  it('is emptied after a gap in the subscription alone, and hears notices again', async () => {
    const { relay, app, other, get } = await startTwo();
    relay.isRefusing = true;
    relay.subscriber!.cut();
    await other.cache.evict('key');
    expect(await get()).toBe('old');

    relay.heal();
    await until(async () => (await get()) === 'new');
    await other.cache.set('key', 'newer');
    await until(async () => (await get()) === 'newer');
    expect(changes(app)).toEqual([]);
  });

  it('is emptied when the subscription has died in silence, whatever `commandTimeout`', async () => {
    const { relay, other, get } = await startTwo({ commandTimeout: 1_500 });
    relay.subscriber!.stall();
    await other.cache.evict('key');

    expect(await get()).toBe('old');
    await until(async () => (await get()) === 'new');
  });
});

overlapping('an invalidation during an outage', (it) => {
  it.each<[string, (cache: CacheGuardService) => Promise<void>]>([
    ['evict', (cache) => cache.evict('key')],
    ['expire', (cache) => cache.expire('key')],
    ['set', (cache) => cache.set('key', 'set')],
    ['set with tags', (cache) => cache.set('key', 'set', { tags: ['tag'] })],
    ['evictTags', (cache) => cache.evictTags('tag')],
    ['clear', (cache) => cache.clear()],
  ])('%s rejects, and the old value is never served again', async (name, invalidate) => {
    const { relay, app, other } = await cutOff();
    await expect(invalidate(app.cache)).rejects.toMatchObject(UNAVAILABLE);

    relay.heal();
    await until(async () => {
      const { degraded } = app.cache.stats();
      expect(await read(app, 'key', 'new', policy)).toBe('new');
      return !degraded;
    });

    await until(async () => (await read(other, 'key', 'new', policy)) === 'new');
    expect(await read(other, 'untouched', 'new')).toBe(name === 'clear' ? 'new' : 'old');
    expect(changes(app)).toEqual(['degraded', 'recovered']);
    expect(app.eventsOf('evict')).toEqual([]);
  });

  it('is not believed to be done while Redis serves reads and still refuses it', async () => {
    const redis = await RedisServer.start();
    const app = await start(redis.url);
    for (const key of ['key', 'untouched']) await read(app, key, 'old');

    await redis.admin.call('acl', 'setuser', 'default', '-del');
    await expect(app.cache.evict('key')).rejects.toMatchObject(UNAVAILABLE);
    expect(await read(app, 'key', 'new')).toBe('new');
    expect(await read(app, 'untouched', 'new')).toBe('old');

    await redis.admin.call('acl', 'setuser', 'default', '+del');
    await recovered(app);
    expect(await app.cache.peek('key')).toBeUndefined();
  });

  it('is sent again if it is repeated while its replay is on the way', async () => {
    const redis = await RedisServer.start();
    const [client, options] = [redis.client(), { ...PATIENT, namespace: uniqueNamespace() }];
    const [app, other] = [await start(client, options), await start(redis.url, options)];
    const evictInVain = async () => {
      await redis.admin.call('acl', 'setuser', 'default', '-del');
      await expect(app.cache.evict('key')).rejects.toMatchObject(UNAVAILABLE);
      await redis.admin.call('acl', 'setuser', 'default', '+del');
    };
    const replay = delayReply(client, (_, args) => args.includes('evict'));
    await evictInVain();
    await replay.reached;
    await read(other, 'key', 'between the two');
    await evictInVain();

    replay.open();
    await recovered(app);
    expect(await read(other, 'key', 'new')).toBe('new');
  });

  it.each([
    [10_000, 'replayed one by one', 'old'],
    [10_001, 'replaced by one sweep', 'new'],
  ])('%d of them are %s', async (count, _, untouched) => {
    const { relay, app, other } = await cutOff();
    const keys = Array.from({ length: count }, (_, index) => (index ? `key-${index}` : 'key'));
    await expect(app.cache.evict(keys)).rejects.toMatchObject(UNAVAILABLE);

    relay.heal();
    await recovered(app);
    expect(await other.cache.peek('key')).toBeUndefined();
    expect(await read(other, 'untouched', 'new')).toBe(untouched);
  });

  it('@HotCacheEvict lets the result stand, and reports by event', async () => {
    @Injectable()
    class Prices {
      @HotCacheEvict({ key: 'key' })
      async update() {
        return 'updated';
      }
    }
    const redis = await RedisServer.start();
    const options = { redis: redis.url, redisTimeout: TIMEOUT, defaults: { ttl: '10m' } } as const;
    const app = await startApp(options, { providers: [Prices] });
    await read(app, 'key', 'old');
    await redis.admin.save();
    await redis.kill();

    expect(await app.module.get(Prices).update()).toBe('updated');
    expect(app.eventsOf('error')).toMatchObject([{ phase: 'evict', error: UNAVAILABLE }]);
    await redis.restart();
    await recovered(app);
    expect(await read(app, 'key', 'new')).toBe('new');
  });

  it('gets one last try at shutdown', async () => {
    const redis = await RedisServer.start();
    const app = await start(redis.url);
    await read(app, 'key', 'old');
    await redis.admin.call('acl', 'setuser', 'default', '-del');
    await expect(app.cache.evict('key')).rejects.toMatchObject(UNAVAILABLE);

    await redis.admin.call('acl', 'setuser', 'default', '+del');
    await app.close();
    expect(await redis.admin.keys('*:entry')).toEqual([]);
    expect(app.eventsOf('error')).toEqual([]);
  });
});

describe('an invalidation during an outage', () => {
  it('is reported if the application closes before it could be sent', async () => {
    const { app } = await cutOff();
    await expect(app.cache.evict(['a', 'b'])).rejects.toMatchObject(UNAVAILABLE);
    await app.close();
    expect(app.logs.at(-1)?.message).toMatch(/never reached Redis: 2\./);
  });

  it.each([
    ['timed out', {}],
    ['its client gave up on', { commandTimeout: TIMEOUT / 2 }],
  ])('a `set` that %s does not land after a later eviction', async (_, options) => {
    const redis = await RedisServer.start();
    const relay = await Relay.start(redis);
    const namespace = uniqueNamespace();
    const client = redis.client({ port: relay.port, ...options });
    const [app, other] = [
      await start(client, { namespace }),
      await start(redis.url, { namespace }),
    ];
    await app.cache.set('key', 'so that Redis has the script');

    const link = relay.main!;
    link.stall();
    await expect(app.cache.set('key', 'late')).rejects.toMatchObject(UNAVAILABLE);
    // With its client gone, no replay of its own can put things right.
    client.disconnect();
    await other.cache.evict('key');

    const { byName } = await redis.commandsDuring(() => link.resume());
    expect(byName.evalsha).toBeGreaterThan(0);
    expect(await other.cache.peek('key')).toBeUndefined();
  });
});
