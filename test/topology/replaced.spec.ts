import { describe, expect, it } from '@jest/globals';
import { tracingChannel } from 'node:diagnostics_channel';
import { inspect } from 'node:util';
import {
  expectCaching,
  expectNotices,
  read,
  recovered,
  start,
  UNAVAILABLE,
} from '../outage/helpers.js';
import { uniqueNamespace } from '../support/app.js';
import { until } from '../support/async.js';
import { onCleanUp } from '../support/cleanup.js';
import { freePort, HOST, RedisServer } from '../support/redis-server.js';
import { Relay } from '../support/relay.js';
import { overlapping } from '../outage/overlapping.js';

const isSubscribed = async ({ admin }: RedisServer) => (await admin.pubsub('CHANNELS')).length > 0;

overlapping('a cut-over behind one address', (it) => {
  const demotions = {
    READONLY: async ({ admin }: RedisServer) => admin.call('replicaof', HOST, await freePort()),
    NOREPLICAS: ({ admin }: RedisServer) => admin.config('SET', 'min-replicas-to-write', 1),
  };
  it.each([
    ['own', 'READONLY'],
    ['own', 'NOREPLICAS'],
    ['borrowed', 'READONLY'],
    ['borrowed', 'NOREPLICAS'],
  ] as const)(
    'makes the %s client leave a primary that says %s, and its notices follow',
    async (kind, code) => {
      const [old, next] = [await RedisServer.start(), await RedisServer.start()];
      const relay = await Relay.start(old);
      const namespace = uniqueNamespace();
      const source = kind === 'own' ? relay.url : old.client({ port: relay.port });
      const app = await start(source, { namespace });
      await read(app, 'key', 'old');

      relay.target = next;
      await demotions[code](old);
      await expect(app.locks.tryAcquire('lock')).rejects.toMatchObject(UNAVAILABLE);
      expect(await read(app, 'key', 'new')).toBe('new');

      await recovered(app);
      await expectCaching(app);
      await until(() => isSubscribed(next), 10_000);
      await expectNotices(app, await start(next.url, { namespace }), 'kept');
    },
  );
});

describe('a host with several addresses that all refuse', () => {
  it('is reported with the reason', async () => {
    const addresses = [HOST, '::1'].map((address, index) => ({ address, family: 4 + 2 * index }));
    const lookup = (_: string, __: object, done: (error: null, found: object) => void) =>
      setImmediate(done, null, addresses);
    // ioredis passes no `lookup` to a plain socket.
    const app = await start({
      host: 'localhost',
      port: await freePort(),
      tls: { lookup } as object,
    });
    expect(app.logs[0]?.message).toMatch(/ECONNREFUSED 127\.0\.0\.1/);
  });
});

describe("ioredis's tracing channel", () => {
  it('sees the commands and their keys, and no cached value', async () => {
    const traces: string[] = [];
    const record = (trace: object) =>
      void traces.push(inspect(trace, { depth: 10, maxStringLength: null, showHidden: true }));
    const handlers = {
      start: record,
      end: record,
      asyncStart: record,
      asyncEnd: record,
      error: record,
    };
    const channel = tracingChannel('ioredis:command');
    channel.subscribe(handlers);
    onCleanUp(() => channel.unsubscribe(handlers));

    // The server lacks each script at first, so failed commands are traced too.
    const app = await start((await RedisServer.start()).url);
    for (const value of ['private', 'private'.repeat(100_000)]) {
      await read(app, 'loaded', value);
      await app.cache.set('set', value);
      for (const key of ['loaded', 'set', 'set']) expect(await read(app, key, '')).toBe(value);
      await app.cache.evict('loaded');
    }
    expect(traces.filter((trace) => trace.includes('private'))).toEqual([]);
    expect(traces.join()).toMatch(/'evalsha'[^]*\{loaded\}:entry/);
  });
});
