import { describe, expect, it } from '@jest/globals';
import { tracingChannel } from 'node:diagnostics_channel';
import { inspect } from 'node:util';
import { expectCaching, read, recovered, start, UNAVAILABLE } from '../outage/helpers.js';
import { type App, PATIENT, uniqueNamespace } from '../support/app.js';
import { gate, until } from '../support/async.js';
import { onCleanUp } from '../support/cleanup.js';
import { freePort, HOST, RedisServer } from '../support/redis-server.js';
import { Relay } from '../support/relay.js';
import { RedisCluster } from '../support/topologies.js';

const inMemory = { memoryTtl: '10m' };
const isSubscribed = async ({ admin }: RedisServer) => (await admin.pubsub('CHANNELS')).length > 0;

async function expectNotices(app: App, other: App, key: string) {
  await read(app, key, 'old', inMemory);
  await other.cache.evict(key);
  await until(async () => (await read(app, key, 'new', inMemory)) === 'new', 10_000);
}

describe.each(['own', 'borrowed'])('a cut-over behind one address, on the %s client', (kind) => {
  it.each<[string, (old: RedisServer) => Promise<unknown>]>([
    ['READONLY', async ({ admin }) => admin.call('replicaof', HOST, await freePort())],
    ['NOREPLICAS', ({ admin }) => admin.config('SET', 'min-replicas-to-write', 1)],
  ])('leaves an old primary that says %s, and its notices follow', async (_, demote) => {
    const [old, next] = [await RedisServer.start(), await RedisServer.start()];
    const relay = await Relay.start(old);
    const namespace = uniqueNamespace();
    const source = kind === 'own' ? relay.url : old.client({ port: relay.port });
    const app = await start(source, { namespace });
    await read(app, 'key', 'old');

    relay.target = next;
    await demote(old);
    await expect(app.locks.tryAcquire('lock')).rejects.toMatchObject(UNAVAILABLE);
    expect(await read(app, 'key', 'new')).toBe('new');

    await recovered(app);
    await expectCaching(app);
    await until(() => isSubscribed(next), 10_000);
    await expectNotices(app, await start(next.url, { namespace }), 'kept');
  });
});

describe('a Cluster node that is removed', () => {
  it('loses its subscription to a node that stays', async () => {
    const cluster = await RedisCluster.start();
    const namespace = uniqueNamespace();
    const client = cluster.client();
    const app = await start(client, { namespace });
    const found = await Promise.all(cluster.primaries.map(isSubscribed));
    const removed = cluster.primaries[found.indexOf(true)]!;
    const staying = await cluster.remove(removed);

    // A read of one of its slots is what tells a client.
    await read(app, cluster.keyOn(found.indexOf(true)), 'any');
    await until(async () => (await Promise.all(staying.map(isSubscribed))).includes(true), 15_000);
    await recovered(app);
    await expectNotices(app, await start(client, { namespace }), 'kept');
  });
});

describe('a slot that moves during a `clear`', () => {
  it('does not save its keys', async () => {
    const cluster = await RedisCluster.start();
    const [, from, to] = cluster.primaries as [RedisServer, RedisServer, RedisServer];
    const client = cluster.client();
    const app = await start(client, PATIENT);
    const [key, sign] = [cluster.keyOn(1), cluster.keyOn(2)];
    for (const each of [key, sign]) await read(app, each, 'old');

    // The scan of the source is held back until the target has been swept, and has the key.
    const node = client.nodes().find(({ options }) => options.port === from.port)!;
    const send = node.sendCommand.bind(node);
    const scan = gate();
    node.sendCommand = (command) =>
      command.name === 'scan' ? scan.pass().then(() => send(command)) : send(command);
    const clearing = app.cache.clear();
    await scan.reached;
    await until(async () => (await to.admin.keys('*:entry')).length === 0);
    await cluster.migrate(key, from, to);
    scan.open();
    await clearing;
    expect(await read(app, key, 'new')).toBe('new');
  });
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
