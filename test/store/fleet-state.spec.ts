import { beforeAll, describe, expect, test } from '@jest/globals';
import slotOf from 'cluster-key-slot';
import { nameOfKey } from '../../lib/runtime/store-name.js';
import { type Notice, Store } from '../../lib/store/store.interface.js';
import { changes, read, recovered, start } from '../outage/helpers.js';
import { type App, uniqueNamespace } from '../support/app.js';
import { until } from '../support/async.js';
import { onCleanUp } from '../support/cleanup.js';
import { RedisServer } from '../support/redis-server.js';
import { RedisCluster } from '../support/topologies.js';
import { STORES, useStore } from './each-store.js';
import { LONG } from './stores.js';

const change = (from: string, to: string) => ({ from, to, keepFor: LONG });

function storeOf({ module }: App) {
  const store = module.get(Store);
  const heard: Notice[] = [];
  store.notices$.subscribe((notice) => heard.push(notice));
  return { store, heard };
}

describe.each(STORES)('the %s store', (name) => {
  let store: Store;
  let notices: () => Promise<Notice[]>;

  useStore(name, (opened) => ({ store, notices } = opened));

  test('a record changes only from the text that is expected', async () => {
    expect(await store.record('r', change('', 'one'))).toBe('one');
    expect(await store.record('r', change('', 'two'))).toBe('one');
    expect(await store.record('r', change('', 'beside'), 'x')).toBe('beside');
    await store.evict(['x']);
    await store.clear();
    expect([await store.record('r'), await store.record('r', undefined, 'x')]).toEqual([
      'one',
      'beside',
    ]);
  });

  test('an announcement arrives as it was sent', async () => {
    const texts = ['', '~@p a b', 'é\n{"a": 1}'];
    for (const text of texts) expect(await store.announce('a %topic', text)).toBe(true);
    expect(await notices()).toEqual(
      texts.map((text) => ({ type: 'message', name: 'a %topic', text })),
    );
  });

  test('`evictOnce` evicts', async () => {
    const stamp = () => store.stamp([{ name: 'x', keepFor: LONG, notesFor: 0 }]);
    const [before] = await stamp();
    expect(await store.evictOnce(['x'])).toEqual([]);
    expect(await notices()).toEqual([{ type: 'tag-evicted', name: 'x' }]);
    expect((await stamp())[0]!.stamp).not.toBe(before!.stamp);
  });
});

describe('on one server', () => {
  test('a record changes while Redis is full', async () => {
    const redis = await RedisServer.start();
    const app = await start(redis.url);
    const { store } = storeOf(app);
    await redis.admin.config('SET', 'maxmemory', 1);
    expect(await store.record('r', change('', 'one'))).toBe('one');
    await read(app, 'cold', 1);
    expect(changes(app)).toEqual(['degraded']);
    expect(await store.record('r', change('one', 'two'))).toBe('two');
  });

  test('an announcement that cannot be published says so', async () => {
    const redis = await RedisServer.start();
    const app = await start(redis.url);
    const { store } = storeOf(app);
    await redis.admin.call('acl', 'setuser', 'default', '-publish');
    expect(await store.announce('topic', 'denied')).toBe(false);
    expect(app.logs).toEqual([]);
    redis.freeze();
    expect(await store.announce('topic', 'frozen')).toBe(false);
    await app.close();
    expect(await store.announce('topic', 'closed')).toBe(false);
  });
});

describe('on a Cluster', () => {
  let cluster: RedisCluster;
  beforeAll(async () => void (cluster = await RedisCluster.start()));

  test('a shard that is away costs only its own names, which are not queued', async () => {
    const namespace = uniqueNamespace();
    const app = await start(cluster.client(), { namespace });
    const { store, heard } = storeOf(app);
    const [lost, kept] = [cluster.keyOn(2), cluster.keyOn(1)];
    for (const key of [lost, kept]) await read(app, key, 'old');
    await store.record('r', change('', 'one'), kept);
    const [record] = await cluster.primaries[1]!.admin.keys('*:r:fleet');
    expect(slotOf(record!)).toBe(slotOf(kept));

    cluster.primaries[2]!.freeze();
    onCleanUp(() => cluster.primaries[2]!.thaw());
    await app.cache.peek(lost);
    const names = [lost, kept].map(nameOfKey);
    expect(await store.evictOnce(names)).toEqual([names[0]]);
    expect(heard).toContainEqual({ type: 'evicted', name: lost });
    expect(await read(app, kept, 'new')).toBe('new');
    expect(await store.record('r', change('one', 'two'), kept)).toBe('two');
    await until(async () => {
      await store.announce('topic', 'text');
      return heard.some(({ type }) => type === 'message');
    });

    cluster.primaries[2]!.thaw();
    await recovered(app);
    expect(await read(app, lost, 'new')).toBe('old');
  });
});
