import { beforeAll, expect, test } from '@jest/globals';
import { startApp, uniqueNamespace } from '../support/app.js';
import { gate, rejection, sleep, times, until } from '../support/async.js';
import { RedisServer } from '../support/redis-server.js';

const defaults = { ttl: '1m' };
const unexpected = () => Promise.reject(new Error('It should not have loaded.'));

let server: RedisServer;
beforeAll(async () => {
  server = await RedisServer.start();
});

/** An app whose only load slot is taken until the test frees it. */
async function withSlotTaken(options = {}) {
  const app = await startApp({ redis: server.url, defaults, maxConcurrentLoads: 1, ...options });
  const slot = gate();
  const holder = app.cache.getOrLoad('holder', slot.pass);
  await slot.reached;
  return { ...app, free: () => (slot.open(), holder) };
}

test('a call that queues for a slot takes a value that is set meanwhile', async () => {
  const { cache, free } = await withSlotTaken();
  const queued = cache.getOrLoad('k', unexpected);
  await until(() => cache.stats().waits === 1);
  await cache.set('k', 'warmed');
  expect(await queued).toBe('warmed');
  await free();
});

test.each(['evict', 'expire'] as const)(
  '%s does not cost a queued call its place',
  async (operation) => {
    const { cache, free } = await withSlotTaken();
    await cache.set('first', 'old');
    await cache.expire('first');
    const order: string[] = [];
    const call = (key: string) => cache.getOrLoad(key, async () => order.push(key));
    const calls = [call('first'), call('second')];
    await until(() => cache.stats().waits === 2);

    await cache[operation]('first');
    await free();
    await Promise.all(calls);
    expect(order).toEqual(['first', 'second']);
  },
);

test('a call that queued during an outage stores its value if Redis is back by its turn', async () => {
  const own = await RedisServer.start();
  const { cache, free } = await withSlotTaken({ redis: own.url, redisTimeout: '1s' });
  await own.kill();
  const queued = cache.getOrLoad('k', async () => 'row');
  await until(() => cache.stats().waits === 1);
  await own.restart();
  await until(() => !cache.stats().degraded);

  await free();
  expect(await queued).toBe('row');
  expect(await cache.peek('k')).toMatchObject({ value: 'row' });
});

test('in an outage, a late call may sit out the load before the one that it shares', async () => {
  const own = await RedisServer.start();
  await own.kill();
  const { cache } = await startApp({
    redis: own.url,
    defaults: { ...defaults, loadTimeout: 3_000, waitTimeout: 3_000 },
  });
  let loads = 0;
  const call = () => cache.getOrLoad('k', () => sleep(1_600, ++loads));
  const first = call();
  await until(() => loads === 1);
  expect(await Promise.all([first, call(), call()])).toEqual([1, 2, 2]);
});

test('without pub/sub, two apps try a failing load in turn, and then the rest side by side', async () => {
  await server.admin.acl('SETUSER', 'deaf', 'on', 'nopass', '~*', '+@all', '-@pubsub');
  const redis = server.url.replace('//', '//deaf:x@');
  const namespace = uniqueNamespace();
  const apps = await times(6, () => startApp({ redis, namespace, defaults }));
  const gates = apps.map(() => gate());
  let loads = 0;
  const calls = apps.map(({ cache }) =>
    rejection(cache.getOrLoad('k', () => gates[loads++]!.pass())),
  );
  const failure = new Error('The database is down.');
  const marks = () => server.commandsDuring(() => sleep(200));

  for (const turn of [1, 2]) {
    await until(() => loads === turn);
    // Every app that waits must have seen this load.
    await until(async () => (await marks()).byName.evalsha! >= 2 * apps.length);
    expect(loads).toBe(turn);
    gates[turn - 1]!.fail(failure);
  }
  await until(() => loads === 6);
  for (const rest of gates.slice(2)) rest.fail(failure);
  expect(await Promise.all(calls)).toEqual(Array(6).fill(failure));
});

test('a wait for a quorum lock that stands in never fails a read', async () => {
  const [dead, ...members] = await times(4, () => RedisServer.start());
  await dead!.kill();
  const lock = { quorum: members.map(({ url }) => url) };
  const namespace = uniqueNamespace();
  const [one, other] = await times(2, () =>
    startApp({ redis: dead!.url, namespace, defaults, lock }),
  );
  const loading = gate<string>();
  const first = one!.cache.getOrLoad('k', loading.pass);
  await loading.reached;

  expect(await other!.cache.getOrLoad('k', async () => 'own', { waitTimeout: 20 })).toBe('own');
  expect(other!.eventsOf('bypass')).toMatchObject([{ reason: 'starving' }]);
  loading.open('first');
  await first;
});
