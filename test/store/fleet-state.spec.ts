import { describe, expect, test } from '@jest/globals';
import { type Notice, Store } from '../../lib/store/store.interface.js';
import { changes, read, start } from '../outage/helpers.js';
import { RedisServer } from '../support/redis-server.js';
import { STORES, useStore } from './each-store.js';
import { LONG, stamp } from './stores.js';

const change = (from: string, to: string) => ({ from, to, keepFor: LONG });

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
    const before = await stamp(store, 'x');
    expect(await store.evictOnce(['x'])).toEqual([]);
    expect(await notices()).toEqual([{ type: 'evicted', name: 'x' }]);
    expect((await stamp(store, 'x')).stamp).not.toBe(before.stamp);
  });
});

describe('on one server', () => {
  test('a record changes while Redis is full', async () => {
    const redis = await RedisServer.start();
    const app = await start(redis.url);
    const store = app.module.get(Store);
    await redis.admin.config('SET', 'maxmemory', 1);
    expect(await store.record('r', change('', 'one'))).toBe('one');
    await read(app, 'cold', 1);
    expect(changes(app)).toEqual(['degraded']);
    expect(await store.record('r', change('one', 'two'))).toBe('two');
  });

  test('an announcement that cannot be published says so', async () => {
    const redis = await RedisServer.start();
    const app = await start(redis.url);
    const store = app.module.get(Store);
    await redis.admin.call('acl', 'setuser', 'default', '-publish');
    expect(await store.announce('topic', 'denied')).toBe(false);
    expect(app.logs).toEqual([]);
    redis.freeze();
    expect(await store.announce('topic', 'frozen')).toBe(false);
    await app.close();
    expect(await store.announce('topic', 'closed')).toBe(false);
  });
});
