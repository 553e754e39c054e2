import { expect, it } from '@jest/globals';
import { type Command, Redis } from 'ioredis';
import { Runtime } from '../../lib/runtime/runtime.js';
import { type App, ENDLESS_LEASE } from '../support/app.js';
import { gate, sleep, times, until } from '../support/async.js';
import { onCleanUp } from '../support/cleanup.js';
import { countOf, pollEvery, server, startApps, startCache, useRedis } from '../support/stores.js';

useRedis();

/** How many scripts clients sent during `work`. */
async function scriptsDuring(work: () => Promise<unknown>) {
  const { byName } = await server.commandsDuring(work);
  return (byName.eval ?? 0) + (byName.evalsha ?? 0);
}

const tagsOf = (id: number) => ['products', `category:${id % 10}`, `product:${id}`];

function read({ cache }: App, id: number, load: () => Promise<unknown> = async () => id) {
  return cache.getOrLoad(`key-${id}`, load, { tags: tagsOf(id) });
}

/** How many polls there are depends on the machine's speed. Without them, a lost notice is a hang. */
const withoutPolls = <Apps extends App[]>(apps: Apps) => pollEvery(3_600_000, apps);

it('a burst of misses with tags is all stored, by a few commands', async () => {
  const [app, other] = await startApps(2);
  await read(app, -1);
  const scripts = await scriptsDuring(() => times(1_000, (id) => read(app, id)));
  expect(scripts).toBeLessThan(50);
  await times(1_000, (id) => read(other!, id));
  expect([countOf([other!], 'hit'), countOf([app, other!], 'load')]).toEqual([1_000, 1_001]);
});

it.each([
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
  const app = await startCache({ ...ENDLESS_LEASE, redis, maxConcurrentLoads });
  await read(app, 1);
  await redis.ping();

  roundTrips = 0;
  await read(app, 2);
  expect(roundTrips).toBe(expected);
});

it('a fleet under a limit passes slots on in turns, and tells no one of its commits', async () => {
  const [fleet, keys, limit] = [10, 300, 3];
  const apps = withoutPolls(await startApps(fleet, { maxConcurrentLoads: limit }));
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

it('each release of a lock that many want causes one attempt', async () => {
  const apps = withoutPolls(await startApps(16));
  await apps[0].locks.withLock('loads the scripts', async () => {});
  const scripts = await scriptsDuring(() =>
    Promise.all(apps.map(({ locks }) => locks.withLock('job', async () => {}))),
  );
  // For each: an attempt that finds it busy, one in its turn, and the release. One more is
  // allowed, as a machine that stalls for seconds lets the queue lapse.
  expect(scripts).toBeLessThanOrEqual(4 * apps.length);
});

it('tag evictions cost no more commands while keys queue', async () => {
  const [app] = withoutPolls(await startApps(1, { maxConcurrentLoads: 1 }));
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
  const { total } = await evict();
  held.open();
  await Promise.all([holder, queued]);

  // A timer's script may fall into either count. A command for each key or eviction would not fit.
  expect(total).toBeLessThan(alone.total + 50);
});
