import { beforeAll, expect, test } from '@jest/globals';
import { type Command, Redis } from 'ioredis';
import { Runtime } from '../../lib/runtime/runtime.js';
import { type App, startApp } from '../support/app.js';
import { gate, sleep, times, until } from '../support/async.js';
import { onCleanUp } from '../support/cleanup.js';
import { RedisServer } from '../support/redis-server.js';
import { countOf, pollEvery, scriptsDuring, startFleet, STEADY } from './helpers.js';

let server: RedisServer;
beforeAll(async () => {
  server = await RedisServer.start();
});

const tagsOf = (id: number) => ['products', `category:${id % 10}`, `product:${id}`];

function read({ cache }: App, id: number, load: () => Promise<unknown> = async () => id) {
  return cache.getOrLoad(`key-${id}`, load, { tags: tagsOf(id) });
}

/** How many polls there are depends on the machine's speed. Without them, a lost notice is a hang. */
const withoutPolls = (apps: [App, ...App[]]) => pollEvery(3_600_000, apps);

test('a burst of misses with tags is all stored, by a few commands', async () => {
  const [app, other] = await startFleet(server, 2);
  await read(app, -1);
  const scripts = await scriptsDuring(server, () => times(2_000, (id) => read(app, id)));
  expect(scripts).toBeLessThan(100);
  await times(2_000, (id) => read(other!, id));
  expect([countOf([other!], 'hit'), countOf([app, other!], 'load')]).toEqual([2_000, 2_001]);
});

test.each([
  ['with tags', 3, undefined],
  ['with tags and a slot', 4, 20],
])('a miss %s is %i round trips', async (_, expected, maxConcurrentLoads) => {
  // The longest chain of commands in which each was sent after the reply to the last.
  let roundTrips = 0;
  class CountingRedis extends Redis {
    override sendCommand(command: Command, stream?: any) {
      const depth = roundTrips + 1;
      const count = () => (roundTrips = Math.max(roundTrips, depth));
      command.promise.then(count, count);
      return super.sendCommand(command, stream);
    }
  }
  const redis = new CountingRedis(server.url);
  onCleanUp(() => redis.disconnect());
  const app = await startApp({ ...STEADY, redis, maxConcurrentLoads });
  await read(app, 1);
  await redis.ping();

  roundTrips = 0;
  await read(app, 2);
  expect(roundTrips).toBe(expected);
});

test('a fleet under a limit passes slots on in turns, and tells no one of its commits', async () => {
  const [fleet, keys, limit] = [10, 300, 3];
  const apps = withoutPolls(await startFleet(server, fleet, { maxConcurrentLoads: limit }));
  // With the clock stopped no turn ends, so each slot changes hands only when a queue is empty.
  for (const { module } of apps) {
    const runtime = module.get(Runtime);
    const now = runtime.now();
    runtime.now = () => now;
  }
  let [running, mostAtOnce] = [0, 0];
  const load = async () => {
    mostAtOnce = Math.max(mostAtOnce, ++running);
    await sleep(1);
    return running--;
  };
  const { byName } = await server.commandsDuring(() =>
    times(keys, (id) => read(apps[id % fleet]!, id, load)),
  );
  expect(countOf(apps, 'load')).toBe(keys);
  expect(mostAtOnce).toBeLessThanOrEqual(limit);
  expect(byName.publish).toBeLessThanOrEqual(fleet * limit);
});

test('each release of a lock that many want causes one attempt', async () => {
  const apps = withoutPolls(await startFleet(server, 16));
  await apps[0].locks.withLock('loads the scripts', async () => {});
  const scripts = await scriptsDuring(server, () =>
    Promise.all(apps.map(({ locks }) => locks.withLock('job', async () => {}))),
  );
  // For each: an attempt that finds it busy, one in its turn, and the release. One more is
  // allowed, as a machine that stalls for seconds lets the queue lapse.
  expect(scripts).toBeLessThanOrEqual(4 * apps.length);
});

test('tag evictions cost no more commands while keys queue', async () => {
  const [app] = withoutPolls(await startFleet(server, 1, { maxConcurrentLoads: 1 }));
  const evict = () =>
    server.commandsDuring(async () => {
      await times(50, (id) => app.cache.evictTags(tagsOf(id)));
      await app.cache.peek('a round trip behind what the evictions caused');
    });
  await evict();
  const alone = await evict();

  const held = gate();
  const holder = app.cache.getOrLoad('holder', held.pass);
  await held.reached;
  const queued = times(500, (id) => read(app, id));
  await until(() => countOf([app], 'wait') === 500);
  await app.cache.peek('a round trip behind what the queue sent');
  expect(await evict()).toEqual(alone);
  held.open();
  await Promise.all([holder, queued]);
});
