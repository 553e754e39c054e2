import { beforeAll, describe, expect, it } from '@jest/globals';
import { changes, expectEveryFeature, read, recovered } from '../outage/helpers.js';
import { start, startPair } from '../outage/helpers.js';
import { type App, compile, PATIENT, watch } from '../support/app.js';
import { times, until } from '../support/async.js';
import { HOST, RedisServer } from '../support/redis-server.js';
import { Relay } from '../support/relay.js';
import { lightNamespace, startOneShard } from '../support/topologies.js';
import { ACL, CREDENTIALS } from './acl.js';

let node: RedisServer;
beforeAll(async () => void (node = await startOneShard()));

const light = () => lightNamespace([node]);
const readMany = (app: App, value: string) =>
  times(20, (key) => read(app, `key-${key}`, value, { ttl: '10m', tags: ['all', `tag-${key}`] }));

async function expectManyKeys(app: App) {
  await readMany(app, 'stored');
  expect(await readMany(app, 'loaded again')).toEqual(Array(20).fill('stored'));
  await app.cache.evict(await times(20, (key) => `key-${key}`));
  expect(await readMany(app, 'evicted')).toEqual(Array(20).fill('evicted'));
}

describe('one endpoint that enforces slots', () => {
  it('serves every feature through a borrowed client', async () => {
    const [a, b] = await startPair(() => node.client(), { namespace: await light() });
    await expectEveryFeature(a, b, undefined, false);
    await expectManyKeys(a);
    expect([...a.logs, ...b.logs]).toEqual([]);
  });

  it('needs no more than the ACL for a single server', async () => {
    await node.admin.call('acl', 'setuser', 'shop', ...ACL.basic);
    await node.admin.set('shop:{ledgers}:fleet', 'taken');
    const source = { host: HOST, port: node.port, ...CREDENTIALS };
    const [a, b] = await startPair(() => source, { namespace: 'shop' });
    await expectManyKeys(a);
    await expectEveryFeature(a, b);
    expect(await readMany(a, 'cleared')).toEqual(Array(20).fill('cleared'));
    expect([...a.logs, ...b.logs]).toEqual([]);
  });

  it('serves calls that come before the boot has ended', async () => {
    const namespace = await light();
    const first = await start(node.url, { ...PATIENT, namespace });
    await readMany(first, 'stored');
    const { module, logs } = await compile({ redis: node.url, namespace });
    const early = { module, logs, ...watch(module) };
    expect(await readMany(early, 'loaded again')).toEqual(Array(20).fill('stored'));
  });

  it('is recognised when it was absent at boot', async () => {
    const relay = await Relay.start(node);
    relay.partition();
    const app = await start(relay.url, { ...PATIENT, namespace: await light() });
    relay.heal();
    await recovered(app);
    await expectManyKeys(app);
    expect(changes(app)).toEqual(['degraded', 'recovered']);
    expect(app.eventsOf('error')).toEqual([]);
  });

  it('is recognised when it takes the place of a plain server', async () => {
    const relay = await Relay.start(await RedisServer.start());
    const app = await start(relay.url, { ...PATIENT, namespace: await light() });
    relay.target = node;
    relay.main!.cut();
    await until(async () => (await readMany(app, 'first'), app.cache.stats().hits > 0));
    await app.cache.evictTags('all');
    await expectManyKeys(app);
  });
});
