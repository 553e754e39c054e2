import { describe, expect, it } from '@jest/globals';
import { until } from '../support/async.js';
import { RedisServer } from '../support/redis-server.js';
import { Relay } from '../support/relay.js';
import { changes, expectCaching, read, recovered, start, UNAVAILABLE } from './helpers.js';
import { overlapping } from './overlapping.js';

async function behindProxy() {
  const redis = await RedisServer.start();
  const relay = await Relay.start(redis);
  const app = await start(relay.url, { redisTimeout: '10s', lock: { lease: '10m' } });
  await read(app, 'cached', 'stored');
  const refuse = (text: string, error: string) =>
    (relay.errorFor = (command) => (command.includes(text) ? error : undefined));
  return { redis, relay, app, refuse };
}

describe('an error reply that the library does not know', () => {
  it.each(['ERR max request size exceeded', 'QUOTA reached', 'request refused'])(
    'to a write (%s) fails that command alone',
    async (error) => {
      const { redis, app, refuse } = await behindProxy();
      refuse('unwelcome', error);

      expect(await read(app, 'key', 'unwelcome')).toBe('unwelcome');
      expect(await read(app, 'cached', 'loaded')).toBe('stored');
      expect(app.logs).toEqual([{ level: 'warn', message: expect.stringContaining(error) }]);
      await until(async () => (await redis.admin.keys('*:load')).length === 0);
      await expectCaching(app, 'key');
      expect(changes(app)).toEqual([]);
    },
  );
});

overlapping('an error reply that the library does not know', (it) => {
  it('to a read fails that command alone', async () => {
    const { app, refuse } = await behindProxy();
    refuse('unwelcome', 'ERR not this key');
    expect(await read(app, 'unwelcome', 'loaded')).toBe('loaded');
    expect(await read(app, 'cached', 'loaded')).toBe('stored');
    expect(changes(app)).toEqual([]);
  });

  it('to each try to free one lock does not keep the process degraded', async () => {
    const { relay, app } = await behindProxy();
    const lock = await app.locks.tryAcquire('unwelcome');
    relay.errorFor = (command) => {
      if (command.includes('unwelcome')) return 'ERR not this key';
      return command.includes('mget') ? 'LOADING the data set' : undefined;
    };
    await lock!.release().catch(() => {});

    await app.cache.peek('cached');
    await until(() => changes(app).length === 2, 10_000);
    expect(changes(app)).toEqual(['degraded', 'recovered']);
  });

  it('to many replayed evictions does not hold back one that Redis takes', async () => {
    const { redis, app, refuse } = await behindProxy();
    refuse('\r\neval', 'ERR not now');
    const keys = Array.from({ length: 150 }, (_, index) => `unwelcome-${index}`);
    await expect(app.cache.evict([...keys, 'cached'])).rejects.toMatchObject(UNAVAILABLE);

    refuse('unwelcome', 'ERR not this key');
    await until(async () => (await redis.admin.keys('*:entry')).length === 0, 10_000);
  });

  it('to every write is reported as an outage, in which hits go on', async () => {
    const { relay, app, refuse } = await behindProxy();
    refuse('\r\neval', 'ERR plan exceeded');
    await expect(app.locks.tryAcquire('lock')).rejects.toMatchObject(UNAVAILABLE);
    await until(() => app.cache.stats().degraded);
    expect(await read(app, 'cached', 'loaded')).toBe('stored');

    relay.errorFor = undefined;
    await recovered(app);
    await expectCaching(app);
  });
});
